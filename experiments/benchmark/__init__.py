"""Timings. Run them on idle cores, and compare only figures from one run.

make benchmark                            wmlib beside its peers, in an environment of their own
python -m experiments.benchmark.schemes   every scheme, from Python and from the command line
python -m experiments.benchmark.scale     time and memory of detection, as the input grows tenfold
"""

import random
import sysconfig
import time
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any
from unittest import mock

from wmlib.corpora import python_docs

WMLIB = Path(sysconfig.get_path("scripts")) / "wmlib"  # the command


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def with_model_time(work: Callable[[], object], model: Any) -> dict[str, float]:
    """The seconds that `work` takes, and those of them that are spent outside the model's forward pass."""
    forward, inside = model.forward, []

    @wraps(forward)
    def timed(*args: Any, **kwargs: Any) -> Any:
        start, output = time.perf_counter(), forward(*args, **kwargs)
        inside.append(time.perf_counter() - start)
        return output

    with mock.patch.object(model, "forward", timed):
        total = seconds(work)
    return {"seconds": total, "outside_model": total - sum(inside)}


@cache
def _words() -> list[str]:
    return " ".join(python_docs()).split()


def shuffled_text(words: int, seed: int = 0) -> str:
    """Words drawn from Python's manual: as long as needed, with few repeats that a detector would skip."""
    return " ".join(random.Random(seed).choices(_words(), k=words))
