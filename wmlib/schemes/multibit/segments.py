"""Qu et al.: Reed-Solomon symbols, each embedded by cyclic shift in a balanced share of the tokens."""

import json
import math
from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from importlib import resources
from typing import Any

import numpy as np
import scipy
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp
from torch import Tensor

from wmlib import keys
from wmlib.models.tokenizer import Tokenizer
from wmlib.schemes.multibit.assignment import LIFTS, Assignment, log_ratios
from wmlib.schemes.multibit.base import digits, from_digits
from wmlib.schemes.multibit.reed_solomon import PARITY, Code
from wmlib.schemes.multibit.rivals import LEAST_BITS, SIZES

MOST_EDITS, RISK = 40, 0.001  # of the edit-distance bound
WIDEST = 8  # bits in a symbol, at any size


@lru_cache(maxsize=8)
def token_shares(tokenizer: Tokenizer) -> tuple[Tensor, Tensor]:
    """Common tokens, and the share of a text's scored tokens that follow each. Marked texts depend on this file."""
    shares = json.loads((resources.files("wmlib") / "weights/frequencies.json").read_bytes())
    last, millionths = zip(
        *((ids[-1], n) for ids, n in zip(tokenizer.encode([*shares]), shares.values()) if ids)
    )
    return torch.tensor(last), torch.tensor(millionths, dtype=torch.float64) / 1e6


def balanced_cuts(places: NDArray, shares: NDArray, parts: int) -> NDArray:
    """Where to cut the line from 0 to 1 into `parts` of nearly equal mass.

    There is a mass of `shares` at `places`, and the rest is spread evenly. No cut falls on a mass.
    """
    order = places.argsort()
    gaps = np.convolve(np.concatenate([[0], places[order], [1]]), [0.5, 0.5], "valid")
    before = np.cumsum([0, *shares[order]]) + (1 - shares.sum()) * gaps
    return gaps[np.abs(before[:, None] - np.arange(1, parts) / parts).argmin(0)]


