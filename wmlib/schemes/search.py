"""Finding a marked passage inside a long text, where the rest would drown it in a test of the whole."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wmlib.canonical import canonical
from wmlib.results import Detection
from wmlib.stats import Null

SHORTEST = 32  # tokens in the shortest window tried


@dataclass(frozen=True, repr=False)
class Span(Detection):
    """The verdict of a search, and the likeliest passage, `text[start:end]`. Trust it only if `detected`."""

    start: int
    end: int


def best_window(scores: NDArray, counted: NDArray, null: Null) -> tuple[float, int, int]:
    """The most significant window of tokens, and its p-value corrected for all those tried.

    Window lengths grow by a factor of about 1.4 up to the whole text, and each slides by an eighth of itself.
    Every length gets an equal share of alpha, and splits it among its windows (Bonferroni).
    """
    n, totals, counts = len(scores), np.cumsum([0, *scores * counted]), np.cumsum([0, *counted])
    lengths, found = {min(round(SHORTEST * 2 ** (j / 2)), n) for j in range(2 * n.bit_length() + 1)}, []
    for length in sorted(lengths):
        starts = np.append(np.arange(0, n - length, max(length // 8, 1)), n - length)
        p = null.p_value(totals[starts + length] - totals[starts], counts[starts + length] - counts[starts])
        start = int(starts[p.argmin()])
        found.append((float(p.min()) * len(starts) * len(lengths), start, start + length))
    p_value, start, end = min(found)
    return min(p_value, 1.0), start, end


def sharpen(z: NDArray, start: int, end: int) -> tuple[int, int]:
    """The likeliest edges of a run in which `z` is raised as much as it is from `start` to `end`.

    A token belongs to the run rather than to its surroundings when it exceeds half of the rise. The search
    stays near the window, and has no bearing on the p-value.
    """
    low, high = max(2 * start - end, 0), min(2 * end - start, len(z))
    sums = np.cumsum([0, *z[low:high] - z[start:end].sum() / max(end - start, 1) / 2])
    last = int((sums - np.minimum.accumulate(sums)).argmax())
    return low + int(sums[: last + 1].argmin()), low + last


def original_offset(text: str, offset: int) -> int:
    """Where character number `offset` of `canonical(text)` stands in `text`."""
    return bisect_left(range(len(text)), offset, key=lambda i: len(canonical(text[:i] + ".")) - 1)
