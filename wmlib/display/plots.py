"""Plots that several lessons share. Each draws on `ax`, or on the current axes."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from wmlib.evaluation.metrics import Estimate
from wmlib.evaluation.summary import detection, means
from wmlib.schemes.zero_bit import Watermark

THRESHOLD = "detector's threshold"
MARKERS = "osD^vPX"


def plot_running_score(mark: Watermark, text: str, *, ax: Axes | None = None, **line: Any) -> Axes:
    """The detector's score after each token of `text`. The first text on an axes brings the threshold."""
    ax = ax or plt.gca()
    score, threshold = mark.evidence(text).running()
    tokens = np.arange(1, len(score) + 1)
    if not any(drawn.get_label() == THRESHOLD for drawn in ax.lines):
        ax.plot(tokens, threshold, color="black", linestyle="--", linewidth=1, label=THRESHOLD)
    ax.plot(tokens, score, **line)
    ax.set(xlabel="tokens read", ylabel="score (σ above chance)")
    ax.legend()
    return ax


def plot_estimates(
    x: Sequence[Any], estimates: Sequence[Estimate], *, ax: Axes | None = None, **line: Any
) -> Axes:
    """A curve through the estimates, with their 95% intervals."""
    ax = ax or plt.gca()
    value, low, high, _ = np.array(list(estimates), dtype=float).T
    bars = np.abs([value - low, high - value])
    style: dict[str, Any] = {"marker": "o", "markersize": 4, "capsize": 2, **line}
    ax.errorbar(list(x), value, bars, **style)
    return ax


def plot_detection(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """From `compare`'s table: the share detected under each attack, with a dot for each scheme."""
    ax, found = ax or plt.gca(), detection(table).detected
    attacks, schemes = list(found.index.unique("attack")), found.index.unique("scheme")
    for number, scheme in enumerate(schemes):
        offset = 0.7 * ((number + 0.5) / len(schemes) - 0.5)
        places = [attacks.index(attack) + offset for attack in found[scheme].index]
        plot_estimates(places, found[scheme], ax=ax, linestyle="", marker=MARKERS[number % 7], label=scheme)
    ax.set_xticks(range(len(attacks)), attacks)
    ax.set(ylabel="share detected", ylim=(-0.03, 1.03))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_pairs(xs: pd.Series, ys: pd.Series, *, ax: Axes | None = None) -> Axes:
    """A dot for each label in the index of two series of estimates, with the 95% intervals of both."""
    ax = ax or plt.gca()
    for (label, x), marker in zip(xs.items(), cycle(MARKERS)):
        spread = [[x.value - x.low], [x.high - x.value]]
        plot_estimates([x.value], [ys[label]], ax=ax, xerr=spread, marker=marker, markersize=6, label=label)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_trade_off(
    table: pd.DataFrame, cost: str = "kl", attack: str = "none", *, ax: Axes | None = None
) -> Axes:
    """From `compare`'s table: each scheme's detection under one attack, against the mean of a column."""
    ax = plot_pairs(means(table, [cost])[cost], detection(table).detected.xs(attack, level="attack"), ax=ax)
    ax.set(xlabel=cost, ylabel="share detected", ylim=(-0.03, 1.03))
    return ax
