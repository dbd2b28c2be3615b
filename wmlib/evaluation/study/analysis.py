"""What ratings say: differences, equivalence, preference and agreement.

A table of ratings has a row for each score, and the columns item, condition, scale and score, with rater if the
raters are identified. An item is a prompt, and a condition is a way to write its text, such as "unmarked".
`wmlib.evaluation.study.clustering` has the model behind the intervals and p-values.
"""

import math
from collections.abc import Sequence
from typing import Literal

import krippendorff
import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.stats.multitest import multipletests

from wmlib._plumbing.checks import check_number
from wmlib.evaluation.metrics import Estimate, resampled
from wmlib.evaluation.study.clustering import Mean, crossed_mean

WIN = 1  # in a column `preferred`: the condition's text was called better than the baseline's
TIE = 0.5
LOSS = 0

type Level = Literal["nominal", "ordinal", "interval", "ratio"]


def _units(table: pd.DataFrame) -> list[str]:
    """The columns by which a table's rows go together: item, and rater if it has one."""
    return [name for name in ("rater", "item") if name in table]


def _require(table: pd.DataFrame, *columns: str) -> None:
    """Refuse a table that lacks one of these columns, or has blanks in them."""
    missing = [name for name in columns if name not in table]
    if missing:
        raise ValueError(f"the table has no column {missing[0]!r}: it needs {', '.join(columns)}")
    if table.empty or table[[*_units(table), *columns]].isna().any(axis=None):
        raise ValueError("the table is empty, or has blank cells: drop those rows")


def _clustered_mean(table: pd.DataFrame, column: str) -> Mean:
    """A column's mean, with an error that allows for the table's raters and items."""
    groupings = [table[name] for name in _units(table)]
    return crossed_mean(table[column], *groupings)


def holm(p_values: pd.Series) -> np.ndarray:
    """Holm's correction, which keeps the chance of any false alarm among m tests within alpha.

    With the p-values in rising order, the k-th becomes the largest of (m - j + 1) × p_j over j ≤ k, capped at 1.

    Args:
        p_values: One for each test, in any order. The result has the same order.

    >>> holm(pd.Series([0.04, 0.01, 0.03])).round(2).tolist()
    [0.06, 0.03, 0.06]
    """
    if len(p_values) <= 1:
        return (
            p_values.to_numpy()
        )  # statsmodels collects garbage on every call, which would slow a simulation
    return multipletests(p_values, method="holm")[1]


def differences(ratings: pd.DataFrame, baseline: str = "unmarked") -> pd.DataFrame:
    """Each score beside the baseline's, from the same rater, item and scale.

    Args:
        ratings: A table of ratings. If it has no column rater, each text's mean score is used.
        baseline: The condition that the others are compared with.

    Returns:
        A row for each score that has a baseline's beside it, with two more columns: baseline, and
        difference = score - baseline.
    """
    _require(ratings, "item", "condition", "scale", "score")
    keys = [*_units(ratings), "scale", "condition"]
    if "rater" in ratings:
        repeats = ratings.index[ratings.duplicated(keys)]
        if len(repeats):
            raise ValueError(
                f"row {repeats[0]} repeats a rater's score for the same item, condition and scale"
            )

    scores = ratings.groupby(keys, sort=False, as_index=False).score.mean()
    is_baseline = scores.condition == baseline
    baseline_scores = scores[is_baseline].drop(columns="condition").rename(columns={"score": "baseline"})
    pairs = scores[~is_baseline].merge(baseline_scores)
    if pairs.empty:
        conditions = sorted(set(ratings.condition))
        raise ValueError(f"no score has one for the baseline {baseline!r} beside it, among {conditions}")
    return pairs.assign(difference=pairs.score - pairs.baseline)


def _contrast(pairs: pd.DataFrame, margin: float) -> dict[str, object]:
    """One row of `analyse`, from the `differences` for one condition and scale."""
    gaps = pairs.difference
    mean = _clustered_mean(pairs, "difference")
    score_deviation = math.sqrt((pairs.score.var() + pairs.baseline.var()) / 2)
    # Wilcoxon's test ranks the gaps, and rounding keeps equal ones tied when they are differences of means.
    rounded_gaps = gaps.round(9)
    return {
        "baseline": pairs.baseline.mean(),
        "mean": pairs.score.mean(),
        "difference": mean.estimate(),
        "d": mean.value / score_deviation if score_deviation else 0.0,
        "p": mean.p_value(),
        "p_equivalent": mean.p_equivalent(margin),
        "p_paired_t": stats.ttest_rel(pairs.score, pairs.baseline).pvalue if gaps.nunique() > 1 else 1.0,
        "p_wilcoxon": stats.wilcoxon(rounded_gaps).pvalue if gaps.any() else 1.0,
    }


def _verdict(*, different: bool, equivalent: bool) -> str:
    """The outcome of the two tests, in words. A difference can be real and yet too small to matter."""
    if different and equivalent:
        return "different, but within the margin"
    if different:
        return "different"
    if equivalent:
        return "equivalent"
    return "inconclusive"


