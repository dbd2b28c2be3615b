"""Every scheme that rewrites, on human texts of about 128 tokens and on documents of 16. About an hour."""

import random
import timeit
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import batched, product
from typing import Any

import numpy as np
import pandas as pd

import wmlib
from experiments import store
from experiments.excerpts import STORE, add_corpus, excerpts, read_ahead
from wmlib._plumbing.storage import save_network
from wmlib.evaluation import attacks
from wmlib.evaluation.harness import verdicts
from wmlib.evaluation.networks import similarity
from wmlib.evaluation.rewriting import back_translate, paraphrase, synonyms
from wmlib.models.masked import ROBERTA, whole_words
from wmlib.models.tokenizer import load_tokenizer
from wmlib.schemes.catalogue import REWRITING
from wmlib.schemes.multibit.base import Messenger
from wmlib.schemes.rewriting.borrowed import GREEN, RACE, BitPerSentence, Borrowed
from wmlib.schemes.rewriting.leash import MOST_DOUBT
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.paraphrasers import Styles
from wmlib.schemes.rewriting.remark import Remark
from wmlib.schemes.rewriting.votes import VoteScheme
from wmlib.writer import seeded

SETTINGS = {
    "texts": 100,
    "attacked": 60,
    "documents": 20,
    "joined": 16,
    "kappas": [0, 1, 2, 4, 6, 10],
    "fresh keys": 20,
    "seed": 0,
}
BATCH = 20  # texts under one key
WEIGHTS = ("remark", "paraphrasers", "paraphrasers-advt")
WORD_ATTACKS = {
    f"{name} {rate:.0%}": partial(attack, rate=rate)
    for name, attack in {
        "insert": attacks.insert_words,
        "delete": attacks.delete_words,
        "synonyms": synonyms,
    }.items()
    for rate in (0.1, 0.2)
}
SENTENCE_ATTACKS = {"translation": back_translate, "paraphrase": paraphrase}
named = partial(wmlib.scheme, key=store.KEYS[0])


def main_arms() -> dict[str, wmlib.Scheme]:
    """Each baseline has the leash and the search of the scheme that it stands beside."""
    zero: dict[str, Any] = {"key": store.KEYS[0], "paraphraser": Paraphraser(), "tries": 16}
    several = zero | {"paraphraser": Paraphraser(daring=MOST_DOUBT), "tries": 32, "bits": 4}
    return {
        **{name: named(name) for name in ("waterfall", "m-bit", "p-nlw", "remark", "paraphrasers")},
        "paraphrasers, advt": named("paraphrasers", advt=True),
        "KGW, zero-bit": Borrowed(carrier=GREEN, **zero),
        "KTH, zero-bit": Borrowed(carrier=RACE, **zero),
        "KGW, a bit a sentence": BitPerSentence(carrier=GREEN, **several),
        "KTH, a bit a sentence": BitPerSentence(carrier=RACE, **several),
    }


def other_arms() -> dict[str, wmlib.Scheme]:
    paraphraser, folder = Paraphraser(daring=MOST_DOUBT), store.CACHE / "untrained"
    with seeded(0):
        save_network(
            folder / "remark", "remark", Remark(len(whole_words(load_tokenizer(ROBERTA)))), {"model": ROBERTA}
        )
        styles = Styles(*paraphraser.lm.embeddings.shape)
        save_network(folder / "paraphrasers", "paraphrasers", styles, {"paraphraser": asdict(paraphraser)})
    arms = {
        f"waterfall, no search, kappa {k}": named("waterfall", kappa=k, tries=1) for k in SETTINGS["kappas"]
    }
    arms["waterfall, context 1"] = named("waterfall", context=1)
    arms["remark, 4 bits"] = named("remark", bits=4)
    for name in ("remark", "paraphrasers"):
        arms[f"{name}, no search"] = named(name, tries=1)
        arms[f"{name}, untrained"] = named(name, weights=str(folder / name))
        arms[f"{name}, untrained, no search"] = named(name, weights=str(folder / name), tries=1)
    return arms


def read(mark: wmlib.Scheme, texts: list[str], sent: list[Any]) -> pd.DataFrame:
    """The test of each claimed message, and what a blind reading makes of the text."""
    if not isinstance(mark, Messenger):
        return pd.DataFrame([hit.as_dict() for hit in mark.detect(texts)])
    claims = pd.DataFrame([hit.as_dict() for hit in mark.detect(texts, message=sent)])
    blind = verdicts(mark, [hit.as_dict() for hit in mark.detect(texts)], sent)
    table = claims[["p_value", "detected", "n_scored", "score"]].join(
        blind[["sent", "bits", "bit_accuracy", "trusted", "wrong"]]
    )
    table["too_short"] = claims.problem.notna() if "problem" in claims else False
    if isinstance(mark, VoteScheme):
        votes = [*map(mark.right_votes, texts, sent)]
        table = table.assign(votes=[*map(len, votes)], right_votes=[float(some.sum()) for some in votes])
    return table


def messages(mark: wmlib.Scheme, count: int, seed: int | str) -> list[Any]:
    draw = random.Random(seed).getrandbits
    return [draw(mark.bits) if isinstance(mark, Messenger) else None for _ in range(count)]


