"""Counting a text's votes: the likeliest message, how sure it is, and an exact p-value.

Vote i is about one bit of the message, and has a whole weight w_i. Let a_i be +1 if it agrees with a message and
-1 if not. That message's tally is sum_i a_i w_i. Without the key each a_i is a fair coin toss, which gives the
p-value. With it, we take a vote to be right with log-odds t w_i, for an unknown trust t, which ranks the messages.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import special

from wmlib.schemes.multibit.base import Decoding, digits, from_digits
from wmlib.schemes.multibit.rivals import MIXED_NATS, second_message
from wmlib.stats import SMALLEST_P, p_of_evidence

HEAVIEST = 4  # a vote counts from 0 to this many times, by how sure it is
EXACT = 1000  # votes, past which a bound stands in for the exact tail
TRUST = np.array([0.1, 0.2, 0.35, 0.5, 0.75, 1.1])  # (L,) the levels of t, all alike beforehand


def tally_tail(weights: NDArray, tally: float) -> float:
    """The chance that some weights, each with a random sign, sum to `tally` or more.

    For more than `EXACT` weights it is Hoeffding's bound, exp(-tally^2 / (2 sum_i w_i^2)).

    Args:
        weights: (N,) whole numbers from 0.
        tally: The sum to reach.

    >>> round(tally_tail(np.array([1, 1, 2]), 2), 6)  # +++ and two ways to give up one of the 1s
    0.375
    """
    if len(weights) > EXACT:
        return p_of_evidence(max(tally, 0) ** 2 / (2 * float(weights @ weights)))

    # law[s] is the chance that the weights which come up positive sum to s. Equal ones add a binomial to it.
    law = np.ones(1)
    for weight, count in zip(*np.unique(weights[weights > 0], return_counts=True)):
        binomial = np.zeros(weight * count + 1)
        binomial[::weight] = special.binom(count, np.arange(count + 1)) * 0.5**count
        law = np.convolve(law, binomial)
    least = max(math.ceil((tally + weights.sum()) / 2), 0)  # since tally = s - (all the weights - s)
    return float(np.clip(law[least:].sum(), SMALLEST_P, 1))


def signs(message: int, bits: int) -> NDArray:
    """A message's bits, with +1 for a 1 and -1 for a 0.

    Args:
        message: A whole number.
        bits: How many it has.

    >>> signs(0b110, 3).tolist()
    [1, 1, -1]
    """
    return 2 * np.array(digits(message, bits, 1)) - 1


def _log_both_ways(values: NDArray) -> NDArray:
    """sum_j ln(e^(t x_j / 2) + e^(-t x_j / 2)) over some values x (N,), for each level of trust t (L,)."""
    halves = TRUST[:, None] * values / 2  # (L, N)
    return np.logaddexp(halves, -halves).sum(1)


def log_likelihood(tallies: NDArray, log_norms: NDArray, message: int) -> float:
    """How well a message explains the votes: ln sum_t P(votes | message, t).

        P(votes | message, t) = prod_i sigmoid(t a_i w_i) = e^(t tally / 2) / Z_t
        Z_t = prod_i (e^(t w_i / 2) + e^(-t w_i / 2))

    Args:
        tallies: (bits,) for each bit, the weight of its votes for a 1 less that of its votes for a 0.
        log_norms: (L,) ln Z_t, for each level of `TRUST`.
        message: The message to try.
    """
    tally = tallies @ signs(message, len(tallies))
    return float(np.logaddexp.reduce(TRUST * tally / 2 - log_norms))


def is_mixed(places: NDArray, cast: NDArray, bits: int, guess: int) -> bool:
    """Whether the votes on some bits are so split that two messages explain them better than one.

    Args:
        places: (N,) the bit that each vote is about.
        cast: (N,) each vote's weight, which is negative if it is for a 0.
        bits: The size of a message.
        guess: The likeliest single message.
    """
    agreement = cast * signs(guess, bits)[places]  # (N,) negative for a vote against the guess
    kinds = np.arange(-HEAVIEST, HEAVIEST + 1)  # the values that it can take
    counts = np.zeros((bits, 1, len(kinds)))  # the 1: a second message can differ at a bit in only one way
    np.add.at(counts, (places, 0, agreement + HEAVIEST), 1)
    # How much likelier than a coin toss each kind is, if written for the guess's bit and for the opposite.
    under_guess = 2 * special.expit(TRUST[:, None] * kinds)  # (L, kinds)
    under_opposite = 2 - under_guess
    return second_message(counts, under_guess, under_opposite) > MIXED_NATS


def count_votes(places: NDArray, cast: NDArray, bits: int, claim: int | None = None) -> Decoding:
    """Find the message with the highest tally, or test the one claimed.

    The score is tally / sqrt(sum_i w_i^2), in standard deviations above chance.

    Args:
        places: (N,) the bit that each vote is about, counted from the most significant.
        cast: (N,) each vote's whole weight, up to `HEAVIEST`, which is negative if it is for a 0.
        bits: The size of a message.
        claim: The message to test. With None the p-value is the best guess's, and pays for the search.
    """
    weights = np.abs(cast)
    n_scored = np.count_nonzero(weights)
    tallies = np.bincount(places, cast, bits)  # (bits,) above 0 for a 1
    guess = from_digits(tallies > 0, 1)
    if claim is None:
        tested = guess
        searched = 2.0 ** len(set(places[weights > 0]))  # messages that the votes can tell apart
    else:
        tested = claim
        searched = 1
    tally = float(tallies @ signs(tested, bits))

    log_norms = _log_both_ways(weights)
    fit = partial(log_likelihood, tallies, log_norms)
    # A tally is a sum over bits, so the sum of the likelihoods of all 2^bits messages is a product over bits.
    fit_of_all = special.logsumexp(_log_both_ways(tallies) - log_norms)
    return Decoding(
        p_value=min(1.0, searched * tally_tail(weights, tally)),
        n_scored=int(n_scored),
        score=tally / max(float(weights @ weights), 1) ** 0.5,
        best_guess=guess,
        confidence=math.exp(fit(guess) - fit_of_all),
        lead=fit(guess) - fit(tested),
        least_p=min(1.0, searched * 0.5**n_scored),
        fit=fit,
        is_mixed=partial(is_mixed, places, cast, bits, guess),
    )
