"""Timings. Run them on idle cores, and compare only figures from one run.

make benchmark                            wmlib beside its peers, in an environment of their own
python -m experiments.benchmark.schemes   every scheme, from Python and from the command line
python -m experiments.benchmark.scale     time and memory of detection, as the input grows tenfold
"""

import random
import subprocess
import sysconfig
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from experiments.timing import timed
from wmlib.corpora import python_docs

WMLIB = Path(sysconfig.get_path("scripts")) / "wmlib"  # the command


def process_seconds(command: Sequence[str | Path], stdin: str) -> float:
    """The seconds that a new process takes, from its start to its exit.

    Args:
        command: The program and its arguments.
        stdin: The text to pipe in.
    """
    run = partial(subprocess.run, command, input=stdin.encode(), capture_output=True, check=True)
    return timed(run)["seconds"]


@cache
def _words() -> list[str]:
    return " ".join(python_docs()).split()


def shuffled_text(words: int, seed: int = 0) -> str:
    """Words drawn from Python's manual: as long as needed, with few repeats that a detector would skip.

    Args:
        words: How many to draw.
        seed: The same seed gives the same text.
    """
    return " ".join(random.Random(seed).choices(_words(), k=words))