class Segments(Assignment):
    """`balanced` and `code` turn off its two ideas. With `soft` off, the decoder sees only each row's winner."""

    label, most_bits = "segments", 64

    def __init__(self, key: Any, *, bits: int, balanced: bool, code: bool, soft: bool, **rest: Any) -> None:
        if not all(isinstance(switch, bool) for switch in (balanced, code, soft)):
            raise ValueError("balanced, code and soft must each be True or False")
        self.balanced, self.coded, self.soft = balanced, code, soft
        super().__init__(key, bits=bits, width=1, **rest)

    def lay_out(self) -> None:
        self.code = Code.for_bits(self.bits)
        self.width = self.code.width
        self.symbols = self.code.data + PARITY if self.coded else -(-self.bits // self.width)

    def look_alike(self, message: int) -> int | None:
        """Small symbols may be a codeword of a size with as many rows and narrower digits too."""
        spelled = self.spell(message)
        for other in map(self.resized, range(LEAST_BITS, self.bits)):
            if other.symbols == self.symbols and max(spelled) < 2**other.width:
                twin = from_digits(spelled[: self.symbols - PARITY * self.coded], other.width)
                is_short = twin.bit_length() <= min(other.bits, message.bit_length() - LEAST_BITS)
                if is_short and other.spell(twin) == spelled:
                    return other.bits
        return None

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        return [bits for bits in SIZES if bits <= self.most_bits]

    def is_mixed(self, tokens: Tensor, guess: int, width: int) -> bool:
        """Two sizes may share their rows and differ only in width, so a second message gets the widest digits."""
        return super().is_mixed(tokens, guess, WIDEST)

    def spell(self, message: int) -> list[int]:
        if not self.coded:
            return super().spell(message)
        return self.code.encode(digits(message, self.code.data, self.width))

    def place(self, contexts: Tensor) -> Tensor:
        """A keyed order of the vocabulary is cut into runs of equal frequency, and the last token picks its run."""
        if not self.balanced:
            return super().place(contexts)
        order, (common, shares) = self.key.seeds(torch.zeros(1), "order"), token_shares(self.tokenizer)
        cuts = balanced_cuts(keys.uniforms(order, common).numpy(), shares.numpy(), self.symbols)
        return torch.bucketize(keys.uniforms(order, contexts[:, -1]), torch.from_numpy(cuts))

    def green(self, seeds: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        return keys.uniforms(seeds, tokens + values) < self.tilt.gamma

    def search(self, table: NDArray, n: NDArray) -> tuple[int, float]:
        """With the code, the sum is over the codewords near the votes. The others add next to nothing."""
        if not self.coded:
            return super().search(table, n)
        winners = self.code.correct(table.argmax(1).tolist())
        guess = from_digits(winners, self.width) % 2**self.bits
        words = self.code.near(table)
        spare = digits(2**self.bits - 1, self.code.data, self.width)  # the most that each data symbol can be
        words = words[(words[:, : self.code.data] <= spare).all(1) & (words != self.spell(guess)).any(1)]
        words = np.vstack([self.spell(guess), words])
        green = table[np.arange(self.symbols), words].sum(1)
        if self.soft:
            guess = from_digits(words[green.argmax(), : self.code.data], self.width)
        return guess, logsumexp(log_ratios(green, n.sum(), self.tilt.gamma)) - math.log(len(LIFTS))

    def edit_bound(self, text: str) -> int:
        """How many token edits, made at random places, this text's message survives with probability 99.9%.

        It is at most 40, and -1 if the message is not that safe even unedited. It holds for the hard decoder.
        """
        (tokens,) = self.encode([text])
        table, n = self.votes(tokens)
        green = table[range(self.symbols), self.spell(self.decode(tokens).best_guess)]

        def at_risk(edits: int) -> bool:
            changed = edits * (self.context + 1)  # scores destroyed, and as many made
            return failure_chance(green, n, changed, 2**self.width, self.tilt.gamma, int(self.coded)) >= RISK

        return bisect_left(range(MOST_EDITS + 1), True, key=at_risk) - 1 if n.any() else -1


def failure_chance(
    green: NDArray, n: NDArray, changed: int, values: int, gamma: float, repairs: int
) -> float:
    """The chance that more than `repairs` (0 or 1) rows are misread, once `changed` votes go and as many come.

    Both fall on the rows at random. Every vote that goes was green, a new one is green by chance, and a tie is
    lost. Independent Poisson counts, given their sum, are multinomial, so the rows combine by convolution.
    """
    counts = np.arange(changed + 1)
    gone, come, lucky = np.ix_(counts, counts, counts)
    # By votes come, and how many of them are green.
    luck = scipy.stats.binom.pmf(counts, counts[:, None], gamma)

    def times(a: NDArray, b: NDArray) -> NDArray:
        return scipy.signal.fftconvolve(a, b)[: changed + 1, : changed + 1]

    none, one = np.ones((1, 1)), np.zeros((1, 1))  # by votes gone and come so far: no row wrong, and one
    for right, size in zip(green, n):
        sizes = max(size - changed, 0) + np.arange(2 * changed + 1)  # that the row can come to have
        greens = max(right - changed, 0) + np.arange(2 * changed + 1)
        beats = scipy.stats.binom.cdf(greens - 1, sizes[:, None], gamma) ** (values - 1)
        left, green_left = np.maximum(size - gone, 0) - sizes[0], np.maximum(right - gone, 0) - greens[0]
        read = (luck * beats[left + come, green_left + lucky]).sum(2)
        chance = np.outer(*[scipy.stats.poisson.pmf(counts, changed * size / n.sum())] * 2)
        none, one = times(none, chance * read), times(one, chance * read) + times(none, chance * (1 - read))
    return 1 - float((none + repairs * one)[-1, -1] / scipy.stats.poisson.pmf(changed, changed) ** 2)
