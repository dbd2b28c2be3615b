"""Kuditipudi, Thickstun, Hashimoto and Liang's watermark, in its exponential (Gumbel-max) form.

The key is a cycle of entries, each holding a uniform number for every token. A text is written along the
cycle from a random start, so its scores depend on position and not on context. An edit then spoils one
score only, but shifts all the later ones, and the detector must align the text with the cycle.

The authors test the best edit-distance alignment against random keys, which takes over 1,000 alignments to
reach p = 0.001. We sum over alignments instead of taking the best, with likelihood ratios as the match
costs. The sum has expectation at most 1 without the key, so by Markov's inequality p <= 1 / sum.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count, check_number
from wmlib.models.tokenizer import GPT2
from wmlib.placement.carriers import Gumbel
from wmlib.schemes.base import Scheme
from wmlib.stats import p_of_evidence
from wmlib.writer import Writer

# The chance that the key moves on by 0, 1, 2, 3 or 4 entries: an insertion, no edit, or deletions.
MOVES = np.array([0.06, 0.8, 0.09, 0.035, 0.015])
# A token of probability p wins with u ~ Beta(1/p, 1). The detector cannot know p, so it averages over these.
# The weight on p = 1 also covers substituted tokens, whose u is uniform.
TYPICAL_P = np.array([1, 0.4, 0.15, 0.05, 0.015, 0.004])
TYPICAL_WEIGHTS = np.array([0.4, 0.22, 0.17, 0.11, 0.07, 0.03])


def likelihood_ratio(u: NDArray) -> NDArray:
    """How much likelier u is for a marked token than for an unmarked one. Its mean over uniform u is 1."""
    log_u, ratio = np.log(u).astype(np.float32), np.zeros(np.shape(u), np.float32)
    for p, weight in zip(TYPICAL_P.tolist(), TYPICAL_WEIGHTS.tolist()):
        ratio += weight / p * np.exp(np.maximum(log_u * (1 / p - 1), -60))  # u^(1/p - 1), but quicker
    return ratio


def align(ratios: NDArray, moves: NDArray = MOVES, starts: NDArray | None = None) -> float:
    """ln of the prior-weighted sum, over all starts and alignments, of the product of matched ratios.

    `ratios` is (tokens, entries). This is the edit-distance recursion, with a sum in place of the minimum.
    `starts` is the chance that each entry is the one before the text's first; by default, all are alike.
    """
    uniform, log_sum = np.full(ratios.shape[1], 1 / ratios.shape[1]), 0.0
    weights = uniform if starts is None else starts  # by the entry last used
    stay, onward, reach = moves[0], moves[:0:-1].copy(), len(moves) - 1
    for row in ratios:
        arriving = np.correlate(np.concatenate([weights[-reach:], weights[:-1]]), onward)
        weights = stay * weights + arriving * row
        log_sum += math.log(total := weights.sum())
        weights /= total
    return log_sum


class KTH(Scheme):
    """A cycle of `key_length` entries. Texts longer than that reuse entries, and are no longer unbiased."""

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
        self.key_length, self.strength = key_length, strength

    def cycle(self) -> Tensor:
        """The seed of each entry."""
        return self.key.seeds(torch.arange(self.key_length)[:, None], "kth")

    def embed(self, writer: Writer) -> None:
        cycle, start, strength = self.cycle(), writer.seeds % self.key_length, torch.tensor(self.strength)
        while not writer.done:
            entries = cycle[(start + writer.step) % self.key_length]
            u = keys.uniforms(entries[:, None], writer.candidates)
            writer.write(Gumbel().reweight(writer.probs, u, strength), strength)

    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        # No alignment of one block can lap the cycle, so it never meets an entry twice, even if tokens repeat.
        # Two blocks can share entries, so their sums are averaged, which is valid under any dependence.
        cycle, size = self.cycle(), self.key_length // (len(MOVES) - 1)
        starts = {*range(0, len(tokens) - size, size // 2), max(len(tokens) - size, 0)}
        blocks = (keys.uniforms(cycle, tokens[start : start + size, None]) for start in starts)
        log_sums = [align(likelihood_ratio(u.numpy())) for u in blocks]
        log_sum = float(np.logaddexp.reduce(log_sums)) - math.log(len(starts))
        return p_of_evidence(log_sum), len(tokens), log_sum
