"""Fernandez et al.'s cyclic shift: the message shifts one secret vector, so that one draw scores them all."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_number
from wmlib.placement.carriers import FULL, Carrier, Gumbel, Tilt
from wmlib.results import Detection
from wmlib.schemes.multibit import enumeration
from wmlib.schemes.multibit.base import Decoding
from wmlib.schemes.multibit.embedding import ENTRY_VALUES, MessageScheme, as_uniforms
from wmlib.writer import Writer


@cache
def _gumbel_scores() -> NDArray:
    """-ln(1 - u) for each value of an entry, with u rounded down so that the Gamma law's p-value stays valid."""
    u = np.arange(ENTRY_VALUES) / ENTRY_VALUES
    return -np.log1p(-u).astype(np.float32)


class CyclicShift(MessageScheme):
    """A context draws one secret vector r, and token v under message m reads r[v + m].

    The authors' r wraps around. Ours never ends, and so needs no wrapping.

    Args:
        key: The secret.
        bits: The size of a message.
        form: What an entry of r drives: a "greenlist", or "gumbel"-max sampling.
        delta: What a green token's logit gains. The Gumbel form does not use it.
        gamma: The chance that a token is green. The Gumbel form does not use it.
        context: How many tokens before a token seed its vector.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    label = "cyclic-shift"
    most_bits = enumeration.MOST_BITS

    def __init__(
        self, key: Any, *, bits: int, form: str, delta: float, gamma: float, context: int, **common: Any
    ) -> None:
        super().__init__(key, bits=bits, context=context, **common)
        if form not in ("greenlist", "gumbel"):
            raise ValueError(f"unknown form {form!r}: choose from greenlist, gumbel")
        check_number("gamma", gamma, 0.001, 0.999)
        self.form = form
        self.green_below = round(gamma * ENTRY_VALUES)  # an entry under this is green
        exact_gamma = self.green_below / ENTRY_VALUES
        self.carrier: Carrier = Gumbel() if form == "gumbel" else Tilt(delta, exact_gamma)
        self.once_per_context = self.carrier.once_per_context

    def spell(self, message: int) -> list[int]:
        """One symbol, which is the whole `message`."""
        return [message]

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """Hand the carrier r[v + m], for each of the `writer`'s candidates v and its row's message m."""
        entries = keys.entries(seeds, writer.candidates + symbols)  # (B, K)
        g = as_uniforms(entries) if self.form == "gumbel" else entries < self.green_below
        return self.carrier.reweight(writer.probs, g, FULL)

    def scorer(self, tokens: Tensor) -> enumeration.Scorer:
        """Score message m by sum_t f(r_t[x_t + m]), where f counts the green entries or is -ln(1 - u).

        In unmarked text the sum is Binomial(N, gamma), or at most Gamma(N, 1).

        Args:
            tokens: A text's token ids x (T,).
        """
        index, seeds, _ = self.scored(tokens)
        offsets = tokens[index]  # (N,)
        null = self.carrier.null
        if self.form == "gumbel":
            scores = _gumbel_scores()
            return enumeration.slice_scorer(seeds, offsets, scores.take, scores.dtype, null)
        return enumeration.green_scorer(seeds, offsets, self.green_below, null)

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Try every message on a text's `tokens`, or only the `claim`."""
        return enumeration.decode(self.scorer, tokens, self.bits, claim)

    def totals(self, text: str) -> NDArray:
        """The score of every message (2^bits,).

        Args:
            text: The text to score.
        """
        (tokens,) = self.encode([text])
        return enumeration.every_total(self.scorer(tokens), self.bits)

    def read_back(self, texts: list[str]) -> list[Detection]:
        """The verdicts on `texts` just written, without the cost of a search."""
        return enumeration.read_back(self, texts)
