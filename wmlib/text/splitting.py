"""Cutting a text into words, sentences and passages. Text marked by rewriting depends on these rules."""

import unicodedata

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"\s*+(?:(?=[{_UNSPACED}])\X|[^\s{_UNSPACED}]+)")
_NO_PART_OF_A_WORD = regex.compile(
    r"[^\p{L}\p{N}\p{M}\u200c\u200d]|(?<![\p{L}\p{M}\u200c\u200d])[\p{M}\u200c\u200d]+"
)
_SENTENCE = regex.compile(r"""\s*+.+?(?:[.!?]+["')\u201d]*(?=\s)|[\u3002\uff01\uff1f]|(?=\n)|$)""")
_ABBREVIATION = regex.compile(
    r"(?:\b(?:Mrs?|Ms|Dr|Prof|Sr|Jr|St|Mt|Gen|Gov|Sen|Rep|Rev|Lt|Col|Sgt|Capt|No|vs|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)"
    r"|(?<![\w'\u2019])\p{L})\.$"
)
_RUNS_ON = regex.compile(r"[^\S\n]*\n?[^\S\n]*\p{Ll}")


def words(text: str) -> list[str]:
    """A text's words, each with the white space before it. In unspaced scripts, each character is a word.

    >>> words(" Two words,\\n水印")
    [' Two', ' words,', '\\n水', '印']
    """
    return _WORD.findall(text.rstrip())


def terms(text: str) -> list[str]:
    """A text's words for counting: in lower case and less their punctuation, but with every vowel sign and accent.

    >>> terms("Café, किताब! 水印")
    ['café', 'किताब', '水', '印']
    """
    plain = _NO_PART_OF_A_WORD.sub(" ", unicodedata.normalize("NFC", text.lower()))
    return [word.strip() for word in words(plain)]


def sentences(text: str) -> list[str]:
    """A text's sentences, each with the white space before it. A line break ends a sentence too."""
    return _SENTENCE.findall(text.rstrip())


def passages(text: str) -> list[str]:
    """`sentences`, joined again where one ends in an abbreviation or the next begins in lower case.

    No passage crosses a blank line.

    >>> passages("Dr. Lee left the U.S. on Monday. It was\\nlate.\\n\\nthe end")
    ['Dr. Lee left the U.S. on Monday.', ' It was\\nlate.', '\\n\\nthe end']
    """
    groups: list[list[str]] = []
    for sentence in sentences(text):
        abbreviated = groups and "\n" not in sentence and _ABBREVIATION.search(groups[-1][-1][-8:])
        if groups and (abbreviated or _RUNS_ON.match(sentence)):
            groups[-1].append(sentence)
        else:
            groups.append([sentence])
    return ["".join(group) for group in groups]
