"""The slides' baselines: the green list (KGW) and KTH, which were made for generation, steering a paraphraser.

They get the same paraphraser and the same search as `waterfall` and `paraphrasers`.
"""

from typing import Any

import torch
from torch import Tensor

from wmlib import keys
from wmlib.placement.carriers import Carrier, Gumbel, Tilt
from wmlib.placement.rules import Always
from wmlib.schemes.kth import KTH
from wmlib.schemes.rewriting.paraphrasing import Paraphrasing, Passage, contexts
from wmlib.schemes.rewriting.votes import VoteScheme
from wmlib.schemes.zero_bit import Watermark
from wmlib.splitting import passages
from wmlib.writer import Writer

GREEN, RACE = Tilt(delta=8.0, gamma=0.5), Gumbel()
CONTEXT, CYCLE = 2, 128  # tokens that key the green list, and entries in KTH's key
FULL = torch.tensor(1.0)


class Borrowed(Paraphrasing):
    """Zero-bit. With the carrier `GREEN` a token's score is keyed by its context, and with `RACE` by its position.

    KTH starts each text at a random entry of its key. This one starts at the first.
    """

    def __init__(self, key: Any, *, carrier: Carrier, **rest: Any) -> None:
        super().__init__(key, **rest)
        self.carrier = carrier

    def seeds(self, windows: Tensor, positions: Tensor, passages: list[Passage]) -> Tensor:
        """For tokens after these contexts (N, CONTEXT) and at these positions (N,) in their passages."""
        offsets = torch.tensor([len(passage.before) for passage in passages])
        return (
            self.key.seeds(((offsets + positions) % CYCLE)[:, None], "kth")
            if self.carrier == RACE
            else self.key.seeds(windows)
        )

    def steer(self, writer: Writer, passages: list[Passage]) -> None:
        while not writer.done:
            seeds = self.seeds(contexts(writer, passages, CONTEXT), torch.tensor(writer.step), passages)
            writer.write(
                self.carrier.reweight(
                    writer.probs, self.carrier.draw(seeds[:, None], writer.candidates), FULL
                )
            )

    def merit(self, passage: Passage, text: str) -> float:
        if not len(tokens := self.steered(text)):
            return 0.0
        windows = torch.cat([torch.zeros(CONTEXT, dtype=torch.long), passage.before[-CONTEXT:], tokens[:-1]])
        seeds = self.seeds(
            windows.unfold(0, CONTEXT, 1)[-len(tokens) :], torch.arange(len(tokens)), [passage]
        )
        return float(
            self.carrier.null.z(self.carrier.score(self.carrier.draw(seeds, tokens)).numpy(), 1).sum()
        )

    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        common: dict[str, Any] = {"key": self.key, "tokenizer": self.tokenizer}
        inner = (
            KTH(key_length=CYCLE, **common)
            if self.carrier == RACE
            else Watermark(carrier=self.carrier, placement=Always(), context=CONTEXT, **common)
        )
        return inner.test(self.paraphraser.steered(tokens))


class BitPerSentence(Borrowed, VoteScheme):
    """Each sentence is written under one of two keys, and read by which of them scores it higher."""

    label, test = "two keys", VoteScheme.test

    def __init__(self, key: Any, **rest: Any) -> None:
        super().__init__(key, context=CONTEXT, **rest)

    def seeds(self, windows: Tensor, positions: Tensor, passages: list[Passage]) -> Tensor:
        bits = torch.cat([self.wanted(torch.tensor([one.number]), one.message) for one in passages])
        alone = [
            passage._replace(before=passage.before[:0]) for passage in passages
        ]  # positions start afresh
        return keys.mix(
            super().seeds(windows, positions, alone),
            bits + 2 * torch.tensor([one.number for one in passages]),
        )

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
