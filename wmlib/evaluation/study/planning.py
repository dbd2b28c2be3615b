"""Before a study: simulated classes whose true effect is known, power, and the number of raters needed.

All of it rests on one model of the difference that rater r sees between the two texts of item i:

    d_ri = μ + a_r + b_i + e_ri

μ is the effect. The rater's taste a_r, the item's luck b_i and the noise e_ri are independent and normal, with
mean 0 and the standard deviations σ_a, σ_b and σ_e that a `Spread` holds.
"""

import math
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from scipy import stats

from wmlib._plumbing.checks import check_count, check_number
from wmlib.evaluation.study.clustering import satterthwaite
from wmlib.evaluation.study.design import assignment

MOST_RATERS = 2000

# For simulated scores.
POINTS = 7
USUAL_SCORE = 4.5
LEVEL_SPREAD = 0.4  # the standard deviation of a rater's generosity, and of an item's quality
ROUNDING_VARIANCE = 1 / 12  # what rounding to whole points adds: that of a uniform error from -½ to ½


@dataclass(frozen=True)
class Spread:
    """Standard deviations of the difference within a pair, in points. The defaults are a guess: run a pilot."""

    rater: float = 0.3  # σ_a: some raters mind the mark more than others do
    item: float = 0.6  # σ_b: for some prompts one of the two texts is simply better
    noise: float = 1.2  # σ_e: all the rest

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_number(name, value, 0)


GUESS = Spread()


def _shared_variance(residuals: pd.Series, grouping: pd.Series) -> float:
    """The mean product of two different residuals from the same group, or 0 if that is negative."""
    groups = residuals.groupby(grouping)
    # Within a group, (Σ x)² - Σ x² is the sum of x_j × x_k over all j ≠ k.
    sum_of_products = (groups.sum() ** 2).sum() - (residuals**2).sum()
    n_products = (groups.size() * (groups.size() - 1)).sum()
    return max(sum_of_products / max(n_products, 1), 0)


def spread_of(pairs: pd.DataFrame) -> Spread:
    """Estimate the spread from a pilot study, by the method of moments.

    Two differences from the same rater have only a_r in common, so their covariance is σ_a². Two for the same item
    have the covariance σ_b². The rest of the variance is noise: σ_e² = Var(d) - σ_a² - σ_b². An estimate below 0
    is taken as 0.

    Args:
        pairs: The pilot's `differences`, for one condition and scale, with its raters identified.
    """
    residuals = pairs.difference - pairs.difference.mean()
    rater_variance = _shared_variance(residuals, pairs["rater"])
    item_variance = _shared_variance(residuals, pairs["item"])
    noise_variance = max(residuals.var() - rater_variance - item_variance, 0)
    return Spread(math.sqrt(rater_variance), math.sqrt(item_variance), math.sqrt(noise_variance))


def _check_size(raters: int, items: int, pairs: int) -> None:
    """Refuse a study too small for an interval, or one in which a rater would meet an item twice."""
    check_count("raters", raters, 2, MOST_RATERS)
    check_count("items", items, 2)
    check_count("pairs", pairs, 1, items)


def simulate(
    effect: float, raters: int, items: int, pairs: int, spread: Spread = GUESS, *, seed: int = 0
) -> pd.DataFrame:
    """Simulated ratings from 1 to 7, in which "marked" differs from "unmarked" by `effect` points.

    The two texts of a pair share a level, which is 4.5 plus the rater's generosity and the item's quality. Then

        gap      = μ + a_r + b_i
        unmarked = level - gap / 2 + noise
        marked   = level + gap / 2 + noise

    and each is rounded to a whole point on the scale. The noise and the rounding give each score half of σ_e², so
    their difference follows the model. The scale's ends shrink the effect, and the spread, by a few percent.

    Args:
        effect: The true mean difference μ, in points.
        raters: The number of raters.
        items: The number of prompts.
        pairs: The number of pairs that each rater rates.
        spread: How much the differences vary.
        seed: The same seed gives the same ratings.

    Returns:
        A table of ratings for `analyse`, on the one scale "naturalness".
    """
    _check_size(raters, items, pairs)
    rng = np.random.default_rng(seed)
    rater = np.arange(raters).repeat(pairs)  # (raters × pairs,) like every array below
    item = assignment(raters, items, pairs, conditions=1)[0].ravel()

    generosity = rng.normal(0, LEVEL_SPREAD, raters)[rater]
    quality = rng.normal(0, LEVEL_SPREAD, items)[item]
    level = USUAL_SCORE + generosity + quality
    taste = rng.normal(0, spread.rater, raters)[rater]
    luck = rng.normal(0, spread.item, items)[item]
    gap = effect + taste + luck
    noise = math.sqrt(max(spread.noise**2 / 2 - ROUNDING_VARIANCE, 0))

    def rated(condition: str, means: np.ndarray) -> pd.DataFrame:
        score = rng.normal(means, noise).round().clip(1, POINTS)
        return pd.DataFrame(
            {"rater": rater, "item": item, "condition": condition, "scale": "naturalness", "score": score}
        )

    unmarked = rated("unmarked", level - gap / 2)
    marked = rated("marked", level + gap / 2)
    return pd.concat([unmarked, marked], ignore_index=True)


