"""A text's tokens, coloured by their scores."""

from html import escape

from IPython.display import HTML

from wmlib.display.style import BLUE, ORANGE
from wmlib.schemes.zero_bit import Watermark

MOST_TOKENS = 2000  # that are drawn; all are scored
FULL_COLOUR_AT = 2  # standard deviations from chance
FULL_OPACITY = 140  # of 255, so that the text stays legible
NO_MATHS = "tex2jax_ignore mathjax_ignore"  # CSS classes, without which Jupyter makes a formula of "$5 or $6"


def _span(content: str, z: float | None) -> str:
    """`content`, escaped, on blue if `z` is above chance and on orange if below, or faded if it is not scored."""
    if z is None:
        style = "opacity:.5"
    else:
        colour = BLUE if z > 0 else ORANGE
        opacity = round(FULL_OPACITY * min(abs(z) / FULL_COLOUR_AT, 1))
        style = f"background:{colour}{opacity:02x}"
    return f'<span style="{style}">{escape(content)}</span>'


def tokens_html(mark: Watermark, text: str) -> str:
    """The HTML that `show_tokens` displays.

    Args:
        mark: The watermark whose detector reads the text.
        text: Any text. Markup in it is shown as text.
    """
    evidence = mark.evidence(text)
    (detection,) = mark.detect(text)
    z_scores = evidence.null.z(evidence.scores, 1)  # (T,) each token's own, as a total of one score

    drawn = zip(evidence.pieces[:MOST_TOKENS], z_scores, evidence.counted)
    tokens = "".join(_span(piece, z if counted else None) for piece, z, counted in drawn)
    if len(z_scores) > MOST_TOKENS:
        tokens += f" … and {len(z_scores) - MOST_TOKENS:,} more tokens"
    legend = " ".join([_span("above chance", 1.5), _span("below chance", -1.5), _span("not scored", None)])
    return (
        f'<div class="{NO_MATHS}" style="white-space:pre-wrap;line-height:1.6;max-width:52em">{tokens}</div>'
        f'<div style="margin-top:.5em">{detection._repr_html_()} &emsp;<small>{legend}</small></div>'
    )


def show_tokens(mark: Watermark, text: str) -> HTML:
    """The text with each token coloured by its score under `mark`'s key, and the verdict.

    A token is blue if its score is above chance and orange if below, more deeply the further it is. One that the
    detector does not count is faded.

    Args:
        mark: The watermark whose detector reads the text.
        text: Any text. Markup in it is shown as text.
    """
    return HTML(tokens_html(mark, text))
