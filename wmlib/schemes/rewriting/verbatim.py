"""The parts of a text that a rewrite must keep byte for byte: quotations, code, addresses and formulas.

The rules err towards keeping. To keep too much costs a little payload, and to keep too little misquotes someone.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

type Spans = Sequence[tuple[int, int]]  # each from its first character up to its end

_PARAGRAPH_BREAK = regex.compile(r"\n[^\S\n]*+\n")
# A mark that can face either way opens a quotation if it starts a word.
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


class _Mark(NamedTuple):
    """A double quotation mark, which is `text[start:end]`."""

    start: int
    end: int
    opens: bool


def _double_quotations(text: str) -> Iterator[tuple[int, int]]:
    """From each opening mark to its closing one. A mark with no partner takes the rest of its paragraph."""
    breaks = [0, *(match.start() for match in _PARAGRAPH_BREAK.finditer(text)), len(text)]
    matches = _DOUBLE_QUOTE.finditer(text)
    marks = [_Mark(match.start(), match.end(), opens=bool(match["opening"])) for match in matches]
    # The text starts and ends outside any quotation.
    marks = [_Mark(0, 0, opens=False), *marks, _Mark(len(text), len(text), opens=True)]
    for mark, following in pairwise(marks):
        if mark.opens and not following.opens:
            yield mark.start, following.end
        elif mark.opens:  # and is never closed
            paragraph_end = breaks[bisect_right(breaks, mark.start)]
            yield mark.start, paragraph_end
        elif not following.opens:  # it closes what was never opened
            paragraph_start = breaks[bisect_left(breaks, following.end) - 1]
            yield max(mark.start, paragraph_start), following.end


def _runs(mask: NDArray) -> Spans:
    """The spans over which a mask is True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2]))


def verbatim(passages: Sequence[str]) -> list[Spans]:
    """What each of a document's passages must keep, as spans of that passage's characters.

    Args:
        passages: All of one document's, in order: a quotation or a block of code may run over several.

    >>> verbatim(['She said: "It rains.', ' Stay in."', ' So we ran `make`.'])
    [[(10, 20)], [(0, 10)], [(11, 17)]]
    """
    text = "".join(passages)
    spans = list(_double_quotations(text))
    for pattern in _PATTERNS:
        spans += [match.span() for match in pattern.finditer(text)]

    # A mask over the characters merges the spans that overlap, and is easy to cut into passages.
    kept = np.zeros(len(text), dtype=bool)
    for start, end in spans:
        kept[start:end] = True
    ends = np.cumsum([len(passage) for passage in passages], dtype=int)
    return [_runs(mask) for mask in np.split(kept, ends)[:-1]]


def keeps(passage: str, spans: Spans, rewrite: str) -> bool:
    """Whether a rewrite holds some spans of its passage, in order, with nothing added at an end that they touch.

    A span that touches an end may run on into the next passage, so a word added there would lie inside it.

    Args:
        passage: The original.
        spans: What it must keep, from `verbatim`.
        rewrite: Its new wording, with the same white space before it.

    >>> keeps('He said "no".', [(8, 12)], 'He replied "no".'), keeps('He said "no".', [(8, 12)], 'He said "No".')
    (True, False)
    """
    searched = 0  # characters of the rewrite that earlier spans have used up
    for start, end in spans:
        kept = passage[start:end]
        touches_start = not passage[:start].strip()
        touches_end = end == len(passage)
        if touches_start and touches_end:
            return rewrite == passage
        found = rewrite.find(kept, searched)
        if found < 0:
            return False
        if touches_start and found != start:
            return False
        if touches_end and not rewrite.endswith(kept):
            return False
        searched = found + len(kept)
    return True
