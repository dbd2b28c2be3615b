"""Attacks that need no model. Each is a seeded function from strings to strings.

Every attack has the form `attack(texts, rate, *, seed=0)`, and returns strings that also say how much was
`changed`. Each text has its own random stream, so its fate does not depend on the texts after it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator
from rapidfuzz.distance import Levenshtein

from wmlib._plumbing.checks import as_strings, check_count, check_number
from wmlib.corpora import python_docs
from wmlib.schemes.zero_bit import Watermark
from wmlib.text.canonical import canonical, look_alikes
from wmlib.text.splitting import sentences, words

INVISIBLE = "\u200b\u200c\u200d\u2060\u00ad"


def share_changed(original: str, edited: str) -> float:
    """The edit distance in words, as a share of the original's words. Insertions can take it past 1."""
    before, after = ([word.strip() for word in words(text)] for text in (original, edited))
    return Levenshtein.distance(before, after) / max(len(before), 1)


class Attacked(str):
    """A string that knows how much of its original was `changed`: see `share_changed`."""

    changed: float

    @classmethod
    def of(cls, original: str, edited: str) -> Attacked:
        text = cls(edited)
        text.changed = share_changed(original, edited)
        return text


def edit_each(
    texts: str | Iterable[str], rate: float, seed: int, edit: Callable[[str, Generator], str]
) -> list[Attacked]:
    """Check the arguments that all attacks share, and apply `edit` to each text with its own generator."""
    check_number("rate", rate, 0, 1)
    check_count("seed", seed, 0)
    return [
        Attacked.of(text, edit(text, np.random.default_rng([seed, index])) if rate and text.strip() else text)
        for index, text in enumerate(as_strings("texts", texts))
    ]


def pick(n: int, rate: float, rng: Generator) -> set[int]:
    """A random share `rate` of n places."""
    return set(rng.permutation(n)[: round(rate * n)].tolist())


def _without(parts: list[str], gone: set[int]) -> str:
    return "".join(part for i, part in enumerate(parts) if i not in gone)


def delete_words(texts: str | Iterable[str], rate: float = 0.1, *, seed: int = 0) -> list[Attacked]:
    """Delete a share `rate` of the words, at random.

    >>> [(text, text.changed) for text in delete_words(" one two three four", 0.5)]
    [(' two four', 0.5)]
    """

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        return _without(parts, pick(len(parts), rate, rng))

    return edit_each(texts, rate, seed, edit)


def insert_words(texts: str | Iterable[str], rate: float = 0.1, *, seed: int = 0) -> list[Attacked]:
    """After a share `rate` of the words, insert another word drawn from the same text."""

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        chosen = pick(len(parts), rate, rng)
        return "".join(
            f"{w} {parts[rng.integers(len(parts))].strip()}" if i in chosen else w
            for i, w in enumerate(parts)
        )

    return edit_each(texts, rate, seed, edit)


def replace_words(texts: str | Iterable[str], rate: float = 0.1, *, seed: int = 0) -> list[Attacked]:
    """Replace a share `rate` of the words, each by a different word drawn from the same text."""

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        pool = {word: i for i, word in enumerate(dict.fromkeys(part.strip() for part in parts))}
        spellings = list(pool)
        for i in sorted(pick(len(parts), rate, rng)) if len(pool) > 1 else []:
            word = parts[i].strip()
            parts[i] = parts[i].replace(
                word, spellings[(pool[word] + rng.integers(1, len(pool))) % len(pool)]
            )
        return "".join(parts)

    return edit_each(texts, rate, seed, edit)


def truncate(texts: str | Iterable[str], rate: float = 0.5, *, seed: int = 0) -> list[Attacked]:
    """Cut a share `rate` of the words from the two ends, leaving one excerpt at a random place."""

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        cut = round(rate * len(parts))
        start = rng.integers(cut + 1)
        return "".join(parts[start : start + len(parts) - cut])

    return edit_each(texts, rate, seed, edit)


