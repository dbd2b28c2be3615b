"""Plots, coloured tokens, widgets and exercises, for notebooks. Nothing else in wmlib imports this."""

from wmlib.display.exercises import check, close
from wmlib.display.form import RatingForm
from wmlib.display.plots import plot_detection, plot_estimates, plot_pairs, plot_running_score, plot_trade_off
from wmlib.display.ratings import plot_forest, plot_likert
from wmlib.display.style import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, use_style
from wmlib.display.text import show_tokens
from wmlib.display.widgets import edit_box

__all__ = [
    "BLUE",
    "GREEN",
    "GREY",
    "ORANGE",
    "PINK",
    "RED",
    "SKY",
    "RatingForm",
    "check",
    "close",
    "edit_box",
    "plot_detection",
    "plot_estimates",
    "plot_forest",
    "plot_likert",
    "plot_pairs",
    "plot_running_score",
    "plot_trade_off",
    "show_tokens",
    "use_style",
]
