"""Metrics against people: does a score rank systems, and texts, as human ratings do?"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wmlib.evaluation.metrics import Estimate, resampled, resampling

RESAMPLES = 1000  # of the items, for the intervals


def _pearson(x: NDArray, y: NDArray) -> NDArray:
    """Pearson's r along the last axis, and 0 where either does not vary."""
    x = x - x.mean(-1, keepdims=True)
    y = y - y.mean(-1, keepdims=True)
    lengths = np.sqrt((x**2).sum(-1) * (y**2).sum(-1))
    return (x * y).sum(-1) / lengths.clip(min=1e-12)


def _at_both_levels(metric: NDArray, human: NDArray, weights: NDArray) -> dict[str, Estimate]:
    """One row of `correlations`, from two arrays (items, conditions) and weights (1 + resamples, items)."""
    n_items = len(metric)
    correlation_of_means = _pearson(weights @ metric, weights @ human)  # (1 + resamples,)
    mean_of_correlations = weights @ _pearson(metric, human)  # (1 + resamples,)
    return {
        "system": resampled(correlation_of_means, n_items),
        "item": resampled(mean_of_correlations, n_items),
    }


def correlations(metrics: pd.DataFrame, ratings: pd.DataFrame) -> pd.DataFrame:
    """Pearson's r of each metric with each scale's mean rating, for whole systems and for single texts.

        r(x, y) = Σ_c (x_c - mean x)(y_c - mean y) / √(Σ_c (x_c - mean x)² × Σ_c (y_c - mean y)²)

    The sums run over the conditions c, which are the systems that wrote the texts. With m_ic the metric and h_ic
    the mean rating of condition c's text for item i, there are two levels:

        system = r(mean over i of m_ic, mean over i of h_ic)    can the metric rank the systems?
        item   = mean over i of r(m_ic, h_ic)                   can it rank the texts for one prompt?

    The first is usually the higher, because averaging removes noise. An r is taken as 0 where either side does not
    vary. The 95% intervals come from resampling the items, so they hold for these systems only.

    Args:
        metrics: A row for each text, with the columns item and condition, and one for each metric.
        ratings: A row for each score, with the columns item, condition, scale and score.

    Returns:
        A row for each metric and scale, with an `Estimate` in each of the columns system and item.
    """
    human = ratings.pivot_table(values="score", index=["item", "condition"], columns="scale")
    by_text = metrics.set_index(["item", "condition"]).join(human, how="inner")
    by_item = by_text.unstack()  # so that by_item[a metric or a scale] is (items, conditions)
    n_items = len(by_item)
    n_conditions = len(by_item.columns.unique("condition"))
    if n_items < 2 or n_conditions < 3 or by_item.isna().any(axis=None):
        raise ValueError(
            "correlations need two items and three conditions, with every metric and scale for each"
        )

    # Each row sums to 1, so one matrix product takes the mean over items for every resample at once.
    weights = resampling(n_items, RESAMPLES) / n_items  # (1 + resamples, items)
    metric_names = metrics.columns.drop(["item", "condition"])
    index = pd.MultiIndex.from_product([metric_names, human.columns], names=["metric", "scale"])
    rows = [
        _at_both_levels(by_item[metric].to_numpy(), by_item[scale].to_numpy(), weights)
        for metric, scale in index
    ]
    return pd.DataFrame(rows, index)