def reorder_sentences(texts: str | Iterable[str], rate: float = 1.0, *, seed: int = 0) -> list[Attacked]:
    """Shuffle a share `rate` of the sentences among their places. The paragraph breaks stay where they are."""

    def edit(text: str, rng: Generator) -> str:
        parts = sentences(text)
        places = sorted(pick(len(parts), rate, rng))
        source = dict(zip(places, rng.permutation(places).tolist()))
        return "".join(
            part.removesuffix(part.lstrip()) + parts[source.get(i, i)].lstrip()
            for i, part in enumerate(parts)
        )

    return edit_each(texts, rate, seed, edit)


def copy_paste(
    texts: str | Iterable[str], rate: float = 0.75, *, human: Sequence[str] | None = None, seed: int = 0
) -> list[Attacked]:
    """Paste each text at a random place in `human` text, which makes up a share `rate` of the result's words.

    By default the human text is Python's own documentation. There is never more of it than `human` holds.
    """
    pool = words(" ".join(python_docs() if human is None else as_strings("human", human)))

    def edit(text: str, rng: Generator) -> str:
        n = len(pool) if rate == 1 else min(round(len(words(text)) * rate / (1 - rate)), len(pool))
        start = rng.integers(len(pool) - n + 1)
        cut = start + rng.integers(n + 1)
        return f"{''.join(pool[start:cut])} {text.strip() * (rate < 1)}{''.join(pool[cut : start + n])}"

    return edit_each(texts, rate, seed, edit)


@lru_cache(maxsize=1)
def _twins() -> dict[str, str]:
    """For each ASCII letter that has one, a look-alike from the main Cyrillic block."""
    return {
        plain: chr(code)
        for code, plain in sorted(look_alikes().items(), reverse=True)
        if 0x405 <= code <= 0x458
    }


def homoglyphs(texts: str | Iterable[str], rate: float = 0.3, *, seed: int = 0) -> list[Attacked]:
    """Swap each letter that has a Cyrillic look-alike for it, with probability `rate`."""

    def edit(text: str, rng: Generator) -> str:
        return "".join(
            _twins().get(c, c) if luck < rate else c for c, luck in zip(text, rng.random(len(text)))
        )

    return edit_each(texts, rate, seed, edit)


def invisible_characters(texts: str | Iterable[str], rate: float = 0.3, *, seed: int = 0) -> list[Attacked]:
    """After each character, with probability `rate`, insert one that does not show."""

    def edit(text: str, rng: Generator) -> str:
        return "".join(
            c + INVISIBLE[rng.integers(len(INVISIBLE))] if rng.random() < rate else c for c in text
        )

    return edit_each(texts, rate, seed, edit)


def delete_highest(
    texts: str | Iterable[str], rate: float = 0.1, *, mark: Watermark, seed: int = 0
) -> list[Attacked]:
    """The worst case: someone with the key deletes the share `rate` of the words that hold most evidence.

    Deleting a word takes away its own scores, and redraws those of the tokens whose context it is in.
    The attacker scores the text again after each deletion, so time grows with the square of its length.
    """
    if not isinstance(mark, Watermark):
        raise ValueError(f"this attack needs a scheme that scores tokens one by one, which {mark!r} does not")

    def edit(text: str, _: Generator) -> str:
        parts = words(canonical(text))
        for _deletion in range(round(rate * len(parts))):
            tokens = mark.tokenizer.encode(parts)
            scores, counted = mark.scores(torch.tensor([token for word in tokens for token in word]))
            running = np.concatenate([[0], ((scores - mark.carrier.null.mean) * counted).cumsum()])
            edges = np.cumsum([0, *map(len, tokens)])
            parts.pop(
                int((running[np.minimum(edges[1:] + mark.context, edges[-1])] - running[edges[:-1]]).argmax())
            )
        return "".join(parts)

    return edit_each(texts, rate, seed, edit)
