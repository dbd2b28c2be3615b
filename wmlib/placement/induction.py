"""The best feedback rule for a green list, by backward induction: the yardstick for a learned policy."""

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count, check_number
from wmlib.placement.carriers import Tilt
from wmlib.placement.mdp import State
from wmlib.writer import kl_divergence, random_seeds, seeded


def response(probs: Tensor, carrier: Tilt, strengths: Tensor, samples: int = 20_000) -> tuple[Tensor, Tensor]:
    """At each strength, the chance of a green token and the KL paid, averaged over `probs` (..., K) and keys."""
    probs = probs.flatten(0, -2)
    with seeded(0):
        p = probs[torch.randint(len(probs), (samples,))]
        green = (p * carrier.draw(random_seeds(samples, 1), torch.arange(p.shape[1]))).sum(1).clamp(0, 1)
    # A tilt only moves mass between the two lists, so two outcomes stand for all the candidates.
    lists = torch.stack([1 - green, green], 1)
    q = carrier.reweight(lists, torch.tensor([0.0, 1.0]), strengths[:, None, None])  # (S, samples, 2)
    return q[..., 1].mean(1), kl_divergence(q, lists).mean(1)


def solve(green: Tensor, cost: Tensor, worth: float, steps: int) -> tuple[Tensor, Tensor]:
    """Maximise worth * P(detected) - KL, given each action's chance of a `green` token and its `cost` (S,).

    Returns the best value and the best action's index, each by [tokens left, green tokens still needed].
    """
    value = torch.zeros(steps + 1, steps + 2)
    value[:, 0] = worth  # nothing more is needed
    action = torch.zeros(steps + 1, steps + 2, dtype=torch.long)
    for left in range(1, steps + 1):
        if_green, if_red = value[left - 1, :-1, None], value[left - 1, 1:, None]
        value[left, 1:], action[left, 1:] = (green * if_green + (1 - green) * if_red - cost).max(1)
    return value, action


class BackwardInduction:
    """Look up the best strength for the tokens left and the green tokens still needed.

    It is optimal if every step is an average one of `probs` (..., K), and every token still to come counts.
    """

    def __init__(self, probs: Tensor, carrier: Tilt, *, worth: float, length: int, levels: int = 61) -> None:
        check_number("worth", worth, 0, ends=False)
        check_count("length", length)
        self.length, strengths = length, torch.linspace(0, 1, levels)
        self.values, actions = solve(*response(probs, carrier, strengths), worth, length)
        self.strengths = strengths[actions]

    def __call__(self, state: State) -> Tensor:
        if state.length > self.length:
            raise ValueError(f"this rule was solved for up to {self.length} tokens, not {state.length}")
        left = state.length - max(state.step, state.context)
        threshold = state.goals.thresholds.gather(1, state.counts[:, -1:] + max(left, 0))[:, 0]
        needed = (threshold - state.totals[:, -1]).long().clamp(0, self.length + 1)
        return self.strengths[left, needed] * state.fresh
