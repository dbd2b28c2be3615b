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
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from experiments import store
from experiments.benchmark import shuffled_text
from wmlib import cli
from wmlib.models.tokenizer import load_tokenizer
from wmlib.schemes.catalogue import SCHEMES

SIZES = {"texts": 100_000, "tokens": 1_000_000}
SMALLER = {
    "texts": {"trellis": 10, "ctwl-balance": 500, "m-bit": 100, "p-nlw": 100},
    "tokens": {"ctwl-balance": 100},
}


def texts(unit: str, size: int) -> list[str]:
    if unit == "texts":
        return [shuffled_text(20, seed) for seed in range(size)]
    tokenizer, text = load_tokenizer(), shuffled_text(size)
    return [text[: len(text) * size // len(tokenizer.encode([text])[0])]]


def measure(name: str, warm_up: Path, path: Path) -> dict[str, float]:
    """Run in a process of its own. The processor's time leaves out loading, and the peak does not."""
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):  # noqa: PTH123
        cli.main(["detect", "--key", "k", "--scheme", name, str(warm_up)])
        start = time.process_time()
        cli.main(["detect", "--key", "k", "--scheme", name, str(path)])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    return {"seconds": time.process_time() - start, "peak_gb": peak}


if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    parser.add_argument("--full", action="store_true", help="the full sizes for every scheme: many hours")
    parser.add_argument("--schemes", nargs="+", default=list(SCHEMES))
    args, rows = parser.parse_args(), []
    with (
        tempfile.TemporaryDirectory() as folder,
        get_context("forkserver").Pool(1, maxtasksperchild=1) as pool,
    ):

        def file(unit: str, size: int) -> Path:
            if not (path := Path(folder) / f"{size}-{unit}.jsonl").exists():
                path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts(unit, size)))
            return path

        for name in args.schemes:
            for unit, full in SIZES.items():
                larger = full // (1 if args.full else SMALLER[unit].get(name, 1))
                for size in (larger // 10, larger):
                    found = pool.apply(measure, (name, file("tokens", 50), file(unit, size)))
                    rows.append({"scheme": name, "unit": unit, "size": size, **found})
                    print(*rows[-1].values(), flush=True)
    store.save(args, "scale", pd.DataFrame(rows))
