"""Proximal policy optimisation: advantages, the clipped loss, and one update of a policy."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count, check_number
from wmlib.models._packing import cpu_has_bfloat16
from wmlib.placement.policy import Policy
from wmlib.placement.team import ALONE, Team


@dataclass(frozen=True)
class PPO:
    """PPO's settings. The defaults suit a feed-forward policy on replay; `PAPER_PPO` has the paper's."""

    iterations: int = 200
    episodes: int = 256  # collected in each iteration
    epochs: int = 2  # passes over them
    minibatches: int = 8  # gradient steps in each pass
    learning_rate: float = 3e-3
    anneal: bool = True  # let the learning rate fall linearly to 0
    discount: float = 1.0
    gae: float = 0.8  # 1 uses whole returns; less leans on the value head, for less noise and more bias
    value_gae: float = 0.8  # the same, for the value head's own targets; long episodes need it near 1
    clip: float = 0.2
    value_weight: float = 0.5
    entropy_weight: float = 0.0
    normalise: bool = True  # scale each batch's advantages to mean 0 and variance 1
    max_grad_norm: float = 0.5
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

    features: Tensor  # (B, T, F)
    actions: Tensor  # (B, T) the strength, or 0
    log_probs: Tensor  # (B, T) of those actions, under the policy that took them
    values: Tensor  # (B, T) as that policy estimated them
    acted: Tensor  # (B, T) False where the environment ignored the action
    rewards: Tensor  # (B, T)


def returns(rewards: Tensor, discount: float) -> Tensor:
    """G_t = r_t + discount * G_(t+1), for rewards (B, T)."""
    sums = rewards.clone()
    for t in reversed(range(rewards.shape[1] - 1)):
        sums[:, t] += discount * sums[:, t + 1]
    return sums


def advantages(rewards: Tensor, values: Tensor, discount: float, gae: float) -> Tensor:
    """Generalised advantage estimates (B, T). With gae = 1 they are the paper's G_t - V(s_t)."""
    next_values = torch.cat([values[:, 1:], torch.zeros_like(values[:, :1])], 1)
    errors = rewards + discount * next_values - values
    return returns(errors, discount * gae)


def clipped_loss(log_probs: Tensor, old_log_probs: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """-L_CLIP: nothing more is gained once an action's probability has moved by the share `clip`."""
    ratio = (log_probs - old_log_probs).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage).mean()


def update(
    policy: Policy, optimizer: torch.optim.Optimizer, rollout: Rollout, ppo: PPO, team: Team = ALONE
) -> dict[str, float]:
    """Maximise L_CLIP - c1 L_VF + c2 H over the team's rollouts. Returns the last epoch's diagnostics."""
    advantage = advantages(rollout.rewards, rollout.values, ppo.discount, ppo.gae)
    targets = rollout.values + advantages(rollout.rewards, rollout.values, ppo.discount, ppo.value_gae)
    explained = 1 - team.variance(targets - rollout.values) / team.variance(targets).clamp_min(1e-12)
    if ppo.normalise:
        counted = advantage[rollout.acted]
        advantage = (advantage - team.mean(counted)) / (team.variance(counted).sqrt() + 1e-12)

    policy.train()
    diagnostics = []
    for _ in range(ppo.epochs):
        for rows in torch.randperm(len(targets)).tensor_split(ppo.minibatches):
            with torch.autocast("cpu", enabled=ppo.bfloat16 and cpu_has_bfloat16()):
                decision = policy(rollout.features[rows])
            acted = rollout.acted[rows]
            new, old = decision.log_prob(rollout.actions[rows])[acted], rollout.log_probs[rows][acted]
            errors, entropy = (decision.value - targets[rows]).square(), decision.entropy()[acted]
            acting = (
                clipped_loss(new, old, advantage[rows][acted], ppo.clip) - ppo.entropy_weight * entropy.mean()
            )
            optimizer.zero_grad()
            (team.share(new) * acting + team.share(errors) * ppo.value_weight * errors.mean()).backward()
            team.add_gradients(policy)
            torch.nn.utils.clip_grad_norm_(policy.parameters(), ppo.max_grad_norm)
            optimizer.step()

            moved = new - old
            parts = moved.expm1() - moved, (moved.expm1().abs() > ppo.clip).float(), entropy, errors
            diagnostics.append(torch.stack([*(team.mean(part.detach()) for part in parts), explained]))
    policy.eval()
    means = torch.stack(diagnostics[-ppo.minibatches :]).mean(0).tolist()
    return dict(zip(["approx_kl", "clip_fraction", "entropy", "value_loss", "explained_variance"], means))
