"""A line of the scorecard, and the one rule by which a measured claim gets its verdict."""

from enum import StrEnum
from typing import NamedTuple

from wmlib.evaluation.metrics import Estimate

MORE, LESS, NEAR = 1, -1, 0  # which way is better. NEAR is for a description, such as a baseline's figure
MARGIN = (
    0.1  # of a claimed figure: the most by which an interval that reproduces it may allow it to be missed
)


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    BEATEN = "beaten"
    NOT_REPRODUCED = "not reproduced"
    INCONCLUSIVE = "inconclusive"
    NOT_TESTABLE = "not testable here"
    NOT_BUILT = "not built"


class Line(NamedTuple):
    claim: str
    claimed: str
    measured: str
    interval: str
    setup: str  # or the reason why there is none
    verdict: Verdict


def verdict(claimed: float, low: float, high: float, better: int) -> Verdict:
    """What an interval says of a claim. To hold the claim is not enough, since a wide interval holds anything.

    >>> [str(verdict(0.9, low, high, MORE)) for low, high in [(0.7, 0.8), (0.7, 0.95), (0.85, 1), (0.95, 1)]]
    ['not reproduced', 'inconclusive', 'reproduced', 'beaten']
    >>> str(verdict(0.9, 0.85, 1, NEAR)), str(verdict(0.1, 0, 0.105, LESS)), str(verdict(0.1, 0, 0.2, LESS))
    ('inconclusive', 'reproduced', 'inconclusive')
    """
    side = (low > claimed) - (high < claimed)
    if side:
        return Verdict.BEATEN if side == better else Verdict.NOT_REPRODUCED
    shortfalls = {MORE: claimed - low, LESS: high - claimed, NEAR: max(claimed - low, high - claimed)}
    is_narrow = shortfalls[better] <= MARGIN * abs(claimed)
    return Verdict.REPRODUCED if is_narrow else Verdict.INCONCLUSIVE


def judged(claim: str, claimed: float, found: Estimate, better: int, setup: str, spec: str = ".1%") -> Line:
    """A measured claim's line. The verdict is on the figures as they are printed, so that a reader can check it."""
    printed = [float(format(x, spec).rstrip("%")) for x in (claimed, found.low, found.high)]
    interval = f"{found.low:{spec}} to {found.high:{spec}}, n = {found.n}" * (found.low < found.high)
    figures = format(claimed, spec), format(found.value, spec)
    return Line(claim, *figures, interval, setup, verdict(*printed, better))


def without_verdict(line: Line) -> Line:
    """For what was measured on a stand-in or on another model, which says nothing of the published figure."""
    return line._replace(verdict=Verdict.NOT_TESTABLE)


def untestable(claim: str, claimed: str, reason: str, measured: str = "") -> Line:
    return Line(claim, claimed, measured, "", reason, Verdict.NOT_TESTABLE)
