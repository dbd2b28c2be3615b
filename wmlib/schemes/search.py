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
SLIDES = 8  # steps in which a window slides by its own length
NEARLY_BEST = 0.25  # standard deviations under the best window of a length
PROMISING = 0.01  # a probe with this p-value is worth a closer look
NEIGHBOURS = 8  # windows tried at each step of a climb


@dataclass(frozen=True, repr=False)
class Span(Detection):
    """The verdict of a search, and the likeliest passage, `text[start:end]`. Trust it only if `detected`."""

    start: int  # in characters
    end: int
    passages: tuple[Span, ...] = ()  # every marked passage, in order, each with its own message


class Windows(NamedTuple):
    """The W windows that a search may try, of L lengths, by length and then by start."""

    starts: NDArray  # (W,)
    ends: NDArray  # (W,)
    costs: NDArray  # (W,) every length gets an equal share of alpha, and splits it among its windows
    counts: NDArray  # (L,) of windows, for each length

    @classmethod
    def of(cls, n: int) -> Windows:
        """For a text of `n` tokens. Lengths grow by a factor of √2, up to the whole text."""
        growth = 2 ** (np.arange(2 * n.bit_length() + 1) / 2)
        lengths = np.unique(np.minimum(np.round(SHORTEST * growth), n)).astype(int)  # (L,)
        strides = np.maximum(lengths // SLIDES, 1)
        counts = np.ceil((n - lengths) / strides).astype(int) + 1

        # From here on there is one entry for each window.
        firsts = counts.cumsum() - counts
        slides = np.arange(counts.sum()) - firsts.repeat(counts)  # (W,) 0, 1, 2, ... within each length
        last_starts = n - lengths.repeat(counts)
        starts = np.minimum(slides * strides.repeat(counts), last_starts)
        ends = starts + lengths.repeat(counts)
        return cls(starts, ends, len(lengths) * counts.repeat(counts), counts)

    @property
    def firsts(self) -> NDArray:
        """The number (L,) of each length's first window."""
        return self.counts.cumsum() - self.counts

    def sums(self, values: NDArray) -> NDArray:
        """The sum (W,) of `values` (T,) in each window, as the difference of two running sums."""
        running = np.append(0.0, values.cumsum())
        return running[self.ends] - running[self.starts]

    def nearest(self, window: int, count: int) -> list[int]:
        """The numbers of the `count` windows whose edges lie closest to those of number `window`."""
        distance = np.abs(self.starts - self.starts[window]) + np.abs(self.ends - self.ends[window])
        return distance.argpartition(min(count, len(distance)) - 1)[:count].tolist()

    def probes(self, shortest: int) -> list[int]:
        """The numbers of a few windows that between them cover any passage of at least `shortest` tokens."""
        lengths = (self.ends - self.starts)[self.firsts]
        every_third = slice(np.searchsorted(lengths, shortest), None, 3)
        probes: list[int] = []
        for first, count in zip(self.firsts[every_third], self.counts[every_third]):
            last = first + count - 1
            probes += [*range(first, last + 1, SLIDES // 2), last]  # they overlap by half
        whole_text = len(self.starts) - 1
        return [*probes, whole_text]


def best_window(scores: NDArray, counted: NDArray, null: Null) -> tuple[float, int, int]:
    """Try every window at once, for a test that sums its tokens' scores.

    Args:
        scores: Each token's score (T,).
        counted: True (T,) where the score is in the sum.
        null: The law of a score in unmarked text.

    Returns:
        The best window's p-value times its cost, and its start and end.
    """
    windows = Windows.of(len(scores))
    totals, counts = windows.sums(scores * counted), windows.sums(counted)

    # An exact tail is dear, so only the windows near the best of their length get one.
    z = null.z(totals, counts)
    best_of_length = np.maximum.reduceat(z, windows.firsts).repeat(windows.counts)  # (W,)
    (contenders,) = np.nonzero(z >= best_of_length - NEARLY_BEST)
    p_values = null.p_value(totals[contenders], counts[contenders]) * windows.costs[contenders]

    best = contenders[p_values.argmin()]
    return min(float(p_values.min()), 1.0), int(windows.starts[best]), int(windows.ends[best])


def climb(n: int, test: Callable[[int, int], tuple[float, float]], probe: int) -> tuple[int, int, int]:
    """Find a good window with few tests: probe the text, then move to better neighbours while there are any.

    To test every window would take a hundred times as long as to test the whole.

    Args:
        n: The number of tokens in the text.
        test: Gives the p-value and the score of the window with a start and an end.
        probe: The fewest tokens in a probe.

    Returns:
        The window's cost, and its start and end.
    """
    windows = Windows.of(n)

    @cache
    def tested(window: int) -> tuple[float, float]:
        return test(int(windows.starts[window]), int(windows.ends[window]))

    def is_promising(window: int) -> bool:
        p_value, _ = tested(window)
        return p_value <= PROMISING

    def badness(window: int) -> tuple[float, float]:
        p_value, score = tested(window)
        return min(p_value * windows.costs[window], 1.0), -score  # the score breaks ties at p = 1

    best = min(windows.probes(probe), key=badness)
    while is_promising(best):
        step = min(windows.nearest(best, NEIGHBOURS), key=badness)
        if badness(step) >= badness(best):
            break
        best = step
    return int(windows.costs[best]), int(windows.starts[best]), int(windows.ends[best])


def sharpen(z: NDArray, start: int, end: int) -> tuple[int, int]:
    """The likeliest edges of a run in which `z` (T,) is raised as much as it is from `start` up to `end`.

    A token belongs to the run rather than to its surroundings when it exceeds half of the rise, so the run is the
    stretch with the largest sum of z - rise / 2. This has no bearing on the p-value.
    """
    width = end - start
    rise = z[start:end].sum() / max(width, 1)
    # Look no further from the window than its own width.
    low = max(start - width, 0)
    high = min(end + width, len(z))
    running = np.append(0, np.cumsum(z[low:high] - rise / 2))
    # The largest sum ends where the running sum stands furthest above its lowest point so far.
    last = int((running - np.minimum.accumulate(running)).argmax())
    first = int(running[: last + 1].argmin())
    return low + first, low + last
