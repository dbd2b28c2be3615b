"""Detection metrics, each with its 95% interval."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from wmlib._plumbing.checks import check_number
from wmlib.stats import calibrated_threshold

RESAMPLES = 2000
LOWER = 0.025  # the quantiles at the two ends of a 95% interval
UPPER = 0.975
SIGNIFICANCE = 0.01  # of the test in `above_alpha`


class Estimate(NamedTuple):
    """A measured value, its 95% interval and its sample size. A format such as `:.1%` applies to all three."""

    value: float
    low: float  # the lower end of the interval
    high: float  # its upper end
    n: int  # the independent units that were measured, usually texts

    def __format__(self, spec: str) -> str:
        spec = spec or ".3g"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}}, n = {self.n})"

    def __repr__(self) -> str:
        return format(self)


def _sample(values: ArrayLike) -> NDArray:
    """The values as a flat array of floats, of which there is at least one and none is missing."""
    sample = np.asarray(values, dtype=np.float64).ravel()
    if len(sample) == 0 or np.isnan(sample).any():
        raise ValueError("an estimate needs at least one value, and none missing")
    return sample


def rate(outcomes: ArrayLike) -> Estimate:
    """The share of true outcomes, with Wilson's interval.

    Args:
        outcomes: True or false for each independent trial.

    >>> f"{rate([True] * 8 + [False] * 2):.0%}"
    '80% (49% to 94%, n = 10)'
    """
    sample = _sample(outcomes)
    n = len(sample)
    successes = int(np.count_nonzero(sample))
    interval = stats.binomtest(successes, n).proportion_ci(method="wilson")
    return Estimate(successes / n, float(interval.low), float(interval.high), n)


def mean(values: ArrayLike) -> Estimate:
    """The mean, with Student's interval: mean ± t s / √n, where t has n - 1 degrees of freedom.

    Args:
        values: n independent measurements, whose standard deviation is s. A lone one gets an endless interval.
    """
    sample = _sample(values)
    n = len(sample)
    centre = float(sample.mean())
    half_width = float(stats.t.ppf(UPPER, n - 1) * stats.sem(sample)) if n > 1 else np.inf
    return Estimate(centre, centre - half_width, centre + half_width, n)


def resampling(n: int, resamples: int = RESAMPLES) -> NDArray:
    """Weights for a bootstrap: how many times each unit is drawn, in each sample drawn with replacement.

    Args:
        n: The number of units, and of draws in each sample.
        resamples: The number of samples. They are the same at every call.

    Returns:
        Counts (1 + resamples, n). The first row is all ones: the sample itself.
    """
    draws = np.random.default_rng(0).multinomial(n, [1 / n] * n, resamples)
    return np.vstack([np.ones(n, dtype=int), draws])


def resampled(values: NDArray, n: int) -> Estimate:
    """A statistic with its percentile interval.

    Args:
        values: The statistic under each row of `resampling`. A resample that gives NaN is left out.
        n: The number of units that were resampled.
    """
    low, high = np.nanquantile(values[1:], [LOWER, UPPER])
    return Estimate(float(values[0]), float(low), float(high), n)


def above_alpha(flagged: int, n: int, alpha: float) -> bool:
    """Whether a detector flags significantly more than it promises: P(Binomial(n, alpha) ≥ flagged) < 1%.

    Args:
        flagged: How many of the texts were detected.
        n: The number of independent unmarked texts.
        alpha: The false-positive rate that was promised.
    """
    test = stats.binomtest(flagged, n, alpha, alternative="greater")
    return bool(test.pvalue < SIGNIFICANCE)


def tpr_at_fpr(marked_p: ArrayLike, unmarked_p: ArrayLike, fpr: float = 0.01) -> Estimate:
    """The share of marked p-values at or under a threshold calibrated on unmarked ones.

    The threshold is uncertain too, so the interval resamples both sets. It is never narrower than Wilson's.

    Args:
        marked_p: The p-values of marked texts.
        unmarked_p: The p-values of unmarked texts: at least 1 / fpr - 1 of them.
        fpr: The false-positive rate that the threshold allows.
    """
    check_number("fpr", fpr, 0, 1, ends=False)
    marked = _sample(marked_p)
    unmarked = _sample(unmarked_p)
    found = rate(marked <= calibrated_threshold(unmarked, fpr))

    rng = np.random.default_rng(0)
    thresholds = [calibrated_threshold(rng.choice(unmarked, len(unmarked)), fpr) for _ in range(RESAMPLES)]
    shares = np.searchsorted(np.sort(marked), thresholds, side="right") / len(marked)
    # To resample the marked texts and count those under a threshold is to draw from a binomial.
    redrawn = rng.binomial(len(marked), shares) / len(marked)
    low, high = np.quantile(redrawn, [LOWER, UPPER])
    return found._replace(low=min(found.low, float(low)), high=max(found.high, float(high)))


def auroc(marked_p: ArrayLike, unmarked_p: ArrayLike) -> Estimate:
    """The chance that a marked text has a smaller p-value than an unmarked one, with ties as half.

    The interval is Wilson's at the sample size that gives DeLong's variance, so that it does not shrink to
    a point when the two sets do not overlap.

    Args:
        marked_p: The p-values of marked texts.
        unmarked_p: The p-values of unmarked texts.
    """
    marked = _sample(marked_p)
    unmarked = _sample(unmarked_p)
    m = len(marked)
    n = len(unmarked)
    # A value's rank among all, less its rank in its own set, counts the smaller values of the other set.
    ranks = stats.rankdata(np.concatenate([marked, unmarked]))
    wins = 1 - (ranks[:m] - stats.rankdata(marked)) / n  # for each marked text, the share that it beats
    losses = (ranks[m:] - stats.rankdata(unmarked)) / m  # for each unmarked text, the share that beat it
    area = float(wins.mean())
    variance = wins.var() / max(m - 1, 1) + losses.var() / max(n - 1, 1)
    size = area * (1 - area) / variance if variance > 0 else min(m, n)
    low, high = _wilson(area, size)
    return Estimate(area, low, high, m)


def _wilson(share: float, size: float) -> tuple[float, float]:
    """Wilson's interval for a share of `size` trials, which need not be a whole number as it must for SciPy."""
    z = stats.norm.ppf(UPPER)
    centre = share + z**2 / (2 * size)
    half_width = z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2))
    ends = np.array([centre - half_width, centre + half_width]) / (1 + z**2 / size)
    low, high = np.clip(ends, 0, 1)
    return float(low), float(high)


