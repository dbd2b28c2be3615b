"""The default mark in reformatted text and inside human text, and its false positives there. About 8 minutes."""

import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import wmlib
from experiments import store
from wmlib.corpora import python_docs

SETTINGS = {"texts": 200, "length": 312, "passage": 128, "human words": 1000, "null keys": 25, "seed": 0}


def wrapped(text: str, width: int = 72) -> str:
    return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))


def quoted(text: str) -> str:
    return textwrap.indent(text, "> ", lambda line: True)


REFORMATTINGS: dict[str, Callable[[str], str]] = {
    "as written": str,
    "doubled spaces": lambda text: text.replace(" ", "  "),
    "capitals": str.upper,
    "title case": str.title,
    "lower case": str.lower,
    "wrapped at 72 columns": wrapped,
    "wrapped and quoted": lambda text: quoted(wrapped(text)),
    "quoted, rewrapped at 40 and quoted again": lambda text: quoted(quoted(wrapped(wrapped(text), 40))),
}


def p_values(mark: wmlib.Scheme, text: str) -> dict[str, float]:
    (hit,), (whole,) = mark.detect(text), mark.detect(text, search=False)
    return {"p_value": hit.p_value, "p_whole": whole.p_value}


def overlap(hit: wmlib.Detection, start: int, end: int, length: int) -> float:
    """The characters in both the passage and what was found, as a share of those in either."""
    low, high = (0, length) if hit.start is None or hit.end is None else (hit.start, hit.end)
    return max(0, min(high, end) - max(low, start)) / (max(high, end) - min(low, start))


def trials(
    mark: wmlib.Scheme, text: str, passage: str, human: list[str], number: int
) -> Iterator[dict[str, Any]]:
    """Every test of one marked text, one marked passage and one run of human words."""
    for form, reformat in REFORMATTINGS.items():
        yield {"form": form, "marked": True, **p_values(mark, reformat(text))}
    cut = np.random.default_rng([SETTINGS["seed"], number]).integers(len(human) + 1)
    before = " ".join(human[:cut])
    document = f"{before}{passage} {' '.join(human[cut:])}"
    (hit,), (span,), where = (
        mark.detect(document),
        mark.locate(document),
        (len(before), len(before + passage)),
    )
    overlaps = {
        "overlap": overlap(hit, *where, len(document)),
        "span_overlap": overlap(span, *where, len(document)),
    }
    yield {"form": "passage", "marked": True, **p_values(mark, document), "p_span": span.p_value, **overlaps}
    for key in range(SETTINGS["null keys"]):  # a fresh key for every test, so that the tests are independent
        other, plain = mark.with_key(f"null key {number} {key}"), " ".join(human)
        form, reformat = [*REFORMATTINGS.items()][1 + key % (len(REFORMATTINGS) - 1)]
        yield {
            "form": "passage",
            "marked": False,
            **p_values(other, plain),
            "p_span": other.locate(plain)[0].p_value,
        }
        yield {"form": form, "marked": False, **p_values(other, reformat(plain))}


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    lm, corpus, n = wmlib.load_model(), store.prompts(args, 10_000), SETTINGS["texts"]
    schemes, size, rows = {"guided": wmlib.scheme("guided", store.KEYS[0])}, SETTINGS["human words"], []
    texts, passages = (
        store.run(lm, schemes, corpus[:n], new_tokens=SETTINGS[length], batch_size=50)
        for length in ("length", "passage")
    )
    pool = " ".join(corpus[n:].texts or python_docs()).split()
    for number, (text, passage) in enumerate(zip(texts.itertuples(), passages.text)):
        keyed, at = schemes["guided"].with_key(store.KEYS[text.key]), number * size % (len(pool) - size)
        rows += [
            {"id": text.id[:12]} | row
            for row in trials(keyed, text.text, passage, pool[at : at + size], number)
        ]
    store.save(args, "spans", pd.DataFrame(rows), schemes=schemes, weights=("robust",), model=lm, **SETTINGS)
