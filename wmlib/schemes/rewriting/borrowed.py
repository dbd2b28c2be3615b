"""The slides' baselines: the green list (KGW) and KTH, which were made for generation, steering a paraphraser.

They get the same paraphraser and the same search as `waterfall` and `paraphrasers`. With the carrier `GREEN` a
token's score is keyed by its context, and with `RACE`, which is KTH's, by its position.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wmlib import keys
from wmlib.placement.carriers import FULL, Carrier, Gumbel, Tilt
from wmlib.placement.rules import Always
from wmlib.schemes.kth import align
from wmlib.schemes.rewriting.base import Rewriter
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.paraphrasing import Paraphrasing, Passage, contexts
from wmlib.schemes.rewriting.steps import Document
from wmlib.schemes.rewriting.votes import Ballot, Voter, VoteScheme
from wmlib.schemes.zero_bit import Watermark
from wmlib.stats import p_of_evidence
from wmlib.text.splitting import passages
from wmlib.writer import Writer

__all__ = ["GREEN", "RACE", "BitPerSentence", "Borrowed"]

GREEN = Tilt(delta=8.0, gamma=0.5)
RACE = Gumbel()
CONTEXT = 2  # tokens that key the green list

# KTH's detector, retuned for the little entropy that a leash leaves: a faint push, and few insertions or deletions.
TILT = 0.35  # a marked token's u has the density (1 - TILT) (1 - u)^-TILT
MOVES = np.array([0.015, 0.965, 0.015, 0.005])  # the chance that the key moves on by 0, 1, 2 or 3 entries
MOST_TOKENS = 1000  # that it reads


def _seeds(key: keys.Key, carrier: Carrier, windows: Tensor, positions: Tensor) -> Tensor:
    """The seed (N,) of each token that comes after a context (N, CONTEXT), and at a position (N,)."""
    if carrier == RACE:
        return key.seeds(positions[:, None], "kth")
    return key.seeds(windows)


def _windows(before: Tensor, tokens: Tensor) -> Tensor:
    """The context (N, CONTEXT) of each of one or more tokens (N,), which come after those `before`."""
    padding = torch.zeros(CONTEXT, dtype=torch.long)  # as in `contexts`, for the start of a document
    stream = torch.cat([padding, before[-CONTEXT:], tokens[:-1]])
    return stream.unfold(0, CONTEXT, 1)[-len(tokens) :]


def _write(writer: Writer, carrier: Carrier, seeds: Tensor) -> None:
    """Write each row's next token under its seed (B,), at the carrier's full strength."""
    g = carrier.draw(seeds[:, None], writer.candidates)  # (B, K)
    writer.write(carrier.reweight(writer.probs, g, FULL))


def _score(carrier: Carrier, seeds: Tensor, tokens: Tensor) -> float:
    """The sum of some tokens' scores (N,) under their seeds (N,), each in standard deviations above chance."""
    scores = carrier.score(carrier.draw(seeds, tokens))
    return float(carrier.null.z(scores.numpy(), 1).sum())


class Borrowed(Rewriter):
    """A zero-bit watermark for generation, which steers a paraphraser instead.

    KTH starts each text at a random entry of its key. This one starts at the first, and reads `MOST_TOKENS`.

    Args:
        key: Your secret.
        carrier: `GREEN` or `RACE`.
        paraphraser: The model that rewords. The detector uses its tokenizer, in place of any that is given.
        tries: Drafts of each passage.
        **rest: `alpha`, as for any `Scheme`.
    """

    def __init__(
        self, key: Any, *, carrier: Carrier, paraphraser: Paraphraser, tries: int, **rest: Any
    ) -> None:
        rest["tokenizer"] = paraphraser.model
        super().__init__(key, **rest)
        self.carrier = carrier
        self.paraphraser = paraphraser
        self.paraphrasing = Paraphrasing(paraphraser, tries)

    def reword(self, documents: list[Document]) -> list[list[str]]:
        """Paraphrase each passage of these `documents` under `steer`, and keep the edits of most `merit`."""
        return self.paraphrasing.reword(documents, self.steer, self.merit)

    def steer(self, writer: Writer, passages: list[Passage]) -> None:
        """Run a `writer`, whose rows are drafts of these `passages`, to its end under the carrier."""
        offsets = torch.tensor([len(passage.before) for passage in passages])  # (B,) in their documents
        while not writer.done:
            windows = contexts(writer, passages, CONTEXT)
            _write(writer, self.carrier, _seeds(self.key, self.carrier, windows, offsets + writer.step))

    def merit(self, passage: Passage, text: str) -> float:
        """The sum of the standardised scores that a `text`'s tokens would have in a `passage`'s place."""
        tokens = self.paraphraser.steered_in(text)
        if not len(tokens):
            return 0.0
        positions = len(passage.before) + torch.arange(len(tokens))
        seeds = _seeds(self.key, self.carrier, _windows(passage.before, tokens), positions)
        return _score(self.carrier, seeds, tokens)

    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        """The carrier's own test, on those of a text's `tokens` (T,) that were steered."""
        tokens = self.paraphraser.steered(tokens)
        if self.carrier == RACE:
            return self._align(tokens[:MOST_TOKENS])
        watermark = Watermark(self.key, self.carrier, Always(), context=CONTEXT, tokenizer=self.tokenizer)
        return watermark.test(tokens)

    def _align(self, tokens: Tensor) -> tuple[float, int, float]:
        """KTH's test: a likelihood ratio, summed over the alignments of some tokens (T,) with the key."""
        entries = torch.arange(len(MOVES) * (len(tokens) + 1))  # more than any alignment can reach
        u = keys.uniforms(self.key.seeds(entries[:, None], "kth"), tokens[:, None]).numpy()  # (T, entries)
        ratios = (1 - TILT) * (1 - u) ** -TILT
        starts = np.zeros(len(entries))
        starts[-1] = 1  # the key is a cycle, so its last entry is the one before the first
        evidence = align(ratios, MOVES, starts=starts)
        return p_of_evidence(evidence), len(tokens), evidence


