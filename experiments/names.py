"""How often a scheme with a message names the wrong writer: in mixed texts, at other sizes, and for near claims.

About 30 minutes. --rewriting tries the schemes that rewrite, on the long documents of experiments.rewriting.
"""

import random
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import pandas as pd

import wmlib
from experiments import rewriting, store
from experiments.excerpts import STORE
from wmlib.corpora import python_docs
from wmlib.schemes.base import quietly
from wmlib.schemes.catalogue import MULTI_BIT, REWRITING
from wmlib.text.splitting import passages

SETTINGS = {"texts for a key": 26, "length": 200, "padding words": 150, "tries": 3, "seed": 0}
FEWER = {"ctwl-balance": 4}  # texts for a key: it runs a model to read each token
LARGEST = {
    "ctwl-vanilla": 20,
    "ctwl-balance": 20,
    "cyclic-shift": 20,
    "trellis": 128,
}  # past these, reading is slow
OTHERWISE_LARGEST = 64


class Written(NamedTuple):
    text: str
    message: int
    sound: bool  # whether it came back with no `problem`


def user_ids(bits: int, count: int, seed: int) -> list[int]:
    """Distinct messages. Half are random, and half are as alike as real IDs are, such as user1033 or 1033."""
    rng = random.Random(seed)
    alike = rng.sample(range(1000, 5000), count)
    alike = [int.from_bytes(f"user{n}".encode()) for n in alike] if bits >= 64 else alike
    return alike[: count // 2] + [rng.getrandbits(bits) for _ in range(count - count // 2)]


def generated(mark: Any, prompts: list[str], seed: int) -> list[Written]:
    sent = user_ids(mark.bits, len(prompts), seed)

    def write() -> list[str]:
        settings = {"new_tokens": SETTINGS["length"], "stop_at_eos": False, "batch_size": len(prompts)}
        with quietly():
            return [
                one.text
                for one in mark.generate(wmlib.load_model(), prompts, message=sent, seed=seed, **settings)
            ]

    texts = STORE.value(("names", mark, prompts, sent, seed, SETTINGS["length"]), write)
    return [Written(text, one, hit.message == one) for text, one, hit in zip(texts, sent, mark.detect(texts))]


def reworded(mark: Any, originals: list[str]) -> list[Written]:
    """What `rewrite` hands back."""
    sent = rewriting.messages(mark, len(originals), 0)
    drafts = rewriting.rewritten(mark, originals, sent, 0).drop(columns="similarity").to_dict("records")
    out = [mark.checked(wmlib.Rewrite(**draft)) for draft in drafts]
    return [Written(one.text, one.message, one.problem is None) for one in out]


def mixes(first: str, second: str, padding: str) -> dict[str, str]:
    turns = chain.from_iterable(zip_longest(passages(first), passages(second), fillvalue=""))
    return {
        "joined": f"{first}\n\n{second}",
        "interleaved": "".join(turn if turn[:1].isspace() else f" {turn}" for turn in turns if turn),
        "padded": f"{first}\n\n{padding}\n\n{second}",
    }


def other_sizes(mark: Any) -> list[int]:
    """Every size but its own, in a random order."""
    largest = min(mark.most_bits, LARGEST.get(mark.name, OTHERWISE_LARGEST))
    sizes = [bits for bits in range(1, largest + 1) if bits != mark.bits]
    random.Random(SETTINGS["seed"]).shuffle(sizes)
    return sizes


def trials(mark: Any, texts: list[Written], human: list[str], start: int) -> Iterator[dict[str, Any]]:
    """Every try on one key's texts. Each is paired with the next, and takes the next sizes and bits in turn."""
    sizes, tries, words = other_sizes(mark), SETTINGS["tries"], SETTINGS["padding words"]
    for number, (one, other) in enumerate(zip(texts, [*texts[1:], texts[0]]), start):

        def row(trial: str, hit: wmlib.Detection, right: set[int], one: Written = one) -> dict[str, Any]:
            named = hit.message is not None
            found = {"named": named, "wrong": named and hit.message not in right, "mixed": hit.mixed}
            return {"trial": trial, "sound": one.sound, "detected": hit.detected, **found}

        yield row("clean", mark.detect(one.text)[0], {one.message})
        yield row("true claim", mark.detect(one.text, message=one.message)[0], {one.message})
        padding = " ".join(human[number * words :][:words])
        for trial, text in mixes(one.text, other.text, padding).items():
            yield row(trial, mark.detect(text)[0], {one.message, other.message})
        for turn in range(number * tries, (number + 1) * tries):
            resized = wmlib.scheme(mark.name, mark.key, bits=sizes[turn % len(sizes)])
            yield row("another size", resized.detect(one.text)[0], {one.message}) | {"bits": resized.bits}
            (hit,) = mark.detect(one.text, message=one.message ^ 1 << turn % mark.bits)
            yield row("near claim", hit, set()) | {"wrong": hit.detected}


if __name__ == "__main__":
    parser = store.options(__doc__)
    parser.add_argument("--rewriting", action="store_true", help="try the schemes that rewrite")
    args = parser.parse_args()
    corpus, tables = store.prompts(args, 1000), []
    human = " ".join(corpus[500:].texts or python_docs()).split()
    schemes = {
        name: wmlib.scheme(name, store.KEYS[0]) for name in (REWRITING if args.rewriting else MULTI_BIT)
    }
    documents = [*rewriting.long_documents(args.corpus).values()] if args.rewriting else []
    for name, mark in schemes.items():
        count, rows = FEWER.get(name, SETTINGS["texts for a key"]), []
        for number, key in enumerate(store.KEYS[: 1 if args.rewriting else None]):
            keyed, prompts = mark.with_key(key), corpus.prompts[number * count :][:count]
            texts = reworded(keyed, documents) if args.rewriting else generated(keyed, prompts, number)
            inputs = (keyed, texts, human, number * count)
            rows += STORE.value((trials, inputs), lambda inputs=inputs: [*trials(*inputs)])
        tables.append(pd.DataFrame(rows).assign(scheme=name))
        print(
            name,
            tables[-1].groupby("trial", sort=False)[["named", "wrong", "mixed"]].sum().T,
            sep="\n",
            flush=True,
        )
    store.save(
        args, "names-rewriting" if args.rewriting else "names", pd.concat(tables), schemes=schemes, **SETTINGS
    )
