"""Qu et al.'s robustness bound: how many edits a table of votes survives."""

from bisect import bisect_left

import numpy as np
import scipy
from numpy.typing import NDArray

MOST_EDITS = 40  # that the bound is sought up to
RISK = 0.001  # of losing the message, which the bound stays under


def safe_edits(green: NDArray, n: NDArray, context: int, values: int, gamma: float, repairs: int) -> int:
    """The most edits, up to `MOST_EDITS`, whose `failure_chance` is under `RISK`; -1 if even 0 edits are too many.

    Args:
        green: (rows,) The votes for the right value in each row.
        n: (rows,) The tokens that fell on each row.
        context: How many tokens before a token seed its vote.
        values: How many values a symbol can take.
        gamma: The chance that an unmarked token is green for a value.
        repairs: How many misread rows the code repairs: 0 or 1.
    """
    if not n.any():
        return -1

    def is_risky(edits: int) -> bool:
        # An edit changes its own token's vote, and that of each token whose context it is in.
        changed = edits * (context + 1)
        return failure_chance(green, n, changed, values, gamma, repairs) >= RISK

    fewest_risky = bisect_left(range(MOST_EDITS + 1), True, key=is_risky)
    return fewest_risky - 1


def failure_chance(
    green: NDArray, n: NDArray, changed: int, values: int, gamma: float, repairs: int
) -> float:
    """The chance that more rows are misread than the code repairs, once some votes go and as many come.

    Both fall on the rows at random, in proportion to `n`. Every vote that goes was green, a new one is green by
    chance, and a tie is lost.

    Independent Poisson counts, given their sum, are multinomial. So each row is given Poisson counts of its own,
    the rows combine by convolution, and the last step conditions on both sums being `changed`.

    Args:
        green: (rows,) The votes for the right value in each row.
        n: (rows,) The tokens that fell on each row.
        changed: How many votes go, and how many come.
        values: How many values a symbol can take.
        gamma: The chance that an unmarked token is green for a value.
        repairs: How many misread rows the code repairs: 0 or 1.
    """
    counts = np.arange(changed + 1)
    luck = scipy.stats.binom.pmf(counts, counts[:, None], gamma)  # (come, green among them)

    def combined(rows: NDArray, row: NDArray) -> NDArray:
        return scipy.signal.fftconvolve(rows, row)[: changed + 1, : changed + 1]

    # For the rows so far, by the votes (gone, come) in all: the chance that none is misread, and that one is.
    none_wrong = np.ones((1, 1))
    one_wrong = np.zeros((1, 1))
    for right, size in zip(green, n):
        poisson = scipy.stats.poisson.pmf(counts, changed * size / n.sum())
        chance = np.outer(poisson, poisson)  # (gone, come)
        wins = _chance_to_win(right, size, luck, values, gamma)  # (gone, come)
        row_right = chance * wins
        row_wrong = chance * (1 - wins)
        one_wrong = combined(one_wrong, row_right) + combined(none_wrong, row_wrong)
        none_wrong = combined(none_wrong, row_right)
    survives = none_wrong + one_wrong if repairs else none_wrong
    both_sums = scipy.stats.poisson.pmf(changed, changed) ** 2
    return 1 - float(survives[changed, changed] / both_sums)


def _chance_to_win(right: int, size: int, luck: NDArray, values: int, gamma: float) -> NDArray:
    """The chance (gone, come) that the right value, with `right` of a row's `size` votes, still beats the rest."""
    changed = len(luck) - 1
    # A wrong value's votes are Binomial(size, gamma). The table spans only what the edits can bring about.
    sizes = max(size - changed, 0) + np.arange(2 * changed + 1)
    greens = max(right - changed, 0) + np.arange(2 * changed + 1)
    beats_all = scipy.stats.binom.cdf(greens - 1, sizes[:, None], gamma) ** (values - 1)  # (sizes, greens)

    counts = np.arange(changed + 1)
    gone, come, lucky = np.ix_(counts, counts, counts)  # each along its own axis
    new_size = np.maximum(size - gone, 0) + come
    new_green = np.maximum(right - gone, 0) + lucky
    wins = beats_all[new_size - sizes[0], new_green - greens[0]]  # (gone, come, lucky)
    return (luck * wins).sum(2)
