"""What ratings say: differences, equivalence, preference and agreement.

A table of ratings has the columns item, condition, scale and score, and rater if the raters are identified.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import krippendorff
import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

from wmlib._plumbing.checks import check_number
from wmlib.evaluation.metrics import Estimate, resampled


class Mean(NamedTuple):
    """A mean with its standard error, which follows Student's law with `df` degrees of freedom."""

    value: float
    error: float
    df: float
    n: int

    def estimate(self, level: float = 0.95) -> Estimate:
        half = self.error * float(stats.t.ppf((1 + level) / 2, self.df))
        return Estimate(self.value, self.value - half, self.value + half, self.n)

    def p_value(self, null: float = 0.0) -> float:
        return 2 * self._tail(abs(self.value - null))

    def p_equivalent(self, margin: float) -> float:
        """Two one-sided tests: against a mean of `margin` or more, and against one of -`margin` or less."""
        return self._tail(margin - abs(self.value))

    def _tail(self, distance: float) -> float:
        """Data with no spread at all say nothing about their error, so they get no significance."""
        return float(stats.t.sf(distance / self.error, self.df)) if self.error else 0.5


def satterthwaite(variances: Sequence[float], groups: Sequence[int], total: float) -> float:
    """The degrees of freedom of a `total` made from variances, each estimated from so many groups."""
    return total**2 / sum(variance**2 / (count - 1) for variance, count in zip(variances, groups))


def crossed_mean(values: pd.Series, *groupings: pd.Series) -> Mean:
    """The mean of values that go together when they share an item, or a rater: give one grouping or both.

    Each grouping's variance comes from its groups' summed residuals. Both include the residual noise, so that is
    taken off once: the two-way clustering of Cameron, Gelbach and Miller.
    """
    residuals, n = (values - values.mean()).to_numpy(), len(values)
    sums = [np.bincount(pd.factorize(grouping)[0], residuals) for grouping in groupings]
    if min(map(len, sums)) < 2:
        raise ValueError("an interval needs two items and two raters. For one rater, drop the column rater")
    *variances, noise = (
        float(some @ some) * len(some) / (len(some) - 1) / n**2 for some in [*sums, residuals]
    )
    total = max(sum(variances) - noise * (len(sums) - 1), *variances)
    df = satterthwaite(variances, [*map(len, sums)], total) if total else 1
    return Mean(float(values.mean()), math.sqrt(total), df, n)


def holm(p_values: pd.Series) -> np.ndarray:
    """Holm's correction. statsmodels collects garbage on every call, which a simulation of lone tests is spared."""
    return multipletests(p_values, method="holm")[1] if len(p_values) > 1 else p_values.to_numpy()


def _need(table: pd.DataFrame, *columns: str) -> list[str]:
    """The table's groupings, once it is known to have these columns, whole."""
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"the table has no column {missing[0]!r}: it needs {', '.join(columns)}")
    units = [name for name in ("rater", "item") if name in table]
    if table.empty or table[[*units, *columns]].isna().any(axis=None):
        raise ValueError("the table is empty, or has blank cells: drop those rows")
    return units


def differences(ratings: pd.DataFrame, baseline: str = "unmarked") -> pd.DataFrame:
    """Each score beside the baseline's, from the same rater and item. With no raters, each item's mean scores."""
    units = [*_need(ratings, "item", "condition", "scale", "score"), "scale"]
    if "rater" in ratings and ratings.duplicated([*units, "condition"]).any():
        row = ratings.index[ratings.duplicated([*units, "condition"])][0]
        raise ValueError(f"row {row} repeats a rater's score for the same item, condition and scale")
    scores = ratings.groupby([*units, "condition"], sort=False, as_index=False).score.mean()
    usual = (
        scores[scores.condition == baseline].drop(columns="condition").rename(columns={"score": "baseline"})
    )
    if (paired := scores[scores.condition != baseline].merge(usual)).empty:
        raise ValueError(
            f"no score has one for the baseline {baseline!r} beside it, among {sorted({*ratings.condition})}"
        )
    return paired.assign(difference=paired.score - paired.baseline)


