"""Widgets that need more than `interact`."""

import ipywidgets

from wmlib.display.text import tokens_html
from wmlib.schemes.zero_bit import Watermark


def edit_box(mark: Watermark, text: str) -> ipywidgets.VBox:
    """A box in which to edit a text, above its coloured tokens and p-value, which follow each keystroke.

    Args:
        mark: The watermark whose detector reads the text.
        text: What the box holds at first.
    """
    box = ipywidgets.Textarea(text, layout={"width": "95%", "height": "11em"})
    verdict = ipywidgets.HTML()
    ipywidgets.dlink((box, "value"), (verdict, "value"), transform=lambda edited: tokens_html(mark, edited))
    return ipywidgets.VBox([box, verdict])
