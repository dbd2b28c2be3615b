"""The slides' baselines: the green list (KGW) and KTH, which were made for generation, steering a paraphraser.

They get the same paraphraser and the same search as `waterfall` and `paraphrasers`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from wmlib import keys
from wmlib.placement.carriers import FULL, Carrier, Gumbel, Tilt
from wmlib.placement.rules import Always
from wmlib.schemes.kth import align
from wmlib.schemes.rewriting.paraphrasing import Paraphrasing, Passage, contexts
from wmlib.schemes.rewriting.votes import VoteScheme
from wmlib.schemes.zero_bit import Watermark
from wmlib.stats import p_of_evidence
from wmlib.text.splitting import passages
from wmlib.writer import Writer

GREEN, RACE = Tilt(delta=8.0, gamma=0.5), Gumbel()
CONTEXT = 2  # tokens that key the green list
# KTH's detector, retuned for the little entropy that a leash leaves: a faint push, and few insertions or deletions.
TILT, MOVES, MOST_TOKENS = 0.35, np.array([0.015, 0.965, 0.015, 0.005]), 1000


class Borrowed(Paraphrasing):
    """Zero-bit. With the carrier `GREEN` a token's score is keyed by its context, and with `RACE` by its position.

    KTH starts each text at a random entry of its key. This one starts at the first, and reads `MOST_TOKENS`.
    """

    def __init__(self, key: Any, *, carrier: Carrier, **rest: Any) -> None:
        super().__init__(key, **rest)
        self.carrier = carrier

    def seeds(self, windows: Tensor, positions: Tensor, passages: list[Passage]) -> Tensor:
        """For tokens after these contexts (N, CONTEXT) and at these positions (N,) in their passages."""
        if self.carrier != RACE:
            return self.key.seeds(windows)
        offsets = torch.tensor([len(passage.before) for passage in passages])
        return self.key.seeds((offsets + positions)[:, None], "kth")

    def steer(self, writer: Writer, passages: list[Passage]) -> None:
        while not writer.done:
            seeds = self.seeds(contexts(writer, passages, CONTEXT), torch.tensor(writer.step), passages)
            g = self.carrier.draw(seeds[:, None], writer.candidates)
            writer.write(self.carrier.reweight(writer.probs, g, FULL))

    def merit(self, passage: Passage, text: str) -> float:
        if not (n := len(tokens := self.steered(text))):
            return 0.0
        stream = torch.cat([torch.zeros(CONTEXT, dtype=torch.long), passage.before[-CONTEXT:], tokens[:-1]])
        seeds = self.seeds(stream.unfold(0, CONTEXT, 1)[-n:], torch.arange(n), [passage])
        scores = self.carrier.score(self.carrier.draw(seeds, tokens))
        return float(self.carrier.null.z(scores.numpy(), 1).sum())

    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        tokens = self.paraphraser.steered(tokens)
        if self.carrier != RACE:
            return Watermark(
                self.key, self.carrier, Always(), context=CONTEXT, tokenizer=self.tokenizer
            ).test(tokens)
        tokens = tokens[:MOST_TOKENS]
        entries = torch.arange(len(MOVES) * (len(tokens) + 1))  # more than any alignment can reach
        u = keys.uniforms(self.key.seeds(entries[:, None], "kth"), tokens[:, None]).numpy()
        evidence = align(
            (1 - TILT) * (1 - u) ** -TILT, MOVES, starts=(entries == entries[-1]).double().numpy()
        )
        return p_of_evidence(evidence), len(tokens), evidence


class BitPerSentence(Borrowed, VoteScheme):
    """Each sentence is written under one of two keys, and read by which of them scores it higher."""

    label, test = "two keys", VoteScheme.test

    def __init__(self, key: Any, **rest: Any) -> None:
        super().__init__(key, context=CONTEXT, **rest)

    def seeds(self, windows: Tensor, positions: Tensor, passages: list[Passage]) -> Tensor:
        bits = torch.cat([self.wanted(torch.tensor([one.number]), one.message) for one in passages])
        afresh = [passage._replace(before=passage.before[:0]) for passage in passages]  # in its positions
        numbers = torch.tensor([passage.number for passage in passages])
        return keys.mix(super().seeds(windows, positions, afresh), bits + 2 * numbers)

    def merit(self, passage: Passage, text: str) -> float:
        opposite = passage._replace(message=passage.message ^ (2**self.bits - 1))
        return super().merit(passage, text) - super().merit(opposite, text)

    def votes(self, text: str) -> tuple[Tensor, Tensor]:
        leans, before = [], self.steered("")
        for number, one in enumerate(passages(text)):
            for_zero = Passage(one, 0, number, before)
            leans.append((2 * self.wanted(torch.tensor([number]), 0).item() - 1) * self.merit(for_zero, one))
            before = torch.cat([before, self.steered(one)])[-CONTEXT:]
        return torch.arange(len(leans)), torch.tensor(leans)