class TwoKeys(Voter):
    """Sentence i casts vote i. It is written under one of two keys, and read by which of them scores it higher.

    Args:
        carrier: `GREEN` or `RACE`. Here positions count from the start of each sentence.
        paraphraser: The model that rewords.
        tries: Drafts of each passage.
    """

    label = "two keys"

    def __init__(self, carrier: Carrier, paraphraser: Paraphraser, tries: int) -> None:
        self.carrier = carrier
        self.model = paraphraser.model
        self.paraphraser = paraphraser
        self.paraphrasing = Paraphrasing(paraphraser, tries)

    def reword(self, documents: list[Document], ballot: Ballot) -> list[list[str]]:
        """Paraphrase each passage of these `documents` under the key of the vote that the `ballot` wants."""
        return self.paraphrasing.reword(documents, partial(self.steer, ballot), partial(self.merit, ballot))

    def steer(self, ballot: Ballot, writer: Writer, passages: list[Passage]) -> None:
        """Run a `writer`, whose rows are drafts of these `passages`, under the keys that the `ballot` wants."""
        salts = torch.tensor([_salt(one.number, ballot.vote(one.number, one.message)) for one in passages])
        while not writer.done:
            positions = torch.full((len(passages),), writer.step)
            seeds = _seeds(ballot.key, self.carrier, contexts(writer, passages, CONTEXT), positions)
            _write(writer, self.carrier, keys.mix(seeds, salts))

    def merit(self, ballot: Ballot, passage: Passage, text: str) -> float:
        """How far a `text`, in a `passage`'s place, would lean to the vote that the `ballot` wants."""
        lean = self._lean(ballot.key, passage.number, passage.before, self.paraphraser.steered_in(text))
        return lean if ballot.vote(passage.number, passage.message) else -lean

    def votes(self, text: str, ballot: Ballot) -> tuple[Tensor, Tensor]:
        """The number and the lean of each sentence in a `text`, under the `ballot`'s key."""
        leans = []
        before = torch.zeros(0, dtype=torch.long)
        for number, passage in enumerate(passages(text)):
            tokens = self.paraphraser.steered_in(passage)
            leans.append(self._lean(ballot.key, number, before, tokens))
            before = torch.cat([before, tokens])[-CONTEXT:]
        return torch.arange(len(leans)), torch.tensor(leans)

    def _lean(self, key: keys.Key, number: int, before: Tensor, tokens: Tensor) -> float:
        """The score of a sentence's steered tokens under its key for a 1, less that under its key for a 0."""
        if not len(tokens):
            return 0.0
        seeds = _seeds(key, self.carrier, _windows(before, tokens), torch.arange(len(tokens)))

        def score(vote: int) -> float:
            return _score(self.carrier, keys.mix(seeds, torch.tensor([_salt(number, vote)])), tokens)

        return score(1) - score(0)


def _salt(number: int, vote: int) -> int:
    """What is mixed into the seeds of sentence `number`, so that each sentence has its own key for each vote."""
    return 2 * number + vote


def BitPerSentence(
    key: Any, *, carrier: Carrier, paraphraser: Paraphraser, tries: int, **rest: Any
) -> VoteScheme:
    """The scheme in which each sentence carries a bit, by the choice between `TwoKeys`.

    Args:
        key: Your secret.
        carrier: `GREEN` or `RACE`.
        paraphraser: The model that rewords.
        tries: Drafts of each passage.
        **rest: `bits` and `alpha`, as for a `VoteScheme`.
    """
    scheme = VoteScheme(key, voter=TwoKeys(carrier, paraphraser, tries), **rest)
    scheme.name = "BitPerSentence"
    return scheme
