"""The one form in which a detector reads a text, however it was saved or disguised.

This depends on the text alone, never on the key, so every p-value stays valid.
"""

import unicodedata
from collections import Counter
from functools import lru_cache

import regex
lazy from confusable_homoglyphs.confusables import confusables_data  # Unicode's list

# Invisible characters. Joiners are spelling in Persian and Indic scripts, and build emoji, so there they stay.
_JOINED = r"[\p{Arabic}\p{InCB=Linker}\p{Mn}\p{Extended_Pictographic}\p{Emoji_Modifier}]"
_INVISIBLE = regex.compile(rf"\p{{Default_Ignorable_Code_Point}}(?<!{_JOINED}[\u200c\u200d\ufe0f])")
_ODD_SPACE = regex.compile(r"[^\P{Zs} \u3000]")
_LATIN = regex.compile(r"\p{Latin}")
_FOREIGN = regex.compile(r"[^\P{L}\p{Latin}]")
_SUSPECT_WORD = regex.compile(r"(?<!\p{L})(?=[a-zA-Z]*+[^\P{L}a-zA-Z])\p{L}+")
_ANY_OF_THOSE = regex.compile(r"\p{Default_Ignorable_Code_Point}|[^\P{Zs} ]|[^\P{L}a-zA-Z]")


@lru_cache(maxsize=1)
def look_alikes() -> dict[int, str]:
    """For `str.translate`: letters of other alphabets, and styled ones, to the ASCII letter that they imitate."""
    table = {}
    for letter in "abcdefghijklmnopqrstuvwxyzABCDEFGHJKLMNOPQRSTUVWXYZ":
        for twin in (entry["c"] for entry in confusables_data.get(letter, [])):
            if len(twin) == 1 and _FOREIGN.match(twin):
                # Unicode files I under l.
                table[ord(twin)] = "I" if letter == "l" and twin.isupper() else letter
    for code in (*range(0xFF21, 0xFF5B), *range(0x2100, 0x2150), *range(0x1D400, 0x1D6A4)):  # wide, bold, ...
        plain = unicodedata.normalize("NFKC", chr(code))
        if len(plain) == 1 and plain.isascii() and plain.isalpha():
            table[code] = plain
    return table


def _undisguise(text: str) -> str:
    """Restore Latin words that were spelled with look-alikes, and leave real words of other scripts alone."""
    table, counts = look_alikes(), Counter(text).items()
    truly_foreign = sum(n for letter, n in counts if _FOREIGN.match(letter.translate(table)))
    latin_text = sum(n for letter, n in counts if _LATIN.match(letter)) >= truly_foreign

    def restore(match: regex.Match) -> str:
        word, plain = match[0], match[0].translate(table)
        return plain if (latin_text or _LATIN.search(word)) and not _FOREIGN.search(plain) else word

    return _SUSPECT_WORD.sub(restore, text)


def canonical(text: str) -> str:
    """Undo line ends, split accents, trailing white space, invisible characters, odd spaces and look-alikes.

    >>> canonical("\\ufeffa w\\u200b\\u0430termark\\r\\n")
    'a watermark'
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)  # an accent and its letter may be saved apart
        if _ANY_OF_THOSE.search("".join(set(text))):  # curly quotes alone need no more work
            text = _undisguise(_ODD_SPACE.sub(" ", _INVISIBLE.sub("", text)))
    return text.replace("\r\n", "\n").rstrip()
