"""Cutting a text into REMARK's blocks of about `BLOCK` words, and finding the choices at each ordinary word."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wmlib.models.masked import MaskedModel
from wmlib.schemes.rewriting.edits import Edit, allowed
from wmlib.schemes.rewriting.faithful import parts
from wmlib.schemes.rewriting.steps import Document
from wmlib.schemes.rewriting.substitutes import likeness, read
from wmlib.schemes.rewriting.vocabulary import is_ordinary

BLOCK = 96  # words
RANKED = 16  # of the masked model's best words at a slot, which are looked at
CHOICES = 6  # words that are kept there, with the original
WORDS_COST = 4.0  # how far a substitute's score lies below the original's, for a unit of unlikeness

type Home = tuple[int, int]  # where a word is: the number of its passage, and of its part in that


class Block(NamedTuple):
    """The S ordinary words of a block, its slots, each with K choices. The original is the first."""

    words: Tensor  # (S, K) places in the masked model's list, from 1. 0 is padding
    prior: Tensor  # (S, K) a score for each, which is 0 for the original and minus infinity for padding
    homes: list[Home]  # (S,) where each slot is


def known_words(places: dict[str, int], texts: Sequence[str]) -> list[dict[Home, int]]:
    """For each block of a document, the words that the extractor reads: their places in the list, by home.

    Every word counts towards a block's size, ordinary or not. What is left over at the end joins the last block,
    if it is short.

    Args:
        places: The masked model's list: the place of each word in it, from 0.
        texts: The document's passages.
    """
    if not any(text.strip() for text in texts):
        return []
    found = {}  # by home: a word's place in the list, and how many words come before it
    count = 0
    for passage, text in enumerate(texts):
        for part, piece in enumerate(parts(text)):
            word = piece.lstrip()
            if word in places and is_ordinary(word):
                found[passage, part] = places[word], count
            if piece[-1].isalnum():
                count += 1

    by_block: list[dict[Home, int]] = [{} for _ in range(max(round(count / BLOCK), 1))]
    for home, (place, words_before) in found.items():
        number = min(words_before // BLOCK, len(by_block) - 1)
        by_block[number][home] = place
    return by_block


def blocks(masked: MaskedModel, texts: Sequence[str]) -> list[Block]:
    """One document's blocks.

    A substitute that the model ranks r-th, from 1, has the prior -WORDS_COST (1 - likeness) - ln(r) / 2.

    Args:
        masked: The model that offers the substitutes.
        texts: The document's passages.
    """
    ranked = {}  # the model's best words, by home
    for passage, slots in enumerate(read(masked, texts, RANKED)):
        for slot in slots:
            ranked[passage, slot.part] = slot.best
    return [_block(masked, known, ranked) for known in known_words(masked.places, texts)]


def _block(masked: MaskedModel, known: dict[Home, int], ranked: dict[Home, Tensor]) -> Block:
    """One block, from its words and the model's best words at those that may be replaced."""
    words = torch.zeros(len(known), CHOICES, dtype=torch.long)
    prior = torch.full((len(known), CHOICES), -torch.inf)
    for slot, (home, word) in enumerate(known.items()):
        words[slot, 0] = 1 + word
        prior[slot, 0] = 0
        if home in ranked:
            alike = likeness(masked, word, ranked[home])  # (RANKED,)
            ranks = torch.where(alike > 0)[0][: CHOICES - 1]  # from 0
            substitutes = slice(1, 1 + len(ranks))
            words[slot, substitutes] = 1 + ranked[home][ranks]
            prior[slot, substitutes] = -WORDS_COST * (1 - alike[ranks]) - (1 + ranks).log() / 2
    return Block(words, prior, list(known))


def edit_for(masked: MaskedModel, block: Block, slot: int, choice: int) -> tuple[int, Edit]:
    """The number of the passage that a slot lies in, and the edit which makes one choice there.

    Args:
        masked: The model whose list the block's words are places in.
        block: The block.
        slot: One of its S slots.
        choice: One of that slot's K choices, and not padding.
    """
    passage, part = block.homes[slot]
    word = masked.words[block.words[slot, choice] - 1]
    return passage, Edit(part, part + 1, " " + word)


def allowed_blocks(masked: MaskedModel, document: Document) -> list[Block]:
    """A document's `blocks`, with padding in place of each substitute that is not `allowed`.

    Args:
        masked: The model that offers the substitutes.
        document: The text to mark.
    """
    made = blocks(masked, document.passages)
    substitutes = []
    for block in made:
        substitutes += [
            (block, slot, choice) for slot, choice in block.words.nonzero().tolist() if choice > 0
        ]
    edits = [edit_for(masked, block, slot, choice) for block, slot, choice in substitutes]

    offers: list[list[Edit]] = [[] for _ in document.passages]
    for passage, edit in edits:
        offers[passage].append(edit)
    kept = allowed(document.passages, document.verbatim, offers)

    for (block, slot, choice), (passage, edit) in zip(substitutes, edits):
        if edit not in kept[passage]:
            block.words[slot, choice] = 0
            block.prior[slot, choice] = -torch.inf
    return made
