"""Placement by a classifier, which learns from labelled steps and knows nothing of what its choices lead to.

It stands for the paper's ablation without reinforcement learning (section 4.1). The paper does not say what
its classifier predicts: ours predicts whether a marked token will score above chance.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wmlib.placement.features import Features
from wmlib.placement.mdp import State
from wmlib.placement.rules import AtRandom
from wmlib.placement.training import Task
from wmlib.writer import seeded

WIDTH = 32  # of the classifier's hidden layer
STEPS = 300  # of gradient descent
BATCH_SIZE = 256  # labelled tokens in each of those steps


@dataclass(frozen=True)
class Classifier:
    """Mark, at one strength, where the network's logit is above `bar`."""

    features: Features  # turns a state into the network's input
    network: nn.Module  # from features (B, F) to a logit (B, 1)
    bar: float  # the higher, the fewer marks
    strength: float  # of each mark, from 0 to 1

    def __call__(self, state: State) -> Tensor:
        logit = self.network(self.features(state))[:, 0]  # (B,)
        placed = logit > self.bar
        return self.strength * placed


def learn_classifier(
    features: Features, task: Task, strength: float, density: float, *, episodes: int = 256, seed: int = 0
) -> Classifier:
    """Mark half of the steps at random, label each by whether its token then scored above chance, and fit that.

    Args:
        features: What the classifier sees of a state.
        task: Supplies the episodes and the carrier. Its reward is not used.
        strength: Of each mark, both while labelling and afterwards.
        density: The share of steps that the classifier should mark, which sets its bar.
        episodes: How many episodes to label.
        seed: Fixes the episodes and the fit.
    """
    at_random = AtRandom(rate=0.5, strength=strength)
    seen = []

    def act(state: State) -> Tensor:
        seen.append(features(state))
        return at_random(state)

    with seeded(seed):
        episode = task.play(act, episodes)
        inputs = torch.stack(seen, 1)  # (B, T, F)
        marked = episode.placed > 0
        above_chance = episode.scores[marked] > task.carrier.null.mean
        network = _fit(inputs[marked], above_chance.float())
    bar = network(inputs).quantile(1 - density)
    return Classifier(features, network, float(bar), strength)


def _fit(inputs: Tensor, labels: Tensor) -> nn.Module:
    """A small frozen network whose logit predicts `labels` (N,), each 0 or 1, from `inputs` (N, F)."""
    network = nn.Sequential(nn.Linear(inputs.shape[1], WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-3, weight_decay=0.1)
    for rows in torch.randint(len(labels), (STEPS, BATCH_SIZE)):
        logits = network(inputs[rows])[:, 0]
        loss = F.binary_cross_entropy_with_logits(logits, labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return network.requires_grad_(False)