def analyse(
    ratings: pd.DataFrame, baseline: str = "unmarked", *, margin: float = 0.3, alpha: float = 0.05
) -> pd.DataFrame:
    """Test whether each condition differs from the baseline, and whether it is equivalent, on each scale.

    The model for the difference that rater r sees on item i is d_ri = μ + a_r + b_i + e_ri: the effect, the rater's
    taste, the item's luck, and noise. The mean of d estimates μ, and `crossed_mean` gives its standard error.

    Args:
        ratings: A table of ratings.
        baseline: The condition that the others are compared with.
        margin: The largest difference, in points, that would count as none. Choose it before seeing the ratings.
        alpha: The level of the tests behind the verdict.

    Returns:
        A row for each condition and scale, with these columns.

        - baseline, mean: The mean scores of the baseline and of the condition.
        - difference: The estimate of μ, with its 95% interval.
        - d: Cohen's effect size, the difference / √((variance of scores + variance of the baseline's) / 2).
        - p: The test of μ = 0, which is 2 P(t > |difference| / error).
        - p_holm: p, corrected by `holm` for the number of rows.
        - p_equivalent: The test of |μ| ≥ margin, which is P(t > (margin - |difference|) / error).
        - p_paired_t, p_wilcoxon: Tests of μ = 0 that take every pair to be independent, for comparison.
        - verdict: "different" if p_holm ≤ alpha, "equivalent" if p_equivalent ≤ alpha, both, or "inconclusive".
    """
    check_number("margin", margin, 0, ends=False)
    check_number("alpha", alpha, 0, 1, ends=False)
    groups = differences(ratings, baseline).groupby(["condition", "scale"])
    table = pd.DataFrame([_contrast(pairs, margin) for _, pairs in groups], index=groups.size().index)
    table.insert(table.columns.get_loc("p") + 1, "p_holm", holm(table.p))
    table["verdict"] = [
        _verdict(different=p_holm <= alpha, equivalent=p_equivalent <= alpha)
        for p_holm, p_equivalent in zip(table.p_holm, table.p_equivalent)
    ]
    return table


def _share_preferred(choices: pd.DataFrame) -> dict[str, object]:
    """One row of `preference`."""
    mean = _clustered_mean(choices, "preferred")
    if mean.error:
        share = mean.estimate()
        share = share._replace(low=max(share.low, 0), high=min(share.high, 1))
    else:  # choices with no spread give no error, so nothing is ruled out
        share = Estimate(mean.value, 0, 1, mean.n)
    return {
        "wins": int((choices.preferred == WIN).sum()),
        "ties": int((choices.preferred == TIE).sum()),
        "losses": int((choices.preferred == LOSS).sum()),
        "preferred": share,
        "p": mean.p_value(null=0.5),
    }


def preference(choices: pd.DataFrame, by: str | list[str] = "condition") -> pd.DataFrame:
    """How often a condition's text was called better than the baseline's.

    The share preferred is (wins + ties / 2) / choices. It is a mean, so `crossed_mean` gives its standard error.

    Args:
        choices: A row for each choice, with the columns item and preferred, and rater if the raters are
            identified. preferred is 1 for the condition's text, 0 for the baseline's, and 0.5 for a tie.
        by: The column, or columns, to group the choices by.

    Returns:
        For each group: the counts wins, ties and losses; preferred, the share with its 95% interval; p, the test
        of a share of one half; and p_holm, which is p corrected for the number of groups.
    """
    _require(choices, "item", "preferred")
    groups = choices.groupby(by)
    if not choices.preferred.isin([WIN, TIE, LOSS]).all():
        raise ValueError("preferred must be 1 for the condition, 0 for the baseline, or 0.5 for a tie")
    table = pd.DataFrame([_share_preferred(rows) for _, rows in groups], index=groups.size().index)
    return table.assign(p_holm=holm(table.p))


def _varies(counts: np.ndarray) -> bool:
    """Whether more than one value was ever given, in counts of shape (texts, values)."""
    return bool(np.count_nonzero(counts.sum(axis=0)) > 1)


def agreement(
    table: pd.DataFrame, value: str = "score", level: Level = "ordinal", resamples: int = 200
) -> Estimate:
    """Krippendorff's alpha for one scale: 1 if raters always agree, and 0 if they agree only by chance.

        α = 1 - D_observed / D_expected

    D_observed is the mean squared distance between two ratings of the same text, and D_expected that between two
    ratings of any texts. Texts with only one rating are left out. The 95% interval comes from resampling whole
    items, since the texts for one prompt go together.

    Args:
        table: A row for each rating, with the columns item and condition, which together name a text.
        value: The column that holds the ratings.
        level: What the distance between two ratings is. For "nominal" it is 1 if they differ, for "ordinal" the
            difference of their mean ranks among all the ratings, for "interval" their difference, and for "ratio"
            their difference over their sum.
        resamples: How many times the items are resampled.
    """
    _require(table, "item", "condition", value)
    if "scale" in table and table.scale.nunique() > 1:
        raise ValueError("agreement is for one scale at a time: use ratings.groupby('scale')")
    counts = table.groupby(["item", "condition", value]).size().unstack(fill_value=0)  # (texts, values)
    counts = counts[counts.sum(axis=1) > 1]
    if not _varies(counts.to_numpy()):
        raise ValueError(
            "agreement needs texts that have two ratings each, and ratings that are not all the same"
        )
    values = counts.columns.to_numpy()
    counts_by_item = [rows.to_numpy() for _, rows in counts.groupby("item")]

    def alpha(items: Sequence[int]) -> float:
        sample = np.concatenate([counts_by_item[item] for item in items])
        if not _varies(sample):
            return 1.0  # the formula gives 0/0 for a resample in which all ratings are the same
        return float(krippendorff.alpha(value_counts=sample, value_domain=values, level_of_measurement=level))

    n_items = len(counts_by_item)
    draws = np.random.default_rng(0).integers(n_items, size=(resamples, n_items)).tolist()
    observed = alpha(range(n_items))
    redrawn = [alpha(items) for items in draws]
    return resampled(np.array([observed, *redrawn]), len(counts))
