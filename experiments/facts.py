"""Whether rewriting keeps the facts, the quotations and the code. About 8 minutes.

The news is the corpus's. The recipes, contracts and medical advice, in facts.jsonl, are model-written.
"""

import json
from functools import partial
from pathlib import Path

import pandas as pd
import regex

import wmlib
from experiments import store
from experiments.excerpts import STORE, add_corpus, excerpts, read_ahead
from experiments.rewriting import messages, rewritten
from wmlib.evaluation.rewriting import synonyms
from wmlib.schemes.catalogue import REWRITING
from wmlib.schemes.rewriting.meaning import equivalence
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.text.splitting import passages

SETTINGS = {"news": [30, 60], "judge": "facebook/bart-large-mnli", "control's rate": 0.08, "seed": 0}
CONTROL = "unchecked synonyms"
# Written apart from the rules that the schemes follow, and far simpler.
QUOTED = regex.compile(
    r"""(?ms)"[^"]+"|“[^”]+”|(?<!\w)'\w[^']+'(?!\w)|```.+?```|`[^`]+`|^(?:>|    )[^\n]+|\S+[@/]\S+"""
)


def sample(corpus: str) -> pd.DataFrame:
    first, last = SETTINGS["news"]  # the rules of faithfulness were settled on those before
    news = pd.DataFrame({"domain": "news", "text": [*excerpts(corpus, last).values()][first:]})
    return pd.concat(
        [news, pd.read_json(Path(__file__).with_suffix(".jsonl"), lines=True)], ignore_index=True
    )


def versions(originals: list[str]) -> dict[str, list[str]]:
    """The texts as each scheme rewords them, and as a masked model does with no check at all."""
    read_ahead(Paraphraser(), originals)
    found = {}
    for name in REWRITING:
        mark = wmlib.scheme(name, store.KEYS[0])
        found[name] = [
            *rewritten(mark, originals, messages(mark, len(originals), name), SETTINGS["seed"]).text
        ]
    return found | {
        CONTROL: [*map(str, synonyms(originals, SETTINGS["control's rate"], seed=SETTINGS["seed"]))]
    }


if __name__ == "__main__":
    parser = add_corpus(store.options(__doc__, corpus=False))
    parser.add_argument(
        "--pairs", type=Path, help="write the changed sentences here too, for a judge of your own"
    )
    args = parser.parse_args()
    texts, sentences, quotations = sample(args.corpus), [], []
    for scheme, marked in versions([*texts.text]).items():
        for row, after in zip(texts.itertuples(), marked):
            about = {"scheme": scheme, "domain": row.domain, "id": row.Index}
            quotations += [about | {"kept": part in after} for part in QUOTED.findall(row.text)]
            both = zip(passages(row.text), passages(after))
            sentences += [about | {"before": a.strip(), "after": b.strip()} for a, b in both if a != b]
    changed = pd.DataFrame(sentences).drop_duplicates(["before", "after"])
    pairs = [*zip(changed.before, changed.after)]
    judge = partial(equivalence, pairs, SETTINGS["judge"])
    changed["entailed"], changed["digest"] = (
        STORE.value(judge, judge),
        [store.digest(*pair) for pair in pairs],
    )
    if args.pairs:
        args.pairs.write_text(json.dumps(changed.to_dict("records"), indent=1))
    rows = pd.concat([changed.drop(columns=["before", "after"]), pd.DataFrame(quotations)])
    store.save(args, "facts", rows, weights=("remark", "paraphrasers"), **SETTINGS)
