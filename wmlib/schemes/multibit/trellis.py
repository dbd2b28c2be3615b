"""A convolutional code on Gumbel-max sampling: the most bits, and no rise in perplexity.

The message is padded with zeros at both ends. A token's context picks a position, and the `window` bits from
there seed its sampling. So every bit is protected by many tokens, as in enumeration, yet neighbouring windows
overlap, and Viterbi's algorithm finds the best of all 2^bits messages in one pass.
"""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count
from wmlib.placement.carriers import FULL, Gumbel
from wmlib.schemes.kth import TYPICAL_P
from wmlib.schemes.multibit.base import Decoding, from_digits
from wmlib.schemes.multibit.embedding import MessageScheme
from wmlib.schemes.multibit.rivals import MIXED_NATS, SIZES
from wmlib.stats import p_of_evidence
from wmlib.writer import Writer

# A token of probability p wins with u ~ Beta(1/p, 1). The decoder cannot know p, so it averages over TYPICAL_P.
# These weights fit GPT-2's text, with more on p = 1 to cover edited tokens, whose u is uniform.
TYPICAL_WEIGHTS = np.array([0.28, 0.21, 0.17, 0.15, 0.12, 0.07])
MARKED_SHARES = np.linspace(0.1, 1, 10)  # of a text's tokens, where the rest are edited or another writer's
DETOUR = 0.3  # the chance that a second message differs in a bit, soon after one in which it did
RIVALS = 4  # other sizes that are decoded in full


@cache
def log_ratios() -> NDArray:
    """For each 16-bit value: ln of how much likelier a marked token is to have it. The ratios average exactly 1."""
    below = (np.arange(2**16 + 1)[:, None] / 2**16) ** (1 / TYPICAL_P) @ TYPICAL_WEIGHTS
    return np.log(np.diff(below) * 2**16).astype(np.float32)


