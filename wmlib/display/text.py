"""A text's tokens, coloured by their scores."""

from html import escape

from IPython.display import HTML

from wmlib.display.style import BLUE, ORANGE
from wmlib.schemes.zero_bit import Watermark

MOST_TOKENS = 2000  # drawn; all are scored


def _span(content: str, z: float | None) -> str:
    """`content` on blue if `z` is above chance and on orange if below, or faded if it is not scored."""
    if z is None:
        return f'<span style="opacity:.5">{escape(content)}</span>'
    colour = f"{BLUE if z > 0 else ORANGE}{round(140 * min(abs(z) / 2, 1)):02x}"
    return f'<span style="background:{colour}">{escape(content)}</span>'


def tokens_html(mark: Watermark, text: str) -> str:
    evidence, (hit,) = mark.evidence(text), mark.detect(text)
    z = evidence.null.z(evidence.scores, 1)
    shown = zip(evidence.pieces[:MOST_TOKENS], z, evidence.counted)
    spans = "".join(_span(piece, score if counted else None) for piece, score, counted in shown)
    more = f" … and {len(z) - MOST_TOKENS:,} more tokens" if len(z) > MOST_TOKENS else ""
    legend = " ".join([_span("above chance", 1.5), _span("below chance", -1.5), _span("not scored", None)])
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;line-height:1.6;max-width:52em">'
        f'{spans}{more}</div><div style="margin-top:.5em">{hit._repr_html_()} &emsp;<small>{legend}</small></div>'
    )


def show_tokens(mark: Watermark, text: str) -> HTML:
    """The text with each token coloured by its score under `mark`'s key, and the verdict."""
    return HTML(tokens_html(mark, text))
