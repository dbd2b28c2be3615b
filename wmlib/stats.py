"""Exact tests: the law of a sum of token scores when the text knows nothing of the key.

A detector gives each of n tokens a keyed score, leaving out repeats, and adds them up. If the text was written
without the key, which is the *null hypothesis*, the scores are independent draws from a known law. So

    p-value = P(the sum of n such draws >= the total that was seen)

can be computed exactly, and flagging a text when p <= alpha flags at most a share alpha of unmarked texts.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special
lazy from scipy import fft

__all__ = [
    "Binomial",
    "Exponential",
    "Normal",
    "Null",
    "calibrated_threshold",
    "least_kl",
    "p_of_evidence",
    "thresholds",
]

SMALLEST_P = 1e-300  # reported in place of an underflow, so that log p is always finite
HALVINGS = 50  # in a bisection, enough to come near a float64's precision
SLOPES = np.geomspace(1e-3, 10, 80)  # that Chernoff's bound tries, for scores of variance 1
WEIGHT_STEPS = 16  # a weight on coins is rounded to a multiple of the largest over this
SPREADS = 12  # standard deviations of a weighted count whose chances are worked out
ROUNDING_ERROR = 1e-12  # more than a Fourier transform can lose from a probability


class Null(ABC):
    """The law of one token's score under the null hypothesis, and so of a sum of `n` of them.

    A subclass gives `mean`, `std` and `tail`, and `log_mgf` if its scores are to be weighted.
    Every method but `weighted_test` takes arrays, which it broadcasts together.
    """

    @property
    @abstractmethod
    def mean(self) -> float:
        """The mean of one token's score."""

    @property
    @abstractmethod
    def std(self) -> float:
        """The standard deviation of one token's score."""

    @abstractmethod
    def tail(self, total: NDArray, n: NDArray) -> NDArray:
        """P(sum of n scores >= total), with none of the guards that `p_value` adds.

        Args:
            total: Sums of scores, as float64.
            n: How many scores each sum has, at least 1, as float64.
        """

    def p_value(self, total: ArrayLike, n: ArrayLike) -> NDArray:
        """The chance that `n` unmarked tokens score `total` or more.

        Args:
            total: The sum of the tokens' scores.
            n: How many tokens were scored. No tokens give a p-value of 1.
        """
        total = np.asarray(total, dtype=np.float64)
        n = np.asarray(n, dtype=np.float64)
        tail = self.tail(total, np.maximum(n, 1))
        p_value = np.clip(tail, SMALLEST_P, 1)
        return np.where(n > 0, p_value, 1.0)

    def z(self, total: ArrayLike, n: ArrayLike) -> NDArray:
        """How many standard deviations `total` lies above chance.

            z = (total - n * mean) / (std * sqrt(n))

        It is for display. Tests use `p_value`, since a sum's far tail need not be a normal one.

        Args:
            total: The sum of the tokens' scores.
            n: How many tokens were scored.
        """
        excess = np.asarray(total) - self.mean * np.asarray(n)
        spread = self.std * np.sqrt(np.maximum(n, 1))
        return excess / spread

    def log_mgf(self, slope: NDArray) -> NDArray:
        """ln E exp(slope * g) for one score g, which may be infinite, at each `slope`."""
        raise NotImplementedError(f"to weigh its scores unequally, give {type(self).__name__} a log_mgf")

    def weighted_test(self, scores: ArrayLike, weights: ArrayLike) -> tuple[float, float]:
        """The p-value of sum w g, and its z = sum w (g - mean) / (std * sqrt(sum w^2)).

        Args:
            scores: g (T,), of which those with any weight must be independent in unmarked text.
            weights: w (T,), of either sign. They must have been chosen without seeing the scores.

        >>> Binomial(0.5).weighted_test([1, 1, 0, 1, 1], [2, 2, 0, 2, 2])  # four heads in four tosses
        (0.0625, 2.0)
        """
        weights = np.asarray(weights, dtype=np.float64)
        scores = np.asarray(scores, dtype=np.float64)[weights != 0]
        if not len(scores):
            return 1.0, 0.0
        weights = weights[weights != 0] / np.abs(weights).max()  # their scale changes nothing
        z = float(weights @ (scores - self.mean) / (self.std * np.linalg.norm(weights)))
        if (weights == 1).all():
            return float(self.p_value(scores.sum(), len(weights))), z
        return float(np.clip(self._weighted_tail(scores, weights), SMALLEST_P, 1)), z

    def _weighted_tail(self, scores: NDArray, weights: NDArray) -> float:
        """P(sum w g >= what these scores make), or a bound on it. The largest weight has size 1."""
        ones = np.ones(len(weights))
        log_bounds = [self._log_chernoff(s, weights @ scores, weights, ones) for s in SLOPES / self.std]
        return math.exp(min(0, *log_bounds))

    def _log_chernoff(self, slope: float, total: float, weights: NDArray, counts: NDArray) -> float:
        """ln of Chernoff's bound, if `counts` scores have each weight. It holds at any slope s above 0.

        P(sum w g >= total) <= E exp(s sum w g) / exp(s total) = exp(sum log_mgf(s w) - s total)
        """
        return counts @ self.log_mgf(slope * weights) - slope * total

    def threshold(self, n: ArrayLike, alpha: float) -> NDArray:
        """The least total of `n` scores whose p-value is at most `alpha`, found by bisection.

        Args:
            n: How many tokens are scored. 0 is treated as 1.
            alpha: The false-positive rate, strictly between 0 and 1.
        """
        n = np.maximum(np.asarray(n, dtype=np.float64), 1)
        # By Chebyshev's inequality, the threshold lies within this distance of the sum's mean.
        reach = self.std * np.sqrt(n / min(alpha, 1 - alpha))
        low = n * self.mean - reach - 1  # always too low to be significant
        high = n * self.mean + reach + 1  # always significant
        extra_halvings = int(-math.log2(alpha))  # a smaller alpha starts from a wider interval
        for _ in range(HALVINGS + extra_halvings):
            middle = (low + high) / 2
            significant = self.tail(middle, n) <= alpha
            low = np.where(significant, low, middle)
            high = np.where(significant, middle, high)
        return high


