"""Placements that need no training. Any function from a `State` to strengths is one too."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count, check_number
from wmlib.placement.mdp import State


@dataclass(frozen=True)
class Always:
    """Mark every token, at one strength."""

    strength: float = 1.0

    def __post_init__(self) -> None:
        check_number("strength", self.strength, 0, 1)

    def __call__(self, state: State) -> float:
        return self.strength


@dataclass(frozen=True)
class EveryKth:
    """Mark tokens k, 2k, 3k and so on: the paper's fixed placement."""

    k: int = 5
    strength: float = 1.0

    def __post_init__(self) -> None:
        check_count("k", self.k)
        check_number("strength", self.strength, 0, 1)

    def __call__(self, state: State) -> float:
        return self.strength * ((state.step + 1) % self.k == 0)


@dataclass(frozen=True)
class AtRandom:
    """Mark each token with probability `rate`."""

    rate: float = 0.2
    strength: float = 1.0

    def __post_init__(self) -> None:
        check_number("rate", self.rate, 0, 1)
        check_number("strength", self.strength, 0, 1)

    def __call__(self, state: State) -> Tensor:
        return self.strength * (torch.rand(len(state.probs)) < self.rate)


@dataclass(frozen=True)
class EntropyGate:
    """Mark where the model's entropy is at least `nats`."""

    nats: float = 1.0
    strength: float = 1.0

    def __post_init__(self) -> None:
        check_number("nats", self.nats, 0)
        check_number("strength", self.strength, 0, 1)

    def __call__(self, state: State) -> Tensor:
        return self.strength * (state.entropy >= self.nats)
