"""The analysis of ratings, against worked examples and other implementations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats
from statsmodels.stats.power import TTestPower
from statsmodels.stats.weightstats import ttost_paired

from wmlib.corpora import articles
from wmlib.evaluation import rouges
from wmlib.evaluation.study.analysis import agreement, analyse, crossed_mean, differences, preference
from wmlib.evaluation.study.correlation import correlations
from wmlib.evaluation.study.planning import Spread, power, raters_needed, simulate, spread_of

# Student's (1908) hours of extra sleep under two drugs, as in R's data set `sleep`.
SLEEP = {
    "unmarked": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    "marked": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
}
# The four observers and twelve units of Krippendorff's "Computing Krippendorff's Alpha-Reliability" (2011).
OBSERVERS = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]


def test_students_sleep_data():
    table = (
        pd.DataFrame(SLEEP)
        .rename_axis("item")
        .reset_index()
        .melt("item", var_name="condition", value_name="score")
    )
    row = analyse(table.assign(scale="sleep"), margin=0.5).iloc[0]
    assert row.difference == pytest.approx((-1.58, -2.4598858, -0.7001142, 10))
    assert (row.p, row.p_paired_t) == pytest.approx(
        (0.002833, 0.002833), abs=1e-6
    ) and row.verdict == "different"
    assert row.p_equivalent == pytest.approx(0.989, abs=1e-3) and row.d == pytest.approx(-0.832, abs=1e-3)
    wide = analyse(table.assign(scale="sleep"), margin=2.5).iloc[0]
    assert wide.p_equivalent == pytest.approx(ttost_paired(*map(np.array, SLEEP.values()), -2.5, 2.5)[0])
    assert wide.verdict == "different, but within the margin"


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


def test_the_test_keeps_its_level_and_has_the_promised_power():
    nulls, effects = (
        pd.concat([analyse(simulate(e, 20, 40, 20, seed=s)) for s in range(150)]) for e in (0, 0.35)
    )
    assert (nulls.p < 0.05).mean() < 0.1 and (nulls.p_paired_t < 0.05).mean() > 0.2
    assert (effects.p < 0.05).mean() == pytest.approx(power(0.35, 20, 40, 20), abs=0.1)
    assert (nulls.p_equivalent < 0.05).mean() == pytest.approx(power(0, 20, 40, 20, margin=0.3), abs=0.13)


def test_power_is_the_t_tests_when_only_raters_vary_and_a_pilot_gives_the_spread():
    only = Spread(rater=1, item=0, noise=0)
    assert power(0.5, 20, 9, 3, only) == pytest.approx(TTestPower().power(0.5, 20, 0.05))
    assert raters_needed(0.5, 9, 3, only) == 34
    with pytest.raises(ValueError, match="add items"):
        raters_needed(0.1, 10, 10)
    assert vars(spread_of(differences(simulate(0, 200, 300, 60)))) == pytest.approx(vars(Spread()), abs=0.07)


def test_holm_runs_over_all_rows_and_identical_scores_are_inconclusive():
    ratings = pd.concat([simulate(e, 10, 20, 10).assign(scale=str(e)) for e in (0.0, 1.0)])
    table = analyse(ratings)
    assert table.p_holm.tolist() == pytest.approx([table.p.iloc[0], 2 * table.p.iloc[1]])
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
