"""wmlib beside transformers, MarkLLM, TextSeal and Waterfall, on each scheme that they share. About 25 minutes.

Run it with `make benchmark`, which installs them in an environment of their own.
"""

import statistics
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from itertools import batched
from typing import Any

import pandas as pd

import wmlib
from experiments import store
from experiments.benchmark import WMLIB, process_seconds, shuffled_text
from experiments.benchmark.libraries import KEY, LIBRARIES, Entrant, stock_model
from experiments.timing import Timing, take_turns, timed
from wmlib.corpora import articles
from wmlib.models.networks import MINILM
from wmlib.schemes.rewriting.paraphraser import SMOL

WRITING = [(1, 128, 5), (8, 128, 1)]  # prompts, new tokens, rounds
READING = [(1, 20, 101), (200, 20, 7), (16, 700, 3)]  # texts, words, rounds
READING_KTH = [(1, 20, 5), (1, 200, 1)]  # MarkLLM's time grows with the square of the length

type Row = dict[str, Any]  # one timing: the work, the library that it was done by, and the seconds


def _rows(work: str, timings: dict[str, list[Timing]]) -> Iterator[Row]:
    """A row for each library and round."""
    for library, rounds in timings.items():
        for timing in rounds:
            yield {"work": work, "by": library, **timing}


def writing(entrants: dict[str, Entrant], models: dict[str, Any]) -> Iterator[Row]:
    """The time to write marked text, in all and outside the model.

    Args:
        entrants: Each library's form of one scheme.
        models: The model that each library writes with.
    """
    prompts = wmlib.load_corpus("news").prompts
    torch_modules = dict(models, wmlib=models["wmlib"].model)  # wmlib's model is a wrapper
    for library, entrant in entrants.items():
        entrant.write(models[library], prompts[-1:], 8)  # to warm up

    def write(library: str, tokens: int, batch: list[str]) -> None:
        entrants[library].write(models[library], batch, tokens)

    for count, tokens, rounds in WRITING:
        jobs = {library: partial(write, library, tokens) for library in entrants}
        batches = [prompts[start : start + count] for start in range(rounds)]
        yield from _rows(f"write {count} × {tokens} tokens", take_turns(jobs, batches, torch_modules))


def reading(entrants: dict[str, Entrant], scheme: str) -> Iterator[Row]:
    """The time to detect. Each round has new texts, which no cache has seen.

    Args:
        entrants: Each library's form of one scheme.
        scheme: That scheme's name.
    """
    jobs = {library: entrant.detect for library, entrant in entrants.items()}
    take_turns(jobs, [[shuffled_text(20, seed=-1)]])  # to warm up
    sizes = READING_KTH if scheme == "kth" else READING
    for count, words, rounds in sizes:
        first_seed = 1000 * count
        texts = [shuffled_text(words, first_seed + number) for number in range(rounds * count)]
        batches = [list(batch) for batch in batched(texts, count, strict=True)]
        yield from _rows(f"detect {count} × {words} words", take_turns(jobs, batches))


def starting(library: str, scheme: str) -> Row:
    """The time for one text in a new process: our command, or for a peer the shortest script that does the same.

    Args:
        library: One of `LIBRARIES`.
        scheme: One of its schemes.
    """
    if library == "wmlib":
        command = [WMLIB, "detect", "--key=k", "--scheme", scheme]
    else:
        script = (
            "from experiments.benchmark.libraries import LIBRARIES; "
            f"LIBRARIES[{library!r}].build({scheme!r}).detect([input()])"
        )
        command = [sys.executable, "-c", script]
    rounds = 1 if scheme == "kth" else 3
    seconds = [process_seconds(command, shuffled_text(20)) for _ in range(rounds)]
    return {"work": "detect, from a new process", "by": library, "seconds": statistics.median(seconds)}


def rewriting() -> Iterator[Row]:
    """Each one's default search, with the same two models. Theirs paraphrases freely, and ours swaps words."""
    from waterfall.watermark import SentenceTransformer, Watermarker, watermark_texts

    watermarker = Watermarker(model=SMOL, id=KEY, device="cpu")
    similarity_model = SentenceTransformer(MINILM)
    rewriters = {
        "wmlib": partial(wmlib.scheme("waterfall", KEY).rewrite, message=1),
        "waterfall": partial(watermark_texts, watermarker=watermarker, sts_model=similarity_model),
    }
    for library, rewrite in rewriters.items():
        rewrite(["The results were very good."])  # to warm up
        for texts in (articles()[:1], articles()[1:5]):
            timing = timed(partial(rewrite, texts))
            yield {"work": f"rewrite {len(texts)} × 1 article", "by": library, **timing}


def medians(scheme: str, models: dict[str, Any]) -> pd.DataFrame:
    """The median time for each kind of work, by each library that has the scheme.

    Args:
        scheme: The scheme's name.
        models: The model that each library writes with.
    """
    entrants = {
        name: library.build(scheme) for name, library in LIBRARIES.items() if scheme in library.schemes
    }
    rows = list(writing(entrants, models))
    rows += reading(entrants, scheme)
    rows += [starting(library, scheme) for library in entrants]
    if scheme == "waterfall":
        rows += rewriting()
    table = pd.DataFrame(rows).groupby(["work", "by"], sort=False).median().reset_index()
    return table.assign(scheme=scheme)


def main() -> None:
    args = store.options(__doc__, corpus=False).parse_args()
    warnings.simplefilter("ignore")
    models = dict.fromkeys(LIBRARIES, stock_model())
    models["wmlib"] = wmlib.load_model(device="cpu")
    tables = []
    for scheme in LIBRARIES["wmlib"].schemes:
        table = medians(scheme, models)
        print(table.to_string(index=False), flush=True)
        tables.append(table)
    versions = {name: version(name) for name in LIBRARIES}
    store.save(args, "benchmark", pd.concat(tables), model=models["wmlib"], libraries=versions)


if __name__ == "__main__":
    main()
