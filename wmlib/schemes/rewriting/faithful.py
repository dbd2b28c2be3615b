"""Whether a rewrite of a passage may stand in for it. The rules are for English, and err towards "no".

They hold names, numbers and negations fixed, and require the rewrite and its original to entail each other.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import product

import regex
from rapidfuzz.distance import Prefix

from wmlib.schemes.rewriting.meaning import Swap, cosines, remembered_equivalence, sound
from wmlib.schemes.rewriting.vocabulary import NEGATIONS, NUMBER_WORDS, OPENERS, OPPOSITES, is_ordinary
from wmlib.text.splitting import passages

LEAST_SIMILARITY = 0.75
LEAST_ENTAILMENT = 0.9  # of a whole passage, both ways
LONGEST = 800  # characters in a passage that the entailment model can be trusted with
LENGTH_RATIOS = (0.7, 1.4)  # of the rewrite's words to the original's

_AFFIX = regex.compile(r"^(?:under|over|un|in|im|il|ir|dis|non|de|ex|re|mis)(?=...)|(?:less|ful)$")
_OPPOSED = {frozenset(pair) for line in OPPOSITES for pair in product(*map(str.split, line.split("/")))}
_PART = regex.compile(r"\s*+(?:\w+(?:[-'\u2019.@/]\w+)*|\S)")
_GLUED = regex.compile(r"[(\[=_\\]|\w")  # what follows a word that is part of some code
_NUMBER = regex.compile(r"[\p{Sc}\u2212]?(?:(?<!\w)-)?\d+(?:[.,:/]\d+)*%?|\b[ap]\.m\b|\p{L}+")
_WORD = regex.compile(r"(?<![\w'\u2019])\w+|(?<=['\u2019])\p{Lu}\w*")
_NEGATION = regex.compile(rf"\b(?:{'|'.join(sorted(NEGATIONS))})\b|n['\u2019]t\b", regex.IGNORECASE)


def parts(text: str) -> list[str]:
    """A text's words and punctuation marks, each with the white space before it."""
    return _PART.findall(text.rstrip())


def loose(pieces: Sequence[str]) -> list[bool]:
    """Which of a text's `parts` may be replaced: ordinary words, but for one after a number, which may be its unit.

    >>> pieces = parts("She ran 5 miles hard at 9 a.m. today.")
    >>> [part for part, free in zip(pieces, loose(pieces)) if free]
    [' ran', ' hard']
    """
    return [
        part[0] == " " and is_ordinary(part[1:]) and not numbers(before) and not _GLUED.match(after)
        for before, part, after in zip(["0", *pieces], pieces, [*pieces[1:], ""])
    ]


def numbers(text: str) -> list[str]:
    """The numbers in a text, in order.

    >>> numbers("Two of them paid $1,200.50, or 5% more.")
    ['two', '$1,200.50', '5%']
    """
    return [n for n in _NUMBER.findall(text.lower()) if n in NUMBER_WORDS or not n.isalpha()]


def _names(text: str) -> set[str]:
    """Words with a capital, less a common one that opens the text, and words of other scripts."""
    found = _WORD.findall(text)
    start = bool(found) and found[0].istitle() and found[0].lower() in OPENERS
    return {word for word in found[start:] if word != word.lower() or not word.isascii()}


def _keeps_names(text: str, other: str) -> bool:
    """Whether `other` has all the names in `text`. An opening word may lose its capital by moving."""
    opening, found = _WORD.findall(text)[:1], set(_WORD.findall(other))
    return all(name in found or ([name] == opening and name.lower() in found) for name in _names(text))


def _marks(text: str) -> tuple[Counter[str], str]:
    """The quotation marks and brackets, and the punctuation that ends the text."""
    closing = regex.search(r"[.!?:;]?(?=[\"')\u201d\u2019]*$)", text)[0]
    return Counter(
        regex.findall(r"[()\[\]]", text) + ['"'] * len(regex.findall('["\u201c\u201d]', text))
    ), closing


def fault(original: str, rewrite: str) -> str | None:
    """The first rule that a rewrite breaks, of those that need no model.

    >>> fault("Ana paid 40 euros.", "Ana spent 40 euros."), fault("Ana paid 40 euros.", "She paid 40 euros.")
    (None, 'a name changed')
    """
    original, rewrite = original.strip(), rewrite.strip()
    if len(original) > LONGEST:
        return "it is too long to check"
    if numbers(original) != numbers(rewrite):
        return "a number changed"
    if not (_keeps_names(original, rewrite) and _keeps_names(rewrite, original)):
        return "a name changed"
    if len(_NEGATION.findall(original)) != len(_NEGATION.findall(rewrite)):
        return "a negation changed"
    if not LENGTH_RATIOS[0] <= len(rewrite.split()) / max(len(original.split()), 1) <= LENGTH_RATIOS[1]:
        return "the length changed"
    if _marks(original) != _marks(rewrite) or len(passages(f"{rewrite} Next")) != len(
        passages(f"{original} Next")
    ):
        return "the punctuation changed"
    return None


def swaps(original: str, rewrite: str) -> list[Swap]:
    """The words that a rewrite swaps, if it follows its original part for part."""
    before, after = parts(original), parts(rewrite)
    if len(before) != len(after):
        return []
    return [Swap(before, slot, new) for slot, new in enumerate(after) if new.strip() != before[slot].strip()]


def faithfulness(originals: Sequence[str], rewrites: Sequence[str]) -> list[float]:
    """Each rewrite's similarity to its original, or 0 if it breaks a rule or may say something else."""
    pairs = [(a.strip(), b.strip()) for a, b in zip(originals, rewrites, strict=True)]
    lawful = [pair for pair in dict.fromkeys(pairs) if not fault(*pair)]
    swapped = [(pair, swap) for pair in lawful for swap in swaps(*pair)]
    unsound = {pair for (pair, _), fine in zip(swapped, sound([swap for _, swap in swapped])) if not fine}
    similarity = cosines(set(lawful) - unsound)
    similar = [pair for pair in lawful if similarity.get(pair, 0.0) >= LEAST_SIMILARITY]
    entailed = {pair for pair, p in zip(similar, remembered_equivalence(similar)) if p >= LEAST_ENTAILMENT}
    return [similarity[pair] if pair in entailed else 0.0 for pair in pairs]


def is_variant(word: str, other: str) -> bool:
    """Whether one is the other inflected, or its opposite, which would change the grammar or the sense.

    >>> is_variant("plan", "plans"), is_variant("include", "exclude"), is_variant("long", "short")
    (True, True, True)
    >>> is_variant("big", "large")
    False
    """
    stem = Prefix.similarity(word, other)
    same_stem = stem >= max(3, min(len(word), len(other)) - 2)
    return (
        same_stem
        or frozenset([word, other]) in _OPPOSED
        or bool({word, _AFFIX.sub("", word)} & {other, _AFFIX.sub("", other)})
    )
