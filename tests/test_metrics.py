import numpy as np
import pytest
from scipy import stats

from wmlib.evaluation.metrics import (
    above_alpha,
    auroc,
    bit_accuracy,
    match_rate,
    mean,
    rate,
    resampled,
    resampling,
    right_bits,
    share_of_bits,
    tpr_at_fpr,
)


def test_intervals_by_hand():
    assert rate([1] * 50 + [0] * 50) == pytest.approx((0.5, 0.4038, 0.5962, 100), abs=1e-4)
    assert mean([1, 2, 3]) == pytest.approx((2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5, 3), abs=1e-4)
    assert match_rate([1, 2, 3, 4], [1, 2, 0, None]).value == 0.5
    assert bit_accuracy([5] * 20, [5] * 20, 8).low < 0.9
    with pytest.raises(ValueError, match="at least one value"):
        rate([])


def test_above_alpha_is_one_sided_at_99_percent():
    assert [above_alpha(k, 1000, 0.01) for k in (0, 18, 19)] == [False, False, True]


def test_auroc_is_the_mann_whitney_statistic():
    marked, unmarked = np.random.default_rng(0).integers(0, [[6], [10]], (2, 40))
    assert auroc(marked, unmarked).value == pytest.approx(
        stats.mannwhitneyu(unmarked, marked).statistic / 1600
    )
    assert auroc([0.1] * 30, [0.9] * 30).low < 0.9


def test_intervals_cover_the_truth():
    rng, shift = np.random.default_rng(0), 2.0
    draws = [(stats.norm.cdf(rng.normal(-shift, size=80)), rng.random(199)) for _ in range(300)]
    area, power = stats.norm.cdf(shift / 2**0.5), stats.norm.cdf(stats.norm.ppf(0.05) + shift)
    assert 0.91 < np.mean([e.low <= area <= e.high for e in (auroc(*draw) for draw in draws)]) < 0.99
    assert (
        np.mean([e.low <= power <= e.high for e in (tpr_at_fpr(*draw, 0.05) for draw in draws[:40])]) >= 0.85
    )


def test_the_auroc_interval_by_hand():
    # The marked texts beat 1 and 1/2 of the others, so the area is 3/4 and DeLong's variance 1/16 + 1/16.
    # That is the variance of 1.5 trials, and Wilson's ends solve (3/4 - x)^2 = z^2 x (1 - x) / 1.5.
    area, low, high, n = auroc([0.1, 0.3], [0.2, 0.4])
    assert (area, n) == (0.75, 2)
    assert low < area < high
    for end in (low, high):
        assert (area - end) ** 2 == pytest.approx(1.959964**2 * end * (1 - end) / 1.5)


def test_the_true_positive_rate_counts_what_lies_strictly_under_the_calibrating_text():
    unmarked = np.arange(1, 20) / 20  # a rate of 10% puts the threshold just under the second of these 19
    assert tpr_at_fpr([0.01, 0.07, 0.1, 0.5], unmarked, 0.1).value == 0.5


def test_bits_by_hand():
    assert right_bits([0b1100, 0b1100, 0], [0b1100, 0b1010, 0b1111], 4) == [1, 0.5, 0]
    assert share_of_bits([1, 0.5]) == (0.75, 0, 1, 2)


def test_a_bootstrap_starts_with_the_sample_and_leaves_it_out_of_the_interval():
    counts = resampling(5, 100)
    assert counts.shape == (101, 5)
    assert (counts[0] == 1).all() and (counts.sum(1) == 5).all()
    assert resampled(np.array([500, *range(201)]), 7) == pytest.approx((500, 5, 195, 7))
