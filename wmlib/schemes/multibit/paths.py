"""The best of all paths through a trellis, and the sum over them all, each in one pass.

A path has a window of bits at each position. A window follows another by dropping its first bit and adding a last,
and the bits that the two share are the *state*. A path starts and ends in the state of all zeros, and its score is
the sum of its windows' scores.
"""

import numpy as np
from numpy.typing import NDArray

IMPOSSIBLE = -1e30  # stands for -inf where two may be subtracted, which would give NaN
WIDEST_GAP = 30  # nats, past which the smaller of two terms adds nothing, and exp would only be slow


def _at_start(states: int, impossible: float) -> NDArray:
    """The score (states,) of reaching each state before the first position."""
    scores = np.full(states, impossible, np.float32)
    scores[0] = 0
    return scores


def viterbi(table: NDArray) -> list[int]:
    """The windows along the path with the highest score, by Viterbi's algorithm.

    Two windows lead to each state, and only the better of them can be on the best path through that state:

        best'[state] = max over the window's first bit of  best[window // 2] + table[position, window].

    Args:
        table: (positions, windows) The score of each window at each position.
    """
    states = table.shape[1] // 2
    best = _at_start(states, -np.inf)
    first_bits = []  # for each position (states,): the first bit of the better window
    for row in table:
        scores = best.repeat(2) + row  # (windows,)
        with_0, with_1 = scores.reshape(2, states)  # by the first bit, which is now dropped
        first_bits.append(with_1 > with_0)
        best = np.maximum(with_0, with_1)

    path = []
    state = 0
    for first_bit in reversed(first_bits):
        window = int(first_bit[state]) * states + state
        path.append(window)
        state = window // 2
    return path[::-1]


def forward(table: NDArray) -> float:
    """ln of the sum of exp(score) over all paths: Viterbi's recursion, with a sum in place of the best.

    Args:
        table: (positions, windows) The score of each window at each position.
    """
    states = table.shape[1] // 2
    sums = _at_start(states, IMPOSSIBLE)  # as logarithms, less `log_scale`
    log_scale = 0.0
    for row in table:
        scores = sums.repeat(2) + row  # (windows,)
        with_0, with_1 = scores.reshape(2, states)
        # ln(e^a + e^b) = max(a, b) + ln(1 + e^-|a - b|), spelled out because np.logaddexp is much slower.
        gap = np.minimum(np.abs(with_0 - with_1), WIDEST_GAP)
        sums = np.maximum(with_0, with_1) + np.log(1 + np.exp(-gap))
        top = float(sums.max())
        sums -= top  # keeps float32 precise
        log_scale += top
    return log_scale + float(sums[0])
