from fractions import Fraction
from math import comb

import numpy as np
import pytest
from scipy import stats

from wmlib.stats import Binomial, Exponential, Normal, calibrated_threshold, least_kl


@pytest.mark.parametrize("trials", [1, 3])
def test_binomial_tail_is_exact(trials):
    n, rate = 12 * trials, Fraction(1, 4)
    exact = [
        float(sum(comb(n, j) * rate**j * (1 - rate) ** (n - j) for j in range(k, n + 1)))
        for k in range(n + 1)
    ]
    assert Binomial(0.25, trials).p_value(np.arange(n + 1), 12) == pytest.approx(exact, rel=1e-10)


def test_continuous_tails_match_closed_forms():
    assert Normal().p_value(2 * 1.959964, 4) == pytest.approx(0.025)
    assert Exponential().p_value(3, 2) == pytest.approx(4 * np.exp(-3))


@pytest.mark.parametrize(("bits", "expected"), [(8, [129, 132, 141]), (32, [149, 151, 157])])
def test_thresholds_at_two_hundred_fair_coins(bits, expected):
    assert [Binomial(0.5).threshold(200, alpha / 2**bits) for alpha in (1e-2, 1e-3, 1e-6)] == expected


@pytest.mark.parametrize("null", [Binomial(0.4), Binomial(0.5, 16), Normal(), Exponential()])
@pytest.mark.parametrize("alpha", [0.5, 0.01, 1e-6])
def test_a_threshold_is_the_least_significant_total(null, alpha):
    n = np.arange(1, 400)
    bar, step = null.threshold(n, alpha), 1 if isinstance(null, Binomial) else 1e-4
    assert (null.p_value(bar, n) <= alpha).all()
    assert (null.p_value(bar - step, n) > alpha).all()


@pytest.mark.parametrize("null", [Binomial(0.25), Normal(), Exponential()])
def test_no_tokens_give_one_and_no_score_gives_zero(null):
    assert null.p_value(0, 0) == 1
    assert null.p_value(10**5 * (1 + null.mean) / 2 + 10**4, 10**5) > 0


def test_a_calibrated_threshold_holds_its_rate_even_with_ties():
    rng = np.random.default_rng(0)
    for draw in (rng.random, lambda n: rng.integers(1, 30, n) / 30):
        flagged = [(draw(50) <= calibrated_threshold(draw(99), 0.05)).mean() for _ in range(2000)]
        assert np.mean(flagged) < 0.05 + 3 * stats.sem(flagged)
    assert calibrated_threshold(np.arange(1, 200) / 200, 0.01) == pytest.approx(2 / 200)
    with pytest.raises(ValueError, match="at least 99 unmarked texts"):
        calibrated_threshold(rng.random(98), 0.01)


def test_the_bound_at_its_ends():
    assert least_kl([0.01, 1.0], 0.01) == pytest.approx([0, np.log(100)])
