"""The course's one plot style. Its colours are Okabe and Ito's, which colour-blind readers can tell apart."""

import seaborn as sns
from matplotlib.axes import Axes

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PINK = "#CC79A7"
SKY = "#56B4E9"
GREY = "#777777"  # always the control: unmarked text, the wrong key, chance


def use_style() -> None:
    """Draw every later figure in the style of the course."""
    sns.set_theme(
        style="ticks",
        palette=[BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY],
        font_scale=0.85,
        rc={
            "figure.figsize": (7, 3.1),
            "figure.dpi": 100,
            "figure.constrained_layout.use": True,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.titlelocation": "left",
            "legend.frameon": False,
            "image.cmap": "cividis",
        },
    )


def legend_beside(ax: Axes, title: str | None = None) -> None:
    """Put the legend to the right of a plot, where it hides nothing.

    Args:
        ax: The plot's axes.
        title: The legend's title, if any.
    """
    ax.legend(title=title, loc="upper left", bbox_to_anchor=(1, 1))
