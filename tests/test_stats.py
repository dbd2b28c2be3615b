from fractions import Fraction
from math import comb

import numpy as np
import pytest
from scipy import stats

from wmlib.stats import (
    Binomial,
    Exponential,
    Normal,
    calibrated_threshold,
    least_kl,
    p_of_evidence,
    thresholds,
)


@pytest.mark.parametrize("trials", [1, 3])
def test_binomial_tail_is_exact(trials):
    n, rate = 12 * trials, Fraction(1, 4)
    chances = [comb(n, heads) * rate**heads * (1 - rate) ** (n - heads) for heads in range(n + 1)]
    exact = [float(sum(chances[heads:])) for heads in range(n + 1)]
    null, totals = Binomial(0.25, trials), np.arange(n + 1)
    assert null.p_value(totals, 12) == pytest.approx(exact, rel=1e-10, abs=0)
    assert null.p_value(totals - 0.5, 12) == pytest.approx(exact, rel=1e-10, abs=0)  # heads are whole
    assert null.p_value([-3, n + 1], 12).tolist() == [1, 1e-300]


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
def test_no_tokens_give_one_and_an_underflow_is_not_zero(null):
    assert null.p_value([0, 5], 0).tolist() == [1, 1]
    far_above_chance = 10**5 * (null.mean + null.std)
    assert null.p_value(far_above_chance, 10**5) == 1e-300


def test_a_calibrated_threshold_holds_its_rate_even_with_ties():
    rng = np.random.default_rng(0)
    for draw in (rng.random, lambda n: rng.integers(1, 30, n) / 30):
        flagged = [(draw(50) <= calibrated_threshold(draw(99), 0.05)).mean() for _ in range(2000)]
        assert np.mean(flagged) < 0.05 + 3 * stats.sem(flagged)
    descending = np.arange(199, 0, -1) / 200
    assert calibrated_threshold(descending, 0.01) == np.nextafter(
        2 / 200, 0
    )  # just below the second smallest
    with pytest.raises(ValueError, match="at least 99 unmarked texts"):
        calibrated_threshold(rng.random(98), 0.01)


def test_the_bound_at_its_ends():
    assert least_kl([0.01, 1.0], 0.01) == pytest.approx([0, np.log(100)])


def test_the_bound_is_the_divergence_of_two_coins():
    assert least_kl(0.8, 0.1) == pytest.approx(stats.entropy([0.8, 0.2], [0.1, 0.9]))


@pytest.mark.parametrize(
    ("null", "total", "n", "z"),
    [
        (Binomial(0.2), 32, 100, 3),
        (Binomial(0.5, 4), 45, 25, -1),
        (Normal(), 6, 9, 2),
        (Exponential(), 24, 16, 2),
    ],
)
def test_z_by_hand(null, total, n, z):
    assert null.z(total, n) == pytest.approx(z)
    assert null.z(0, 0) == 0


def test_the_table_of_thresholds_is_indexed_by_the_number_of_tokens():
    # At 5%, four heads in four are not enough (1/16), and five in five are. One may miss first in eight (9/256).
    assert thresholds(Binomial(0.5), 8, 0.05).tolist() == [2, 2, 3, 4, 5, 5, 6, 7, 7]


def test_evidence_gives_the_inverse_of_its_likelihood_ratio():
    assert p_of_evidence(np.log(1000)) == pytest.approx(0.001)
    assert p_of_evidence(-2) == 1
    assert p_of_evidence(10_000) == 1e-300
