"""Attacks that need no model. Each is a seeded function from strings to strings.

Every attack has the form `attack(texts, rate, *, seed=0)`, and returns strings that also say how much was
`changed`. Each text has its own random stream, so its fate does not depend on the texts after it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from wmlib._plumbing.checks import as_strings, check_count, check_number
from wmlib.corpora.sources import python_docs
from wmlib.schemes.zero_bit import Watermark
from wmlib.text.canonical import canonical, look_alikes
from wmlib.text.splitting import sentences, words

__all__ = [
    "INVISIBLE",
    "Attacked",
    "copy_paste",
    "delete_highest",
    "delete_words",
    "edit_each",
    "homoglyphs",
    "insert_words",
    "invisible_characters",
    "pick",
    "reorder_sentences",
    "replace_words",
    "share_changed",
    "truncate",
]

INVISIBLE = "\u200b\u200c\u200d\u2060\u00ad"  # a zero-width space, three joining controls and a soft hyphen
_COMMON_CYRILLIC = range(0x405, 0x459)  # code points, from Ѕ to ј


def share_changed(original: str, edited: str) -> float:
    """The edit distance in words, as a share of the original's words. Insertions can take it past 1.

    Args:
        original: A text before an attack.
        edited: The same text after it.
    """
    before = [word.strip() for word in words(original)]
    after = [word.strip() for word in words(edited)]
    return Levenshtein.distance(before, after) / max(len(before), 1)


class Attacked(str):
    """A string that knows how much of its original was `changed`: see `share_changed`."""

    changed: float

    @classmethod
    def of(cls, original: str, edited: str) -> Attacked:
        """The string `edited`, measured against `original`."""
        text = cls(edited)
        text.changed = share_changed(original, edited)
        return text


def edit_each(
    texts: str | Iterable[str], rate: float, seed: int, edit: Callable[[str, Generator], str]
) -> list[Attacked]:
    """Check the arguments that all attacks share, and edit each text with a generator of its own.

    Args:
        texts: One text or several. A blank one is left as it is.
        rate: The attack's rate, from 0 to 1. At 0 nothing is edited.
        seed: With a text's index, it seeds that text's generator.
        edit: From a text and its generator to the edited text.
    """
    check_number("rate", rate, 0, 1)
    check_count("seed", seed, 0)
    attacked = []
    for index, text in enumerate(as_strings("texts", texts)):
        edited = text
        if rate > 0 and text.strip():
            edited = edit(text, np.random.default_rng([seed, index]))
        attacked.append(Attacked.of(text, edited))
    return attacked


def pick(n: int, rate: float, rng: Generator) -> set[int]:
    """A random share of the places 0 to n - 1.

    Args:
        n: The number of places.
        rate: The share to pick: exactly round(rate * n) of them.
        rng: The source of randomness.
    """
    shuffled = rng.permutation(n)
    return set(shuffled[: round(rate * n)].tolist())


def delete_words(texts: str | Iterable[str], rate: float = 0.1, *, seed: int = 0) -> list[Attacked]:
    """Delete words at random.

    Args:
        texts: One text or several.
        rate: The share of the words to delete.
        seed: Decides which.

    >>> [(text, text.changed) for text in delete_words(" one two three four", 0.5)]
    [(' two four', 0.5)]
    """

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        deleted = pick(len(parts), rate, rng)
        return "".join(part for place, part in enumerate(parts) if place not in deleted)

    return edit_each(texts, rate, seed, edit)


def insert_words(texts: str | Iterable[str], rate: float = 0.1, *, seed: int = 0) -> list[Attacked]:
    """Insert words at random, each drawn from the same text.

    Args:
        texts: One text or several.
        rate: The share of the words after which one is inserted.
        seed: Decides the places and the words.
    """

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        edited = parts.copy()
        for place in sorted(pick(len(parts), rate, rng)):
            inserted = parts[rng.integers(len(parts))]
            edited[place] += " " + inserted.strip()
        return "".join(edited)

    return edit_each(texts, rate, seed, edit)


def replace_words(texts: str | Iterable[str], rate: float = 0.1, *, seed: int = 0) -> list[Attacked]:
    """Replace words at random, each by a different word drawn from the same text.

    Args:
        texts: One text or several.
        rate: The share of the words to replace.
        seed: Decides the places and the words.
    """

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        distinct = list(dict.fromkeys(part.strip() for part in parts))
        if len(distinct) < 2:
            return "".join(parts)
        numbers = {word: number for number, word in enumerate(distinct)}
        for place in sorted(pick(len(parts), rate, rng)):
            word = parts[place].strip()
            shift = rng.integers(1, len(distinct))  # never 0, so never the word itself
            other = distinct[(numbers[word] + shift) % len(distinct)]
            parts[place] = parts[place].replace(word, other)  # which keeps the space before it
        return "".join(parts)

    return edit_each(texts, rate, seed, edit)


def truncate(texts: str | Iterable[str], rate: float = 0.5, *, seed: int = 0) -> list[Attacked]:
    """Cut words from the two ends, leaving one excerpt from a random place.

    Args:
        texts: One text or several.
        rate: The share of the words to cut, from both ends together.
        seed: Decides where the excerpt starts.
    """

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        cut = round(rate * len(parts))
        kept = len(parts) - cut
        start = rng.integers(cut + 1)
        return "".join(parts[start : start + kept])

    return edit_each(texts, rate, seed, edit)


def reorder_sentences(texts: str | Iterable[str], rate: float = 1.0, *, seed: int = 0) -> list[Attacked]:
    """Shuffle sentences among their places, leaving the paragraph breaks where they are.

    Args:
        texts: One text or several.
        rate: The share of the sentences to shuffle. Some may land where they were.
        seed: Decides the sentences and their new order.
    """

    def edit(text: str, rng: Generator) -> str:
        parts = sentences(text)
        places = sorted(pick(len(parts), rate, rng))
        sources = rng.permutation(places).tolist()
        edited = parts.copy()
        for place, source in zip(places, sources):
            space_before = parts[place].removesuffix(parts[place].lstrip())
            edited[place] = space_before + parts[source].lstrip()
        return "".join(edited)

    return edit_each(texts, rate, seed, edit)


def copy_paste(
    texts: str | Iterable[str], rate: float = 0.75, *, human: Sequence[str] | None = None, seed: int = 0
) -> list[Attacked]:
    """Paste each text, whole, at a random place in human text.

    Args:
        texts: One text or several.
        rate: The share of the result's words that are human: a text of n words gets n * rate / (1 - rate) of
            them, or all that there are if those are fewer. At 1, only the human text is left.
        human: The human text. By default it is Python's own documentation.
        seed: Decides the stretch of human text, and the place in it.
    """
    sources = python_docs() if human is None else as_strings("human", human)
    pool = words(" ".join(sources))

    def edit(text: str, rng: Generator) -> str:
        if rate == 1:
            pasted = ""
            count = len(pool)
        else:
            pasted = text.strip()
            wanted = round(len(words(text)) * rate / (1 - rate))
            count = min(wanted, len(pool))
        start = rng.integers(len(pool) - count + 1)
        cut = start + rng.integers(count + 1)
        before = "".join(pool[start:cut])
        after = "".join(pool[cut : start + count])
        return f"{before} {pasted}{after}"

    return edit_each(texts, rate, seed, edit)


@lru_cache(maxsize=1)
def _cyrillic_twins() -> dict[str, str]:
    """For each ASCII character that has one, its first look-alike among the common Cyrillic letters."""
    twins: dict[str, str] = {}
    for code, plain in sorted(look_alikes().items()):
        if code in _COMMON_CYRILLIC:
            twins.setdefault(plain, chr(code))
    return twins


def homoglyphs(texts: str | Iterable[str], rate: float = 0.3, *, seed: int = 0) -> list[Attacked]:
    """Swap letters for Cyrillic ones that look the same.

    Args:
        texts: One text or several.
        rate: The probability that each letter with a look-alike is swapped.
        seed: Decides which.
    """

    def edit(text: str, rng: Generator) -> str:
        twins = _cyrillic_twins()
        swapped = rng.random(len(text)) < rate
        return "".join(twins.get(letter, letter) if swap else letter for letter, swap in zip(text, swapped))

    return edit_each(texts, rate, seed, edit)


def invisible_characters(texts: str | Iterable[str], rate: float = 0.3, *, seed: int = 0) -> list[Attacked]:
    """Insert characters that do not show.

    Args:
        texts: One text or several.
        rate: The probability that one of `INVISIBLE` is inserted after each character.
        seed: Decides the places and the characters.
    """

    def edit(text: str, rng: Generator) -> str:
        edited = []
        for character in text:
            edited.append(character)
            if rng.random() < rate:
                edited.append(INVISIBLE[rng.integers(len(INVISIBLE))])
        return "".join(edited)

    return edit_each(texts, rate, seed, edit)


def _evidence_at_stake(parts: list[str], mark: Watermark) -> NDArray:
    """For each word, the score above chance of its tokens and of the `mark.context` tokens after them."""
    tokens_of_words = mark.tokenizer.encode(parts)
    tokens = torch.tensor([token for word in tokens_of_words for token in word])  # (T,)
    scores, counted = mark.scores(tokens)
    excess = (scores - mark.carrier.null.mean) * counted
    running = np.concatenate([[0], excess.cumsum()])  # (T + 1,): the sum before each token
    edges = np.cumsum([0] + [len(word) for word in tokens_of_words])
    starts = edges[:-1]
    ends = np.minimum(edges[1:] + mark.context, len(tokens))
    return running[ends] - running[starts]


def delete_highest(
    texts: str | Iterable[str], rate: float = 0.1, *, mark: Watermark, seed: int = 0
) -> list[Attacked]:
    """The worst case: someone with the key deletes the words that hold most evidence.

    Deleting a word takes away its own scores, and redraws those of the tokens whose context it is in.
    The attacker scores the text again after each deletion, so time grows with the square of its length.

    Args:
        texts: One text or several.
        rate: The share of the words to delete.
        mark: The scheme, with its key.
        seed: Changes nothing: it is here so that every attack is called alike.
    """
    if not isinstance(mark, Watermark):
        raise ValueError(f"this attack needs a scheme that scores tokens one by one, which {mark!r} does not")

    def edit(text: str, _: Generator) -> str:
        parts = words(canonical(text))
        for _deletion in range(round(rate * len(parts))):
            highest = _evidence_at_stake(parts, mark).argmax()
            del parts[highest]
        return "".join(parts)

    return edit_each(texts, rate, seed, edit)
