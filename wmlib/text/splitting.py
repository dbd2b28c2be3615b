"""Cutting a text into words, sentences and passages. Text marked by rewriting depends on these rules."""

import unicodedata

import regex

# The scripts that put no spaces between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# Any white space, and then either one character of such a script or a run of other characters.
_WORD = regex.compile(rf"\s*+(?:(?=[{_UNSPACED}])\X|[^\s{_UNSPACED}]+)")
# All but letters, digits, accents and joiners; and also accents and joiners that follow no letter.
_NO_PART_OF_A_WORD = regex.compile(
    r"[^\p{L}\p{N}\p{M}\u200c\u200d]|(?<![\p{L}\p{M}\u200c\u200d])[\p{M}\u200c\u200d]+"
)
# Up to a stop, with any closing quotes, before white space; or an East Asian stop; or the end of a line.
_SENTENCE = regex.compile(r"""\s*+.+?(?:[.!?]+["')\u201d]*(?=\s)|[\u3002\uff01\uff1f]|(?=\n)|$)""")
# A full stop after a title, a month or the like, or after a lone letter, as in "U.S."
_ABBREVIATION = regex.compile(
    r"(?:\b(?:Mrs?|Ms|Dr|Prof|Sr|Jr|St|Mt|Gen|Gov|Sen|Rep|Rev|Lt|Col|Sgt|Capt|No|vs|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)"
    r"|(?<![\w'\u2019])\p{L})\.$"
)
_ABBREVIATION_REACH = 8  # characters: enough for the longest of those and what comes before it
# A letter in lower case, after at most one line break.
_RUNS_ON = regex.compile(r"[^\S\n]*\n?[^\S\n]*\p{Ll}")


def words(text: str) -> list[str]:
    """A text's words, each with the white space before it. In unspaced scripts, each character is a word.

    Args:
        text: Any text. Its words join to make it again, less the white space at its end.

    >>> words(" Two words,\\n水印")
    [' Two', ' words,', '\\n水', '印']
    """
    return _WORD.findall(text.rstrip())


def terms(text: str) -> list[str]:
    """A text's words for counting: in lower case and less their punctuation, but with every vowel sign and accent.

    Args:
        text: Any text.

    >>> terms("Café, किताब! 水印")
    ['café', 'किताब', '水', '印']
    """
    lowered = unicodedata.normalize("NFC", text.lower())
    unpunctuated = _NO_PART_OF_A_WORD.sub(" ", lowered)
    return [word.strip() for word in words(unpunctuated)]


def sentences(text: str) -> list[str]:
    """A text's sentences, each with the white space before it. A line break ends a sentence too.

    Args:
        text: Any text. Its sentences join to make it again, less the white space at its end.
    """
    return _SENTENCE.findall(text.rstrip())


def passages(text: str) -> list[str]:
    """`sentences`, joined again where one ends in an abbreviation or the next begins in lower case.

    No passage crosses a blank line.

    Args:
        text: Any text. Its passages join to make it again, less the white space at its end.

    >>> passages("Dr. Lee left the U.S. on Monday. It was\\nlate.\\n\\nthe end")
    ['Dr. Lee left the U.S. on Monday.', ' It was\\nlate.', '\\n\\nthe end']
    """
    groups: list[list[str]] = []
    previous = None
    for sentence in sentences(text):
        if previous is not None and _continues(previous, sentence):
            groups[-1].append(sentence)
        else:
            groups.append([sentence])
        previous = sentence
    return ["".join(group) for group in groups]


def _continues(previous: str, sentence: str) -> bool:
    """Whether what looks like a sentence is really more of the one before."""
    on_same_line = "\n" not in sentence
    if on_same_line and _ABBREVIATION.search(previous[-_ABBREVIATION_REACH:]):
        return True
    return bool(_RUNS_ON.match(sentence))
