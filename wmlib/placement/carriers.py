"""Carriers: ways to turn the model's distribution p, keyed values g and a strength in [0, 1] into q."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count, check_number
from wmlib.stats import Binomial, Exponential, Null
from wmlib.writer import Writer

FULL = torch.tensor(1.0)  # the greatest strength


class Carrier(ABC):
    """Subclass this, with `null`, `draw` and `reweight`, and it works wherever a built-in carrier does."""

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
        """Alike for two carriers that a strength means the same to, so that one policy serves both."""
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
        """The keyed values g of each token under its context's seed."""

    @abstractmethod
    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q (B, K), from p (B, K), the candidates' g and a strength (B, 1). Strength 0 must give p."""

    def score(self, g: Tensor) -> Tensor:
        """What a token with values g adds to the detector's sum."""
        return g

    def push(self, writer: Writer, seeds: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q for the writer's current step. Only a carrier that reaches into the model overrides this."""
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
        return Binomial(self.gamma)

    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        return (keys.uniforms(seeds, tokens) < self.gamma).float()

    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        return (p.log() + strength * self.delta * g).softmax(-1)


@dataclass(frozen=True)
class Tournament(Carrier):
    """Layers of q <- q (1 + strength (g - E_q g)), each with its own coin g for every token.

    At full strength a layer is a match between two samples, won by the higher g: SynthID-Text's sampler.
    It is unbiased: averaged over keys q = p, provided that the strength is chosen without seeing g.
    """

    layers: int = 16

    def __post_init__(self) -> None:
        check_count("layers", self.layers, 1, 64)

    @property
    def null(self) -> Null:
        return Binomial(0.5, self.layers)

    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        return keys.coins(seeds, tokens, self.layers)  # (..., layers)

    def score(self, g: Tensor) -> Tensor:
        return g.sum(-1, dtype=torch.uint8).float()

    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        q = p
        for bonus in g.movedim(-1, 0).contiguous() * strength:  # (B, K) for each layer
            gained = q * bonus
            q = torch.addcmul(q + gained, q, gained.sum(-1, keepdim=True), value=-1)
        return q.clamp_min(0)  # rounding can leave -1e-9


@dataclass(frozen=True)
class Gumbel(Carrier):
    """Gumbel-max sampling: with probability `strength`, write the token with the largest ln(u) / p.

    It is unbiased, and at full strength the key and the context leave no randomness at all.
    """

    @property
    def null(self) -> Null:
        return Exponential()

    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        return keys.uniforms(seeds, tokens)

    def score(self, g: Tensor) -> Tensor:
        return -torch.log1p(-g)

    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        winner = (g.log() / p).argmax(-1, keepdim=True)
        return (1 - strength) * p + strength * torch.zeros_like(p).scatter(-1, winner, 1.0)


def evidence_id(carrier: Carrier, seeds: Tensor, tokens: Tensor) -> Tensor:
    """Equal for two tokens of a text exactly when the second would repeat the first one's evidence."""
    return seeds if carrier.once_per_context else keys.mix(seeds, tokens)
