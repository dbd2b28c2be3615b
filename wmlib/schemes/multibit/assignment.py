"""Paradigm B: each token votes on one symbol of the message, so the decoder reads the symbols one by one.

Picking each row's winner inflates its count, so a test that takes that count at face value flags human text.
We average the likelihood ratio over all messages instead, which gives a valid p-value and a posterior at once.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count
from wmlib.placement.carriers import FULL, Tilt
from wmlib.schemes.multibit.base import Decoding, digits, from_digits
from wmlib.schemes.multibit.embedding import MessageScheme
from wmlib.schemes.multibit.rivals import MIXED_NATS, SIZES, repeated, second_message
from wmlib.stats import p_of_evidence
from wmlib.writer import Writer

# How far from chance to certainty a mark might lift the share of green tokens.
LIFTS = np.linspace(0.1, 0.9, 9)


def log_ratios(green: NDArray, n: NDArray, gamma: float) -> NDArray:
    """For each lift (L, ...): ln of how much likelier `green` of `n` tokens are with that lift than by chance."""
    lift = LIFTS.reshape(-1, *[1] * np.ndim(green))
    return green * np.log1p(lift * (1 - gamma) / gamma) + (n - green) * np.log1p(-lift)


class Assignment(MessageScheme):
    """A message is `symbols` digits of `width` bits. Each value of a digit has its own green list."""

    def __init__(self, key: Any, *, width: int, delta: float, gamma: float, **rest: Any) -> None:
        super().__init__(key, **rest)
        self.tilt, self.width = Tilt(delta, gamma), width
        self.lay_out()

    def lay_out(self) -> None:
        self.symbols = -(-self.bits // self.width)

    def look_alike(self, message: int) -> int | None:
        return repeated(self.spell(message), self.width)

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        return [bits for bits in SIZES if bits <= self.most_bits and bits % self.width == 0]

    @abstractmethod
    def green(self, seeds: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        """Whether each token is on the green list of a value, under its context's seed."""

    def spell(self, message: int) -> list[int]:
        return digits(message, self.symbols, self.width)

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        return self.tilt.reweight(writer.probs, self.green(seeds, writer.candidates, symbols), FULL)

    def ballots(self, tokens: Tensor, width: int) -> Iterator[tuple[Tensor, Tensor]]:
        """For some tokens at a time: their symbols (N,), and whether they are green for each value (N, 2^width)."""
        (index, seeds, places), values = self.scored(tokens), torch.arange(2**width)
        for seed, token, place in zip(*(part.split(4096) for part in (seeds, tokens[index], places))):
            yield place, self.green(seed[:, None], token[:, None], values).long()

    def votes(self, tokens: Tensor) -> tuple[NDArray, NDArray]:
        """The vote table (symbols, values), and the tokens that fell on each symbol (symbols,)."""
        table, n = torch.zeros(self.symbols, 2**self.width, dtype=torch.long), np.zeros(self.symbols, int)
        for places, green in self.ballots(tokens, self.width):
            table.index_add_(0, places, green)
            n += np.bincount(places.numpy(), minlength=self.symbols)
        return table.numpy(), n

    def is_mixed(self, tokens: Tensor, guess: int, width: int) -> bool:
        """Whether the votes fit better with a second message, in digits of `width` bits, beside `guess`."""
        spelled, counts = torch.tensor(self.spell(guess)), np.zeros(self.symbols * 2**width * 4)
        for places, green in self.ballots(tokens, width):
            kinds = (
                2 * green.gather(1, spelled[places, None]) + green
            )  # green for neither, the second, the first, both
            cells = (places[:, None] * 2**width + torch.arange(2**width)) * 4 + kinds
            counts += np.bincount(cells.flatten().numpy(), minlength=len(counts))
        ratios = np.exp(log_ratios(np.array([0, 1]), np.array(1), self.tilt.gamma))  # (L, 2) of one token
        counts = counts.reshape(self.symbols, -1, 4)
        return second_message(counts, ratios[:, [0, 0, 1, 1]], ratios[:, [0, 1, 0, 1]]) > MIXED_NATS

    def possible(self, table: NDArray) -> NDArray:
        """The table with -inf for the values of the first digit that would make a message too large."""
        table = table.astype(float)
        table[..., 0, 2 ** ((self.bits - 1) % self.width + 1) :] = -np.inf
        return table

    def search(self, table: NDArray, n: NDArray) -> tuple[int, float]:
        """The message with most votes, and ln of the sum of all messages' likelihood ratios."""
        ratios = self.possible(log_ratios(table, n[:, None], self.tilt.gamma))  # (L, symbols, values)
        total = logsumexp(logsumexp(ratios, axis=2).sum(1)) - math.log(len(LIFTS))
        return from_digits(self.possible(table).argmax(1), self.width), total

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        table, n = self.votes(tokens)
        guess, total = self.search(table, n)
        rows, scored, null = range(self.symbols), int(n.sum()), self.tilt.null

        def green(message: int) -> NDArray:
            return table[rows, self.spell(message)].sum()

        def fit(message: int) -> float:
            ratios = log_ratios(green(message), np.array(scored), self.tilt.gamma)
            return float(np.logaddexp.reduce(ratios)) - math.log(len(LIFTS))

        tested = guess if claim is None else claim
        evidence = total - self.bits * math.log(2) if scored else 0.0
        return Decoding(
            p_value=p_of_evidence(evidence) if claim is None else float(null.p_value(green(claim), scored)),
            n_scored=scored,
            score=float(null.z(green(tested), scored)),
            best_guess=guess,
            confidence=math.exp(min(fit(guess) - total, 0)),
            lead=fit(guess) - fit(tested),
            fit=fit,
            is_mixed=lambda: self.is_mixed(tokens, guess, self.width),
        )


class MPAC(Assignment):
    """Yoo, Ahn and Kwak: the vocabulary is dealt into colours, and a digit's value picks the one to favour."""

    label = "mpac"

    def __init__(self, key: Any, *, radix: int, **rest: Any) -> None:
        if radix not in (2, 4, 8, 16):
            raise ValueError(f"radix must be 2, 4, 8 or 16, not {radix!r}")
        super().__init__(key, width=int(radix).bit_length() - 1, **rest)
        if radix * self.tilt.gamma > 1:
            raise ValueError(f"{radix} colours need a gamma of at most {1 / radix:g}, not {self.tilt.gamma}")

    def green(self, seeds: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        return (keys.uniforms(seeds, tokens) / self.tilt.gamma).long() == values

    def shortlist(self, text: str, size: int = 16) -> list[int]:
        """List decoding: the `size` messages with most votes, best first. They are leads, not verdicts."""
        check_count("size", size, 1, 4096)
        best = [(0.0, 0)]
        for row in self.possible(self.votes(*self.encode([text]))[0]):
            longer = ((lost - n, m << self.width | value) for lost, m in best for value, n in enumerate(row))
            best = sorted(pair for pair in longer if pair[0] < np.inf)[:size]
        return [message for _, message in best]


class Cohen(Assignment):
    """After Cohen, Hoover and Schoenbach: two zero-bit keys for each bit, of which the bit's value picks one.

    Theirs writes a block long enough to be detected under each key. To fit 200 tokens, our blocks are one token.
    """

    label = "cohen"

    def __init__(self, key: Any, **rest: Any) -> None:
        super().__init__(key, width=1, **rest)

    def green(self, seeds: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        return keys.uniforms(keys.mix(seeds, values), tokens) < self.tilt.gamma