@dataclass(frozen=True)
class Binomial(Null):
    """Each token tosses `trials` coins that land heads with probability `rate`, and scores its heads.

    >>> float(Binomial(0.5).p_value(7, 8))  # (8 + 1) / 256
    0.03515625
    """

    rate: float  # the chance of heads: for a green list, the share of tokens that are green
    trials: int = 1  # coins for each token: for a tournament, its layers

    @property
    def mean(self) -> float:
        return self.trials * self.rate

    @property
    def std(self) -> float:
        return math.sqrt(self.trials * self.rate * (1 - self.rate))

    def tail(self, total: NDArray, n: NDArray) -> NDArray:
        heads = np.ceil(total)
        tosses = n * self.trials
        # P(at least k heads in m tosses) = I_rate(k, m - k + 1), the regularised incomplete beta function.
        tail = special.betainc(heads, tosses - heads + 1, self.rate)
        # That holds for k from 1 to m. More heads are impossible, and fewer are certain.
        tail = np.where(heads > tosses, 0.0, tail)
        return np.where(heads <= 0, 1.0, tail)

    def log_mgf(self, slope: NDArray) -> NDArray:
        return self.trials * np.logaddexp(math.log1p(-self.rate), math.log(self.rate) + slope)

    def _weighted_tail(self, scores: NDArray, weights: NDArray) -> float:
        """Exact, for the weights rounded to whole steps. Chernoff's bound alone would be ten times too high.

        Bias each coin by exp(s w), so that the total seen becomes a typical one. Then

            P(sum >= total) = Chernoff's bound * sum_k P_biased(sum = total + k) exp(-s k), over k >= 0

        The biased law is a convolution of coins, and so a product of their Fourier transforms.
        """
        steps = np.rint(weights * WEIGHT_STEPS)
        total = round(steps @ scores)
        sizes, counts = np.unique(steps[steps != 0], return_counts=True)
        coins = counts * self.trials  # of each size
        spread = math.sqrt(coins @ sizes**2) / 2  # the most that the sum's standard deviation can be
        slopes = np.maximum(SLOPES / WEIGHT_STEPS, 1 / spread)  # steep enough that far sums weigh nothing
        log_bound, slope = min((self._log_chernoff(s, total, sizes, counts), s) for s in slopes)

        biased_rates = special.expit(special.logit(self.rate) + slope * sizes)
        # The transform wraps sums around at this length, which can only add to the tail.
        length = fft.next_fast_len(math.ceil(SPREADS * spread), real=True)
        angles = 2 * np.pi * fft.rfftfreq(length)
        transform = np.ones(len(angles), complex)
        for size, rate, count in zip(sizes, biased_rates, coins):
            transform *= (1 - rate + rate * np.exp(-1j * angles * size)) ** count
        chances = np.roll(fft.irfft(transform, length), -total)  # of total, total + 1, ...
        share = chances @ np.exp(-slope * np.arange(length)) + ROUNDING_ERROR
        return math.exp(min(log_bound + math.log(share), 0))

    def threshold(self, n: ArrayLike, alpha: float) -> NDArray:
        # The tail drops just past each whole number, so bisection ends at the last that is not significant.
        last_insignificant = np.floor(super().threshold(n, alpha) + 0.5)
        return last_insignificant + 1


