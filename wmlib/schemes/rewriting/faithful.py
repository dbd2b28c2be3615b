"""Whether a rewrite of a passage may stand in for it. The rules are for English, and err towards "no".

They hold names, numbers and negations fixed, and require the rewrite and its original to entail each other.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, product

import regex
from rapidfuzz.distance import Prefix

from wmlib.schemes.rewriting.meaning import Swap, all_sound, cosines, remembered_equivalence
from wmlib.schemes.rewriting.vocabulary import NEGATIONS, NUMBER_WORDS, OPENERS, OPPOSITES, is_ordinary
from wmlib.text.splitting import passages

LEAST_SIMILARITY = 0.75
LEAST_ENTAILMENT = 0.9  # of a whole passage, both ways
LONGEST = 800  # characters in a passage that the entailment model can be trusted with
LENGTH_RATIOS = (0.7, 1.4)  # the least and the most, of the rewrite's words to the original's
SHORTEST_STEM = 3  # letters that two forms of one word share
LONGEST_ENDING = 2  # letters that the shorter form may have after them

_AFFIX = regex.compile(r"^(?:under|over|un|in|im|il|ir|dis|non|de|ex|re|mis)(?=...)|(?:less|ful)$")
_PART = regex.compile(r"\s*+(?:\w+(?:[-'\u2019.@/]\w+)*|\S)")
_GLUED = regex.compile(r"[(\[=_\\]|\w")  # what follows a word that is part of some code
_NUMBER_OR_WORD = regex.compile(r"[\p{Sc}\u2212]?(?:(?<!\w)-)?\d+(?:[.,:/]\d+)*%?|\b[ap]\.m\b|\p{L}+")
_WORD = regex.compile(r"(?<![\w'\u2019])\w+|(?<=['\u2019])\p{Lu}\w*")
_NEGATION = regex.compile(rf"\b(?:{'|'.join(sorted(NEGATIONS))})\b|n['\u2019]t\b", regex.IGNORECASE)
_BRACKET = regex.compile(r"[()\[\]]")
_DOUBLE_QUOTE = regex.compile('["\u201c\u201d]')
_CLOSING = regex.compile(r"[.!?:;]?(?=[\"')\u201d\u2019]*$)")


def parts(text: str) -> list[str]:
    """A text's words and punctuation marks, each with the white space before it.

    Args:
        text: Any text. White space at its end is dropped.

    >>> parts("It's well-known, too.")
    ["It's", ' well-known', ',', ' too', '.']
    """
    return _PART.findall(text.rstrip())


def loose(pieces: Sequence[str]) -> list[bool]:
    """Which parts of a text may be replaced: ordinary words, but for one after a number, which may be its unit.

    Args:
        pieces: The text's `parts`.

    >>> pieces = parts("She ran 5 miles hard at 9 a.m. today.")
    >>> [part for part, free in zip(pieces, loose(pieces)) if free]
    [' ran', ' hard']
    """
    befores = ["0", *pieces]  # the first part is held too: the text before it might end in a number
    afters = [*pieces[1:], ""]
    return [
        part[0] == " " and is_ordinary(part[1:]) and not numbers(before) and not _GLUED.match(after)
        for before, part, after in zip(befores, pieces, afters)
    ]


def numbers(text: str) -> list[str]:
    """The numbers in a text, in order, whether in digits or in words.

    Args:
        text: Any text.

    >>> numbers("Two of them paid $1,200.50, or 5% more.")
    ['two', '$1,200.50', '5%']
    """
    found = _NUMBER_OR_WORD.findall(text.lower())
    return [one for one in found if one in NUMBER_WORDS or not one.isalpha()]


def _names(words: list[str]) -> set[str]:
    """Words with a capital, less a common one that opens the text, and words of other scripts."""
    if words and words[0].istitle() and words[0].lower() in OPENERS:
        words = words[1:]
    return {word for word in words if word != word.lower() or not word.isascii()}


def _keeps_names(text: str, other: str) -> bool:
    """Whether `other` has all the names in `text`."""
    words = _WORD.findall(text)
    present = set(_WORD.findall(other))
    if words and words[0].lower() in present:  # an opening word may lose its capital by moving
        present.add(words[0])
    return _names(words) <= present


def _punctuation(text: str) -> tuple[Counter[str], int, str, int]:
    """A text's brackets, its count of double quotation marks, the mark that ends it, and its count of passages."""
    brackets = Counter(_BRACKET.findall(text))
    quotation_marks = len(_DOUBLE_QUOTE.findall(text))
    closing = _CLOSING.search(text)[0]
    # With a word after it, this also shows whether the text would run on into the next passage.
    count = len(passages(f"{text} Next"))
    return brackets, quotation_marks, closing, count


