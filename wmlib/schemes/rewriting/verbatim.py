"""The parts of a text that a rewrite must keep byte for byte: quotations, code, addresses and formulas.

The rules err towards keeping. To keep too much costs a little payload, and to keep too little misquotes someone.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import regex

type Spans = Sequence[tuple[int, int]]  # each from its first character up to its end

_PARAGRAPH_BREAK = regex.compile(r"\n[^\S\n]*+\n")
_DOUBLE_QUOTE = regex.compile(
    r"""(?P<opening> [„«「『] | `` | (?<![^\s(\[{:*_'‘–—-]) ["“”»] (?=\S) ) | ["“”»」』] | '' """,
    regex.VERBOSE,
)
_OPENING_SINGLE = r"(?<![^\s(\[{:*_\"“–—-])['‘](?=\S)"
_IN_PARAGRAPH = r"(?!\n[^\S\n]*+\n)"
_INDENT = r"^(?:[ ]{4}|[ ]{0,3}\t)[ \t]*+"
_KEPT = [
    # A single quotation mark is also an apostrophe, so such a quotation runs to the last that could close it.
    rf"(?s){_OPENING_SINGLE}(?:(?:{_IN_PARAGRAPH}(?!{_OPENING_SINGLE}).)*['’](?!\w)|(?:{_IN_PARAGRAPH}.)*+)",
    # A block quotation, a quoted e-mail, or a line typed at a prompt.
    r"(?m)^[ \t]*+(?:>|\$[ ]).*",
    # Code between fences or backticks.
    r"(?ms)^[ \t]*+(`{3,}+|~{3,}+).*?(?:^[ \t]*+\1|\Z)",
    rf"(?s)(`++)(?:{_IN_PARAGRAPH}[^`])++\1",
    # An indented line, unless it opens a paragraph: then it is long, or it runs on at the margin.
    rf"(?m){_INDENT}(?!\p{{Lu}}(?:.{{100}}|.*+\n\S)).+",
    # A line of code with neither: it has an operator or a brace, or starts as a statement does.
    r"(?m)^(?=.*?(?:[ ](?:[-+*/=!<>:]?=|->|=>|&&|\|\|)[ ]|[{}]|\);)).*",
    r"(?m)^[ \t]*+(?:(?:import|def|return|raise|assert|sudo|pip|git|SELECT|#include)[ ].*(?<![.,]\r?)|//.*)$",
    r"(?m)^[ \t]*+(?:(?:for|while|if|elif|with|class)[ ].*:|from[ ]\S+[ ]import[ ].*)\r?$",
    # HTML's elements for quotations and code, and any tag.
    r"(?is)<(blockquote|q|cite|code|pre|kbd|samp|script|style)\b.*?(?:</\1>|\Z)",
    r"</?[a-zA-Z][^<>]*+>",
    # A formula. Two prices in one line are not one, since a space comes before the second.
    r"(?s)\$\$.*?(?:\$\$|\Z)|\\[(\[].*?(?:\\[)\]]|\Z)|\$(?=\S)[^$\n]++(?<=\S)\$",
    # An address, a path, a name in code, or a command's option.
    r"(?<!\S)(?=\S*?(?:\w[@/\\_.]\w|://)|--?\p{L})\S++",
]
_PATTERNS = [regex.compile(pattern) for pattern in _KEPT]


def _double_quotations(text: str) -> Iterator[tuple[int, int]]:
    """From each opening mark to its closing one. A mark with no partner takes the rest of its paragraph."""
    breaks = [0, *(match.start() for match in _PARAGRAPH_BREAK.finditer(text)), len(text)]
    marks = [(match.span(), bool(match["opening"])) for match in _DOUBLE_QUOTE.finditer(text)]
    marks = [((0, 0), False), *marks, ((len(text), len(text)), True)]  # the text lies outside any quotation
    for ((start, _), opens), ((_, end), next_opens) in pairwise(marks):
        if opens and not next_opens:
            yield start, end
        elif opens:
            yield start, breaks[bisect_right(breaks, start)]
        elif not next_opens:
            yield max(start, breaks[bisect_left(breaks, end) - 1]), end


def verbatim(passages: Sequence[str]) -> list[Spans]:
    """What each of a document's passages must keep. A quotation or a block of code may run over several.

    >>> verbatim(['She said: "It rains.', ' Stay in."', ' So we ran `make`.'])
    [[(10, 20)], [(0, 10)], [(11, 17)]]
    """
    text = "".join(passages)
    kept = np.zeros(len(text), dtype=bool)
    matches = (match.span() for pattern in _PATTERNS for match in pattern.finditer(text))
    for start, end in (*_double_quotations(text), *matches):
        kept[start:end] = True
    ends = np.cumsum([len(passage) for passage in passages], dtype=int)
    edges = (np.flatnonzero(np.diff(own, prepend=False, append=False)) for own in np.split(kept, ends)[:-1])
    return [[(start, end) for start, end in some.reshape(-1, 2).tolist()] for some in edges]


def keeps(passage: str, spans: Spans, rewrite: str) -> bool:
    """Whether `rewrite` holds those spans of `passage`, in order, with nothing added at an end that they touch."""
    at = 0
    for start, end in spans:
        found = rewrite.find(passage[start:end], at)
        at_start, at_end = not passage[:start].strip(), end == len(passage)
        if (
            found < 0
            or (at_start and found != start)
            or (at_end and not rewrite.endswith(passage[start:end]))
        ):
            return False
        if at_start and at_end:
            return rewrite == passage
        at = found + end - start
    return True
