"""Paradigm A: every token carries the whole message, and the decoder tries them all.

A wrong message scores as if the text were unmarked. So the best p-value, times the number of messages, is
valid, and also bounds the chance that a wrong message would score as well.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_number
from wmlib.placement.carriers import FULL, Carrier, Gumbel, Tilt
from wmlib.results import Detection
from wmlib.schemes.multibit.base import CONFIDENCE, Decoding
from wmlib.schemes.multibit.embedding import MessageScheme
from wmlib.schemes.multibit.rivals import SECOND_P
from wmlib.writer import Writer

CHUNK = 2**17  # messages scored at a time, which the processor's cache can hold
MOST_LOOKUPS = 2**36  # tokens times messages in one search: a few minutes
type Scorer = Callable[[int, int], NDArray]  # the totals of `count` messages from `start`


class Enumeration(MessageScheme):
    most_bits = 24

    def spell(self, message: int) -> list[int]:
        return [message]

    @abstractmethod
    def scorer(self, tokens: Tensor) -> tuple[Scorer, Callable[[float], tuple[float, float]], int]:
        """For one text: its scorer, a total's p-value and z-score, and the number of tokens scored."""

    def totals(self, text: str) -> NDArray:
        """The score of every message (2^bits,)."""
        scorer = self.scorer(*self.encode([text]))[0]
        return np.concatenate([scorer(start, min(CHUNK, 2**self.bits)) for start in self._starts()])

    def _starts(self) -> range:
        return range(0, 2**self.bits, CHUNK)

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        tried = 2**self.bits if claim is None else 1
        if len(tokens) * tried > MOST_LOOKUPS:
            raise ValueError(
                f"a search of {self.bits} bits takes at most {MOST_LOOKUPS // tried:,} tokens, not "
                f"{len(tokens):,}: pass an excerpt, or test one message with message="
            )
        (scorer, law, n), leaders = self.scorer(tokens), list[tuple[float, int]]()
        for start in self._starts() if claim is None else [claim]:
            totals = scorer(start, min(CHUNK, tried))
            for _ in range(2):  # the runner-up too
                leaders.append((-float(totals[top := int(totals.argmax())]), start + top))
                totals[top] = 0
        (best, guess), (second, _), *_ = sorted(leaders)
        p_value, z = law(-best)
        p_value = min(p_value * tried, 1)
        return Decoding(
            p_value, n, z, guess, 1 - p_value, is_mixed=lambda: law(-second)[0] * tried <= SECOND_P
        )

    def read_back(self, texts: list[str]) -> list[Detection]:
        """Spares the search: the message comes back if its own p-value survives the correction for one."""
        corrected = [
            replace(hit, p_value=min(hit.p_value * 2**self.bits, 1))
            for hit in self.detect(texts, message=self.messages)
        ]
        return [replace(hit, detected=hit.p_value <= min(self.alpha, 1 - CONFIDENCE)) for hit in corrected]


@cache
def _gumbel_scores() -> NDArray:
    """-ln(1 - u) for each 16-bit value, rounded down so that the Gamma law's p-value stays valid."""
    return -np.log1p(-np.arange(2**16) / 2**16).astype(np.float32)


class CyclicShift(Enumeration):
    """Fernandez et al.: a context draws one secret vector r, and token v under message m reads r[v + m].

    So one slice of r scores every message. Our r never ends, and needs no wrapping around.
    """

    label = "cyclic-shift"

    def __init__(self, key: Any, *, form: str, delta: float, gamma: float, **rest: Any) -> None:
        super().__init__(key, **rest)
        if form not in ("greenlist", "gumbel"):
            raise ValueError(f"unknown form {form!r}: choose from greenlist, gumbel")
        check_number("gamma", gamma, 0.001, 0.999)
        self.green = round(gamma * 2**16)  # values under this are green
        self.carrier: Carrier = Gumbel() if form == "gumbel" else Tilt(delta, self.green / 2**16)
        self.once_per_context = self.carrier.once_per_context

    def vectors(self, seeds: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The seed of the vector that each token reads, and where message 0 reads it."""
        return seeds, tokens

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        seeds, offsets = self.vectors(seeds, writer.candidates)
        r = keys.entries(seeds, offsets + symbols)
        return self.carrier.reweight(
            writer.probs, (r + 0.5) / 2**16 if self.once_per_context else r < self.green, FULL
        )

    def scorer(self, tokens: Tensor) -> tuple[Scorer, Callable[[float], tuple[float, float]], int]:
        index, seeds, _ = self.scored(tokens)
        reads = torch.stack(self.vectors(seeds, tokens[index]), 1).tolist()
        null = self.carrier.null
        n = len(index)

        def scorer(start: int, count: int) -> NDArray:
            totals = np.zeros(count, np.float32 if self.once_per_context else np.min_scalar_type(n))
            for seed, offset in reads:
                r = keys.stretch(seed, offset + start, count)
                totals += (
                    _gumbel_scores().take(r) if self.once_per_context else (r < self.green).view(np.uint8)
                )
            return totals

        return scorer, lambda total: (float(null.p_value(total, n)), float(null.z(total, n))), n


class Vanilla(CyclicShift):
    """Wang et al.'s Vanilla-Marking: a fair coin for each context, token and message. A vector for each token."""

    label = "ctwl-vanilla"

    def __init__(self, key: Any, **rest: Any) -> None:
        super().__init__(key, form="greenlist", gamma=0.5, **rest)

    def vectors(self, seeds: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return keys.mix(seeds, tokens), torch.zeros_like(tokens)
