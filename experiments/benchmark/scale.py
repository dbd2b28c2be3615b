"""Time and peak memory of `wmlib detect`, on many texts and on one long one, as each grows tenfold.

About 35 minutes. The slowest detectors get smaller inputs, unless --full is given.
"""

import contextlib
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from experiments import store
from experiments.benchmark import shuffled_text
from experiments.timing import timed
from wmlib import cli
from wmlib.models.tokenizer import load_tokenizer
from wmlib.schemes.catalogue import SCHEMES

SIZES = {"texts": 100_000, "tokens": 1_000_000}  # the larger input in each unit
SMALLER = {  # how many times smaller the inputs are for the slowest detectors
    "texts": {"trellis": 10, "ctwl-balance": 500, "m-bit": 100, "p-nlw": 100},
    "tokens": {"ctwl-balance": 100},
}
PEAK_UNITS_PER_GB = 2**30 if sys.platform == "darwin" else 2**20  # macOS counts bytes, and Linux kilobytes


def _texts(unit: str, size: int) -> list[str]:
    """So many texts of 20 words, or one text of about so many tokens."""
    if unit == "texts":
        return [shuffled_text(20, seed) for seed in range(size)]
    text = shuffled_text(size)  # too long, since a word takes at least one token
    (tokens,) = load_tokenizer().encode([text])
    return [text[: len(text) * size // len(tokens)]]


def _input_file(folder: Path, unit: str, size: int) -> Path:
    """A JSON Lines file of that size, which is written the first time that it is asked for."""
    path = folder / f"{size}-{unit}.jsonl"
    if not path.exists():
        lines = [json.dumps({"text": text}) + "\n" for text in _texts(unit, size)]
        path.write_text("".join(lines))
    return path


def _sizes(name: str, *, full: bool) -> Iterator[tuple[str, int]]:
    """The unit and the size of each input for one scheme."""
    for unit, size in SIZES.items():
        larger = size if full else size // SMALLER[unit].get(name, 1)
        yield unit, larger // 10
        yield unit, larger


def measure(name: str, warm_up: Path, path: Path) -> dict[str, float]:
    """The processor's time and the peak memory of `wmlib detect`. Run it in a process of its own.

    Args:
        name: The scheme's name.
        warm_up: A small input that is read first, so that the time leaves out loading. The peak does not.
        path: The input to measure.
    """

    def detect(file: Path) -> None:
        cli.main(["detect", "--key", "k", "--scheme", name, str(file)])

    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stdout(nowhere):
        detect(warm_up)
        timing = timed(partial(detect, path), clock=time.process_time)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": timing["seconds"], "peak_gb": peak / PEAK_UNITS_PER_GB}


def main() -> None:
    parser = store.options(__doc__, corpus=False)
    parser.add_argument("--full", action="store_true", help="the full sizes for every scheme: many hours")
    parser.add_argument("--schemes", nargs="+", default=list(SCHEMES))
    args = parser.parse_args()

    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        # A process's peak never falls, so each measurement gets a new one.
        get_context("forkserver").Pool(1, maxtasksperchild=1) as pool,
    ):
        warm_up = _input_file(Path(folder), "tokens", 50)
        for name in args.schemes:
            for unit, size in _sizes(name, full=args.full):
                path = _input_file(Path(folder), unit, size)
                measured = pool.apply(measure, (name, warm_up, path))
                row = {"scheme": name, "unit": unit, "size": size, **measured}
                print(*row.values(), flush=True)
                rows.append(row)
    store.save(args, "scale", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
