"""The mean of ratings that are not independent, with an honest standard error.

The model throughout is that rater r, on item i (a prompt with its texts), reports the difference

    d_ri = μ + a_r + b_i + e_ri

μ is the effect that we want. a_r is the rater's taste, b_i the item's luck and e_ri noise: they are independent,
with mean 0 and standard deviations σ_a, σ_b and σ_e. With n differences spread evenly over R raters and I items,

    Var(mean of d) = σ_a²/R + σ_b²/I + σ_e²/n

A paired t-test takes it to be (σ_a² + σ_b² + σ_e²)/n. That is too small, so it finds effects that are not there.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from wmlib.evaluation.metrics import Estimate


class Mean(NamedTuple):
    """A mean with its standard error, such that (value - μ) / error follows Student's t distribution."""

    value: float  # the mean of the sample
    error: float  # its standard error
    df: float  # the t distribution's degrees of freedom, which need not be whole
    n: int  # the size of the sample

    def estimate(self, level: float = 0.95) -> Estimate:
        """The mean with its confidence interval: value ± error × the (1 + level)/2 quantile of t.

        Args:
            level: The chance that such an interval covers μ.
        """
        half_width = self.error * float(stats.t.ppf((1 + level) / 2, self.df))
        return Estimate(self.value, self.value - half_width, self.value + half_width, self.n)

    def p_value(self, null: float = 0.0) -> float:
        """The two-sided test for a difference: p = 2 P(t > |value - null| / error).

        Args:
            null: The value of μ if there is no effect.
        """
        return 2 * self._tail(abs(self.value - null))

    def p_equivalent(self, margin: float) -> float:
        """The test for equivalence, in which a small p says that |μ| < margin.

        Two one-sided tests must both reject: one of μ ≥ margin, and one of μ ≤ -margin. The nearer end of the
        margin gives the larger p-value, so p = P(t > (margin - |value|) / error).

        Args:
            margin: The largest difference that would count as none.
        """
        return self._tail(margin - abs(self.value))

    def _tail(self, distance: float) -> float:
        """P(t > distance / error)."""
        if not self.error:
            return (
                0.5  # data with no spread at all say nothing about their error, so they get no significance
            )
        return float(stats.t.sf(distance / self.error, self.df))


def satterthwaite(variances: Sequence[float], groups: Sequence[int], total: float) -> float:
    """The degrees of freedom of a variance that is made from several estimated ones.

        df = total² / Σ_k V_k² / (G_k - 1)

    If one V_k makes up the whole total, this is that one's own G_k - 1.

    Args:
        variances: The parts V_k.
        groups: The number of groups G_k from which each part is estimated.
        total: The variance that is made from them.
    """
    return total**2 / sum(variance**2 / (count - 1) for variance, count in zip(variances, groups))


def _variance_of_mean(sums: NDArray, n: int) -> float:
    """The variance of a mean of n values, from the summed residuals of each of its independent groups."""
    groups = len(sums)
    return float(sums @ sums) * groups / (groups - 1) / n**2


def crossed_mean(values: pd.Series, *groupings: pd.Series) -> Mean:
    """The mean of values that go together when they share a rater or an item.

    This is the two-way clustering of Cameron, Gelbach and Miller. Take the residuals (each value less the mean),
    and let S_g be their sum in group g, of G groups. If the groups were independent, the mean's variance would be

        V = G/(G - 1) × Σ_g S_g² / n²

    Do that three times: with a group for each rater, for each item, and for each single value. Under the model,

        V_rater  ≈ σ_a²/R + σ_b²/n + σ_e²/n
        V_item   ≈ σ_a²/n + σ_b²/I + σ_e²/n
        V_single ≈ σ_a²/n + σ_b²/n + σ_e²/n
        error²   = V_rater + V_item - V_single ≈ σ_a²/R + σ_b²/I + σ_e²/n

    A small sample can put error² below V_rater or V_item, and then the larger of those two is used. With one
    grouping, error² is its V. The degrees of freedom are `satterthwaite`'s.

    Args:
        values: The n values.
        *groupings: Each value's rater, or its item, or a series for each.
    """
    n = len(values)
    residuals = (values - values.mean()).to_numpy()
    group_numbers = [pd.factorize(grouping)[0] for grouping in groupings]
    group_sums = [np.bincount(numbers, weights=residuals) for numbers in group_numbers]
    group_counts = [len(sums) for sums in group_sums]
    if min(group_counts) < 2:
        raise ValueError("an interval needs two items and two raters. For one rater, drop the column rater")

    variances = [_variance_of_mean(sums, n) for sums in group_sums]
    counted_twice = _variance_of_mean(residuals, n) * (len(groupings) - 1)
    total = max(sum(variances) - counted_twice, *variances)
    df = satterthwaite(variances, group_counts, total) if total else 1
    return Mean(float(values.mean()), math.sqrt(total), df, n)
