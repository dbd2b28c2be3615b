"""Placements that need no training.

Any function from a `State` to strengths is a placement too.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count, check_number
from wmlib.placement.mdp import State
from wmlib.placement.rereading import Rereading

ENTROPY_ERROR = 0.2  # about how many nats a step's entropy moves when the prompt, and some words, are missing


@dataclass(frozen=True)
class Always:
    """Mark every token, at one strength."""

    strength: float = 1.0  # from 0 to 1

    def __post_init__(self) -> None:
        check_number("strength", self.strength, 0, 1)

    def __call__(self, state: State) -> float:
        return self.strength


@dataclass(frozen=True)
class EveryKth:
    """Mark tokens k, 2k, 3k and so on: the paper's fixed placement (section 4.1)."""

    k: int = 5  # steps from one mark to the next
    strength: float = 1.0  # of each mark, from 0 to 1

    def __post_init__(self) -> None:
        check_count("k", self.k)
        check_number("strength", self.strength, 0, 1)

    def __call__(self, state: State) -> float:
        position = state.step + 1  # of the token to be written, from 1
        return self.strength if position % self.k == 0 else 0.0


@dataclass(frozen=True)
class AtRandom:
    """Mark each token with probability `rate`."""

    rate: float = 0.2  # the chance of a mark at each step
    strength: float = 1.0  # of each mark, from 0 to 1

    def __post_init__(self) -> None:
        check_number("rate", self.rate, 0, 1)
        check_number("strength", self.strength, 0, 1)

    def __call__(self, state: State) -> Tensor:
        placed = torch.rand(len(state.probs)) < self.rate  # (B,)
        return self.strength * placed


@dataclass(frozen=True)
class EntropyGate:
    """Mark where the model's entropy is at least `nats`.

    Where one token is nearly certain, a push can hardly change what is written.
    """

    nats: float = 1.0  # the least entropy at which a mark is placed
    strength: float = 1.0  # of each mark, from 0 to 1

    def __post_init__(self) -> None:
        check_number("nats", self.nats, 0)
        check_number("strength", self.strength, 0, 1)

    def __call__(self, state: State) -> Tensor:
        placed = state.entropy >= self.nats  # (B,)
        return self.strength * placed

    def weights(self, text: Rereading) -> Tensor:
        """The expected strength (B, T) at each step of a reread `text`, whose entropies are a little off."""
        return self.strength * ((text.entropy - self.nats) / ENTROPY_ERROR).sigmoid()
