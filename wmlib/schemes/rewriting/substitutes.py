"""Words that a masked model offers in place of a passage's ordinary words."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from wmlib.models.masked import MaskedModel
from wmlib.schemes.rewriting.faithful import is_variant, loose, parts
from wmlib.schemes.rewriting.vocabulary import form, is_ordinary

LONGEST = 400  # bytes in a passage that the model reads; its words are never more tokens than that
LEAST_LIKENESS = 0.42  # the cosine of two words' vectors


class Slot(NamedTuple):
    """An ordinary word that the model has as one token, and the words that it ranks highest there."""

    part: int  # among the passage's `parts`
    word: int  # its place in the model's list of words
    best: Tensor  # (K,) places in that list
    log_probs: Tensor  # (K,)


@lru_cache(maxsize=2)
def ordinary_words(masked: MaskedModel) -> Tensor:
    return torch.tensor([*map(is_ordinary, masked.words)])


def read(masked: MaskedModel, passages: Sequence[str], k: int, *, hide: bool = False) -> list[list[Slot]]:
    """Each passage's slots. With `hide`, they are the first word of each run of ordinary words, all masked."""
    shown, places = [], []
    for passage in passages:
        pieces = (
            parts(" " + " ".join(passage.split())) if len(passage.encode(errors="replace")) <= LONGEST else []
        )
        free = loose(pieces)
        found = {i: masked.places.get(piece[1:]) for i, piece in enumerate(pieces) if free[i]}
        places.append(
            {i: word for i, word in found.items() if word is not None and not (hide and free[i - 1])}
        )
        shown.append([" <mask>" if hide and i in places[-1] else piece for i, piece in enumerate(pieces)])
    rows, slots = [i for i, some in enumerate(places) if some], [list[Slot]() for _ in passages]
    for start in range(0, len(rows), 256):  # bounds the memory that the laws take
        some = rows[start : start + 256]
        for row, laws in zip(some, masked.laws([shown[i] for i in some], [[*places[i]] for i in some])):
            top = laws.masked_fill(~ordinary_words(masked), -torch.inf).topk(k)
            slots[row] = [
                Slot(*pair, best, log_p) for pair, best, log_p in zip(places[row].items(), *top[::-1])
            ]
    return slots


def likeness(masked: MaskedModel, word: int, others: Tensor) -> Tensor:
    """How like `word` each of the others is, or 0 if too little, inflected otherwise, or the same word at root."""
    cosines = masked.vectors[others] @ masked.vectors[word]
    for i in torch.where(cosines >= LEAST_LIKENESS)[0].tolist():
        a, b = masked.words[word], masked.words[others[i]]
        cosines[i] *= form(a) == form(b) and not is_variant(a, b)
    return cosines * (cosines >= LEAST_LIKENESS)
