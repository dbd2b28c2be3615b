"""M-BIT (Yoo et al.) and P-NLW (Qiang et al.), built from a description and not from their authors' code.

Each finds places where the word in the text has a partner that could stand in for it, in a way that finds the
same pair whichever of the two is there. The one that comes first in the alphabet says 0, and the other 1. A pair's
vote is named after the pair itself, so that deleting a sentence does not shift the rest.
"""

import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from wmlib._plumbing.progress import progress
from wmlib.models.masked import MaskedModel, masked_model
from wmlib.models.networks import Remembered
from wmlib.schemes.rewriting.edits import Edit, allowed, apply
from wmlib.schemes.rewriting.steps import Document
from wmlib.schemes.rewriting.substitutes import Slot, likeness, read
from wmlib.schemes.rewriting.votes import Ballot, Voter
from wmlib.text.splitting import passages

SURE = 3.0  # every vote's weight
LISTED = 32  # words in M-BIT's list for a slot
PROPOSED = 12  # words among which P-NLW looks for a substitute
REMEMBERED = 50_000  # passages whose pairs are kept


class Pair(NamedTuple):
    """A word in a passage, and the partner that could stand in for it."""

    part: int  # where it is, among the passage's `parts`
    word: str  # what is there now
    partner: str  # what could be

    @property
    def id(self) -> int:
        """The id of its vote, which is the same whichever of the two words is in the text."""
        return zlib.crc32(" ".join(sorted([self.word, self.partner])).encode())

    @property
    def bit(self) -> bool:
        """What the vote now says."""
        return self.word > self.partner

    @property
    def swap(self) -> Edit:
        """The edit that turns the vote."""
        return Edit(self.part, self.part + 1, " " + self.partner)


type Finder = Callable[[MaskedModel, list[str]], list[list[Pair]]]


def _nearest(masked: MaskedModel, word: int, among: Tensor) -> int | None:
    """Of some words, the one most like `word`, or None if none could stand in for it."""
    alike = likeness(masked, word, among)
    return int(among[alike.argmax()]) if alike.any() else None


def _listed_partner(masked: MaskedModel, slot: Slot) -> int | None:
    """The word in a slot's list that is nearest to the slot's own, if that is in the list and nearest to it."""
    if slot.word not in slot.best:
        return None
    partner = _nearest(masked, slot.word, slot.best)
    if partner is None or _nearest(masked, partner, slot.best) != slot.word:
        return None
    return partner


def _proposed_partner(masked: MaskedModel, slot: Slot) -> int | None:
    """The word in a slot's list that is nearest to the slot's own."""
    return _nearest(masked, slot.word, slot.best)


def _paired(
    masked: MaskedModel, slots: list[Slot], partner_of: Callable[[MaskedModel, Slot], int | None]
) -> list[Pair]:
    """A pair for each slot that has a partner."""
    pairs = []
    for slot in slots:
        partner = partner_of(masked, slot)
        if partner is not None:
            pairs.append(Pair(slot.part, masked.words[slot.word], masked.words[partner]))
    return pairs


def listed_pairs(masked: MaskedModel, texts: list[str]) -> list[list[Pair]]:
    """M-BIT's pairs: two words in the model's list for a masked slot, each nearest to the other.

    Words that never change fix the slots. So with all of them masked, the model's list for each is the same before
    and after marking.

    Args:
        masked: The model to ask.
        texts: Passages. The result has a list for each.
    """
    return [_paired(masked, slots, _listed_partner) for slots in read(masked, texts, LISTED, hide=True)]


def mutual_pairs(masked: MaskedModel, texts: list[str]) -> list[list[Pair]]:
    """P-NLW's pairs: two words that the model, with each in view, proposes as the best substitute for the other.

    The authors ask a paraphrase model, word by word. We ask the masked model, about a whole passage at once.

    Args:
        masked: The model to ask.
        texts: Passages. The result has a list for each.
    """

    def propose(some: list[str]) -> list[list[Pair]]:
        return [_paired(masked, slots, _proposed_partner) for slots in read(masked, some, PROPOSED)]

    proposals = propose(texts)
    swapped = [apply(text, [pair.swap for pair in pairs]) for text, pairs in zip(texts, proposals)]
    mutual = []
    for pairs, replies in zip(proposals, propose(swapped)):
        mutual.append([pair for pair in pairs if Pair(pair.part, pair.partner, pair.word) in replies])
    return mutual


@lru_cache(maxsize=4)
def _remembered(find: Finder, model: str) -> Remembered[str, list[Pair]]:
    """Pairs depend on no key, so a passage is read once for all the keys, messages and excerpts that are tried."""

    def pairs(texts: list[str]) -> list[list[Pair]]:
        return find(masked_model(model, torch.float32), texts)  # in float32, machines rank words alike

    return Remembered(pairs, most=REMEMBERED)


def _ids(pairs: list[Pair]) -> Tensor:
    """The ids (N,) of these pairs' votes."""
    return torch.tensor([pair.id for pair in pairs], dtype=torch.long)


class Substitution(Voter):
    """Each pair of words casts a vote, by which of the two is in the text.

    Args:
        find: `listed_pairs` for M-BIT, or `mutual_pairs` for P-NLW.
        model: The name of a masked model of RoBERTa's family.
    """

    label = "pairs"
    needs = "the masked model"
    most_bits = 64

    def __init__(self, find: Finder, model: str) -> None:
        self.find = find
        self.model = model

    def pairs(self, texts: list[str]) -> list[list[Pair]]:
        """The pairs in each of these `texts`, which are passages."""
        return _remembered(self.find, self.model)(texts)

    def reword(self, documents: list[Document], ballot: Ballot) -> list[list[str]]:
        """Swap each word of these `documents` whose vote is against the `ballot`, if the swap is `allowed`."""
        marked = []
        for document in progress(documents, desc="rewriting", unit="text"):
            offers = []
            for pairs in self.pairs(document.passages):
                wanted = ballot.wanted(_ids(pairs), document.message)
                offers.append([pair.swap for pair, bit in zip(pairs, wanted) if pair.bit != bit])
            edits = allowed(document.passages, document.verbatim, offers)
            marked.append([apply(passage, own) for passage, own in zip(document.passages, edits)])
        return marked

    def votes(self, text: str, ballot: Ballot) -> tuple[Tensor, Tensor]:
        """The id and the lean of each pair in a `text`. Finding them takes nothing from the `ballot`."""
        pairs = [*own for own in self.pairs(passages(text))]
        leans = torch.tensor([SURE if pair.bit else -SURE for pair in pairs])
        return _ids(pairs), leans
