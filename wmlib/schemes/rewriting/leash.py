"""Keeping a small model's paraphrase close to its original.

Pushed by a watermark, a model of under a billion parameters garbles most news sentences. On a leash it
follows the original word for word, and may swap only an ordinary word, for one of like meaning that fits there.
What it would write at each word is found once, as a `Lattice`. Any number of drafts are then sampled from that,
each choice as if the words before it were still the original's.
"""

from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wmlib.models.tokenizer import Tokenizer
from wmlib.schemes.rewriting.edits import Edit
from wmlib.schemes.rewriting.vocabulary import is_ordinary
from wmlib.writer import Writer, project, random_seeds

MOST_DOUBT = 2.0  # of any swap in a lattice


class Lattice(NamedTuple):
    """What the model offers at each of a passage's T ordinary words. The original comes first among the K."""

    candidates: Tensor  # (T, K) each choice's first token
    chances: Tensor  # (T, K) the probability of writing it and then going on with the original; 0 is padding
    doubts: Tensor  # (T, K) from 0 for a safe choice up to `MOST_DOUBT`
    hidden: Tensor  # (T, D) the model's last hidden state before the word
    edits: list[list[Edit]]  # (T, up to K - 1) the choices after the first

    def only(self, edits: Container[Edit]) -> Lattice:
        """The same lattice, with no chance of any edit but these `edits`."""
        chances = self.chances.clone()
        for word, offered in enumerate(self.edits):
            barred = [choice for choice, edit in enumerate(offered, start=1) if edit not in edits]
            chances[word, barred] = 0
        return self._replace(chances=chances)


@lru_cache(maxsize=2)
def word_starts(tokenizer: Tokenizer) -> Tensor:
    """A mask (V,) that is True for those of a `tokenizer`'s tokens that can start an ordinary word."""
    pieces = (tokenizer.decode([token]) for token in range(tokenizer.size))
    return torch.tensor([piece.startswith(" ") and is_ordinary(piece[1:]) for piece in pieces])


class LeashedWriter(Writer):
    """A writer that steps through each row's lattice. Its tokens are the first tokens of the ordinary words.

    At each word, p(choice) is proportional to chance^(1 / temperature).

    Args:
        rows: A lattice for each of the B drafts, with at least one word.
        temperature: Above 1, it evens out the chances.
        daring: The most doubt that a choice may have.
        embeddings: (V, D) the model's output layer, for a watermark that nudges the hidden state.
    """

    def __init__(self, rows: list[Lattice], temperature: float, daring: float, embeddings: Tensor) -> None:
        self.rows = rows
        self.embeddings = embeddings
        self.counts = torch.tensor([len(row.edits) for row in rows])  # (B,) words in each row
        super().__init__(random_seeds(len(rows)), int(self.counts.max()), end_tokens=[], keep_steps=False)

        self._candidates = pad_sequence([row.candidates for row in rows], batch_first=True)  # (B, T, K)
        self._hidden = pad_sequence([row.hidden for row in rows], batch_first=True)  # (B, T, D)
        chances = pad_sequence([row.chances for row in rows], batch_first=True)  # (B, T, K)
        doubts = pad_sequence([row.doubts for row in rows], batch_first=True)  # (B, T, K)
        chances[doubts > daring] = 0
        ended = chances.sum(-1) == 0  # (B, T) past a row's last word, where it still needs a distribution
        chances[..., 0][ended] = 1
        self._probs = (chances.log() / temperature).softmax(-1)
        self.advance()

    def advance(self) -> None:
        """Offer the choices at each row's next word."""
        self.candidates = self._candidates[:, self.step]
        self.probs = self._probs[:, self.step]
        self.hidden = self._hidden[:, self.step]

    def settle(self) -> None:
        """End the rows that have no words left."""
        self.alive = self.counts > self.step

    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        """How the candidates' logits (B, K) would move if a nudge joined the last hidden state.

        Args:
            nudge: (B, D) what is added.
            layer: Must be None. No model runs here, so there is no inner layer to nudge.
        """
        if layer is not None:
            raise ValueError("a paraphraser on a leash can be nudged only at its last layer")
        return project(self.embeddings, self.candidates, nudge)

    def edits(self) -> list[list[Edit]]:
        """What each row wrote, as edits to its original."""
        is_written = self._candidates == self.tokens[..., None]  # (B, T, K)
        chosen = is_written.int().argmax(-1).tolist()  # (B, T) 0 for the original word
        drafts = []
        for row, choices in zip(self.rows, chosen):
            drafts.append([offered[choice - 1] for offered, choice in zip(row.edits, choices) if choice > 0])
        return drafts
