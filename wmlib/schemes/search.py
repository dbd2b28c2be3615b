"""Finding a marked passage inside a long text, where the rest would drown it in a test of the whole.

The windows are fixed before any is tested, and each has its own share of alpha (Bonferroni). So however a search
picks among them, the p-value of its pick times that window's cost is valid.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wmlib.results import Detection
from wmlib.stats import Null

SHORTEST = 32  # tokens in the shortest window tried
PROMISING = 0.01  # a probe with this p-value is worth a closer look
NEIGHBOURS = 8  # windows tried at each step of a climb


@dataclass(frozen=True, repr=False)
class Span(Detection):
    """The verdict of a search, and the likeliest passage, `text[start:end]`. Trust it only if `detected`."""

    start: int
    end: int
    passages: tuple[Span, ...] = ()  # every marked passage, in order, each with its own message


class Windows(NamedTuple):
    """Lengths grow by a factor of about 1.4 up to the whole text, and each slides by an eighth of itself."""

    starts: NDArray
    ends: NDArray
    costs: NDArray  # every length gets an equal share of alpha, and splits it among its windows
    counts: NDArray  # of windows, for each length

    @classmethod
    def of(cls, n: int) -> Windows:
        growth = 2 ** (np.arange(2 * n.bit_length() + 1) / 2)
        lengths = np.unique(np.minimum(np.round(SHORTEST * growth), n)).astype(int)
        strides = np.maximum(lengths // 8, 1)
        counts = -((lengths - n) // strides) + 1
        slides = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        starts = np.minimum(slides * strides.repeat(counts), n - lengths.repeat(counts))
        return cls(starts, starts + lengths.repeat(counts), len(lengths) * counts.repeat(counts), counts)

    def nearest(self, start: int, end: int, count: int) -> list[int]:
        """The numbers of the `count` windows whose edges lie closest to these."""
        distance = np.abs(self.starts - start) + np.abs(self.ends - end)
        return distance.argpartition(min(count, len(distance)) - 1)[:count].tolist()


def best_window(scores: NDArray, counted: NDArray, null: Null) -> tuple[float, int, int]:
    """For a test that sums its tokens' scores: the corrected p-value of the best window, and its edges."""
    windows = Windows.of(len(scores))
    running = np.zeros((2, len(scores) + 1))
    running[:, 1:] = np.cumsum([scores * counted, counted], axis=1)
    totals, counts = running[:, windows.ends] - running[:, windows.starts]
    # An exact tail is dear, so only the windows near the best of their length get one.
    z = null.z(totals, counts)
    tops = np.maximum.reduceat(z, windows.counts.cumsum() - windows.counts)
    (near,) = np.nonzero(z >= tops.repeat(windows.counts) - 0.25)
    p_values = null.p_value(totals[near], counts[near]) * windows.costs[near]
    best = near[p_values.argmin()]
    return min(float(p_values.min()), 1.0), int(windows.starts[best]), int(windows.ends[best])


def climb(n: int, test: Callable[[int, int], tuple[float, float]], probe: int) -> tuple[int, int, int]:
    """For any `test` that gives a window's p-value and score: the cost of a good window, and its edges.

    To test every window would take a hundred times as long as to test the whole. So it probes the text with a few
    lengths, from `probe` tokens up, and then moves from the best probe to better neighbours while there are any.
    """
    windows = Windows.of(n)

    @cache
    def tested(window: int) -> tuple[float, float]:
        return test(int(windows.starts[window]), int(windows.ends[window]))

    def badness(window: int) -> tuple[float, float]:
        p_value, score = tested(window)
        return min(p_value * windows.costs[window], 1.0), -score

    lengths, firsts = np.unique(windows.ends - windows.starts, return_index=True)
    probed, probes = slice(np.searchsorted(lengths, probe), None, 3), list[int]()
    for first, count in zip(firsts[probed], windows.counts[probed]):
        probes += [*range(first, first + count, 4), first + count - 1]  # they overlap by half
    best = min([*probes, len(windows.starts) - 1], key=badness)
    while tested(best)[0] <= PROMISING:
        step = min(windows.nearest(windows.starts[best], windows.ends[best], NEIGHBOURS), key=badness)
        if badness(step) >= badness(best):
            break
        best = step
    return int(windows.costs[best]), int(windows.starts[best]), int(windows.ends[best])


def sharpen(z: NDArray, start: int, end: int) -> tuple[int, int]:
    """The likeliest edges of a run in which `z` is raised as much as it is from `start` to `end`.

    A token belongs to the run rather than to its surroundings when it exceeds half of the rise. The search
    stays near the window, and has no bearing on the p-value.
    """
    low, high = max(2 * start - end, 0), min(2 * end - start, len(z))
    sums = np.append(0, np.cumsum(z[low:high] - z[start:end].sum() / max(end - start, 1) / 2))
    last = int((sums - np.minimum.accumulate(sums)).argmax())
    return low + int(sums[: last + 1].argmin()), low + last
