"""Detection metrics, each with its 95% interval."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from wmlib._plumbing.checks import check_number
from wmlib.stats import calibrated_threshold

RESAMPLES = 2000


class Estimate(NamedTuple):
    """A measured value, its 95% interval and its sample size. A format such as `:.1%` applies to all three."""

    value: float
    low: float
    high: float
    n: int

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}}, n = {self.n})"

    def __repr__(self) -> str:
        return format(self)


def _sample(values: ArrayLike) -> NDArray:
    sample = np.asarray(values, dtype=np.float64).ravel()
    if not len(sample) or np.isnan(sample).any():
        raise ValueError("an estimate needs at least one value, and none missing")
    return sample


def rate(outcomes: ArrayLike) -> Estimate:
    """The share of true outcomes, with Wilson's interval.

    >>> f"{rate([True] * 8 + [False] * 2):.0%}"
    '80% (49% to 94%, n = 10)'
    """
    sample = _sample(outcomes)
    interval = stats.binomtest(int(np.count_nonzero(sample)), len(sample)).proportion_ci(method="wilson")
    return Estimate(float((sample != 0).mean()), float(interval.low), float(interval.high), len(sample))


def mean(values: ArrayLike) -> Estimate:
    """The mean, with Student's interval."""
    sample = _sample(values)
    n, centre = len(sample), float(sample.mean())
    half = float(stats.t.ppf(0.975, n - 1) * stats.sem(sample)) if n > 1 else np.inf
    return Estimate(centre, centre - half, centre + half, n)


def resampling(n: int, resamples: int = RESAMPLES) -> NDArray:
    """How many times each of n units is drawn (1 + resamples, n). The first row is the sample itself."""
    return np.vstack([np.ones(n, dtype=int), np.random.default_rng(0).multinomial(n, [1 / n] * n, resamples)])


def resampled(values: NDArray, n: int) -> Estimate:
    """A statistic with its percentile interval, from its value under each row of `resampling`."""
    low, high = np.nanquantile(values[1:], [0.025, 0.975])
    return Estimate(float(values[0]), float(low), float(high), n)


def above_alpha(flagged: int, n: int, alpha: float) -> bool:
    """Whether `flagged` of `n` independent unmarked texts is significantly more than alpha (one-sided, 99%)."""
    return bool(stats.binomtest(flagged, n, alpha, alternative="greater").pvalue < 0.01)


def tpr_at_fpr(marked_p: ArrayLike, unmarked_p: ArrayLike, fpr: float = 0.01) -> Estimate:
    """The share of marked p-values under a threshold calibrated on unmarked ones.

    The interval resamples both sets, because the threshold is uncertain too.
    """
    check_number("fpr", fpr, 0, 1, ends=False)
    marked, unmarked, rng = _sample(marked_p), _sample(unmarked_p), np.random.default_rng(0)
    found = rate(marked <= calibrated_threshold(unmarked, fpr))
    cuts = [calibrated_threshold(rng.choice(unmarked, len(unmarked)), fpr) for _ in range(RESAMPLES)]
    shares = np.searchsorted(np.sort(marked), cuts, side="right") / len(marked)
    low, high = np.quantile(rng.binomial(len(marked), shares) / len(marked), [0.025, 0.975])
    return found._replace(low=min(found.low, float(low)), high=max(found.high, float(high)))


def auroc(marked_p: ArrayLike, unmarked_p: ArrayLike) -> Estimate:
    """The chance that a marked text has a smaller p-value than an unmarked one, with ties as half.

    The interval is Wilson's at the sample size that gives DeLong's variance, so that it does not shrink to
    a point when the two sets do not overlap.
    """
    marked, unmarked = _sample(marked_p), _sample(unmarked_p)
    m, n, ranks = len(marked), len(unmarked), stats.rankdata(np.concatenate([marked, unmarked]))
    wins = 1 - (ranks[:m] - stats.rankdata(marked)) / n  # for each marked text, the share that it beats
    losses = (ranks[m:] - stats.rankdata(unmarked)) / m
    area, variance = float(wins.mean()), wins.var() / max(m - 1, 1) + losses.var() / max(n - 1, 1)
    size, z = area * (1 - area) / variance if variance else min(m, n), stats.norm.ppf(0.975)
    centre, half = area + z**2 / (2 * size), z * np.sqrt(area * (1 - area) / size + z**2 / (4 * size**2))
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + z**2 / size), 0, 1)
    return Estimate(area, float(low), float(high), m)


def match_rate(sent: list[int], decoded: list[int | None]) -> Estimate:
    """The share of texts whose whole message came back."""
    return rate([a == b for a, b in zip(sent, decoded, strict=True)])


def bit_accuracy(sent: list[int], decoded: list[int], bits: int) -> Estimate:
    """The share of right bits. Bits of one text fail together, so the interval is over texts.

    >>> bit_accuracy([0b1010, 0b1111], [0b1011, 0b1111], bits=4).value
    0.875
    """
    return share_of_bits(right_bits(sent, decoded, bits))


def right_bits(sent: list[int], decoded: list[int], bits: int) -> list[float]:
    """For each text, the share of its message's bits that came back."""
    return [1 - (a ^ b).bit_count() / bits for a, b in zip(sent, decoded, strict=True)]


def share_of_bits(shares: ArrayLike) -> Estimate:
    """The bit accuracy, from each text's own."""
    right = mean(shares)
    if right.low == right.high == 1:  # no error was seen: at worst, the texts that fail lose every bit
        return rate([True] * right.n)
    return right._replace(low=max(right.low, 0.0), high=min(right.high, 1.0))