@dataclass(frozen=True)
class Normal(Null):
    """Each token's score is standard normal, so that a sum of n is normal with variance n."""

    mean = 0.0
    std = 1.0

    def tail(self, total: NDArray, n: NDArray) -> NDArray:
        return special.ndtr(-total / np.sqrt(n))  # Phi(-z), which stays exact where 1 - Phi(z) rounds to 0

    def _weighted_tail(self, scores: NDArray, weights: NDArray) -> float:
        return float(self.tail(weights @ scores, weights @ weights))  # exact: the variance is sum w^2


@dataclass(frozen=True)
class Exponential(Null):
    """Each token's score is exponential with mean 1, so that a sum of n follows the law Gamma(n, 1)."""

    mean = 1.0
    std = 1.0

    def tail(self, total: NDArray, n: NDArray) -> NDArray:
        return special.gammaincc(n, np.maximum(total, 0))  # the regularised upper incomplete gamma function

    def log_mgf(self, slope: NDArray) -> NDArray:
        return -special.log1p(-np.minimum(slope, 1))  # infinite from 1 on


@lru_cache(maxsize=256)
def thresholds(null: Null, longest: int, alpha: float) -> NDArray:
    """A table of `null.threshold` by number of tokens, computed once and shared, so not to be changed.

    Args:
        null: The law of one token's score.
        longest: The most tokens. The table runs from 0 to this, both included.
        alpha: The false-positive rate.
    """
    return null.threshold(np.arange(longest + 1), alpha)


def p_of_evidence(nats: float) -> float:
    """A p-value from a likelihood ratio L, for a test whose statistic has no known law.

        p = min(1, 1 / L)

    Without the key L averages 1, so by Markov's inequality P(L >= 1 / alpha) <= alpha.

    Args:
        nats: ln L, the evidence for a mark.
    """
    p_value = math.exp(-max(nats, 0))
    return max(p_value, SMALLEST_P)


def calibrated_threshold(null_p_values: ArrayLike, rate: float) -> float:
    """The cut-off on p at or under which at most `rate` of new unmarked texts fall.

    It is set by rank among m unmarked texts. A new text of their kind is equally likely to take each of the
    m + 1 ranks, so it lies strictly below the k-th smallest with probability at most k / (m + 1). The cut-off
    is therefore just below the k-th smallest, for k = floor(rate * (m + 1)).

    Args:
        null_p_values: The p-values (m,) of unmarked texts.
        rate: The false-positive rate to hold, on average over such sets of texts.
    """
    ordered = np.sort(np.asarray(null_p_values, dtype=np.float64))
    rank = math.floor(rate * (len(ordered) + 1))
    if rank < 1:
        needed = math.ceil(1 / rate) - 1
        raise ValueError(f"a rate of {rate:g} needs at least {needed} unmarked texts, not {len(ordered)}")
    just_below = np.nextafter(ordered[rank - 1], 0)  # so that a tie is not flagged
    return float(just_below)


def least_kl(rate: ArrayLike, alpha: float) -> NDArray:
    """A floor on the nats a text that any watermark must spend to lift detection from `alpha` to `rate`.

        d(rate || alpha) = rate ln(rate / alpha) + (1 - rate) ln((1 - rate) / (1 - alpha))

    This is the divergence between the verdicts on marked and on unmarked text. A verdict is a function of the
    text and the key, so the texts' own laws under a key must be at least as far apart.

    Args:
        rate: The share of marked texts that are to be detected.
        alpha: The share of unmarked texts that are flagged.

    >>> round(float(least_kl(0.978, 0.01)), 1)
    4.4
    """
    rate = np.asarray(rate, dtype=np.float64)
    return special.rel_entr(rate, alpha) + special.rel_entr(1 - rate, 1 - alpha)
