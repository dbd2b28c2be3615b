"""When a decoded message may be believed.

A small p-value says that a text is marked, and not with which message. A wrong name accuses someone, so one is
given only if the decoder is sure of it, and none of the stories in `rivals` fits the text better.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from wmlib.results import MIXED, Detection
from wmlib.schemes.multibit.rivals import CLEARLY, Fit, neighbours_lead, refutes

CONFIDENCE = 0.995  # that `message` needs: half of the 1% that may be wrong is kept in reserve
SIZE_NATS = 2.0  # by which another size must lead


class Case(NamedTuple):
    """What is known of one marked text. The dear questions are functions, to be asked only if need be."""

    bits: int  # the size of message that it was read at
    best_guess: int  # the message of that size that fits best
    confidence: float  # that the best guess is right, if the text holds one message of that size
    lead: float  # nats by which the best guess fits better than the claim
    fit: Fit | None  # of any message, if the decoder can say
    is_mixed: Callable[[], bool]  # whether a second message shows
    look_alike: Callable[[int], int | None]  # the size of a shorter message that leaves a message's mark
    likelier_size: Callable[[int], int | None]  # another size that fits the text better than a message does


def judge_guess(hit: Detection, case: Case) -> Detection:
    """The verdict after a search, which names the best guess if nothing speaks against it.

    Args:
        hit: The verdict so far: the text is marked, and no message is named.
        case: What is known of the text.
    """
    if case.is_mixed():
        return replace(hit, mixed=True, problem=MIXED)
    is_sure = case.confidence >= CONFIDENCE
    if not is_sure:
        return hit
    if shorter := case.look_alike(case.best_guess):
        problem = (
            f"a message of {shorter} bits leaves this very mark: if the text was written with "
            f"bits={case.bits}, verify its best guess with detect(message=...)"
        )
        return replace(hit, problem=problem)
    if likelier := case.likelier_size(case.best_guess):
        return replace(hit, problem=_another_size(likelier, case.bits))
    return replace(hit, message=case.best_guess)


def judge_claim(hit: Detection, case: Case, claim: int) -> Detection:
    """The verdict on a claim, which is refused with p = 1 if another story fits the text better.

    Args:
        hit: The verdict so far: the claim scores above chance, and no message is named.
        case: What is known of the text.
        claim: The message that the text is said to carry.
    """
    refused = replace(hit, p_value=1.0, detected=False)
    if case.is_mixed():
        return replace(refused, mixed=True, problem=MIXED)
    if _is_outdone(case, claim):
        return replace(refused, problem="another message fits this text clearly better than the one claimed")
    if likelier := case.likelier_size(claim):
        return replace(refused, problem=_another_size(likelier, case.bits))
    if claim == case.best_guess and case.confidence >= CONFIDENCE:
        return replace(hit, message=claim)
    return hit


def _is_outdone(case: Case, claim: int) -> bool:
    """A claim that is nearly right scores far above chance too. A rival that does better gives it away."""
    distance = (claim ^ case.best_guess).bit_count()
    if refutes(case.lead, distance, case.bits):
        return True
    return case.fit is not None and neighbours_lead(case.fit, claim, case.bits) > CLEARLY


def lead_over_zero(rival: int, rival_fit: Fit, fit: Fit) -> float:
    """The nats by which a message of another size leads message 0: rival_fit(rival) - ln 2^b - fit(0).

    The rival has b binary digits, and the best of 2^b messages gains about ln 2^b by luck alone.

    Args:
        rival: The best guess at the other size.
        rival_fit: The fit of any message at that size.
        fit: The fit of any message at the size that read as 0.
    """
    luck = rival.bit_length() * math.log(2)
    return rival_fit(rival) - luck - fit(0)


def leading_size(leads: dict[int, float]) -> int | None:
    """The size with the greatest lead, if that is more than `SIZE_NATS`.

    Args:
        leads: `lead_over_zero`, for each size in bits.

    >>> leading_size({8: 2.5, 16: 9.0}), leading_size({8: 1.5}), leading_size({})
    (16, None, None)
    """
    if not leads:
        return None
    best = max(leads, key=lambda bits: leads[bits])
    return best if leads[best] > SIZE_NATS else None


def too_short(least_p: float, alpha: float) -> str:
    """The `problem` of a text in which no mark could be detected.

    Args:
        least_p: The p-value of a perfect mark in a text of its length.
        alpha: The p-value that detection needs.
    """
    return f"too short: even a perfect mark would give p = {least_p:.2g}, which is above {alpha:g}"


def _another_size(likelier: int, bits: int) -> str:
    """The `problem` of a text that was likely written with another `bits`."""
    return f"this text fits a message of {likelier} bits better than one of {bits}"
