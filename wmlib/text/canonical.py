"""The one form in which a detector reads a text, however it was saved or disguised.

This depends on the text alone, never on the key, so every p-value stays valid.
"""

import string
import unicodedata
from collections import Counter
from functools import lru_cache
from itertools import chain

import regex
lazy from confusable_homoglyphs.confusables import confusables_data  # Unicode's list

# Invisible characters. Joiners are spelling in Persian and Indic scripts, and build emoji, so there they stay.
_JOINED = r"[\p{Arabic}\p{InCB=Linker}\p{Mn}\p{Extended_Pictographic}\p{Emoji_Modifier}]"
_INVISIBLE = regex.compile(rf"\p{{Default_Ignorable_Code_Point}}(?<!{_JOINED}[\u200c\u200d\ufe0f])")
# In these patterns, [^\P{X}abc] is any character of class X other than a, b and c.
# Any space but the ordinary one, and the wide one that is usual in Chinese and Japanese.
_ODD_SPACE = regex.compile(r"[^\P{Zs} \u3000]")
_LATIN = regex.compile(r"\p{Latin}")
# A letter of another script.
_FOREIGN = regex.compile(r"[^\P{L}\p{Latin}]")
# A whole word that has a letter from outside ASCII.
_SUSPECT_WORD = regex.compile(r"(?<!\p{L})(?=[a-zA-Z]*+[^\P{L}a-zA-Z])\p{L}+")
# A character that may be invisible, an odd space or a look-alike.
_SUSPECT_CHARACTER = regex.compile(r"\p{Default_Ignorable_Code_Point}|[^\P{Zs} ]|[^\P{L}a-zA-Z]")

# Where Unicode keeps styled copies of the ASCII letters.
_FULL_WIDTH = range(0xFF21, 0xFF5B)
_LETTERLIKE = range(0x2100, 0x2150)
_MATHEMATICAL = range(0x1D400, 0x1D6A4)  # bold, italic, script and so on


def canonical(text: str) -> str:
    """Undo line ends, split accents, trailing white space, invisible characters, odd spaces and look-alikes.

    Args:
        text: A text as it was received.

    >>> canonical("\\ufeffa w\\u200b\\u0430termark\\r\\n")
    'a watermark'
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)  # an accent and its letter may be saved apart
        distinct_characters = "".join(set(text))
        if _SUSPECT_CHARACTER.search(distinct_characters):  # curly quotes alone need no more work
            text = _INVISIBLE.sub("", text)
            text = _ODD_SPACE.sub(" ", text)
            text = _undisguise(text)
    return text.replace("\r\n", "\n").rstrip()


@lru_cache(maxsize=1)
def look_alikes() -> dict[int, str]:
    """For `str.translate`: letters of other alphabets, and styled ones, to the ASCII letter that they imitate."""
    return _foreign_twins() | _styled_letters()


def _foreign_twins() -> dict[int, str]:
    """The letters of other scripts that Unicode lists as easy to take for an ASCII one."""
    table = {}
    for letter in string.ascii_letters.replace("I", ""):  # Unicode files the twins of I under l
        for entry in confusables_data.get(letter, []):
            twin = entry["c"]
            if len(twin) == 1 and _FOREIGN.match(twin):
                imitates_capital_i = letter == "l" and twin.isupper()
                table[ord(twin)] = "I" if imitates_capital_i else letter
    return table


def _styled_letters() -> dict[int, str]:
    """The wide, bold and other styled forms of the ASCII letters."""
    table = {}
    for code in chain(_FULL_WIDTH, _LETTERLIKE, _MATHEMATICAL):
        plain = unicodedata.normalize("NFKC", chr(code))
        if len(plain) == 1 and plain.isascii() and plain.isalpha():
            table[code] = plain
    return table


def _is_mostly_latin(text: str) -> bool:
    """Whether a text has at least as many Latin letters as foreign ones that imitate none."""
    latin = 0
    truly_foreign = 0
    for character, count in Counter(text).items():
        if _LATIN.match(character):
            latin += count
        if _FOREIGN.match(character.translate(look_alikes())):
            truly_foreign += count
    return latin >= truly_foreign


def _undisguise(text: str) -> str:
    """Restore Latin words that were spelled with look-alikes, and leave real words of other scripts alone."""
    table = look_alikes()
    in_latin_text = _is_mostly_latin(text)

    def restore(match: regex.Match) -> str:
        word = match[0]
        plain = word.translate(table)
        if _FOREIGN.search(plain):  # a letter that imitates nothing, so the word is really foreign
            return word
        # A Russian word may happen to be all look-alikes, so there must be some other sign of Latin.
        if in_latin_text or _LATIN.search(word):
            return plain
        return word

    return _SUSPECT_WORD.sub(restore, text)
