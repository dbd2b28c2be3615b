"""Placement by a classifier, which learns from labelled steps and knows nothing of what its choices lead to."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wmlib.placement.features import Features
from wmlib.placement.mdp import State
from wmlib.placement.training import Task
from wmlib.writer import seeded


@dataclass(frozen=True)
class Classifier:
    """Mark, at one strength, where the network's logit is above `bar`."""

    features: Features
    network: nn.Module
    bar: float
    strength: float

    def __call__(self, state: State) -> Tensor:
        return self.strength * (self.network(self.features(state))[:, 0] > self.bar)


def learn_classifier(
    features: Features, task: Task, strength: float, density: float, *, episodes: int = 256, seed: int = 0
) -> Classifier:
    """Mark half of the steps at random, label each by whether its token then scored above chance, and fit that.

    The classifier's bar is set so that it marks a share `density` of the steps.
    """
    seen = []

    def act(state: State) -> Tensor:
        seen.append(features(state))
        return strength * (torch.rand(len(state.probs)) < 0.5)

    with seeded(seed):
        episode, everywhere = task.play(act, episodes), torch.stack(seen, 1)
        marked = episode.placed > 0
        inputs, labels = everywhere[marked], (episode.scores[marked] > task.carrier.null.mean).float()
        network = nn.Sequential(nn.Linear(features.size, 32), nn.ReLU(), nn.Linear(32, 1))
        optimizer = torch.optim.AdamW(network.parameters(), 1e-3, weight_decay=0.1)
        for rows in torch.randint(len(labels), (300, 256)):
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(network(inputs[rows])[:, 0], labels[rows]).backward()
            optimizer.step()
    bar = network.requires_grad_(False)(everywhere).quantile(1 - density)
    return Classifier(features, network, float(bar), strength)
