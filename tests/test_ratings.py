"""The analysis of ratings, against worked examples and other implementations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats
from statsmodels.stats.power import TTestPower
from statsmodels.stats.weightstats import ttost_paired

from wmlib.corpora import articles
from wmlib.display import plot_forest, plot_likert
from wmlib.evaluation import rouges
from wmlib.evaluation.metrics import Estimate
from wmlib.evaluation.study.analysis import agreement, analyse, differences, preference
from wmlib.evaluation.study.clustering import crossed_mean
from wmlib.evaluation.study.correlation import correlations
from wmlib.evaluation.study.planning import Spread, power, raters_needed, simulate, spread_of

# Student's (1908) hours of extra sleep under two drugs, as in R's data set `sleep`.
SLEEP = {
    "unmarked": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    "marked": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
}
# The four observers and twelve units of Krippendorff's "Computing Krippendorff's Alpha-Reliability" (2011).
OBSERVERS = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]


@pytest.fixture
def sleep():
    by_patient = pd.DataFrame(SLEEP).rename_axis("item").reset_index()
    return by_patient.melt("item", var_name="condition", value_name="score").assign(scale="sleep")


def test_students_sleep_data(sleep):
    row = analyse(sleep, margin=0.5).iloc[0]
    assert (row["baseline"], row["mean"]) == pytest.approx((2.33, 0.75))
    assert row.difference == pytest.approx((-1.58, -2.4598858, -0.7001142, 10))
    assert row.d == pytest.approx(-0.832, abs=1e-3)
    assert (row.p, row.p_paired_t) == pytest.approx((0.002833, 0.002833), abs=1e-6)
    assert row.p_wilcoxon == pytest.approx(2 / 2**9)  # nine differences are not 0, and all have one sign


@pytest.mark.parametrize(
    ("margin", "alpha", "verdict"),
    [
        (0.5, 0.05, "different"),
        (2.5, 0.05, "different, but within the margin"),
        (4.0, 0.001, "equivalent"),
        (0.5, 0.001, "inconclusive"),
    ],
)
def test_equivalence_is_statsmodels_and_each_verdict_is_reached(sleep, margin, alpha, verdict):
    row = analyse(sleep, margin=margin, alpha=alpha).iloc[0]
    expected = ttost_paired(np.array(SLEEP["marked"]), np.array(SLEEP["unmarked"]), -margin, margin)[0]
    assert row.p_equivalent == pytest.approx(expected)
    assert row.verdict == verdict


@pytest.mark.parametrize(("level", "alpha"), [("nominal", 0.743), ("ordinal", 0.815), ("interval", 0.849)])
def test_krippendorffs_worked_example(level, alpha):
    rows = [(unit, "", int(value)) for row in OBSERVERS for unit, value in enumerate(row) if value != "."]
    found = agreement(pd.DataFrame(rows, columns=["item", "condition", "score"]), level=level)
    assert found.value == pytest.approx(alpha, abs=5e-4) and found.low < alpha < found.high


def test_the_error_is_statsmodels_two_way_cluster_error():
    pairs = differences(simulate(0.2, 12, 30, 20)).sample(frac=0.8, random_state=0)
    fit = sm.OLS(pairs.difference, np.ones(len(pairs))).fit(
        cov_type="cluster", cov_kwds={"groups": pairs[["rater", "item"]].to_numpy()}
    )
    assert crossed_mean(pairs.difference, pairs.rater, pairs.item).error == pytest.approx(fit.bse.iloc[0])


def test_a_crossed_mean_by_hand():
    raters = pd.Series(list("aaabbb"))
    items = pd.Series(list("xyzxyz"))
    # The residuals are -3 -1 1, and -1 1 3. They sum to -3 and 3 by rater, and to -4, 0 and 4 by item.
    by_rater = 2 / 1 * 18 / 36
    by_item = 3 / 2 * 32 / 36
    noise = 6 / 5 * 22 / 36
    total = by_rater + by_item - noise
    df = total**2 / (by_rater**2 / 1 + by_item**2 / 2)
    assert crossed_mean(pd.Series([1, 3, 5, 3, 5, 7]), raters, items) == pytest.approx((4, total**0.5, df, 6))
    # These sum to 0 by item, so that taking off the noise would leave less than the raters' variance alone.
    assert crossed_mean(pd.Series([1, 2, 3, 7, 6, 5]), raters, items) == pytest.approx((4, 2, 1, 6))


def test_the_test_keeps_its_level_and_has_the_promised_power():
    def studies(effect):
        return pd.concat([analyse(simulate(effect, 20, 40, 20, seed=seed)) for seed in range(150)])

    nulls = studies(0)
    effects = studies(0.35)
    assert effects.difference.map(lambda estimate: estimate.value).mean() == pytest.approx(0.35, abs=0.04)
    assert (nulls.p < 0.05).mean() < 0.1
    assert (nulls.p_paired_t < 0.05).mean() > 0.2
    assert (effects.p < 0.05).mean() == pytest.approx(power(0.35, 20, 40, 20), abs=0.1)
    assert (nulls.p_equivalent < 0.05).mean() == pytest.approx(power(0, 20, 40, 20, margin=0.3), abs=0.13)


def test_power_is_the_t_tests_when_only_raters_vary_and_a_pilot_gives_the_spread():
    only = Spread(rater=1, item=0, noise=0)
    assert power(0.5, 20, 9, 3, only) == pytest.approx(TTestPower().power(0.5, 20, 0.05))
    assert raters_needed(0.5, 9, 3, only) == 34
    with pytest.raises(ValueError, match="add items"):
        raters_needed(0.1, 10, 10)
    assert vars(spread_of(differences(simulate(0, 200, 300, 60)))) == pytest.approx(vars(Spread()), abs=0.07)


@pytest.mark.parametrize(("items", "items_seen"), [(50, 50), (5000, 1200)])
def test_power_by_hand(items, items_seen):
    by_rater = 0.3**2 / 60 + 1.2**2 / 1200
    by_item = 0.6**2 / items_seen + 1.2**2 / 1200
    variance = by_rater + by_item - 1.2**2 / 1200
    df = variance**2 / (by_rater**2 / 59 + by_item**2 / (items_seen - 1))

    def chance(mean, level):
        return stats.nct(df, mean / variance**0.5).sf(stats.t(df).ppf(1 - level))

    assert power(0.1, 60, items, 20) == pytest.approx(chance(0.1, 0.025) + chance(-0.1, 0.025))
    assert power(0.1, 60, items, 20, margin=0.3) == pytest.approx(chance(0.2, 0.05) + chance(0.4, 0.05) - 1)
    assert power(0, 60, items, 20, margin=0.01) == 0


def test_holm_runs_over_all_rows_and_identical_scores_are_inconclusive():
    ratings = pd.concat([simulate(e, 10, 20, 10).assign(scale=str(e)) for e in (0.0, 1.0)])
    table = analyse(ratings)
    assert table.p_holm.tolist() == pytest.approx([table.p.iloc[0], 2 * table.p.iloc[1]])
    between = 1.5 * table.p.iloc[1]  # an alpha that p passes, and p_holm does not
    assert analyse(ratings, alpha=between).verdict.iloc[1] == "inconclusive"
    assert analyse(ratings.assign(score=4)).verdict.tolist() == ["inconclusive"] * 2


def test_bad_tables_are_named():
    ratings = simulate(0, 3, 4, 4)
    for table, message in [
        (ratings.drop(columns="scale"), "no column 'scale'"),
        (pd.concat([ratings, ratings[:1]], ignore_index=True), "row 24 repeats"),
        (ratings.replace("unmarked", "plain"), "baseline 'unmarked'"),
        (ratings.assign(score=ratings.score.shift()), "blank cells"),
        (ratings[ratings.rater == 0], "drop the column rater"),
    ]:
        with pytest.raises(ValueError, match=message):
            analyse(table)


def test_preference_counts_ties_as_half():
    choices = pd.DataFrame({"item": range(8), "condition": "c", "preferred": [1, 1, 1, 1, 1, 0.5, 0.5, 0]})
    row = preference(choices).iloc[0]
    assert (row.wins, row.ties, row.losses, row.preferred.value) == (5, 2, 1, 0.75)
    assert row.p == pytest.approx(stats.ttest_1samp(choices.preferred, 0.5).pvalue)
    interval = stats.ttest_1samp(choices.preferred, 0.5).confidence_interval()
    assert interval.high > 1
    assert (row.preferred.low, row.preferred.high) == pytest.approx((interval.low, 1))
    unanimous = preference(choices.assign(preferred=1)).iloc[0]
    assert (unanimous.preferred, unanimous.p) == ((1, 0, 1, 8), 1)


def test_a_likert_bar_has_the_scales_middle_at_zero():
    ratings = pd.DataFrame({"scale": "s", "condition": "c", "score": [1, 3, 3, 5]})
    bars = plot_likert(ratings, points=5, ax=Figure().subplots()).patches
    assert [bar.get_x() for bar in bars] == pytest.approx([-0.5, -0.25, -0.25, 0.25, 0.25])
    assert [bar.get_width() for bar in bars] == pytest.approx([0.25, 0, 0.5, 0, 0.25])


def test_a_forest_plot_draws_each_interval():
    estimates = pd.Series({"first": Estimate(1, 0, 4, 9), "second": Estimate(-1, -3, 0, 9)})
    (intervals,) = plot_forest(estimates, ax=Figure().subplots()).collections
    assert np.array(intervals.get_segments()).tolist() == [[[0, 0], [4, 0]], [[-3, 1], [0, 1]]]


def test_correlations_at_both_levels():
    metric, human = np.random.default_rng(0).normal(size=(2, 6, 4))
    index = pd.MultiIndex.from_product([range(6), range(4)], names=["item", "condition"])
    ratings = pd.DataFrame({"scale": "s", "score": human.ravel()}, index).reset_index()
    row = correlations(pd.DataFrame({"m": metric.ravel()}, index).reset_index(), ratings).loc["m", "s"]
    assert row["system"].value == pytest.approx(stats.pearsonr(metric.mean(0), human.mean(0))[0])
    assert row["item"].value == pytest.approx(stats.pearsonr(metric, human, axis=1)[0].mean())


@pytest.mark.parametrize("how", ["case", "stem"])
def test_rouge_variants_agree_with_rouge_score(how):
    a, b = articles()[0] + articles()[1], articles()[1] + articles()[2]
    theirs = RougeScorer(["rouge1", "rouge2", "rouge9", "rougeL"], use_stemmer=how == "stem").score(a, b)
    ours = rouges.variants(rouges.prepared(a, how), rouges.prepared(b, how))
    assert [ours[f"R-{name[-1]}"] for name in theirs] == pytest.approx(
        [score.fmeasure for score in theirs.values()]
    )


def test_skip_bigrams_match_lins_example():
    reference, others = (
        ["police", "killed", "the", "gunman"],
        ["the gunman kill police", "the gunman police killed"],
    )
    assert [rouges.variants(text.split(), reference)["R-S*"] for text in others] == pytest.approx(
        [1 / 6, 1 / 3]
    )
