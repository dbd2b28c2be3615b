"""Exact tests: the law of a sum of token scores when the text knows nothing of the key."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

SMALLEST_P = 1e-300  # reported in place of an underflow, so that log p is always finite


class Null(ABC):
    """The law of one token's score under the null hypothesis, and so of a sum of `n` of them."""

    @property
    @abstractmethod
    def mean(self) -> float: ...

    @property
    @abstractmethod
    def std(self) -> float: ...

    @abstractmethod
    def tail(self, total: NDArray, n: NDArray) -> NDArray:
        """P(sum of n scores >= total), for n >= 1."""

    def p_value(self, total: ArrayLike, n: ArrayLike) -> NDArray:
        """The chance that `n` unmarked tokens score `total` or more. No tokens give 1."""
        n = np.asarray(n, dtype=np.float64)
        tail = self.tail(np.asarray(total, dtype=np.float64), np.maximum(n, 1))
        return np.where(n > 0, np.clip(tail, SMALLEST_P, 1), 1.0)

    def z(self, total: ArrayLike, n: ArrayLike) -> NDArray:
        """How many standard deviations `total` lies above chance. For display: tests use `p_value`."""
        return (np.asarray(total) - self.mean * np.asarray(n)) / (self.std * np.sqrt(np.maximum(n, 1)))

    def threshold(self, n: ArrayLike, alpha: float) -> NDArray:
        """The least total of `n` scores that is significant at `alpha`, found by bisection."""
        n = np.maximum(np.asarray(n, dtype=np.float64), 1)
        reach = self.std * np.sqrt(n / min(alpha, 1 - alpha))  # far enough, by Chebyshev's inequality
        low, high = n * self.mean - reach - 1, n * self.mean + reach + 1
        for _ in range(50 + int(-math.log2(alpha))):
            middle = (low + high) / 2
            significant = self.tail(middle, n) <= alpha
            low, high = np.where(significant, low, middle), np.where(significant, middle, high)
        return high


@dataclass(frozen=True)
class Binomial(Null):
    """Each token tosses `trials` coins that land heads with probability `rate`.

    >>> float(Binomial(0.5).p_value(7, 8))  # (8 + 1) / 256
    0.03515625
    """

    rate: float
    trials: int = 1

    @property
    def mean(self) -> float:
        return self.trials * self.rate

    @property
    def std(self) -> float:
        return math.sqrt(self.trials * self.rate * (1 - self.rate))

    def tail(self, total: NDArray, n: NDArray) -> NDArray:
        heads, tosses = np.ceil(total), n * self.trials
        tail = special.betainc(heads, tosses - heads + 1, self.rate)
        return np.where(heads <= 0, 1.0, np.where(heads > tosses, 0.0, tail))

    def threshold(self, n: ArrayLike, alpha: float) -> NDArray:
        return np.floor(super().threshold(n, alpha) + 0.5) + 1  # the tail steps just past a whole number


@dataclass(frozen=True)
class Normal(Null):
    """Each token's score is standard normal."""

    mean = 0.0
    std = 1.0

    def tail(self, total: NDArray, n: NDArray) -> NDArray:
        return special.ndtr(-total / np.sqrt(n))


@dataclass(frozen=True)
class Exponential(Null):
    """Each token's score is exponential with mean 1, so that their sum follows a Gamma law."""

    mean = 1.0
    std = 1.0

    def tail(self, total: NDArray, n: NDArray) -> NDArray:
        return special.gammaincc(n, np.maximum(total, 0))


@lru_cache(maxsize=256)
def thresholds(null: Null, longest: int, alpha: float) -> NDArray:
    """`null.threshold` for 0 to `longest` tokens, computed once."""
    return null.threshold(np.arange(longest + 1), alpha)


def p_of_evidence(nats: float) -> float:
    """A likelihood ratio averages 1 without the key, so by Markov's inequality its inverse is a p-value."""
    return max(math.exp(-max(nats, 0)), SMALLEST_P)


def calibrated_threshold(null_p_values: ArrayLike, rate: float) -> float:
    """The cut-off on p at or under which at most `rate` of new unmarked texts fall.

    It is set by rank among m unmarked texts. A new text of their kind is equally likely to take each of the
    m + 1 ranks, so it lies strictly below the k-th smallest with probability at most k / (m + 1).
    """
    ordered = np.sort(np.asarray(null_p_values, dtype=np.float64))
    rank = math.floor(rate * (len(ordered) + 1))
    if rank < 1:
        needed = math.ceil(1 / rate) - 1
        raise ValueError(f"a rate of {rate:g} needs at least {needed} unmarked texts, not {len(ordered)}")
    return float(np.nextafter(ordered[rank - 1], 0))


def least_kl(rate: ArrayLike, alpha: float) -> NDArray:
    """The binary divergence d(rate || alpha): no watermark lifts detection that far for fewer nats a text.

    >>> round(float(least_kl(0.978, 0.01)), 1)
    4.4
    """
    rate = np.asarray(rate, dtype=np.float64)
    return special.rel_entr(rate, alpha) + special.rel_entr(1 - rate, 1 - alpha)