def _contrast(pairs: pd.DataFrame, margin: float) -> dict[str, object]:
    gap = pairs.difference
    mean = crossed_mean(gap, *(pairs[name] for name in ("rater", "item") if name in pairs))
    spread = math.sqrt((pairs.score.var() + pairs.baseline.var()) / 2)
    return {
        "baseline": pairs.baseline.mean(),
        "mean": pairs.score.mean(),
        "difference": mean.estimate(),
        "d": mean.value / spread if spread else 0.0,
        "p": mean.p_value(),
        "p_equivalent": mean.p_equivalent(margin),
        "p_paired_t": stats.ttest_rel(pairs.score, pairs.baseline).pvalue if gap.nunique() > 1 else 1.0,
        "p_wilcoxon": stats.wilcoxon(gap.round(9)).pvalue if gap.any() else 1.0,
    }


def analyse(
    ratings: pd.DataFrame, baseline: str = "unmarked", *, margin: float = 0.3, alpha: float = 0.05
) -> pd.DataFrame:
    """A row for each condition and scale, against the baseline. Choose the `margin` before seeing the ratings.

    `difference` and `p` allow for raters and items, and `p_holm` for the number of rows. `p_equivalent` tests that
    the difference lies within the margin. `d` is the difference in standard deviations of a score. The paired
    t-test and Wilcoxon's take every pair to be independent, and are here for comparison.
    """
    check_number("margin", margin, 0, ends=False)
    check_number("alpha", alpha, 0, 1, ends=False)
    groups = differences(ratings, baseline).groupby(["condition", "scale"])
    table = pd.DataFrame([_contrast(pairs, margin) for _, pairs in groups], index=groups.size().index)
    table.insert(5, "p_holm", holm(table.p))
    verdicts = ["inconclusive", "equivalent", "different", "different, but within the margin"]
    return table.assign(
        verdict=[verdicts[2 * (a <= alpha) + (b <= alpha)] for a, b in zip(table.p_holm, table.p_equivalent)]
    )


def preference(choices: pd.DataFrame, by: str | list[str] = "condition") -> pd.DataFrame:
    """From a column `preferred` of 1, 0 or 0.5: the counts, and the share preferred with ties as half."""
    units, groups = _need(choices, "item", "preferred"), choices.groupby(by)
    if not choices.preferred.isin([0, 0.5, 1]).all():
        raise ValueError("preferred must be 1 for the condition, 0 for the baseline, or 0.5 for a tie")

    def describe(rows: pd.DataFrame) -> dict[str, object]:
        mean = crossed_mean(rows.preferred, *(rows[name] for name in units))
        counts = {
            name: int((rows.preferred == value).sum())
            for name, value in {"wins": 1, "ties": 0.5, "losses": 0}.items()
        }
        share = mean.estimate() if mean.error else Estimate(mean.value, 0, 1, mean.n)
        return counts | {
            "preferred": share._replace(low=max(share.low, 0), high=min(share.high, 1)),
            "p": mean.p_value(0.5),
        }

    table = pd.DataFrame([describe(rows) for _, rows in groups], index=groups.size().index)
    return table.assign(p_holm=holm(table.p))


def agreement(
    table: pd.DataFrame, value: str = "score", level: str = "ordinal", resamples: int = 200
) -> Estimate:
    """Krippendorff's alpha for one scale: 1 if raters agree, and 0 at chance. The interval is over items."""
    _need(table, "item", "condition", value)
    if "scale" in table and table.scale.nunique() > 1:
        raise ValueError("agreement is for one scale at a time: use ratings.groupby('scale')")
    counts = table.groupby(["item", "condition", value]).size().unstack(fill_value=0)
    counts = counts[counts.sum(axis=1) > 1]
    if counts.empty or (counts.sum() > 0).sum() < 2:
        raise ValueError(
            "agreement needs texts that have two ratings each, and ratings that are not all the same"
        )
    items, rng = [rows.to_numpy() for _, rows in counts.groupby("item")], np.random.default_rng(0)

    def alpha(picked: Sequence[int]) -> float:
        some = np.concatenate([items[i] for i in picked])
        options = {
            "value_counts": some,
            "value_domain": counts.columns.to_numpy(),
            "level_of_measurement": level,
        }
        return float(krippendorff.alpha(**options)) if (some.sum(0) > 0).sum() > 1 else 1.0

    drawn = [range(len(items)), *rng.integers(len(items), size=(resamples, len(items))).tolist()]
    return resampled(np.array([*map(alpha, drawn)]), len(counts))
