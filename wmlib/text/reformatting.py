"""Undoing what editors and mail programs do to a text's spaces, lines and capitals, which changes its tokens.

`canonical` undoes what is certain. These are guesses, so a detector tests the text as it stands and as guessed,
and pays for the second try. The guess depends on the text alone, never on the key, so both p-values are valid.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import regex

from wmlib.models.tokenizer import Tokenizer
from wmlib.text.canonical import canonical

_QUOTE_MARKS = regex.compile(r"^[ \t]*+(?:>[ \t]?)++", regex.MULTILINE)
_SPACES = regex.compile(r"(?<=\S)[ \t]{2,}+(?=\S)")
_LINE_BREAK = regex.compile(r"(?<=\S)[ \t]*+\n[ \t]*+(?=\S)")
_BREAK_AFTER_HYPHEN = regex.compile(r"(?<=\p{L}-)\n(?=\p{L})")
_BREAK_IN_SENTENCE = regex.compile(r"\n(?<=[\w,][ \t]*\n)(?=[> \t]*+[^>\s])")
# Ten words in a row with a capital. A title may leave short words between them in lower case.
_CAPITALISED = regex.compile(r"(?:\p{Lu}\S*+(?:\s++(?:\p{Ll}{1,4}+(?!\S)|[^\p{L}\s]\S*+))*+\s*+){10,}")
_WORD = regex.compile(r"(?<!\p{L}['\u2019]?)(\p{L}++)((?:['\u2019]\p{L}++)*+)")
_OPENS_SENTENCE = regex.compile(r"""(?<=[.!?]["'\u201d\u2019)]*\s+["'\u201c\u2018(]*|\n\s*|[\s(]["\u201c])""")
# What every form of a text has in common: its characters, less white space, quoting and invisible ones.
_VISIBLE = regex.compile(r"(?![\s>\p{Default_Ignorable_Code_Point}])\X")


def _recased(text: str, tokenizer: Tokenizer) -> str:
    """Each word as the tokenizer knows it best: in the fewest tokens, and then in the earliest, the commonest."""
    words = list({match[1].lower() for match in _WORD.finditer(text)})
    spellings = [spelling for word in words for spelling in (word, word.capitalize(), word.upper())]
    encoded = tokenizer.encode([" " + spelling for spelling in spellings])
    rarity = {spelling: (len(ids), max(ids, default=0)) for spelling, ids in zip(spellings, encoded)}
    usual = {word: min(word, word.capitalize(), word.upper(), key=rarity.__getitem__) for word in words}

    def recase(match: regex.Match) -> str:
        word = usual[match[1].lower()] + match[2].lower()
        return word[0].upper() + word[1:] if _OPENS_SENTENCE.match(text, match.start()) else word

    return _WORD.sub(recase, text)


def _undo_case(text: str, tokenizer: Tokenizer) -> str:
    if text.islower():
        return _recased(text, tokenizer)
    return _CAPITALISED.sub(lambda run: _recased(run[0], tokenizer), text)


def _undo_wrapping(text: str, tokenizer: Tokenizer) -> str:
    return _LINE_BREAK.sub(" ", _BREAK_AFTER_HYPHEN.sub("", text))


def _often(pattern: regex.Pattern, text: str) -> bool:
    """Whether there are three matches. One or two are a writer's habit, and cost a mark next to nothing."""
    return any(islice(pattern.finditer(text), 2, None))


class Reformatting(NamedTuple):
    name: str
    shows: Callable[[str], bool]  # asked of every text, so the quickest check comes first
    undo: Callable[[str, Tokenizer], str]


REFORMATTINGS = (
    Reformatting(
        "quoting",
        lambda text: ">" in text and _often(_QUOTE_MARKS, text),
        lambda text, _: _QUOTE_MARKS.sub("", text),
    ),
    Reformatting("wrapping", lambda text: _often(_BREAK_IN_SENTENCE, text), _undo_wrapping),
    Reformatting(
        "spacing",
        lambda text: "  " in text and _often(_SPACES, text),
        lambda text, _: _SPACES.sub(" ", text),
    ),
    Reformatting("case", lambda text: text.islower() or bool(_CAPITALISED.search(text)), _undo_case),
)


def suspected(text: str) -> list[Reformatting]:
    """What may have been done to a text.

    >>> [one.name for one in suspected("> it  was\\n> late  and\\n> very  cold\\n> out")]
    ['quoting', 'wrapping', 'spacing', 'case']
    """
    text = canonical(text)
    return [reformatting for reformatting in REFORMATTINGS if reformatting.shows(text)]


def undone(text: str, reformattings: Sequence[Reformatting], tokenizer: Tokenizer) -> str:
    """The likeliest form of a text before those."""
    text = canonical(text)
    for reformatting in reformattings:
        text = reformatting.undo(text, tokenizer)
    return text


def offsets(text: str, pieces: Sequence[str], runs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Where runs of tokens lie in `text`, given the `pieces` of any form of it. White space at their ends is cut.

    >>> offsets("> IT  WAS\\r\\n> LATE.", ["It", " was", " late", "."], [(1, 3)])
    [(6, 17)]
    """
    in_form = [match.start() for match in _VISIBLE.finditer("".join(pieces))]
    in_text = [match.span() for match in _VISIBLE.finditer(text)]
    edges = np.cumsum([0, *map(len, pieces)])[np.array(runs)]
    counts = np.searchsorted(in_form, edges).clip(max=len(in_text))  # of visible characters before each edge
    return [(in_text[a][0], in_text[b - 1][1]) if a < b else (0, 0) for a, b in counts.tolist()]
