import numpy as np
import pytest
from scipy import stats

from wmlib.evaluation.metrics import above_alpha, auroc, bit_accuracy, match_rate, mean, rate, tpr_at_fpr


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
