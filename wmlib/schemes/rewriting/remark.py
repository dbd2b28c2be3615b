"""REMARK-LLM (Zhang et al.): an encoder turns the message into word choices, and an extractor reads it back.

The authors fine-tune T5 for both. Here a frozen masked model offers the words, and only a small encoder and
extractor are trained. A text is cut into blocks of about `BLOCK` words, and each carries `BITS` votes.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wmlib._plumbing.checks import check_count
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import load_tensors, restored
from wmlib.models.masked import MaskedModel, masked_model, whole_words
from wmlib.schemes.rewriting.base import Document
from wmlib.schemes.rewriting.edits import Edit, allowed, apply
from wmlib.schemes.rewriting.faithful import parts
from wmlib.schemes.rewriting.substitutes import likeness, read
from wmlib.schemes.rewriting.vocabulary import is_ordinary
from wmlib.schemes.rewriting.votes import HEAVIEST, VoteScheme
from wmlib.text.splitting import passages

BITS, BLOCK, WIDTH = 8, 96, 16
CHOICES, RANKED = 6, 16  # words kept at a slot, with the original, out of the masked model's best
WORDS_COST = 4.0  # how far a substitute's score lies below the original's, for a unit of unlikeness


class Block(NamedTuple):
    """The S ordinary words of a block, each with its choices. The original is the first, and 0 is padding."""

    words: Tensor  # (S, K) places in the masked model's list, from 1
    prior: Tensor  # (S, K) a score for each, which is 0 for the original and minus infinity for padding
    homes: list[tuple[int, int]]  # (S,) the passage, and the part of it


class Remark(nn.Module):
    """The encoder and the extractor, which share one table of word vectors."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.1 * torch.randn(1 + words, WIDTH))
        self.encoder, self.extractor = nn.Linear(BITS, WIDTH), nn.Linear(WIDTH, BITS, bias=False)

    def vectors(self, words: Tensor) -> Tensor:
        return F.embedding(words, self.table) * (words > 0)[..., None]

    def scores(self, vectors: Tensor, prior: Tensor, bits: Tensor) -> Tensor:
        """The logits (B, S, K) of the choices, with vectors (B, S, K, D), for messages (B, BITS)."""
        return prior + torch.einsum("bskd,bd->bsk", vectors, self.encoder(2.0 * bits - 1))

    def extract(self, vectors: Tensor) -> Tensor:
        """The logit (..., BITS) of each bit, from the vectors (..., S, D) of a block's words in any order."""
        return self.extractor(vectors.sum(-2))


