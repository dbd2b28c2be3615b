"""Plots that several lessons share. Each draws on `ax`, or on the current axes."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from wmlib.evaluation.metrics import Estimate
from wmlib.schemes.zero_bit import Watermark

THRESHOLD = "detector's threshold"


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
