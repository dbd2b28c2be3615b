"""Metrics against people: does a score rank systems, and texts, as human ratings do?"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from wmlib.evaluation.metrics import Estimate, resampled, resampling


def _pearson(a: NDArray, b: NDArray) -> NDArray:
    """Along the last axis, and 0 where either does not vary."""
    a, b = (x - x.mean(-1, keepdims=True) for x in (a, b))
    return (a * b).sum(-1) / np.sqrt((a**2).sum(-1) * (b**2).sum(-1)).clip(1e-12)


def correlations(metrics: pd.DataFrame, ratings: pd.DataFrame) -> pd.DataFrame:
    """Pearson's r of each metric with each scale's mean rating, with intervals from resampling the items.

    `metrics` has the columns item and condition, and one for each metric. "system" correlates the conditions' means
    over all items. "item" correlates the conditions on one item, and averages that over the items.
    """
    human = ratings.pivot_table("score", ["item", "condition"], "scale")
    both = metrics.set_index(["item", "condition"]).join(human, how="inner").unstack()
    if len(both) < 2 or len(both.columns.unique("condition")) < 3 or both.isna().any(axis=None):
        raise ValueError(
            "correlations need two items and three conditions, with every metric and scale for each"
        )
    weights = resampling(len(both), 1000) / len(both)

    def levels(a: NDArray, b: NDArray) -> dict[str, Estimate]:
        found = {"system": _pearson(weights @ a, weights @ b), "item": weights @ _pearson(a, b)}
        return {name: resampled(values, len(both)) for name, values in found.items()}

    index = pd.MultiIndex.from_product(
        [metrics.columns.drop(["item", "condition"]), human.columns], names=["metric", "scale"]
    )
    return pd.DataFrame(
        [levels(both[metric].to_numpy(), both[scale].to_numpy()) for metric, scale in index], index
    )
