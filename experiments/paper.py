"""The paper's result on GPT-2 small: its policy and its baselines, each under an aware detector.

It takes about two core-hours without bfloat16. To share the work among cores, run different --arms or --batches
side by side: they fill one cache, from which a last run with neither writes the table.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

import wmlib
from experiments import baselines, store
from experiments.traces import DELETED, NEWS_LENGTH
from experiments.train_paper import trained
from wmlib.corpora import Corpus
from wmlib.evaluation.attacks import delete_words
from wmlib.evaluation.cache import Cache
from wmlib.evaluation.judge import Judge
from wmlib.evaluation.placements import Placements
from wmlib.evaluation.quality import StepwiseOverlap, variety
from wmlib.models.causal import shared_model
from wmlib.models.tokenizer import GPT2
from wmlib.placement import recipes
from wmlib.placement.policy import load_policy

ALPHA, BATCH = 0.01, 42
POLICY, EDITED = "policy", f"delete {DELETED:.0%}"
OTHER_SEEDS = {"policy, seed 1": 1, "policy, seed 2": 2}
BASELINES = ["entropy gate", "constant", "every 5th"]
ON_REQUEST = ["supervised", "random"]  # baselines that --arms runs, and the stored table lacks
BATCHES = {POLICY: 12} | dict.fromkeys([*OTHER_SEEDS, *BASELINES], 1)  # each batch has a key of its own
JUDGED = {"every 5th": 14}  # it costs so much that a few texts settle it; of other arms, the judge reads all
SETTINGS = {
    "alpha": ALPHA,
    "judged": JUDGED,
    "batch": BATCH,
    "batches": BATCHES,
    "length": NEWS_LENGTH,
    "deleted": DELETED,
}


def cached(step: str, *labels: object) -> tuple[Cache, tuple[object, ...]]:
    """Where a step's result is filed: under the shipped weights, from which every arm's settings follow."""
    weights = [store.weights_checksum(name) for name in store.PAPER_WEIGHTS]
    return Cache(store.CACHE / "paper"), (step, weights, NEWS_LENGTH, *labels)


@cache
def made(arm: str) -> tuple[wmlib.AwareWatermark, str]:
    """An arm's scheme, and its settings in words."""
    if arm == POLICY:
        preset: Any = wmlib.scheme("guided", "unused", preset="paper", alpha=ALPHA)
        return preset, "the shipped policy, of seed 0"
    if arm in OTHER_SEEDS:
        policy, _ = trained(OTHER_SEEDS[arm])
        parts = baselines.Arm(recipes.paper_carrier(), policy.likeliest, policy.weights, arm)
    else:
        parts = baselines.tuned(arm, load_policy(recipes.WEIGHTS / "paper.safetensors"))
    return wmlib.AwareWatermark("unused", *parts[:3], alpha=ALPHA), parts.about


def read(mark: wmlib.AwareWatermark, texts: list[str]) -> list[dict[str, float]]:
    """Each text's verdict, each of the two tests behind it, and its verdict under a wrong key."""
    wrong = mark.with_key("a key that marked nothing")
    rows = []
    for tokens in mark.encode(texts):
        scores, counted = mark.scores(tokens)
        weights = mark.weights(tokens, counted)
        row = {"p_value": mark.test_both(scores, counted, weights)[0]}
        row["p_wrong_key"] = wrong.test_both(*wrong.scores(tokens), weights)[0]
        row["p_aware"], row["z_aware"] = mark.carrier.null.weighted_test(scores, weights)
        row["p_blind"], row["z_blind"] = mark.carrier.null.weighted_test(scores, counted)
        rows.append(row)
    (hit,) = mark.detect(texts[0], search=False)
    assert np.isclose(hit.p_value, rows[0]["p_value"], rtol=1e-3, atol=0), "these are not detect's verdicts"
    return rows


def own_rise(texts: list[wmlib.Generation]) -> dict[str, list[float]]:
    """The rise in each text's mean surprise by the writer's own lights, which is what the reward charges."""
    steps = [text.steps for text in texts if text.steps]
    return {"own_rise": [float((s.p - s.q).xlogy(s.p).sum(1).mean()) for s in steps]}


def batch_rows(arm: str, corpus: Corpus, number: int, length: int, judged: int) -> pd.DataFrame:
    """One batch of one arm, untouched and edited. The judge reads its first `judged` texts."""
    lm = shared_model(GPT2)

    def mark() -> wmlib.AwareWatermark:  # made only if needed, since tuning a baseline takes minutes
        return made(arm)[0].with_key(f"evaluation key {number}")

    def step(name: str, compute: Callable[[], Any]) -> Any:
        shelf, inputs = cached(name, arm, corpus.prompts, number, length)
        return shelf.generations(inputs, compute) if name == "write" else shelf.value(inputs, compute)

    sampling = {"seed": number, "new_tokens": length, "stop_at_eos": False, "keep_steps": True}
    texts = step("write", lambda: wmlib.generate(lm, corpus.prompts, embed=mark().embed, **sampling))
    about = step("about", lambda: made(arm)[1])
    costs = pd.DataFrame(
        {"scheme": arm, "about": about, "id": [id_[:12] for id_ in corpus.ids], "key": number}
    )
    costs = costs.assign(kl=[text.kl for text in texts], density=[text.density for text in texts])
    for metric in (own_rise, variety, StepwiseOverlap(lm.tokenizer), Placements(lm.tokenizer)):
        costs = costs.assign(**metric(texts))
    if judged:
        costs = costs.assign(**step(f"judge {judged}", partial(store.judge_first, judged, texts)))

    written = [text.text for text in texts]
    forms = {"none": written, EDITED: list(delete_words(written, DELETED, seed=number))}
    tables = []
    for attack, form in forms.items():
        found = pd.DataFrame(step(f"read {attack}", lambda form=form: read(mark(), form)))
        tables.append(costs.join(found).assign(attack=attack, marked=True, detected=found.p_value <= ALPHA))
    return pd.concat(tables)


def main() -> None:
    parser = store.options(__doc__)
    parser.add_argument("--arms", nargs="+", choices=[*BATCHES, *ON_REQUEST], metavar="ARM")
    parser.add_argument("--batches", nargs="+", type=int)
    parser.add_argument("--no-judge", action="store_true", help="leave the slowest step for later")
    args = parser.parse_args()
    corpus = store.prompts(args, BATCH * max(BATCHES.values()))

    tables = []
    for arm in args.arms or BATCHES:
        for number in args.batches or range(BATCHES.get(arm, 1)):
            if part := corpus[number * BATCH : (number + 1) * BATCH]:
                rows = batch_rows(
                    arm, part, number, NEWS_LENGTH, judged=0 if args.no_judge else JUDGED.get(arm, BATCH)
                )
                shown = rows.filter(
                    ["detected", "z_aware", "z_blind", "density", "kl", "own_rise", "nll_rise"]
                )
                print(rows.about.iloc[0], number, shown.groupby(rows.attack).mean().round(4), flush=True)
                tables.append(rows)
    if not (args.arms or args.batches or args.no_judge):
        models = {"model": shared_model(GPT2), "judge": Judge().model}
        store.save(args, "paper", pd.concat(tables), weights=store.PAPER_WEIGHTS, **models, **SETTINGS)


if __name__ == "__main__":
    main()
