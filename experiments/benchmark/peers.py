"""wmlib beside transformers, MarkLLM, TextSeal and Waterfall, on each scheme that they share. About 12 minutes.

Run it with `make benchmark`, which installs them in an environment of their own.
"""

import statistics
import subprocess
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import pandas as pd

import wmlib
from experiments import store
from experiments.benchmark import WMLIB, seconds, shuffled_text, with_model_time
from experiments.benchmark.libraries import KEY, LIBRARIES, Entrant, stock_model
from wmlib.corpora import articles
from wmlib.models.networks import MINILM
from wmlib.schemes.rewriting.paraphraser import SMOL

WRITING = [(1, 128, 5), (8, 128, 1)]  # prompts, new tokens, rounds
READING = [(1, 20, 101), (200, 20, 7), (16, 700, 3)]  # texts, words, rounds
READING_KTH = [(1, 20, 5), (1, 200, 1)]  # MarkLLM's time grows with the square of the length
Row = dict[str, Any]


def writing(entrants: dict[str, Entrant], models: dict[str, Any]) -> Iterator[Row]:
    """The libraries take turns within each round, so that a change in the machine's speed touches them all."""
    prompts = wmlib.load_corpus("news").prompts
    for by, entrant in entrants.items():
        entrant.write(models[by], prompts[-1:], 8)
    for count, tokens, rounds in WRITING:
        for start in range(rounds):
            for by, entrant in entrants.items():
                work = partial(entrant.write, models[by], prompts[start : start + count], tokens)
                taken = with_model_time(work, models[by].model if by == "wmlib" else models[by])
                yield {"work": f"write {count} × {tokens} tokens", "by": by, **taken}


def reading(entrants: dict[str, Entrant], scheme: str) -> Iterator[Row]:
    """Each round has new texts, which no cache has seen."""
    for entrant in entrants.values():
        entrant.detect([shuffled_text(20, -1)])
    for count, words, rounds in READING_KTH if scheme == "kth" else READING:
        for start in range(0, rounds * count, count):
            texts = [shuffled_text(words, 1000 * count + seed) for seed in range(start, start + count)]
            for by, entrant in entrants.items():
                taken = seconds(partial(entrant.detect, texts))
                yield {"work": f"detect {count} × {words} words", "by": by, "seconds": taken}


def starting(by: str, scheme: str) -> Row:
    """One text in a new process: our command, and for a peer the shortest script that does the same."""
    script = (
        f"from experiments.benchmark.libraries import *; LIBRARIES[{by!r}][0]({scheme!r}).detect([input()])"
    )
    command = (
        [WMLIB, "detect", "--key=k", "--scheme", scheme] if by == "wmlib" else [sys.executable, "-c", script]
    )
    run = partial(subprocess.run, command, input=shuffled_text(20).encode(), capture_output=True, check=True)
    taken = statistics.median(seconds(run) for _ in range(1 if scheme == "kth" else 3))
    return {"work": "detect, from a new process", "by": by, "seconds": taken}


def rewriting() -> Iterator[Row]:
    """Each one's default search, with the same two models. Theirs paraphrases freely, and ours swaps words."""
    from waterfall.watermark import SentenceTransformer, Watermarker, watermark_texts

    theirs = {
        "watermarker": Watermarker(model=SMOL, id=KEY, device="cpu"),
        "sts_model": SentenceTransformer(MINILM),
    }
    rewrite = {
        "wmlib": partial(wmlib.scheme("waterfall", KEY).rewrite, message=1),
        "waterfall": partial(watermark_texts, **theirs),
    }
    for by, work in rewrite.items():
        work(["The results were very good."])
        for texts in (articles()[:1], articles()[1:5]):
            yield {
                "work": f"rewrite {len(texts)} × 1 article",
                "by": by,
                "seconds": seconds(partial(work, texts)),
            }


if __name__ == "__main__":
    args, rows = store.options(__doc__, corpus=False).parse_args(), []
    warnings.simplefilter("ignore")
    models = dict.fromkeys(LIBRARIES, stock_model()) | {"wmlib": wmlib.load_model(device="cpu")}
    for scheme in LIBRARIES["wmlib"][1]:
        entrants = {by: make(scheme) for by, (make, schemes) in LIBRARIES.items() if scheme in schemes}
        found = [
            *writing(entrants, models),
            *reading(entrants, scheme),
            *(starting(by, scheme) for by in entrants),
        ]
        found += rewriting() if scheme == "waterfall" else []
        medians = pd.DataFrame(found).groupby(["work", "by"], sort=False).median().reset_index()
        rows.append(medians.assign(scheme=scheme))
        print(rows[-1].to_string(index=False), flush=True)
    versions = {name: version(name) for name in LIBRARIES}
    store.save(args, "benchmark", pd.concat(rows), model=models["wmlib"], libraries=versions)
