"""Plots that several lessons share. Each returns the axes that it drew on."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from wmlib.display.style import legend_beside
from wmlib.evaluation.metrics import Estimate
from wmlib.evaluation.summary import detection, means
from wmlib.schemes.zero_bit import Watermark

THRESHOLD = "detector's threshold"
MARKERS = "osD^vPX"  # so that colour is not all that tells two schemes apart
SHARE_LIMITS = (-0.03, 1.03)  # with room for a whole dot at 0 and at 1
GROUP_WIDTH = 0.7  # of the dots for one attack, where attacks are 1 apart


def error_bars(estimates: Iterable[Estimate]) -> tuple[NDArray, NDArray]:
    """Estimates in the form that matplotlib's `errorbar` takes.

    Args:
        estimates: n values, each with its interval.

    Returns:
        The values (n,), and how far their intervals reach below and above them (2, n).
    """
    value, low, high, _ = np.array(list(estimates), dtype=float).T
    return value, np.abs([value - low, high - value])  # matplotlib refuses a negative length


def plot_running_score(mark: Watermark, text: str, *, ax: Axes | None = None, **line: Any) -> Axes:
    """The detector's score after each token of a text. The first text on an axes brings the threshold.

    Args:
        mark: The watermark whose detector reads the text.
        text: Any text, marked or not.
        ax: The axes to draw on; by default the current ones.
        **line: Options for matplotlib's `plot`, such as label and color.
    """
    ax = ax or plt.gca()
    score, threshold = mark.evidence(text).running()
    tokens_read = np.arange(1, len(score) + 1)
    has_threshold = any(drawn.get_label() == THRESHOLD for drawn in ax.lines)
    if not has_threshold:
        ax.plot(tokens_read, threshold, color="black", linestyle="--", linewidth=1, label=THRESHOLD)
    ax.plot(tokens_read, score, **line)
    ax.set(xlabel="tokens read", ylabel="score (σ above chance)")
    ax.legend()
    return ax


def plot_estimates(
    x: Sequence[Any], estimates: Sequence[Estimate], *, ax: Axes | None = None, **line: Any
) -> Axes:
    """A curve through the estimates, with their 95% intervals.

    Args:
        x: The place of each estimate on the horizontal axis: numbers, or names.
        estimates: The values to draw, with their intervals.
        ax: The axes to draw on; by default the current ones.
        **line: Options for matplotlib's `errorbar`, such as label and color.
    """
    ax = ax or plt.gca()
    values, bars = error_bars(estimates)
    line.setdefault("marker", "o")
    line.setdefault("markersize", 4)
    line.setdefault("capsize", 2)
    ax.errorbar(list(x), values, yerr=bars, **line)
    return ax


def plot_detection(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The share of marked texts detected under each attack, with a dot for each scheme.

    Args:
        table: What `compare` returns.
        ax: The axes to draw on; by default the current ones.
    """
    ax = ax or plt.gca()
    detected = detection(table).detected
    attacks = list(detected.index.unique("attack"))
    schemes = detected.index.unique("scheme")
    for number, (scheme, marker) in enumerate(zip(schemes, cycle(MARKERS))):
        # The schemes stand side by side, centred on each attack's tick.
        offset = GROUP_WIDTH * ((number + 0.5) / len(schemes) - 0.5)
        shares = detected[scheme]
        places = [attacks.index(attack) + offset for attack in shares.index]
        plot_estimates(places, shares, ax=ax, linestyle="", marker=marker, label=scheme)
    ax.set_xticks(range(len(attacks)), attacks)
    ax.set(ylabel="share detected", ylim=SHARE_LIMITS)
    legend_beside(ax)
    return ax


def plot_pairs(xs: pd.Series, ys: pd.Series, *, ax: Axes | None = None) -> Axes:
    """A dot for each label in the index of two series of estimates, with the 95% intervals of both.

    Args:
        xs: The estimates for the horizontal axis.
        ys: Those for the vertical axis, under the same labels.
        ax: The axes to draw on; by default the current ones.
    """
    ax = ax or plt.gca()
    for (label, x), marker in zip(xs.items(), cycle(MARKERS)):
        _, x_bars = error_bars([x])
        plot_estimates([x.value], [ys[label]], ax=ax, xerr=x_bars, marker=marker, markersize=6, label=label)
    legend_beside(ax)
    return ax


def plot_trade_off(
    table: pd.DataFrame, cost: str = "kl", attack: str = "none", *, ax: Axes | None = None
) -> Axes:
    """Each scheme's share of texts detected under one attack, against what its mark costs.

    Args:
        table: What `compare` returns.
        cost: The column whose mean, over marked texts before any attack, goes on the horizontal axis.
        attack: The attack under which detection is measured.
        ax: The axes to draw on; by default the current ones.
    """
    costs = means(table, [cost])[cost]
    detected = detection(table).detected.xs(attack, level="attack")
    ax = plot_pairs(costs, detected, ax=ax)
    ax.set(xlabel=cost, ylabel="share detected", ylim=SHARE_LIMITS)
    return ax