def rewritten(mark: Any, originals: list[str], sent: list[Any], seed: int) -> pd.DataFrame:
    """Each text's rewrite, however faint its mark."""

    def rewrite() -> list[dict[str, Any]]:
        out = mark.attempt(originals, message=None if sent[0] is None else sent, seed=seed)
        alike = similarity(originals, [one.text for one in out])
        return [vars(one) | {"similarity": cosine} for one, cosine in zip(out, alike)]

    return pd.DataFrame(STORE.value(("marked", mark, originals, sent, seed), rewrite))


def long_documents(corpus: str) -> dict[str, str]:
    """Runs of `joined` texts, by the id of the first. The paraphraser has read them."""
    size = SETTINGS["joined"]
    texts = excerpts(corpus, SETTINGS["documents"] * size)
    read_ahead(Paraphraser(), [*texts.values()])
    return {ids[0]: "\n\n".join(texts[id_] for id_ in ids) for ids in batched(texts, size, strict=False)}


def measured(mark: wmlib.Scheme, texts: dict[str, str], tried: dict[str, Callable]) -> Iterator[pd.DataFrame]:
    for number, start in enumerate(range(0, len(texts), BATCH)):
        ids, originals = (list(part)[start : start + BATCH] for part in (texts, texts.values()))
        keyed, sent = mark.with_key(store.KEYS[number % 4]), messages(mark, len(ids), number)
        written = rewritten(keyed, originals, sent, number)
        about = written[["passages", "unchanged", "similarity"]].assign(
            similarity_changed=written.similarities.map(lambda some: np.mean(some) if some else np.nan),
            changed=[*map(attacks.share_changed, originals, written.text)],
        )
        versions = {"none": list(written.text)}
        for name, attack in tried.items() if start < SETTINGS["attacked"] else ():
            edit = partial(attack, versions["none"], seed=number)
            versions[name] = STORE.value(edit, lambda edit=edit: [*map(str, edit())])
        for name, strings in versions.items():
            yield (
                read(keyed, strings, sent)
                .join(about[: len(ids) * (name == "none")])
                .assign(id=ids, attack=name, marked=True)
            )


def controls(mark: Any, texts: dict[str, str]) -> pd.DataFrame:
    """The originals, each under fresh keys, tested for a random message."""

    def test(key: int, id_: str) -> tuple[float, bool, float]:
        (sent,) = messages(mark, 1, f"{key} {id_}")
        (hit,) = mark.with_key(f"fresh {key} {id_}").detect(
            texts[id_], **{} if sent is None else {"message": sent}
        )
        return hit.p_value, hit.detected, hit.score

    tests = list(product(range(SETTINGS["fresh keys"]), texts))
    found = STORE.value(("control", mark, texts, tests), lambda: [test(*each) for each in tests])
    return pd.DataFrame(found, columns=["p_value", "detected", "score"]).assign(attack="none", marked=False)


def timings(mark: Any, text: str) -> dict[str, float]:
    """Seconds to verify one text, and to find its owner among 10,000 IDs with no message given."""
    marked, ids = mark.attempt(text, message=7, seed=0)[0].text, [*range(9_999), store.KEYS[0]]
    works = {
        "verify": partial(mark.detect, text[: len(text) // SETTINGS["joined"]], message=7),
        "identify": partial(mark.identify, marked, ids),
    }
    taken = {
        name: min(timeit.repeat(work, number=1, repeat=20 if name == "verify" else 1))
        for name, work in works.items()
    }
    return taken | {"owner found": works["identify"]().position == len(ids) - 1}


if __name__ == "__main__":
    parser = add_corpus(store.options(__doc__, corpus=False))
    parser.add_argument("--quick", action="store_true", help="leave out translation and paraphrase")
    args = parser.parse_args()
    texts, documents, tables = excerpts(args.corpus, SETTINGS["texts"]), long_documents(args.corpus), []
    arms = main_arms()
    for name, mark in (arms | other_arms()).items():
        baseline = name in ("m-bit", "p-nlw")
        some = dict(list(texts.items())[: SETTINGS["attacked"]]) if baseline else texts
        tried = SENTENCE_ATTACKS if name in arms and not baseline and not args.quick else {}
        tried = tried | (
            WORD_ATTACKS
            if name in ("waterfall", "waterfall, context 1")
            else dict(list(WORD_ATTACKS.items())[1::2] * baseline)
        )
        parts = [rows.assign(long=False) for rows in measured(mark, some, tried)]
        if name in arms or name in ("remark, 4 bits", "waterfall, context 1"):
            parts += [controls(mark, some).assign(long=False)]
        if name in (*REWRITING, "KGW, zero-bit"):
            parts += [
                rows.assign(long=True) for rows in (*measured(mark, documents, {}), controls(mark, documents))
            ]
        tables.append(pd.concat(parts).assign(scheme=name))
        print(
            name,
            tables[-1]
            .query("marked")
            .groupby(["long", "attack"])
            .mean(numeric_only=True)
            .round(3)
            .to_string(),
            flush=True,
        )
    seconds = timings(arms["waterfall"], next(iter(documents.values())))
    store.save(
        args, "rewriting", pd.concat(tables), schemes=arms, weights=WEIGHTS, seconds=seconds, **SETTINGS
    )