def _expected_error(raters: int, items: int, pairs: int, spread: Spread) -> tuple[float, float]:
    """The standard error that a study of this size can expect, and its degrees of freedom."""
    n = raters * pairs
    items_seen = min(items, n)
    from_raters, from_items, from_noise = np.square(astuple(spread)) / [raters, items_seen, n]
    error = math.sqrt(from_raters + from_items + from_noise)
    # As in `crossed_mean`, the variance by rater and the variance by item each include the noise.
    df = satterthwaite([from_raters + from_noise, from_items + from_noise], [raters, items_seen], error**2)
    return error, df


def power(
    effect: float,
    raters: int,
    items: int,
    pairs: int,
    spread: Spread = GUESS,
    *,
    margin: float | None = None,
    alpha: float = 0.05,
) -> float:
    """The chance that `analyse` finds a difference or, given a `margin`, shows that the effect lies within it.

    With R raters, I items that are rated, and n pairs in all, the mean difference has the standard error

        error = √(σ_a²/R + σ_b²/I + σ_e²/n)

    No number of raters removes the middle term. Write Q(δ, c) for the chance that a t statistic exceeds c when
    the true mean is δ, which the noncentral t distribution gives, with noncentrality δ / error. Then

        for a difference:  power = Q(μ, c) + Q(-μ, c)                        where P(t > c) = alpha / 2
        for equivalence:   power ≥ Q(margin - μ, c) + Q(margin + μ, c) - 1   where P(t > c) = alpha

    Equivalence needs two tests to pass, and P(A and B) ≥ P(A) + P(B) - 1. That bound is returned, or 0 if it is
    negative. It is close unless both tests can fail at once, which is when the power is low.

    Args:
        effect: The true mean difference μ, in points.
        raters: The number of raters.
        items: The number of prompts.
        pairs: The number of pairs that each rater rates, for each condition.
        spread: How much the differences vary.
        margin: The largest difference that would count as none, if the aim is to show equivalence.
        alpha: The test's level. To allow for Holm's correction, divide it by the number of tests.
    """
    _check_size(raters, items, pairs)
    check_number("alpha", alpha, 0, 1, ends=False)
    error, df = _expected_error(raters, items, pairs, spread)

    if margin is None:
        critical = stats.t.isf(alpha / 2, df)
        noncentralities = np.array([effect, -effect]) / error
        either_tail = stats.nct.sf(critical, df, noncentralities)
        return float(either_tail.sum())
    critical = stats.t.isf(alpha, df)
    noncentralities = np.array([margin - effect, margin + effect]) / error
    each_test = stats.nct.sf(critical, df, noncentralities)
    return max(float(each_test.sum()) - 1, 0.0)


def raters_needed(
    effect: float,
    items: int,
    pairs: int,
    spread: Spread = GUESS,
    *,
    margin: float | None = None,
    alpha: float = 0.05,
    wanted: float = 0.8,
) -> int:
    """The fewest raters that give the `wanted` power.

    Args:
        effect: The true mean difference μ, in points. To plan for equivalence, this is often 0.
        items: The number of prompts.
        pairs: The number of pairs that each rater rates, for each condition.
        spread: How much the differences vary.
        margin: The largest difference that would count as none, if the aim is to show equivalence.
        alpha: The test's level.
        wanted: The least `power` that will do.

    Raises:
        ValueError: If there are too few items for even `MOST_RATERS` raters to reach it.
    """
    check_number("wanted", wanted, 0, 1, ends=False)

    def power_with(raters: int) -> float:
        return power(effect, raters, items, pairs, spread, margin=margin, alpha=alpha)

    best = power_with(MOST_RATERS)
    if best < wanted:
        raise ValueError(
            f"with {items} items, even {MOST_RATERS} raters give a power of {best:.0%}: add items"
        )
    return next(raters for raters in range(2, MOST_RATERS + 1) if power_with(raters) >= wanted)
