"""Words that a masked model offers in place of a passage's ordinary words.

A word is known here by its place in the model's list of W whole words.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor

from wmlib.models.masked import MaskedModel
from wmlib.schemes.rewriting.faithful import is_variant, loose, parts
from wmlib.schemes.rewriting.vocabulary import form, is_ordinary

LONGEST = 400  # bytes in a passage that the model reads; its words are never more tokens than that
TOGETHER = 256  # passages read at a time, which bounds the memory that a long text takes
LEAST_LIKENESS = 0.42  # the cosine of two words' vectors
MASK = " <mask>"


class Slot(NamedTuple):
    """An ordinary word that the model has as one token, and the words that it ranks highest there."""

    part: int  # among the passage's `parts`
    word: int  # the word that is there now
    best: Tensor  # (K,) ordinary words, likeliest first


class _Question(NamedTuple):
    """One passage, as it is put to the model."""

    shown: list[str]  # its parts, of which some may be masked
    words: dict[int, int]  # the word in each slot, by part


@lru_cache(maxsize=2)
def _ordinary_words(masked: MaskedModel) -> Tensor:
    """A mask (W,) that is True for the model's ordinary words."""
    return torch.tensor([is_ordinary(word) for word in masked.words])


def _question(masked: MaskedModel, passage: str, hide: bool) -> _Question:
    """Find a passage's slots. One that is too long has none."""
    if len(passage.encode(errors="replace")) > LONGEST:
        return _Question([], {})
    shown = parts(" " + " ".join(passage.split()))
    free = loose(shown)
    words = {}
    for part, piece in enumerate(shown):
        word = masked.places.get(piece[1:])
        if not free[part] or word is None:
            continue
        if hide and free[part - 1]:
            continue
        words[part] = word
        if hide:
            shown[part] = MASK
    return _Question(shown, words)


def read(masked: MaskedModel, passages: Sequence[str], k: int, *, hide: bool = False) -> list[list[Slot]]:
    """Each passage's slots, with the model's best words for each.

    Args:
        masked: The model to ask.
        passages: The texts to read, each by itself.
        k: How many words to rank at a slot.
        hide: If False, every `loose` word is a slot, and stays in view. If True, only the first of each run of
            them is, and all the slots are masked, so that the ranking cannot depend on what stands in them.
    """
    questions = [_question(masked, passage, hide) for passage in passages]
    with_slots = [number for number, question in enumerate(questions) if question.words]
    slots: list[list[Slot]] = [[] for _ in passages]
    for numbers in batched(with_slots, TOGETHER, strict=False):
        shown = [questions[number].shown for number in numbers]
        asked = [list(questions[number].words) for number in numbers]
        for number, log_probs in zip(numbers, masked.laws(shown, asked)):  # (slots, W)
            ranked = log_probs.masked_fill(~_ordinary_words(masked), -torch.inf).topk(k).indices  # (slots, K)
            for (part, word), best in zip(questions[number].words.items(), ranked):
                slots[number].append(Slot(part, word, best))
    return slots


def likeness(masked: MaskedModel, word: int, others: Tensor) -> Tensor:
    """The cosine (K,) of a word with each of some others, or 0 for one that could not stand in for it.

    That is one which is too little like it, inflected otherwise, its opposite, or the same word at root.

    Args:
        masked: The model whose word vectors are compared.
        word: The word to replace.
        others: (K,) the words that might replace it.
    """
    cosines = masked.vectors[others] @ masked.vectors[word]
    fits = cosines >= LEAST_LIKENESS
    old = masked.words[word]
    for i in torch.where(fits)[0].tolist():
        new = masked.words[others[i]]
        fits[i] = form(old) == form(new) and not is_variant(old, new)
    return torch.where(fits, cosines, 0)
