"""Proximal policy optimisation: advantages, the clipped loss, and one update of a policy.

The equations are those of the paper's section 3.2. The loop around `update` is in `training.py`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count, check_number
from wmlib.models._packing import cpu_has_bfloat16
from wmlib.placement.policy import Policy
from wmlib.placement.team import ALONE, Team

TINY = 1e-12  # keeps a division finite when a whole batch has one value


@dataclass(frozen=True)
class PPO:
    """PPO's settings.

    The defaults suit a feed-forward policy on replay; `PAPER_PPO` has the paper's.
    """

    iterations: int = 200  # rounds of collecting episodes and learning from them
    episodes: int = 256  # collected in each iteration
    epochs: int = 2  # passes over them
    minibatches: int = 8  # gradient steps in each pass
    learning_rate: float = 3e-3  # Adam's
    anneal: bool = True  # let the learning rate fall linearly to 0
    discount: float = 1.0  # the paper's gamma: what a reward is worth one step earlier
    gae: float = 0.8  # 1 uses whole returns; less leans on the value head, for less noise and more bias
    value_gae: float = 0.8  # the same, for the value head's own targets; long episodes need it near 1
    clip: float = 0.2  # epsilon: the change in an action's probability past which nothing more is gained
    value_weight: float = 0.5  # c1, on the value head's squared error
    entropy_weight: float = 0.0  # c2, on the policy's entropy
    normalise: bool = True  # scale each batch's advantages to mean 0 and variance 1
    max_grad_norm: float = 0.5  # a longer gradient is scaled down to this length
    patience: int | None = None  # stop, and keep the best policy, after this many iterations with none better
    validate_every: int = 1  # iterations between the validation runs that `patience` needs
    bfloat16: bool = False  # mixed precision where the CPU has it, which pays for a wide network only

    def __post_init__(self) -> None:
        for name in ("iterations", "episodes", "epochs", "validate_every"):
            check_count(name, getattr(self, name))
        check_count("minibatches", self.minibatches, 1, self.episodes)
        for name in ("discount", "gae", "value_gae"):
            check_number(name, getattr(self, name), 0, 1)
        for name in ("learning_rate", "clip", "max_grad_norm"):
            check_number(name, getattr(self, name), 0, ends=False)


# The paper does not mention normalising advantages or clipping gradients. We keep both, as PPO usually does.
PAPER_PPO = PPO(
    iterations=500,
    episodes=64,
    epochs=10,
    minibatches=1,
    learning_rate=3e-4,
    anneal=False,
    discount=0.95,
    gae=1.0,
    value_gae=1.0,
    entropy_weight=0.01,
    patience=50,
    validate_every=5,
    bfloat16=True,
)


class Rollout(NamedTuple):
    """A batch of episodes as PPO sees them."""

    features: Tensor  # (B, T, F) what the policy saw
    actions: Tensor  # (B, T) the strength, or 0
    log_probs: Tensor  # (B, T) of those actions, under the policy that took them
    values: Tensor  # (B, T) as that policy estimated them
    acted: Tensor  # (B, T) False where the environment ignored the action
    rewards: Tensor  # (B, T) earned at each step

    def select(self, rows: Tensor | slice) -> Rollout:
        """The episodes at `rows` alone."""
        return Rollout(*(part[rows] for part in self))

    def in_units_of(self, unit: float) -> Rollout:
        """The same episodes, with every reward divided by `unit`."""
        return self._replace(rewards=self.rewards / unit)


def returns(rewards: Tensor, discount: float) -> Tensor:
    """The return from each step (B, T): G_t = r_t + discount * G_(t+1).

    Args:
        rewards: r_t (B, T).
        discount: What a reward is worth one step earlier.

    >>> returns(torch.tensor([[1.0, 0.0, 4.0]]), 0.5)
    tensor([[2., 2., 4.]])
    """
    sums = rewards.clone()
    for t in reversed(range(rewards.shape[1] - 1)):
        sums[:, t] += discount * sums[:, t + 1]
    return sums


def advantages(rewards: Tensor, values: Tensor, discount: float, gae: float) -> Tensor:
    """Generalised advantage estimates (B, T): how much better than expected each step turned out.

    A_t = delta_t + discount * gae * A_(t+1), where delta_t = r_t + discount * V(s_(t+1)) - V(s_t).

    Args:
        rewards: r_t (B, T).
        values: V(s_t) (B, T). After the last step, V is 0.
        discount: What a reward is worth one step earlier.
        gae: From 0, which gives delta_t, to 1, which gives the paper's G_t - V(s_t).
    """
    after_the_end = torch.zeros_like(values[:, :1])
    next_values = torch.cat([values[:, 1:], after_the_end], 1)
    deltas = rewards + discount * next_values - values
    return returns(deltas, discount * gae)


def estimate(rollout: Rollout, ppo: PPO, team: Team = ALONE) -> tuple[Tensor, Tensor]:
    """What a rollout teaches: each action's advantage, and a target for each state's value.

    The paper names two targets: r_t + discount * V(s_(t+1)) in its text, and G_t in its loss.
    A `value_gae` of 0 gives the first, and 1 the second.

    Args:
        rollout: The episodes.
        ppo: Gives `discount`, `gae`, `value_gae` and `normalise`.
        team: The processes over whose rollouts the advantages are normalised.

    Returns:
        The advantages (B, T) and the targets (B, T).
    """
    advantage = advantages(rollout.rewards, rollout.values, ppo.discount, ppo.gae)
    targets = rollout.values + advantages(rollout.rewards, rollout.values, ppo.discount, ppo.value_gae)
    if ppo.normalise:
        of_actions = advantage[rollout.acted]
        mean = team.mean(of_actions)
        std = team.variance(of_actions).sqrt()
        advantage = (advantage - mean) / (std + TINY)
    return advantage, targets


def clipped_loss(log_probs: Tensor, old_log_probs: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """-L_CLIP = -mean(min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A)), where ratio = pi / pi_old.

    Args:
        log_probs: ln pi of each action, under the policy as it is now.
        old_log_probs: ln pi_old, under the policy that took the action.
        advantage: A, for each action.
        clip: Nothing more is gained once an action's probability has moved by this share.
    """
    ratio = (log_probs - old_log_probs).exp()
    unclipped = ratio * advantage
    clipped = ratio.clamp(1 - clip, 1 + clip) * advantage
    return -torch.minimum(unclipped, clipped).mean()


def total_loss(
    policy: Policy, rollout: Rollout, advantage: Tensor, targets: Tensor, ppo: PPO, team: Team = ALONE
) -> tuple[Tensor, dict[str, Tensor]]:
    """-L_total on one minibatch, where L_total = L_CLIP - c1 L_VF + c2 H and L_VF = mean((V - target)^2).

    L_CLIP and the entropy H leave out the steps whose action was ignored. L_VF covers every step.

    Args:
        policy: The policy as it is now.
        rollout: The minibatch's episodes.
        advantage: Their advantages (B, T), from `estimate`.
        targets: Their value targets (B, T), likewise.
        ppo: Gives `clip`, c1 (`value_weight`) and c2 (`entropy_weight`).
        team: The processes that share the minibatch. Their losses sum to the loss on all of it.

    Returns:
        The loss to minimise, and its diagnostics by name.
    """
    with torch.autocast("cpu", enabled=ppo.bfloat16 and cpu_has_bfloat16()):
        decision = policy(rollout.features)
    acted = rollout.acted
    log_probs = decision.log_prob(rollout.actions)[acted]  # (actions,)
    old_log_probs = rollout.log_probs[acted]
    squared_errors = (decision.value - targets).square()  # (B, T)
    entropy = decision.entropy()[acted]

    surrogate_loss = clipped_loss(log_probs, old_log_probs, advantage[acted], ppo.clip)
    policy_loss = team.share(log_probs) * (surrogate_loss - ppo.entropy_weight * entropy.mean())
    value_loss = team.share(squared_errors) * ppo.value_weight * squared_errors.mean()

    with torch.no_grad():
        log_ratio = log_probs - old_log_probs
        change = log_ratio.expm1()  # ratio - 1
        diagnostics = {
            "approx_kl": team.mean(change - log_ratio),  # estimates KL(pi_old || pi), with no term below 0
            "clip_fraction": team.mean((change.abs() > ppo.clip).float()),
            "entropy": team.mean(entropy),
            "value_loss": team.mean(squared_errors),
        }
    return policy_loss + value_loss, diagnostics


def update(
    policy: Policy, optimizer: torch.optim.Optimizer, rollout: Rollout, ppo: PPO, team: Team = ALONE
) -> dict[str, float]:
    """Improve a policy on one rollout: `estimate` once, then descend `total_loss` for some epochs.

    Args:
        policy: The policy that played the rollout. It is changed in place.
        optimizer: An optimiser of its parameters.
        rollout: The episodes, from `collect`.
        ppo: The settings.
        team: The processes that take these steps together, each with its own rollout.

    Returns:
        The last epoch's mean approx_kl, clip_fraction, entropy and value_loss, and explained_variance:
        the share of the targets' variance that the rollout's values had predicted.
    """
    advantage, targets = estimate(rollout, ppo, team)
    unexplained = team.variance(targets - rollout.values) / team.variance(targets).clamp_min(TINY)

    policy.train()
    log = []
    for _ in range(ppo.epochs):
        # A minibatch holds whole episodes, since a policy may attend to earlier steps.
        for rows in torch.randperm(len(targets)).tensor_split(ppo.minibatches):
            minibatch = rollout.select(rows)
            loss, diagnostics = total_loss(policy, minibatch, advantage[rows], targets[rows], ppo, team)
            optimizer.zero_grad()
            loss.backward()
            team.add_gradients(policy)
            torch.nn.utils.clip_grad_norm_(policy.parameters(), ppo.max_grad_norm)
            optimizer.step()
            diagnostics["explained_variance"] = 1 - unexplained
            log.append(diagnostics)
    policy.eval()
    return _means(log[-ppo.minibatches :])


def _means(rows: list[dict[str, Tensor]]) -> dict[str, float]:
    """The mean over `rows` of each named number."""
    table = torch.stack([torch.stack(list(row.values())) for row in rows])  # (rows, names)
    return dict(zip(rows[0], table.mean(0).tolist()))
