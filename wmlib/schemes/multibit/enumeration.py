"""Paradigm A: every token carries the whole message, and the decoder tries them all.

A wrong message scores as if the text were unmarked. So the best p-value, times the number of messages, is
valid, and also bounds the chance that a wrong message would score as well.

A scheme turns a text into a `Scorer`, and `decode` does the rest: see `vanilla`, `balance` and `cyclic_shift`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib.results import Detection
from wmlib.schemes.multibit.base import Decoding
from wmlib.schemes.multibit.embedding import MessageScheme
from wmlib.schemes.multibit.rivals import SECOND_P
from wmlib.schemes.multibit.trust import CONFIDENCE
from wmlib.stats import Null

MOST_BITS = 24  # in a message: each one more doubles the search
MOST_LOOKUPS = 2**36  # tokens times messages in one search: a few minutes
CHUNK = 2**17  # messages scored at a time, which the processor's cache can hold


class Scorer(NamedTuple):
    """How one text scores each message, and what a score is worth."""

    totals: Callable[[int, int], NDArray]  # (start, count): the total score of that run of messages (count,)
    p_value: Callable[[float], float]  # the chance that one message scores a total or more in unmarked text
    z: Callable[[float], float]  # how many standard deviations a total lies above chance
    n_scored: int  # tokens that counted


class Candidate(NamedTuple):
    """A message that is in the running."""

    message: int  # as a number
    total: float  # its score


def slice_scorer(
    vectors: Tensor, offsets: Tensor, score: Callable[[NDArray], NDArray], dtype: np.dtype, null: Null
) -> Scorer:
    """The scorer for totals of the form S(m) = sum_t score(r_t[offset_t + m]), where r_t is a keyed vector.

    Neighbouring messages read neighbouring entries, so one slice of a token's vector scores a whole run of them.

    Args:
        vectors: (N,) The seed of the vector that each token reads.
        offsets: (N,) Where message 0 reads it.
        score: What each of some entries adds to a total.
        dtype: That of the totals. The narrowest that holds them is the quickest.
        null: The law of one token's score in unmarked text.
    """
    reads = list(zip(vectors.tolist(), offsets.tolist()))
    n_scored = len(reads)

    def totals(start: int, count: int) -> NDArray:
        sums = np.zeros(count, dtype)
        for vector, offset in reads:  # token by token, for a table (N, count) would not fit in the cache
            sums += score(keys.stretch(vector, offset + start, count))
        return sums

    return Scorer(
        totals=totals,
        p_value=lambda total: float(null.p_value(total, n_scored)),
        z=lambda total: float(null.z(total, n_scored)),
        n_scored=n_scored,
    )


def green_scorer(vectors: Tensor, offsets: Tensor, green_below: int, null: Null) -> Scorer:
    """The scorer that counts green tokens: S(m) = sum_t [r_t[offset_t + m] < green_below].

    Args:
        vectors: (N,) The seed of the vector r_t that each token reads.
        offsets: (N,) Where message 0 reads it.
        green_below: An entry under this is green.
        null: The law of one token's score in unmarked text.
    """

    def is_green(entries: NDArray) -> NDArray:
        return (entries < green_below).view(np.uint8)  # as bytes, which add without being converted

    return slice_scorer(vectors, offsets, is_green, np.min_scalar_type(len(vectors)), null)


def every_total(scorer: Scorer, bits: int) -> NDArray:
    """The total score of every message (2^bits,).

    Args:
        scorer: That of one text.
        bits: The size of a message.
    """
    count = min(CHUNK, 2**bits)
    return np.concatenate([scorer.totals(start, count) for start in range(0, 2**bits, count)])


def best_two(scorer: Scorer, messages: range) -> tuple[Candidate, Candidate]:
    """The message with the highest total, and the runner-up. A tie goes to the smaller message.

    Args:
        scorer: That of one text.
        messages: Those to try, whose number is a power of 2. A lone one gets a runner-up with a total of 0.
    """
    count = min(CHUNK, len(messages))
    leaders = []
    for start in messages[::count]:
        totals = scorer.totals(start, count)
        for _ in range(2):
            top = int(totals.argmax())
            leaders.append(Candidate(start + top, float(totals[top])))
            totals[top] = 0  # no total is lower, so the next round finds the runner-up
    leaders.sort(key=lambda leader: (-leader.total, leader.message))
    return leaders[0], leaders[1]


def decode(scorer_of: Callable[[Tensor], Scorer], tokens: Tensor, bits: int, claim: int | None) -> Decoding:
    """Try M messages, and pay for them by Bonferroni's correction: p = min(M p_best, 1).

    Args:
        scorer_of: Makes a text's `Scorer`. That can be dear, so a text too long to search is refused first.
        tokens: The text's token ids (T,).
        bits: The size of a message.
        claim: The one message to try, or None for all 2^bits.
    """
    messages = range(2**bits) if claim is None else range(claim, claim + 1)
    tried = len(messages)
    if len(tokens) * tried > MOST_LOOKUPS:
        raise ValueError(
            f"a search of {bits} bits takes at most {MOST_LOOKUPS // tried:,} tokens, not "
            f"{len(tokens):,}: pass an excerpt, or test one message with message="
        )
    scorer = scorer_of(tokens)
    best, runner_up = best_two(scorer, messages)
    p_value = min(scorer.p_value(best.total) * tried, 1.0)
    return Decoding(
        p_value=p_value,
        n_scored=scorer.n_scored,
        score=scorer.z(best.total),
        best_guess=best.message,
        confidence=1 - p_value,
        is_mixed=lambda: scorer.p_value(runner_up.total) * tried <= SECOND_P,
    )


def read_back(mark: MessageScheme, texts: list[str]) -> list[Detection]:
    """Whether a search would name each text's message, found without the search.

    It would if the message's own p-value, times 2^bits, is small enough both to detect and to trust.

    Args:
        mark: The scheme that wrote the texts, with its `messages`.
        texts: What it wrote.
    """
    needed = min(mark.alpha, 1 - CONFIDENCE)
    hits = []
    for hit in mark.detect(texts, message=mark.messages):
        p_value = min(hit.p_value * 2**mark.bits, 1.0)
        hits.append(replace(hit, p_value=p_value, detected=p_value <= needed))
    return hits
