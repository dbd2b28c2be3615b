"""Kuditipudi, Thickstun, Hashimoto and Liang's watermark, in its exponential (Gumbel-max) form.

The key is a cycle of entries, each holding a uniform number for every token. A text is written along the
cycle from a random start, so its scores depend on position and not on context. An edit then spoils one
score only, but shifts all the later ones, and the detector must align the text with the cycle.

The authors test the best edit-distance alignment against random keys, which takes over 1,000 alignments to
reach p = 0.001. We sum over alignments instead of taking the best, with likelihood ratios as the match
costs. The sum has expectation at most 1 without the key, so by Markov's inequality p <= 1 / sum.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count, check_number
from wmlib.models.tokenizer import GPT2
from wmlib.placement.carriers import Gumbel
from wmlib.schemes.aided import AidedReading
from wmlib.schemes.base import Scheme
from wmlib.schemes.expectation import Expectation
from wmlib.schemes.race import Race
from wmlib.schemes.reading import Finding, Reading, Tested
from wmlib.stats import p_of_evidence
from wmlib.writer import Writer

# The chance that the key moves on by 0, 1, 2, 3 or 4 entries: an insertion, no edit, or deletions.
MOVES = np.array([0.06, 0.8, 0.09, 0.035, 0.015])
# A token of probability p wins with u ~ Beta(1/p, 1). The detector cannot know p, so it averages over these.
# The weight on p = 1 also covers substituted tokens, whose u is uniform.
TYPICAL_P = np.array([1, 0.4, 0.15, 0.05, 0.015, 0.004])
TYPICAL_WEIGHTS = np.array([0.4, 0.22, 0.17, 0.11, 0.07, 0.03])
LEAST_EXPONENT = -60  # float32 is slow with numbers much under e^-60, and they add nothing


def likelihood_ratio(u: NDArray) -> NDArray:
    """How much likelier the keyed numbers `u` are for marked tokens than for unmarked ones.

    It is the sum over `TYPICAL_P` of weight * u^(1/p - 1) / p, whose mean over uniform u is 1.
    """
    log_u = np.log(u).astype(np.float32)
    ratio = np.zeros(np.shape(u), np.float32)
    for p, weight in zip(TYPICAL_P.tolist(), TYPICAL_WEIGHTS.tolist()):
        power = np.exp(np.maximum(log_u * (1 / p - 1), LEAST_EXPONENT))  # quicker than u ** (1 / p - 1)
        ratio += weight / p * power
    return ratio


def align(ratios: NDArray, moves: NDArray = MOVES, starts: NDArray | None = None) -> float:
    """ln of the prior-weighted sum, over all starts and alignments, of the product of matched ratios.

    This is the edit-distance recursion, with a sum in place of the minimum. With w[j] the weight of the alignments
    that last used entry j, each token makes

        w[j] <- moves[0] w[j] + ratio[j] * (sum over d >= 1 of moves[d] w[j - d])

    Args:
        ratios: The likelihood ratio (tokens, entries) of each token under each entry of the cycle.
        moves: The chance that the key moves on by 0, 1, 2, ... entries from one token to the next.
        starts: The chance (entries,) that each entry is the one before the text's first. By default, all are alike.
    """
    entries = ratios.shape[1]
    weights = np.full(entries, 1 / entries) if starts is None else starts
    stay = moves[0]
    onward = moves[:0:-1].copy()  # the longest move first, as `correlate` wants them
    log_sum = 0.0
    for row in ratios:
        wrapped = np.concatenate([weights[-len(onward) :], weights[:-1]])  # the key is a cycle
        arriving = np.correlate(wrapped, onward)
        weights = stay * weights + arriving * row
        # Carry the scale as a logarithm, or a long text would overflow.
        total = weights.sum()
        log_sum += math.log(total)
        weights /= total
    return log_sum


class KTH(Scheme):
    """Gumbel-max sampling keyed by position, and detected by alignment.

    Args:
        key: The secret.
        key_length: The entries in the cycle. A longer text reuses some, and is no longer unbiased.
        strength: The chance that a step takes the keyed winner.
        tokenizer: That of the model which writes.
        alpha: The share of unmarked texts that the detector may flag.
    """

    def __init__(
        self,
        key: str | bytes | int | keys.Key | None,
        *,
        key_length: int = 1024,
        strength: float = 1.0,
        tokenizer: Any = GPT2,
        alpha: float = 0.001,
    ) -> None:
        super().__init__(key, tokenizer=tokenizer, alpha=alpha)
        check_count("key_length", key_length, 32, 8192)
        check_number("strength", strength, 0, 1)
        self.key_length = key_length
        self.strength = strength

    def cycle(self) -> Tensor:
        """The seed of each entry (key_length,)."""
        return self.key.seeds(torch.arange(self.key_length)[:, None], "kth")

    def embed(self, writer: Writer) -> None:
        cycle = self.cycle()
        starts = writer.seeds % self.key_length  # (B,) at random, or one prompt would always give one text
        strength = torch.tensor(self.strength)
        while not writer.done:
            entries = cycle[(starts + writer.step) % self.key_length]  # (B,)
            u = keys.uniforms(entries[:, None], writer.candidates)  # (B, K)
            writer.write(Gumbel().reweight(writer.probs, u, strength), strength)

    def test(self, tokens: Tensor) -> Tested:
        cycle = self.cycle()

        def ratios(block: slice) -> NDArray:
            return likelihood_ratio(keys.uniforms(cycle, tokens[block, None]).numpy())

        return self._aligned(len(tokens), ratios)

    def aided(self, text: Expectation) -> Reading:
        cycle = self.cycle()

        def row(step: int) -> NDArray:
            race = Race.at(text, step)
            if not race.is_open:
                return np.ones(self.key_length)
            delays = -keys.uniforms(cycle, race.runners[:, None]).log().numpy()
            return 1 - self.strength + self.strength * race.ratio(delays)

        def ratios(block: slice) -> NDArray:
            return np.reshape([row(step) for step in range(len(text.tokens))[block]], (-1, self.key_length))

        whole = Finding.of(self._aligned(len(text.tokens), ratios), self.alpha)
        return AidedReading(self, text.tokens, whole, whole.hit.detected, text, self.aided)

    def _aligned(self, length: int, ratios: Callable[[slice], NDArray]) -> Tested:
        """The test of a text of this `length`, given the `ratios` (size, key_length) of any block of it."""
        # No alignment of a block this short can lap the cycle, so it never meets an entry twice.
        size = self.key_length // (len(MOVES) - 1)
        last_start = max(length - size, 0)
        starts = {*range(0, last_start, size // 2), last_start}
        log_sums = [align(ratios(slice(start, start + size))) for start in starts]
        # Two blocks can share entries, so their sums are averaged, which is valid under any dependence.
        evidence = float(np.logaddexp.reduce(log_sums)) - math.log(len(starts))
        return p_of_evidence(evidence), length, evidence
