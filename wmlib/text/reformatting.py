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

OFTEN = 3  # times. Once or twice is a writer's habit, and costs a mark next to nothing.

# The "> > " with which a mail program opens a quoted line.
_QUOTE_MARKS = regex.compile(r"^[ \t]*+(?:>[ \t]?)++", regex.MULTILINE)
# Two or more spaces between words.
_SPACES = regex.compile(r"(?<=\S)[ \t]{2,}+(?=\S)")
# A single line break with the spaces around it. A blank line does not match.
_LINE_BREAK = regex.compile(r"(?<=\S)[ \t]*+\n[ \t]*+(?=\S)")
_BREAK_AFTER_HYPHEN = regex.compile(r"(?<=\p{L}-)\n(?=\p{L})")
# A line break after a word or a comma, where the next line is not blank.
_BREAK_IN_SENTENCE = regex.compile(r"\n(?<=[\w,][ \t]*\n)(?=[> \t]*+[^>\s])")
# Ten words in a row with a capital. A title may leave short words between them in lower case.
_CAPITALISED = regex.compile(r"(?:\p{Lu}\S*+(?:\s++(?:\p{Ll}{1,4}+(?!\S)|[^\p{L}\s]\S*+))*+\s*+){10,}")
# A word's stem, and then any ending such as 's or 'll.
_WORD = regex.compile(r"(?<!\p{L}['\u2019]?)(\p{L}++)((?:['\u2019]\p{L}++)*+)")
# The point after a sentence's end, a line break or an opening quote.
_OPENS_SENTENCE = regex.compile(r"""(?<=[.!?]["'\u201d\u2019)]*\s+["'\u201c\u2018(]*|\n\s*|[\s(]["\u201c])""")
# What every form of a text has in common: its characters, less white space, quoting and invisible ones.
_VISIBLE = regex.compile(r"(?![\s>\p{Default_Ignorable_Code_Point}])\X")


class Reformatting(NamedTuple):
    """One thing that may have been done to a text."""

    name: str  # as `Detection.undone` reports it
    shows: Callable[[str], bool]  # whether a text has signs of it; asked of every text, so it must be quick
    undo: Callable[[str, Tokenizer], str]  # the likeliest form of a text before it


def _often(pattern: regex.Pattern, text: str) -> bool:
    """Whether a pattern matches `OFTEN` times. It reads no further than that."""
    first_matches = list(islice(pattern.finditer(text), OFTEN))
    return len(first_matches) == OFTEN


def _shows_quoting(text: str) -> bool:
    """Whether several lines open with a quote mark."""
    return ">" in text and _often(_QUOTE_MARKS, text)


def _undo_quoting(text: str, tokenizer: Tokenizer) -> str:
    """Take the quote marks from the start of each line."""
    return _QUOTE_MARKS.sub("", text)


def _shows_wrapping(text: str) -> bool:
    """Whether several lines break in mid-sentence."""
    return _often(_BREAK_IN_SENTENCE, text)


def _undo_wrapping(text: str, tokenizer: Tokenizer) -> str:
    """Join the lines of each paragraph: with a space, except after a hyphen."""
    text = _BREAK_AFTER_HYPHEN.sub("", text)
    return _LINE_BREAK.sub(" ", text)


def _shows_spacing(text: str) -> bool:
    """Whether several gaps between words are wider than one space."""
    return "  " in text and _often(_SPACES, text)


def _undo_spacing(text: str, tokenizer: Tokenizer) -> str:
    """Leave one space in each such gap."""
    return _SPACES.sub(" ", text)


def _shows_case(text: str) -> bool:
    """Whether a text has no capitals at all, or a long run of words that have one."""
    return text.islower() or bool(_CAPITALISED.search(text))


def _undo_case(text: str, tokenizer: Tokenizer) -> str:
    """Guess the capitals of all of a text in lower case, or else of each capitalised run."""
    if text.islower():
        return _recased(text, tokenizer)
    return _CAPITALISED.sub(lambda run: _recased(run[0], tokenizer), text)


