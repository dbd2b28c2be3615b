"""M-BIT (Yoo et al.) and P-NLW (Qiang et al.), built from a description and not from their authors' code.

Each finds places where the word in the text has a partner that could stand in for it, in a way that finds the
same pair whichever of the two is there. The one that comes first in the alphabet says 0, and the other 1. A pair's
vote is named after the pair itself, so that deleting a sentence does not shift the rest.
"""

import zlib
from collections.abc import Callable
from functools import lru_cache
from itertools import batched, chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wmlib._plumbing.progress import progress
from wmlib.models.masked import MaskedModel, masked_model
from wmlib.models.networks import Remembered
from wmlib.schemes.rewriting.base import Document
from wmlib.schemes.rewriting.edits import Edit, allowed, apply
from wmlib.schemes.rewriting.substitutes import Slot, likeness, read
from wmlib.schemes.rewriting.votes import VoteScheme
from wmlib.text.splitting import passages

SURE = 3.0  # every vote's weight
TOGETHER = 128  # passages read at a time, which bounds the memory that a long text takes


class Pair(NamedTuple):
    part: int
    word: str
    partner: str

    @property
    def id(self) -> int:
        return zlib.crc32(" ".join(sorted([self.word, self.partner])).encode())

    @property
    def bit(self) -> bool:
        return self.word > self.partner

    @property
    def swap(self) -> Edit:
        return Edit(self.part, self.part + 1, " " + self.partner)


type Finder = Callable[[MaskedModel, list[str]], list[list[Pair]]]


def _ids(pairs: list[Pair]) -> Tensor:
    return torch.tensor([pair.id for pair in pairs], dtype=torch.long)


def _nearest(masked: MaskedModel, word: int, among: Tensor) -> int | None:
    alike = likeness(masked, word, among)
    return int(among[alike.argmax()]) if alike.any() else None


def listed_pairs(masked: MaskedModel, texts: list[str]) -> list[list[Pair]]:
    """M-BIT's. Words that never change fix the slots, so with all slots masked the model's list for each is the
    same before and after marking. Partners are two words of that list, each nearest to the other."""

    def pair(slot: Slot) -> Pair | None:
        other = _nearest(masked, slot.word, slot.best) if slot.word in slot.best else None
        if other is None or _nearest(masked, other, slot.best) != slot.word:
            return None
        return Pair(slot.part, masked.words[slot.word], masked.words[other])

    return [[*filter(None, map(pair, slots))] for slots in read(masked, texts, 32, hide=True)]


def mutual_pairs(masked: MaskedModel, texts: list[str]) -> list[list[Pair]]:
    """P-NLW's. The model sees each word and proposes its best substitute, and partners propose each other.

    The authors ask a paraphrase model, word by word. We ask the masked model, about a whole passage at once.
    """

    def proposals(some: list[str]) -> list[list[Pair]]:
        found = ([(s, _nearest(masked, s.word, s.best)) for s in slots] for slots in read(masked, some, 12))
        return [
            [Pair(s.part, masked.words[s.word], masked.words[i]) for s, i in row if i is not None]
            for row in found
        ]

    there = proposals(texts)
    back = proposals([apply(text, [pair.swap for pair in pairs]) for text, pairs in zip(texts, there)])
    return [
        [p for p in pairs if (p.part, p.partner, p.word) in replies] for pairs, replies in zip(there, back)
    ]


@lru_cache(maxsize=4)
def _finder(find: Finder, model: str) -> Remembered[str, list[Pair]]:
    """Pairs depend on no key, so a passage is read once for all the keys, messages and excerpts that are tried."""

    def pairs(texts: list[str]) -> list[list[Pair]]:
        masked = masked_model(model, torch.float32)  # in float32, machines rank words alike
        return [*find(masked, list(group)) for group in batched(texts, TOGETHER, strict=False)]

    return Remembered(pairs, most=50_000)


class Substitution(VoteScheme):
    """Writes the wanted word of each pair that `find` gives."""

    label, needs, most_bits = "pairs", "the masked model", 64

    def __init__(self, key: Any, *, find: Finder, model: str, **rest: Any) -> None:
        rest["tokenizer"] = model
        super().__init__(key, context=1, **rest)
        self.find, self.model = find, model

    def pairs(self, texts: list[str]) -> list[list[Pair]]:
        return _finder(self.find, self.model)(texts)

    def votes(self, text: str) -> tuple[Tensor, Tensor]:
        pairs = list(chain(*self.pairs(passages(text))))
        return _ids(pairs), torch.tensor([SURE if pair.bit else -SURE for pair in pairs])

    def contrary(self, pairs: list[Pair], message: int) -> list[Edit]:
        """The swaps that would turn each of these votes which is now against `message`."""
        return [pair.swap for pair, bit in zip(pairs, self.wanted(_ids(pairs), message)) if pair.bit != bit]

    def reword(self, documents: list[Document]) -> list[list[str]]:
        marked = []
        for document in progress(documents, desc="rewriting", unit="text"):
            wanted = [self.contrary(pairs, document.message) for pairs in self.pairs(document.passages)]
            edits = allowed(document.passages, document.verbatim, wanted)
            marked.append([*map(apply, document.passages, edits)])
        return marked
