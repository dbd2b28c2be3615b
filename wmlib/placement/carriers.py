"""Carriers: ways to turn the model's distribution p, keyed values g and a strength in [0, 1] into q.

The three here reweight p directly. The paper's own carrier, which nudges a hidden state, is in `hidden.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count, check_number
from wmlib.models.causal import LanguageModel
from wmlib.stats import Binomial, Exponential, Null
from wmlib.writer import Writer

FULL = torch.tensor(1.0)  # the greatest strength


class Carrier(ABC):
    """Subclass this, with `null`, `draw` and `reweight`, and it works wherever a built-in carrier does.

    A writer calls `draw` for every candidate, and samples from the q that `push` makes of them.
    A detector calls `draw` for the tokens that were written, and tests the sum of their `score`s against `null`.
    """

    # True: a context that a text has already used is neither marked nor scored again.
    # False: it is marked again, and only a repeated (context, token) pair goes unscored.
    once_per_context = True
    needs = "the tokenizer"  # what a detector needs besides the key

    @property
    def vocabulary(self) -> str | None:
        """The fingerprint of the one tokenizer that this carrier suits, or None if it suits any."""
        return None

    @property
    def kind(self) -> str:
        """The carrier's class and numeric settings: one policy serves all carriers of one kind.

        >>> Tilt(delta=10.0, gamma=0.4).kind
        'Tilt(delta=10, gamma=0.4)'
        """
        numbers = [
            f"{name}={value:g}" for name, value in vars(self).items() if isinstance(value, int | float)
        ]
        return f"{type(self).__name__}({', '.join(numbers)})"

    @property
    @abstractmethod
    def null(self) -> Null:
        """The law of one token's score in text written without the key."""

    @abstractmethod
    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        """The keyed values g of each token under its context's seed.

        Args:
            seeds: One for each context, from `Key.seeds`.
            tokens: Token ids, which broadcast with `seeds`: a writer passes (B, 1) and (B, K).

        Returns:
            g in that broadcast shape, with a further last axis if a token has several values.
        """

    @abstractmethod
    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """The distribution q (B, K) to sample from, which favours tokens that score highly.

        Args:
            p: The model's distribution over the candidates (B, K).
            g: The candidates' keyed values, from `draw`.
            strength: How hard to push each text (B, 1), from 0 to 1. Strength 0 must give p.
        """

    def score(self, g: Tensor) -> Tensor:
        """What a token adds to the detector's sum: by default, its keyed value.

        Args:
            g: Keyed values, from `draw`.
        """
        return g

    def independent_terms(self, seeds: Tensor, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """A weighted sum of several tokens' scores at each step, as scores (T, M) that are independent and weights.

        Only a carrier under which two tokens' scores are related overrides this.

        Args:
            seeds: The seed of each step's context (T,).
            tokens: Token ids (T, M). Those of a step that have any weight all differ.
            weights: Of each token's score (T, M).
        """
        return self.score(self.draw(seeds[:, None], tokens)), weights

    def matched_to(self, lm: LanguageModel) -> Carrier:
        """The carrier whose scores best follow what this one's push does to `lm`. Most are that already."""
        return self

    def push(self, writer: Writer, seeds: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q (B, K) for the writer's current step.

        Only a carrier that reaches into the model overrides this.

        Args:
            writer: The batch being written, whose `probs` are p.
            seeds: The seed of each text's context (B,).
            g: The candidates' keyed values, from `draw`.
            strength: How hard to push each text (B, 1), from 0 to 1.
        """
        return self.reweight(writer.probs, g, strength)


@dataclass(frozen=True)
class Tilt(Carrier):
    """The green list: q is proportional to p exp(strength * delta * g), with g = 1 for a green token.

    It is biased: averaged over keys, q is flatter than p.
    """

    delta: float = 2.0  # the logit bonus at full strength
    gamma: float = 0.25  # the chance that a token is green
    once_per_context = False

    def __post_init__(self) -> None:
        check_number("delta", self.delta, 0)
        check_number("gamma", self.gamma, 0, 1, ends=False)

    @property
    def null(self) -> Null:
        """A token is green with probability `gamma`."""
        return Binomial(self.gamma)

    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        """1 for a green token and 0 for a red one."""
        green = keys.uniforms(seeds, tokens) < self.gamma
        return green.float()

    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q = softmax(ln p + strength * delta * g)."""
        bonus = strength * self.delta * g
        return (p.log() + bonus).softmax(-1)


@dataclass(frozen=True)
class Tournament(Carrier):
    """Layers of q <- q (1 + strength (g - E_q g)), each with its own coin g for every token.

    At full strength a layer is a match between two samples, won by the higher g: SynthID-Text's sampler.
    It is unbiased: averaged over keys q = p, provided that the strength is chosen without seeing g.
    """

    layers: int = 16  # at most 64, since each takes one of a token's 64 keyed bits

    def __post_init__(self) -> None:
        check_count("layers", self.layers, 1, 64)

    @property
    def null(self) -> Null:
        """A token tosses one fair coin for each layer."""
        return Binomial(0.5, self.layers)

    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        """Each token's coins (..., layers), which are 0 or 1."""
        return keys.coins(seeds, tokens, self.layers)

    def score(self, g: Tensor) -> Tensor:
        """How many of a token's coins are 1."""
        return g.sum(-1, dtype=torch.uint8).float()  # summing bytes saves a copy in 64 bits

    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q after every layer, starting from q = p."""
        bonuses = g.movedim(-1, 0).contiguous() * strength  # (layers, B, K)
        q = p
        for bonus in bonuses:
            gained = q * bonus
            mean_bonus = gained.sum(-1, keepdim=True)  # (B, 1) strength * E_q g
            # q + gained - q * mean_bonus, fused because it runs for every layer of every token.
            q = torch.addcmul(q + gained, q, mean_bonus, value=-1)
        return q.clamp_min(0)  # rounding can leave -1e-9


@dataclass(frozen=True)
class Gumbel(Carrier):
    """Gumbel-max sampling: with probability `strength`, write the token with the largest ln(u) / p.

    It is unbiased, and at full strength the key and the context leave no randomness at all.
    """

    @property
    def null(self) -> Null:
        """The score of a uniform u is exponential with mean 1."""
        return Exponential()

    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        """A uniform number u between 0 and 1 for each token."""
        return keys.uniforms(seeds, tokens)

    def score(self, g: Tensor) -> Tensor:
        """-ln(1 - u), which is large for a u near 1."""
        return -torch.log1p(-g)

    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q = (1 - strength) p + strength * (1 for the winner, 0 for the rest)."""
        winner = (g.log() / p).argmax(-1, keepdim=True)  # (B, 1)
        one_hot = torch.zeros_like(p).scatter(-1, winner, 1.0)
        return (1 - strength) * p + strength * one_hot


def evidence_id(carrier: Carrier, seeds: Tensor, tokens: Tensor) -> Tensor:
    """A number that two tokens of a text share when the second would repeat the first one's evidence.

    A detector counts each id once, since its null holds only for independent scores.

    Args:
        carrier: Its `once_per_context` says whether the context alone makes a repeat.
        seeds: The seed of each token's context.
        tokens: The tokens, in the same shape.
    """
    if carrier.once_per_context:
        return seeds
    return keys.mix(seeds, tokens)
