"""A line of the scorecard, and the one rule by which a measured claim gets its verdict."""

from typing import NamedTuple

from wmlib.evaluation.metrics import Estimate

MORE, LESS, NEAR = 1, -1, 0  # which way is better. NEAR is for a description, such as a baseline's figure
VERDICTS = ("reproduced", "beaten", "not reproduced", "not testable here", "not built")


class Line(NamedTuple):
    claim: str
    claimed: str
    measured: str
    interval: str
    setup: str  # or the reason why there is none
    verdict: str


def judged(claim: str, claimed: float, found: Estimate, better: int, setup: str, spec: str = ".1%") -> Line:
    """Reproduced if the interval holds the claimed figure as printed, and beaten if it lies on the good side.

    >>> [judged("", 0.9, Estimate(x, x - 0.05, x + 0.05, 9), MORE, "").verdict for x in (0.8, 0.87, 0.96)]
    ['not reproduced', 'reproduced', 'beaten']
    """
    low, high, target = (float(format(x, spec).rstrip("%")) for x in (found.low, found.high, claimed))
    side = (low > target) - (high < target)
    verdict = VERDICTS[0 if not side else 1 if side == better else 2]
    interval = f"{found.low:{spec}} to {found.high:{spec}}, n = {found.n}" * (found.low < found.high)
    return Line(claim, format(claimed, spec), format(found.value, spec), interval, setup, verdict)


def without_verdict(line: Line) -> Line:
    """For what was measured on a stand-in, which says nothing of the method that it stands for."""
    return line._replace(verdict=VERDICTS[3])


def untestable(claim: str, claimed: str, reason: str, measured: str = "") -> Line:
    return Line(claim, claimed, measured, "", reason, VERDICTS[3])
