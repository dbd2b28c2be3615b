"""Plots of human ratings. Each returns the axes that it drew on."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from wmlib.display.plots import error_bars
from wmlib.display.style import BLUE, GREEN, legend_beside


def _label(key: object) -> str:
    """A row's name, from one level of an index or from several."""
    if isinstance(key, tuple):
        return ": ".join(str(part) for part in key)
    return str(key)


def plot_likert(ratings: pd.DataFrame, points: int = 7, *, ax: Axes | None = None) -> Axes:
    """The share of each score, as a stacked bar for each scale and condition, with the scale's middle at zero.

    Args:
        ratings: A row for each score, with the columns scale, condition and score.
        points: The highest score. The lowest is 1.
        ax: The axes to draw on; by default the current ones.
    """
    ax = ax or plt.gca()
    scores = np.arange(1, points + 1)
    shares = pd.crosstab([ratings.scale, ratings.condition], ratings.score, normalize="index")
    shares = shares.reindex(columns=scores, fill_value=0)  # (bars, points), even if nobody gave some score
    labels = [_label(key) for key in shares.index]

    # Left of zero lie all of each score below the middle, and half of the middle score if the scale has one.
    middle = (points + 1) / 2
    part_left_of_zero = np.select([scores < middle, scores == middle], [1.0, 0.5], default=0.0)
    left = -shares.to_numpy() @ part_left_of_zero  # (bars,)
    for score, colour in zip(scores, sns.color_palette("PuOr", points)):
        ax.barh(labels, shares[score], left=left, color=colour, edgecolor="grey", linewidth=0.4, label=score)
        left = left + shares[score].to_numpy()

    ax.axvline(0, color="black", linewidth=0.8)
    ax.xaxis.set_major_formatter(lambda share, _: f"{abs(share):.0%}")
    ax.invert_yaxis()
    ax.set(xlabel="share of ratings, below and above the scale's middle")
    legend_beside(ax, title="score")
    return ax


def plot_forest(estimates: pd.Series, margin: float | None = None, *, ax: Axes | None = None) -> Axes:
    """Differences from a baseline, one below another, with their 95% intervals.

    Args:
        estimates: A series of `Estimate`s, such as `analyse(ratings).difference`. Its index names the rows.
        margin: If given, the band from -margin to margin is shaded.
        ax: The axes to draw on; by default the current ones.
    """
    ax = ax or plt.gca()
    values, bars = error_bars(estimates)
    labels = [_label(key) for key in estimates.index]
    ax.errorbar(values, labels, xerr=bars, fmt="o", color=BLUE, capsize=2)
    ax.axvline(0, color="black", linewidth=0.8)
    if margin:
        ax.axvspan(-margin, margin, color=GREEN, alpha=0.12, linewidth=0)
    ax.set_xlabel("difference from the baseline, in points")
    ax.set_ylim(bottom=len(values) - 0.5, top=-0.5)  # so that the first row is at the top
    return ax
