"""The paper's reward under an aware detector, in which each mark is paid for what it added.

An even share of the prize pays every mark, useful or not, so a policy learns to mark everywhere. Here a mark earns
the confidence that the detector would lose without it, and pays for its own part of the density.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wmlib.placement.mdp import Episode
from wmlib.placement.rereading import SPOILED, EditedCopies, Weigher
from wmlib.placement.reward import DualReward, confidence

LEAST_VARIANCE = 1e-6  # keeps z finite, and 0, when the detector weighs no token


class Weights(NamedTuple):
    """How a detector weighs B episodes' scores."""

    kept: Tensor  # (B, T) on each step's score; 0 if an edit took it
    spoiled: Tensor  # (B,) the sum of the squares of its weights on scores that edits made, which are noise

    def z(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The detector's z = sum w g / sqrt(sum w^2), with fresh noise for the spoiled scores.

        Args:
            scores: g (B, T), scaled so that unmarked scores have mean 0 and variance 1.

        Returns:
            Each text's z (B, 1), and its z without each one of its steps (B, T).
        """
        terms = self.kept * scores
        squares = self.kept.square()
        noise = self.spoiled.sqrt() * torch.randn_like(self.spoiled)
        total = (terms.sum(1) + noise)[:, None]
        variance = (squares.sum(1) + self.spoiled)[:, None]
        z = total / variance.clamp_min(LEAST_VARIANCE).sqrt()
        z_without = (total - terms) / (variance - squares).clamp_min(LEAST_VARIANCE).sqrt()
        return z, z_without


def as_placed(episode: Episode) -> Weights:
    """The weights of a detector that finds every strength of an `episode` again, exactly."""
    return Weights(episode.strengths * episode.counted, torch.zeros(len(episode.strengths)))


@dataclass(frozen=True)
class AfterEdits:
    """The weights of a real detector, which rereads an edited copy of each replayed text."""

    copies: EditedCopies  # of the task's traces
    weigh: Weigher  # such as the `weights` of the policy that is being trained

    def __call__(self, episode: Episode) -> Weights:
        if episode.replayed is None:
            raise ValueError("edited copies belong to a replay, and these episodes are live")
        copies = self.copies[episode.replayed]
        texts, length = episode.strengths.shape
        if copies.origins.max() >= length:
            raise ValueError(f"episodes of {length} tokens need edited copies of traces of that length")

        weights = self.weigh(copies.reading) * copies.reading.counted  # (B, T')
        survived = copies.origins != SPOILED
        kept = torch.zeros(texts, length).scatter_add(1, copies.origins * survived, weights * survived)
        return Weights(kept, (weights * ~survived).square().sum(1))


@dataclass(frozen=True)
class AwareReward(DualReward):
    """`DualReward`'s terms and weights, with its delayed part shared by what each mark added.

        a mark earns: r_immediate + scale * (0.95 (confidence - confidence without it) - 0.3 / T)

    The scale is `delayed_scale`. Confidence is that of the weighted sum, taken to be normal.
    """

    weights: Callable[[Episode], Weights] = as_placed  # what the detector will make of an episode

    def _confidences(self, episode: Episode) -> tuple[Tensor, Tensor]:
        """Each text's confidence (B, 1), and its confidence without each one of its steps (B, T)."""
        null = episode.carrier.null
        z, z_without = self.weights(episode).z((episode.scores - null.mean) / null.std)
        alpha = episode.goals.alpha[:, None]
        return confidence(_tail(z), alpha), confidence(_tail(z_without), alpha)

    def delayed(self, episode: Episode) -> Tensor:
        """r_delayed (B,) for each text of `episode`, times `delayed_scale`."""
        whole, _ = self._confidences(episode)
        return self._pay(whole[:, 0], episode.placed.mean(1))

    def __call__(self, episode: Episode) -> Tensor:
        """What each step (B, T) of `episode` earns. A step with no mark earns nothing."""
        whole, without = self._confidences(episode)
        length = episode.placed.shape[1]
        return self.immediate(episode) + episode.placed * self._pay(whole - without, 1 / length)


def _tail(z: Tensor) -> Tensor:
    """The p-value of a normal `z`, in float64, which holds far smaller ones."""
    return torch.special.log_ndtr(-z.double()).exp()