def match_rate(sent: list[int], decoded: list[int | None]) -> Estimate:
    """The share of texts whose whole message came back.

    Args:
        sent: The message that each text was written to carry.
        decoded: The message read from each, or None.
    """
    return rate([truth == guess for truth, guess in zip(sent, decoded, strict=True)])


def bit_accuracy(sent: list[int], decoded: list[int], bits: int) -> Estimate:
    """The share of right bits. Bits of one text fail together, so the interval is over texts.

    Args:
        sent: The message that each text was written to carry.
        decoded: The best guess for each.
        bits: The size of a message.

    >>> bit_accuracy([0b1010, 0b1111], [0b1011, 0b1111], bits=4).value
    0.875
    """
    return share_of_bits(right_bits(sent, decoded, bits))


def right_bits(sent: list[int], decoded: list[int], bits: int) -> list[float]:
    """For each text, the share of its message's bits that came back: 1 - Hamming distance / bits.

    Args:
        sent: The message that each text was written to carry.
        decoded: The best guess for each.
        bits: The size of a message.
    """
    return [1 - (truth ^ guess).bit_count() / bits for truth, guess in zip(sent, decoded, strict=True)]


def share_of_bits(shares: ArrayLike) -> Estimate:
    """The bit accuracy of several texts, with an interval that stays within 0 and 1.

    Args:
        shares: Each text's share of right bits, as from `right_bits`.
    """
    right = mean(shares)
    if right.low == right.high == 1:  # no error was seen: at worst, the texts that fail lose every bit
        return rate([True] * right.n)
    return right._replace(low=max(right.low, 0.0), high=min(right.high, 1.0))