def block_of(texts: Sequence[str]) -> list[list[int]]:
    """The block of each part of each passage. What is left over at the end joins the last block, if it is short."""
    split = [parts(text) for text in texts]
    counts = list(accumulate(part[-1].isalnum() for part in chain(*split)))
    last, stream = max(round(sum(counts[-1:]) / BLOCK), 1) - 1, iter(counts)
    return [[min(max(next(stream) - 1, 0) // BLOCK, last) for _ in some] for some in split]


def known_words(places: dict[str, int], texts: Sequence[str]) -> list[dict[tuple[int, int], int]]:
    """For each block, the words that the extractor reads, by passage and part."""
    numbers = block_of(texts)
    found = [dict[tuple[int, int], int]() for _ in range(max(chain(*numbers), default=-1) + 1)]
    for i, text in enumerate(texts):
        for j, part in enumerate(parts(text)):
            if (word := part.lstrip()) in places and is_ordinary(word):
                found[numbers[i][j]][i, j] = places[word]
    return found


def blocks(masked: MaskedModel, texts: Sequence[str]) -> list[Block]:
    """One document's blocks, given its passages."""
    slots = {(i, slot.part): slot for i, some in enumerate(read(masked, texts, RANKED)) for slot in some}
    made = []
    for known in known_words(masked.places, texts):
        words = torch.zeros(len(known), CHOICES, dtype=torch.long)
        prior = torch.full((len(known), CHOICES), -torch.inf)
        for row, (home, word) in enumerate(known.items()):
            words[row, 0], prior[row, 0] = 1 + word, 0
            if slot := slots.get(home):
                alike = likeness(masked, word, slot.best)
                kept = torch.where(alike > 0)[0][: CHOICES - 1]
                words[row, 1 : 1 + len(kept)] = 1 + slot.best[kept]
                prior[row, 1 : 1 + len(kept)] = -WORDS_COST * (1 - alike[kept]) - (1 + kept).log() / 2
        made.append(Block(words, prior, list(known)))
    return made


def _edit(masked: MaskedModel, block: Block, slot: int, choice: int) -> tuple[int, Edit]:
    """The passage that a slot lies in, and the edit which makes that choice there."""
    passage, part = block.homes[slot]
    return passage, Edit(part, part + 1, " " + masked.words[block.words[slot, choice] - 1])


def allowed_blocks(masked: MaskedModel, document: Document) -> list[Block]:
    """A document's blocks, less the choices that are not `allowed`."""
    made, offers = blocks(masked, document.passages), [list[Edit]() for _ in document.passages]
    substitutes = [
        (block, slot, choice) for block in made for slot, choice in block.words.nonzero().tolist() if choice
    ]
    edits = [_edit(masked, *substitute) for substitute in substitutes]
    for passage, edit in edits:
        offers[passage].append(edit)
    kept = allowed(document.passages, document.verbatim, offers)
    for (block, slot, choice), (passage, edit) in zip(substitutes, edits):
        if edit not in kept[passage]:
            block.words[slot, choice], block.prior[slot, choice] = 0, -torch.inf
    return made


class RemarkScheme(VoteScheme):
    """Samples `tries` versions of each block, and keeps the one that the extractor reads best."""

    label, needs, most_bits = "remark", "the tokenizer and the trained extractor", 64

    def __init__(self, key: Any, *, weights: str | Path, tries: int, **rest: Any) -> None:
        check_count("tries", tries, 1, 4096)
        tensors, info = load_tensors(weights, "remark")
        rest["tokenizer"] = info["model"]
        super().__init__(key, context=1, **rest)
        self.model = info["model"]
        self.tries = tries
        self.network = restored(lambda: Remark(len(tensors["table"]) - 1), tensors)

    @torch.no_grad()
    def votes(self, text: str) -> tuple[Tensor, Tensor]:
        found = known_words(whole_words(self.tokenizer), passages(text))
        words = (1 + torch.tensor([*known.values()], dtype=torch.long) for known in found)
        leans = [self.network.extract(self.network.vectors(some)) * (len(some) > 0) for some in words]
        return torch.arange(BITS * len(found)), torch.cat([torch.zeros(0), *leans])

    @torch.no_grad()
    def best_choices(self, block: Block, bits: Tensor) -> Tensor:
        """A choice (S,) at each slot: the best of the tries, then repaired one slot at a time while that helps."""
        vectors, slots = self.network.vectors(block.words), torch.arange(len(block.words))

        def best(versions: Tensor) -> Tensor:
            margins = self.network.extract(vectors[slots, versions]) * (2 * bits - 1)
            sure = 3 * (margins > 0) + margins.clamp(max=HEAVIEST) / 2
            return versions[(sure.sum(1) + block.prior[slots, versions].sum(1) / 10).argmax()]

        noise = -torch.empty(self.tries, *block.prior.shape).exponential_().clamp_min(1e-9).log()  # Gumbel
        heat = torch.linspace(0, 6, self.tries)[:, None, None]  # the first try is the encoder's own favourite
        chosen = best((self.network.scores(vectors[None], block.prior, bits[None]) + heat * noise).argmax(-1))
        slot, choice = torch.where(block.words > 0)
        for _ in range(len(slots) * (self.tries > 1)):
            before = chosen
            chosen = best(chosen.repeat(len(slot), 1).scatter(1, slot[:, None], choice[:, None]))
            if chosen.equal(before):
                break
        return chosen

    def reword(self, documents: list[Document]) -> list[list[str]]:
        masked, marked = masked_model(self.model), []
        for document in progress(documents, desc="rewriting", unit="text"):
            edits = [list[Edit]() for _ in document.passages]
            for number, block in enumerate(allowed_blocks(masked, document)):
                bits = self.wanted(BITS * number + torch.arange(BITS), document.message)
                for slot, choice in enumerate(self.best_choices(block, bits).tolist()):
                    if choice:
                        passage, edit = _edit(masked, block, slot, choice)
                        edits[passage].append(edit)
            marked.append([*map(apply, document.passages, edits)])
        return marked
