"""The other stories that could explain a decoded message: a near miss, two writers, or another size.

A decoder's posterior weighs only the messages of its own size, one at a time. A name needs more than that.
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
SIZES = (*range(LEAST_BITS, 129), *range(136, 257, 8))


def refutes(lead: float, distance: int, bits: int) -> bool:
    """Whether a rival that leads a claim by `lead` nats, and differs in `distance` bits, is clearly better.

    There are many messages far from the claim, and by luck the best of them leads it by more than a neighbour does.

    >>> refutes(1.0, 1, bits=16), refutes(1.0, 2, bits=16)
    (True, False)
    """
    return lead > CLEARLY + math.log(max(math.comb(bits, distance) / bits, 1))


def neighbours_lead(fit: Fit, claim: int, bits: int) -> float:
    """The most by which a message one bit away fits better than the claim."""
    return max(fit(claim ^ 1 << bit) for bit in range(bits)) - fit(claim)


def second_message(counts: NDArray, first: NDArray, second: NDArray) -> float:
    """ln of how much likelier a table of votes is if a second message holds a share of some of its rows.

    `counts` (rows, values, C) sorts a row's votes into C kinds, for each value of a second message there.
    `first` and `second` (L, C) are each kind's likelihood ratio under the two, at each of L strengths of the mark.
    """
    one = counts[:, 0] @ np.log(first).T  # (rows, L)
    blends = first + SHARES[:, None, None] * (second - first)  # (S, L, C)
    tried = np.tensordot(counts, np.log(blends), (2, 2)) - one[:, None, None]  # (rows, values, S, L)
    top = tried.max((1, 2))
    gain = top + np.log(np.exp(tried - top[:, None, None]).mean((1, 2)))
    differ = np.array([1 / (len(counts) + 1), 0.5])[:, None, None]  # the chance that they do in a row
    two = (one + np.logaddexp(np.log1p(-differ), np.log(differ) + gain)).sum(1)
    return float(logsumexp(two) - math.log(len(differ)) - logsumexp(one.sum(0)))


def repeated(digits: list[int], width: int) -> int | None:
    """The bits of a shorter message that these digits repeat, if any. Votes by remainder confuse the two.

    >>> repeated([10, 5, 10, 5], width=4), repeated([10, 5, 10, 4], width=4), repeated([0, 0, 0, 0], width=4)
    (8, None, None)
    """
    periods = (n for n in range(1, len(digits)) if digits == digits[:n] * (len(digits) // n))
    return next((n * width for n in periods if n * width >= LEAST_BITS), None) if any(digits) else None
