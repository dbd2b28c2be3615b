"""HTML for notebooks, in which no text of a user's can act as markup."""

from html import escape
from string.templatelib import Template, convert


def html(template: Template) -> str:
    """Fill in a t-string, escaping every value.

    Args:
        template: Its own text is trusted, and its values are not.

    >>> html(t"<b>{'1 < 2'}</b> {0.125:.2f}")
    '<b>1 &lt; 2</b> 0.12'
    """
    pieces = []
    for part in template:
        if isinstance(part, str):
            pieces.append(part)
        else:
            value = convert(part.value, part.conversion)
            pieces.append(escape(format(value, part.format_spec)))
    return "".join(pieces)
