"""Before a study: simulated classes whose true effect is known, power, and the number of raters needed."""

import math
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
from scipy import stats

from wmlib._plumbing.checks import check_count, check_number
from wmlib.evaluation.study.analysis import satterthwaite
from wmlib.evaluation.study.design import assignment

MOST_RATERS = 2000


@dataclass(frozen=True)
class Spread:
    """Standard deviations of the difference within a pair, in points. The defaults are a guess: run a pilot."""

    rater: float = 0.3  # some raters mind the mark more than others do
    item: float = 0.6  # for some prompts one of the two texts is simply better
    noise: float = 1.2

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_number(name, value, 0)


GUESS = Spread()


def spread_of(pairs: pd.DataFrame) -> Spread:
    """A pilot's spread, from its `differences` for one condition and scale."""
    residuals = pairs.difference - pairs.difference.mean()

    def shared(name: str) -> float:
        groups = residuals.groupby(pairs[name])
        products = (groups.sum() ** 2).sum() - (residuals**2).sum()
        return max(products / max((groups.size() * (groups.size() - 1)).sum(), 1), 0)

    rater, item = shared("rater"), shared("item")
    return Spread(*map(math.sqrt, (rater, item, max(residuals.var() - rater - item, 0))))


def _check(raters: int, items: int, pairs: int) -> None:
    check_count("raters", raters, 2, MOST_RATERS)
    check_count("items", items, 2)
    check_count("pairs", pairs, 1, items)


def simulate(
    effect: float, raters: int, items: int, pairs: int, spread: Spread = GUESS, *, seed: int = 0
) -> pd.DataFrame:
    """Simulated ratings from 1 to 7, in which "marked" differs from "unmarked" by `effect` points.

    The scale's ends shrink that effect, and the spread, by a few percent.
    """
    _check(raters, items, pairs)
    rng, item = np.random.default_rng(seed), assignment(raters, items, pairs, 1)[0].ravel()
    rater = np.arange(raters).repeat(pairs)
    level = 4.5 + rng.normal(0, 0.4, raters)[rater] + rng.normal(0, 0.4, items)[item]
    gap = effect + rng.normal(0, spread.rater, raters)[rater] + rng.normal(0, spread.item, items)[item]
    noise = math.sqrt(max(spread.noise**2 / 2 - 1 / 12, 0))  # rounding adds the rest
    scores = {
        name: rng.normal(level + side * gap, noise)
        for name, side in {"unmarked": -0.5, "marked": 0.5}.items()
    }
    tables = (
        pd.DataFrame(
            {
                "rater": rater,
                "item": item,
                "condition": name,
                "scale": "naturalness",
                "score": score.round().clip(1, 7),
            }
        )
        for name, score in scores.items()
    )
    return pd.concat(tables, ignore_index=True)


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
    """The chance that `analyse` finds a difference of `effect` or, given a `margin`, shows it to lie within.

    `pairs` is for each rater and condition. To allow for Holm's correction, divide `alpha` by the number of tests.
    """
    _check(raters, items, pairs)
    check_number("alpha", alpha, 0, 1, ends=False)
    seen = min(items, raters * pairs)
    rater, item, noise = np.square(astuple(spread)) / [raters, seen, raters * pairs]
    error = math.sqrt(rater + item + noise)
    df = satterthwaite([rater + noise, item + noise], [raters, seen], error**2)
    if margin is None:
        bar = stats.t.isf(alpha / 2, df)
        return float(stats.nct.sf(bar, df, np.array([effect, -effect]) / error).sum())
    each = stats.nct.sf(stats.t.isf(alpha, df), df, np.array([margin - effect, margin + effect]) / error)
    return max(float(each.sum()) - 1, 0.0)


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
    """The fewest raters that give the `wanted` power."""
    check_number("wanted", wanted, 0, 1, ends=False)

    def reach(raters: int) -> float:
        return power(effect, raters, items, pairs, spread, margin=margin, alpha=alpha)

    if (best := reach(MOST_RATERS)) < wanted:
        raise ValueError(
            f"with {items} items, even {MOST_RATERS} raters give a power of {best:.0%}: add items"
        )
    return next(raters for raters in range(2, MOST_RATERS + 1) if reach(raters) >= wanted)