def viterbi(table: NDArray) -> list[int]:
    """The windows along the best path through `table` (positions, windows), from all zeros to all zeros.

    A window follows another by dropping its first bit and adding a last, so each has two possible predecessors.
    """
    half, choices = table.shape[1] // 2, []
    best = np.where(np.arange(half) == 0, np.float32(0), np.float32(-np.inf))  # by the bits that carry over
    for row in table:
        with_0, with_1 = (best.repeat(2) + row).reshape(2, half)  # by the first bit, which is now dropped
        choices.append(with_1 > with_0)
        best = np.maximum(with_0, with_1)
    path = [0]
    for chose_1 in reversed(choices):
        path.append(int(chose_1[path[-1] // 2]) * half + path[-1] // 2)
    return path[:0:-1]


def forward(table: NDArray) -> float:
    """ln of the sum of exp(score) over all those paths: the same recursion, with a sum in place of the best."""
    half, log_scale = table.shape[1] // 2, 0.0
    sums = np.where(np.arange(half) == 0, np.float32(0), np.float32(-1e30))
    for row in table:
        with_0, with_1 = (sums.repeat(2) + row).reshape(2, half)
        sums = np.maximum(with_0, with_1) + np.log(1 + np.exp(-np.minimum(np.abs(with_0 - with_1), 30)))
        log_scale += (top := float(sums.max()))
        sums -= top  # keeps float32 precise
    return log_scale + float(sums[0])


class Trellis(MessageScheme):
    label, once_per_context = "trellis", True

    def __init__(self, key: Any, *, window: int, **rest: Any) -> None:
        super().__init__(key, **rest)
        check_count("window", window, 1, 16)
        self.widest = window
        self.lay_out()

    def lay_out(self) -> None:
        self.window = min(self.widest, self.bits)
        self.symbols = self.bits + self.window - 1

    def spell(self, message: int) -> list[int]:
        padded = message << (self.window - 1)
        return [padded >> place & (2**self.window - 1) for place in reversed(range(self.symbols))]

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        u = (keys.entries(keys.mix(seeds, writer.candidates), symbols) + 0.5) / 2**16
        return Gumbel().reweight(writer.probs, u, FULL)

    def vectors(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """For each token that counts (N,): the seed of the vector that its window reads, and its position."""
        index, seeds, places = self.scored(tokens)
        return keys.mix(seeds, tokens[index]), places

    def table(self, tokens: Tensor) -> tuple[NDArray, int]:
        """Each window's log-likelihood ratio at each position (positions, 2^window), and the tokens scored."""
        vectors, places = self.vectors(tokens)
        table = np.zeros((self.symbols, 2**self.window), np.float32)
        for seed, place in zip(vectors.tolist(), places.tolist()):
            table[place] += log_ratios().take(keys.stretch(seed, 0, table.shape[1]))
        return table, len(places)

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        table, n = self.table(tokens)
        guess, total = from_digits((window & 1 for window in viterbi(table)[: self.bits]), 1), forward(table)

        def fit(message: int) -> float:
            return float(table[range(self.symbols), self.spell(message)].sum(dtype=float))

        evidence = (total - self.bits * math.log(2) if claim is None else fit(claim)) if n else 0.0
        return Decoding(
            p_value=p_of_evidence(evidence),
            n_scored=n,
            score=evidence,
            best_guess=guess,
            confidence=math.exp(min(fit(guess) - total, 0)),
            lead=fit(guess) - fit(guess if claim is None else claim),
            fit=fit,
            is_mixed=lambda: self.second_message(tokens, guess) > MIXED_NATS,
        )

    def second_message(self, tokens: Tensor, guess: int) -> float:
        """ln of how much likelier the text is if half of its marked tokens carry some other path than `guess`.

        Viterbi's algorithm would splice two such paths into a third. The forward algorithm sums over the other.
        """
        vectors, places = self.vectors(tokens)
        path, ratios = self.spell(guess), np.exp(log_ratios())
        own = ratios[keys.entries(vectors, torch.tensor(path)[places])]  # (N,) each token's, under the guess
        alone = np.log1p(MARKED_SHARES[:, None] * (own - 1)).sum(1)
        # The other writer's tokens looked unmarked to that fit, wherever the two paths part.
        share = min(1.5 * float(MARKED_SHARES[alone.argmax()]), 1.0)
        table = self._detours(path)
        rest = (1 - share + share * own / 2).tolist()
        for seed, place, base in zip(vectors.tolist(), places.tolist(), rest):
            table[place] += np.log(base + share / 2 * ratios.take(keys.stretch(seed, 0, table.shape[1])))
        return forward(table) - float(alone.max())

    def _detours(self, path: list[int]) -> NDArray:
        """ln of a prior (positions, 2^window) over other paths, which seldom leave `path` and soon come back."""
        differences = np.arange(2**self.window)
        parting = np.where(differences >> 1, DETOUR, 1 / (self.bits + 1))
        prior = np.log(np.where(differences & 1, parting, 1 - parting)).astype(np.float32)
        table = np.zeros((self.symbols, len(prior)), np.float32)
        for place, window in enumerate(path[: self.bits]):  # the padding after that leaves no choice
            table[place] = prior.take(differences ^ window)
        return table

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        """A decoding is dear. At the true size, the tokens that do not fit 0 lie in one run of positions."""
        index, seeds, _ = self.scored(tokens)
        fits = log_ratios()[keys.entries(keys.mix(seeds, tokens[index]), torch.tensor(0))]
        hashes = self.key.seeds(tokens[:-1].unfold(0, self.context, 1)[index - self.context], "place").numpy()

        def worst_run(bits: int) -> float:
            symbols = self.resized(bits).symbols
            sums = np.append(0, np.bincount(hashes % symbols, fits - fits.mean() / 2, symbols).cumsum())
            return float((sums - np.maximum.accumulate(sums)).min())

        return sorted(SIZES, key=worst_run)[:RIVALS]