def _recased(text: str, tokenizer: Tokenizer) -> str:
    """A text with each word in its usual case, and a capital wherever a new sentence follows another."""
    stems = {match[1].lower() for match in _WORD.finditer(text)}
    usual = _usual_spellings(list(stems), tokenizer)

    def recase(match: regex.Match) -> str:
        stem, ending = match.groups()
        word = usual[stem.lower()] + ending.lower()
        if _OPENS_SENTENCE.match(text, match.start()):
            return word[0].upper() + word[1:]
        return word

    return _WORD.sub(recase, text)


def _usual_spellings(words: list[str], tokenizer: Tokenizer) -> dict[str, str]:
    """For each word in lower case, whichever of "word", "Word" and "WORD" the tokenizer knows best."""
    choices = {word: (word, word.capitalize(), word.upper()) for word in words}
    spellings = [*three for three in choices.values()]
    encoded = tokenizer.encode([" " + spelling for spelling in spellings])
    # A commoner spelling takes fewer tokens or, failing that, tokens that joined the vocabulary earlier.
    rarity = {spelling: (len(ids), max(ids, default=0)) for spelling, ids in zip(spellings, encoded)}
    return {word: min(three, key=lambda spelling: rarity[spelling]) for word, three in choices.items()}


# In the order in which they are undone: quote marks must go before lines are joined.
REFORMATTINGS = (
    Reformatting("quoting", _shows_quoting, _undo_quoting),
    Reformatting("wrapping", _shows_wrapping, _undo_wrapping),
    Reformatting("spacing", _shows_spacing, _undo_spacing),
    Reformatting("case", _shows_case, _undo_case),
)


def suspected(text: str) -> list[Reformatting]:
    """What may have been done to a text, in the order in which to undo it.

    Args:
        text: A text as it was received.

    >>> [one.name for one in suspected("> it  was\\n> late  and\\n> very  cold\\n> out")]
    ['quoting', 'wrapping', 'spacing', 'case']
    """
    text = canonical(text)
    return [reformatting for reformatting in REFORMATTINGS if reformatting.shows(text)]


def undone(text: str, reformattings: Sequence[Reformatting], tokenizer: Tokenizer) -> str:
    """The likeliest canonical form of a text before it was reformatted.

    Args:
        text: A text as it was received.
        reformattings: What to undo, in order, as from `suspected`.
        tokenizer: Its vocabulary shows which words usually have capitals.
    """
    text = canonical(text)
    for reformatting in reformattings:
        text = reformatting.undo(text, tokenizer)
    return text


def offsets(text: str, pieces: Sequence[str], runs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Where runs of tokens, read from any form of a text, lie in the text itself.

    Every form has the same visible characters in the same order, so counting those carries a place across.

    Args:
        text: A text as it was received.
        pieces: What each token spells, in the form that was read.
        runs: At least one (start, end) of token indices, with the end left out.

    Returns:
        A (start, end) of characters for each run, less the white space at its ends. It is (0, 0) for a run
        with nothing visible.

    >>> offsets("> IT  WAS\\r\\n> LATE.", ["It", " was", " late", "."], [(1, 3)])
    [(6, 17)]
    """
    starts_in_form = [match.start() for match in _VISIBLE.finditer("".join(pieces))]
    spans_in_text = [match.span() for match in _VISIBLE.finditer(text)]
    token_starts = np.cumsum([0] + [len(piece) for piece in pieces])
    edges_in_form = token_starts[np.array(runs)]  # (runs, 2)
    visible_before = np.searchsorted(starts_in_form, edges_in_form).clip(max=len(spans_in_text))  # (runs, 2)

    places = []
    for first, past_last in visible_before.tolist():
        if first < past_last:
            start, _ = spans_in_text[first]
            _, end = spans_in_text[past_last - 1]
            places.append((start, end))
        else:
            places.append((0, 0))
    return places
