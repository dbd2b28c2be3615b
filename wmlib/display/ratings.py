"""Plots of human ratings. Each draws on `ax`, or on the current axes."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from wmlib.display.style import BLUE, GREEN


def _label(key: object) -> str:
    return ": ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def plot_likert(ratings: pd.DataFrame, points: int = 7, *, ax: Axes | None = None) -> Axes:
    """The share of each score, for each scale and condition, with the scale's middle at zero."""
    ax, scores = ax or plt.gca(), np.arange(1, points + 1)
    shares = pd.crosstab([ratings.scale, ratings.condition], ratings.score, normalize="index").reindex(
        columns=scores, fill_value=0
    )
    left = -shares.to_numpy() @ ((1 + np.sign((points + 1) / 2 - scores)) / 2)
    for score, colour in zip(scores, sns.color_palette("PuOr", points)):
        ax.barh(
            [*map(_label, shares.index)],
            shares[score],
            left=left,
            color=colour,
            edgecolor="grey",
            linewidth=0.4,
            label=score,
        )
        left = left + shares[score].to_numpy()
    ax.axvline(0, color="black", linewidth=0.8)
    ax.xaxis.set_major_formatter(lambda x, _: f"{abs(x):.0%}")
    ax.invert_yaxis()
    ax.set(xlabel="share of ratings, below and above the scale's middle")
    ax.legend(title="score", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_forest(estimates: pd.Series, margin: float | None = None, *, ax: Axes | None = None) -> Axes:
    """Estimates, such as `analyse(...).difference`, with their 95% intervals, over the band of a `margin`."""
    ax, (value, low, high, _) = ax or plt.gca(), np.array(list(estimates), dtype=float).T
    ax.errorbar(
        value,
        [*map(_label, estimates.index)],
        xerr=[value - low, high - value],
        fmt="o",
        color=BLUE,
        capsize=2,
    )
    ax.axvline(0, color="black", linewidth=0.8)
    if margin:
        ax.axvspan(-margin, margin, color=GREEN, alpha=0.12, linewidth=0)
    ax.set(xlabel="difference from the baseline, in points", ylim=(len(value) - 0.5, -0.5))
    return ax