def fault(original: str, rewrite: str) -> str | None:
    """The first rule that a rewrite breaks, of those that need no model, or None.

    Args:
        original: One passage.
        rewrite: Its new wording.

    >>> fault("Ana paid 40 euros.", "Ana spent 40 euros."), fault("Ana paid 40 euros.", "She paid 40 euros.")
    (None, 'a name changed')
    """
    original = original.strip()
    rewrite = rewrite.strip()
    if len(original) > LONGEST:
        return "it is too long to check"
    if numbers(original) != numbers(rewrite):
        return "a number changed"
    if not (_keeps_names(original, rewrite) and _keeps_names(rewrite, original)):
        return "a name changed"
    if len(_NEGATION.findall(original)) != len(_NEGATION.findall(rewrite)):
        return "a negation changed"
    least, most = LENGTH_RATIOS
    ratio = len(rewrite.split()) / max(len(original.split()), 1)
    if not least <= ratio <= most:
        return "the length changed"
    if _punctuation(original) != _punctuation(rewrite):
        return "the punctuation changed"
    return None


def swaps(original: str, rewrite: str) -> list[Swap]:
    """The words that a rewrite swaps, if it follows its original part for part, and otherwise none.

    Args:
        original: One passage.
        rewrite: Its new wording.
    """
    before = parts(original)
    after = parts(rewrite)
    if len(before) != len(after):
        return []
    return [Swap(before, slot, new) for slot, new in enumerate(after) if new.strip() != before[slot].strip()]


def faithfulness(originals: Sequence[str], rewrites: Sequence[str]) -> list[float]:
    """Each rewrite's similarity to its original, or 0 if it breaks a rule or may say something else.

    Args:
        originals: Passages.
        rewrites: A new wording of each.
    """
    pairs = [(old.strip(), new.strip()) for old, new in zip(originals, rewrites, strict=True)]
    # Four sieves. Each is dearer than the one before, and sees only what that let through.
    lawful = [pair for pair in dict.fromkeys(pairs) if not fault(*pair)]
    sound = list(compress(lawful, all_sound([swaps(*pair) for pair in lawful])))
    similarity = cosines(set(sound))
    similar = [pair for pair in sound if similarity[pair] >= LEAST_SIMILARITY]
    chances = remembered_equivalence(similar)
    entailed = {pair for pair, chance in zip(similar, chances) if chance >= LEAST_ENTAILMENT}
    return [similarity[pair] if pair in entailed else 0.0 for pair in pairs]


def _opposed_pairs() -> Iterator[frozenset[str]]:
    """Every two words from the two sides of a line of `OPPOSITES`."""
    for line in OPPOSITES:
        one_side, other_side = line.split("/")
        for pair in product(one_side.split(), other_side.split()):
            yield frozenset(pair)


_OPPOSED = set(_opposed_pairs())


def is_variant(word: str, other: str) -> bool:
    """Whether one word is the other inflected, or its opposite, which would change the grammar or the sense.

    Args:
        word: One word, in lower case.
        other: The word that would replace it.

    >>> is_variant("plan", "plans"), is_variant("include", "exclude"), is_variant("long", "short")
    (True, True, True)
    >>> is_variant("big", "large")
    False
    """
    stem = Prefix.similarity(word, other)  # letters in common at the start
    shorter = min(len(word), len(other))
    if stem >= max(SHORTEST_STEM, shorter - LONGEST_ENDING):
        return True
    if frozenset([word, other]) in _OPPOSED:
        return True
    roots = {word, _AFFIX.sub("", word)}
    other_roots = {other, _AFFIX.sub("", other)}
    return not roots.isdisjoint(other_roots)
