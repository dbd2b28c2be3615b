"""The best feedback rule for a green list, by backward induction: the yardstick for a learned policy."""

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count, check_number
from wmlib.placement.carriers import Tilt
from wmlib.placement.mdp import State
from wmlib.writer import kl_divergence, random_seeds, seeded


def response(probs: Tensor, carrier: Tilt, strengths: Tensor, samples: int = 20_000) -> tuple[Tensor, Tensor]:
    """What each strength buys and costs at an average step, under an average key.

    Args:
        probs: The model's distributions (..., K) at many steps, such as `Traces.probs`.
        carrier: The green list.
        strengths: The strengths to try (S,).
        samples: How many random pairs of a step and a key to average over.

    Returns:
        The chance of a green token (S,), and the KL paid in nats (S,).
    """
    probs = probs.flatten(0, -2)  # (steps, K)
    with seeded(0):
        p = probs[torch.randint(len(probs), (samples,))]  # (samples, K)
        is_green = carrier.draw(random_seeds(samples, 1), torch.arange(p.shape[1]))
    green_mass = (p * is_green).sum(1).clamp(0, 1)  # (samples,)

    # A tilt only moves mass between the two lists, so two outcomes stand for all the candidates.
    lists = torch.stack([1 - green_mass, green_mass], 1)  # (samples, 2): red, then green
    q = carrier.reweight(lists, torch.tensor([0.0, 1.0]), strengths[:, None, None])  # (S, samples, 2)
    return q[..., 1].mean(1), kl_divergence(q, lists).mean(1)


def solve(green: Tensor, cost: Tensor, worth: float, steps: int) -> tuple[Tensor, Tensor]:
    """Maximise worth * P(detected) - KL, working back from the last token.

    With n tokens left and k green ones still needed, V(n, 0) = worth, V(0, k) = 0 for k > 0, and otherwise

        V(n, k) = max over actions of green * V(n - 1, k - 1) + (1 - green) * V(n - 1, k) - cost.

    Args:
        green: Each action's chance of a green token (S,).
        cost: Each action's KL in nats (S,).
        worth: The nats that a detection is worth.
        steps: The most tokens that can be left.

    Returns:
        V, and the index of the best action. Each is (steps + 1, steps + 2), by [n, k].
    """
    value = torch.zeros(steps + 1, steps + 2)  # the last column is out of reach for any n
    value[:, 0] = worth
    action = torch.zeros(steps + 1, steps + 2, dtype=torch.long)
    for left in range(1, steps + 1):
        if_green = value[left - 1, :-1, None]  # (steps + 1, 1), for each k from 1
        if_red = value[left - 1, 1:, None]
        expected = green * if_green + (1 - green) * if_red - cost  # (steps + 1, S)
        value[left, 1:], action[left, 1:] = expected.max(1)
    return value, action


class BackwardInduction:
    """Look up the best strength for the tokens left and the green tokens still needed.

    It is optimal if every step is an average one of `probs`, and every token still to come counts.

    Args:
        probs: The model's distributions (..., K) at many steps, such as `Traces.probs`.
        carrier: The green list that the rule will be used with.
        worth: The nats that a detection is worth.
        length: The most tokens that a text will have.
        levels: How many evenly spaced strengths from 0 to 1 to choose among.

    Attributes:
        values: The best expected worth * P(detected) - KL, by [tokens left, green tokens still needed].
        strengths: The strength that earns it, indexed likewise.
    """

    def __init__(self, probs: Tensor, carrier: Tilt, *, worth: float, length: int, levels: int = 61) -> None:
        check_number("worth", worth, 0, ends=False)
        check_count("length", length)
        self.length = length
        choices = torch.linspace(0, 1, levels)
        green, cost = response(probs, carrier, choices)
        self.values, actions = solve(green, cost, worth, length)
        self.strengths = choices[actions]

    def __call__(self, state: State) -> Tensor:
        """The strength (B,) for each text of `state`: 0 where its context is incomplete or a repeat."""
        if state.length > self.length:
            raise ValueError(f"this rule was solved for up to {self.length} tokens, not {state.length}")
        next_scored = max(state.step, state.context)  # the first tokens lack a context
        left = max(state.length - next_scored, 0)
        final_count = state.counts[:, -1:] + left  # (B, 1)
        threshold = state.goals.thresholds.gather(1, final_count)[:, 0]  # (B,)
        needed = (threshold - state.totals[:, -1]).long().clamp(0, self.length + 1)
        return self.strengths[left, needed] * state.fresh
