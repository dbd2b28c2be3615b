"""The other stories that could explain a decoded message: a near miss, two writers, or another size.

A decoder's posterior weighs only the messages of its own size, one at a time. A name needs more than that.
This module measures how well each story fits, and `trust` gives the verdict.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

type Fit = Callable[[int], float]  # ln of how much likelier a text is under a message than unmarked

CLEARLY = math.log(2)  # nats by which a rival must lead a claim
MIXED_NATS = 1.0  # by which two messages must lead one
SECOND_P = 1e-4  # where messages share nothing, a runner-up this significant is a second message
SHARES = np.array([0.25, 0.5, 0.75, 1.0])  # of a symbol's votes that a second message may hold
LEAST_BITS = 4  # in a rival size
SIZES = (*range(LEAST_BITS, 129), *range(136, 257, 8))  # the rival sizes: past 128 bits, only whole bytes


def refutes(lead: float, distance: int, bits: int) -> bool:
    """Whether a rival is clearly better than a claim: lead > ln 2 + ln max(C(bits, distance) / bits, 1).

    There are many messages far from the claim, and by luck the best of them leads it by more than a neighbour does.

    Args:
        lead: The nats by which the rival fits better.
        distance: In how many bits the two differ.
        bits: The size of a message.

    >>> refutes(1.0, 1, bits=16), refutes(1.0, 2, bits=16)
    (True, False)
    """
    rivals_per_neighbour = math.comb(bits, distance) / bits
    return lead > CLEARLY + math.log(max(rivals_per_neighbour, 1))


def neighbours_lead(fit: Fit, claim: int, bits: int) -> float:
    """The most nats by which a message one bit away fits better than a claim.

    Args:
        fit: The fit of any message.
        claim: The message that is claimed.
        bits: The size of a message.
    """
    neighbours = [claim ^ (1 << bit) for bit in range(bits)]
    return max(fit(neighbour) for neighbour in neighbours) - fit(claim)


def second_message(counts: NDArray, first: NDArray, second: NDArray) -> float:
    """ln of how much likelier a table of votes is if a second message holds a share of some of its rows.

    Let A be a row's likelihood ratio under the first message alone. Let G be the factor that it gains from a second
    message, averaged over that one's value and `SHARES`. If the two differ in a row with chance d, the result is

        ln [ mean_d sum_strength prod_row A (1 - d + d G) / sum_strength prod_row A ].

    Args:
        counts: (rows, values, C) A row's votes, sorted into C kinds, for each value of a second message there.
        first: (L, C) Each kind's likelihood ratio under the first message, at each strength of the mark.
        second: (L, C) The same under the second message.
    """
    # The first message's ratios do not depend on the second's value, so the counts for any value will do.
    alone = counts[:, 0] @ np.log(first).T  # (rows, L): ln A
    gain = _gain_from_second(counts, first, second, alone)  # (rows, L): ln G
    # Two users' IDs may be near neighbours, which differ in about one row, or be unrelated.
    differ = np.array([1 / (len(counts) + 1), 0.5])[:, None, None]  # (2, 1, 1): d
    expected_gain = np.logaddexp(np.log1p(-differ), np.log(differ) + gain)  # (2, rows, L)
    two_messages = logsumexp((alone + expected_gain).sum(1)) - math.log(len(differ))
    one_message = logsumexp(alone.sum(0))
    return float(two_messages - one_message)


def _gain_from_second(counts: NDArray, first: NDArray, second: NDArray, alone: NDArray) -> NDArray:
    """ln G (rows, L), as `second_message` defines it."""
    blends = first + SHARES[:, None, None] * (second - first)  # (shares, L, C)
    together = np.tensordot(counts, np.log(blends), axes=(2, 2))  # (rows, values, shares, L)
    gains = together - alone[:, None, None]
    top = gains.max((1, 2))  # (rows, L), taken out so that exp cannot overflow
    return top + np.log(np.exp(gains - top[:, None, None]).mean((1, 2)))


def repeated(digits: list[int], width: int) -> int | None:
    """The bits of a shorter message that these digits repeat, if there is one.

    A token's digit is a hash modulo the number of digits, so the two messages leave the very same mark.

    Args:
        digits: A spelled message. One of all zeros is left to `Messenger.likelier_size`.
        width: The bits in a digit.

    >>> repeated([10, 5, 10, 5], width=4), repeated([10, 5, 10, 4], width=4), repeated([0, 0, 0, 0], width=4)
    (8, None, None)
    """
    if not any(digits):
        return None
    for period in range(1, len(digits)):
        copies = len(digits) // period
        if period * width >= LEAST_BITS and digits[:period] * copies == digits:
            return period * width
    return None
