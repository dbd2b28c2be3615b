"""Training a policy: the task that it plays, and the loop, with early stopping and checkpoints."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from wmlib.keys import Key
from wmlib.placement.carriers import Carrier
from wmlib.placement.mdp import Environment, Episode, Goal, Placement, State
from wmlib.placement.policy import Decision, Policy
from wmlib.placement.ppo import PPO, Rollout, returns, update
from wmlib.placement.replay import Source
from wmlib.placement.reward import Reward
from wmlib.progress import progress
from wmlib.storage import load_tensors, save_tensors
from wmlib.writer import random_seeds, seeded


@dataclass(frozen=True)
class Task:
    """What a policy is trained on. Each batch draws a length and a fresh key, and each episode a goal."""

    source: Source
    carrier: Carrier
    reward: Reward
    lengths: Sequence[int] = (64,)
    goals: Sequence[Goal] = (Goal(),)
    context: int = 2
    peek: bool = False  # show the placement this step's scores, which biases even an unbiased carrier

    def environment(self, episodes: int) -> Environment:
        length = self.lengths[int(torch.randint(len(self.lengths), ()))]
        goals = [self.goals[i] for i in torch.randint(len(self.goals), (episodes,)).tolist()]
        writer, key = self.source.writer(episodes, length), Key(int(random_seeds()))
        return Environment(writer, self.carrier, key, context=self.context, goal=goals, peek=self.peek)

    def play(self, placement: Placement, episodes: int, *, seed: int | None = None) -> Episode:
        with seeded(seed):
            return self.environment(episodes).run(placement)


def collect(policy: Policy, task: Task, episodes: int) -> tuple[Rollout, Episode]:
    """Play a batch of episodes with actions sampled from `policy`, and keep what PPO needs."""
    seen = []

    def act(state: State) -> Tensor:
        features = policy.features(state)
        decision = policy.step(features, state)
        action = decision.sample()
        seen.append((features, action, state.markable, *decision))
        return action

    policy.eval()
    episode = task.play(act, episodes)
    features, actions, acted, *parts = (torch.stack(column, 1) for column in zip(*seen))
    rewards, decision = task.reward(episode).float(), Decision(*parts)
    if rewards.shape != actions.shape or not rewards.isfinite().all():
        raise ValueError(
            f"a reward must be finite, with shape (episodes, steps) = {tuple(actions.shape)}; this one has "
            f"shape {tuple(rewards.shape)}. To pay one number an episode, see `at_end` and `spread`"
        )
    return Rollout(features, actions, decision.log_prob(actions), decision.value, acted, rewards), episode


def summarise(episode: Episode, rewards: Tensor) -> dict[str, float]:
    """A batch's means: reward and KL are for a whole text."""
    return {
        "reward": float(rewards.sum(1).mean()),
        "detected": float(episode.detected.mean()),
        "kl": float(episode.kl.sum(1).mean()),
        "density": float(episode.placed.mean()),
        "strength": float(episode.strengths.sum() / episode.placed.sum().clamp_min(1)),
    }


class _Run:
    """All that a training run must remember to go on from where it was."""

    def __init__(self, policy: Policy, ppo: PPO, settings: dict[str, Any]) -> None:
        self.policy, self.settings = policy, settings
        self.optimizer = torch.optim.Adam(policy.parameters(), ppo.learning_rate, fused=True)
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}
        self.unit = (
            0.0  # the size of the first batch's returns: in this unit, any reward suits the value head
        )

    def save(self, path: str | Path) -> None:
        groups = {
            "policy": self.policy.state_dict(),
            "best": self.best,
            **self.optimizer.state_dict()["state"],
        }
        tensors = {
            f"{group}/{name}": value for group, named in groups.items() for name, value in named.items()
        }
        save_tensors(
            path,
            "checkpoint",
            tensors,
            {"settings": self.settings, "history": self.history, "unit": self.unit},
        )

    def load(self, path: str | Path) -> None:
        tensors, info = load_tensors(path, "checkpoint")
        if changed := [name for name, value in self.settings.items() if info["settings"].get(name) != value]:
            raise ValueError(
                f"{path} is from a run with other settings ({', '.join(changed)}): restore them or use a new path"
            )
        groups: dict[str, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            group, _, inner = name.partition("/")
            groups.setdefault(group, {})[inner] = value
        self.policy.load_state_dict(groups.pop("policy"))
        self.best, self.history, self.unit = groups.pop("best", {}), info["history"], info["unit"]
        self.optimizer.load_state_dict(
            self.optimizer.state_dict() | {"state": {int(k): v for k, v in groups.items()}}
        )

    @property
    def best_iteration(self) -> int:
        scores = [row.get("validation", -torch.inf) for row in self.history]
        return scores.index(max(scores)) + 1 if self.best else len(scores)


def _describe(thing: Any) -> str:
    """A description that is the same in the next process: a function's repr holds its address."""
    return getattr(thing, "__qualname__", None) or repr(thing).split(" at 0x")[0]


def train(
    policy: Policy,
    task: Task,
    ppo: PPO = PPO(),  # noqa: B008 (it is frozen)
    *,
    seed: int = 0,
    validation: Task | None = None,
    checkpoint: str | Path | None = None,
    minutes: float = torch.inf,
) -> pd.DataFrame:
    """Train `policy` in place, and return a row of diagnostics for each iteration.

    Training ends after `ppo.iterations`, after `minutes`, or when the reward on `validation` (by default,
    fixed episodes of `task`) has not improved for `ppo.patience` iterations. If `checkpoint` exists, the run
    goes on from it, to the same result as if it had never stopped.
    """
    parts = {"policy": policy, "features": policy.features, **vars(task)}
    run = _Run(
        policy, ppo, {name: _describe(part) for name, part in parts.items()} | asdict(ppo) | {"seed": seed}
    )
    if checkpoint and Path(checkpoint).exists():
        run.load(checkpoint)
    start = time.monotonic() - (run.history[-1]["seconds"] if run.history else 0)

    for done in progress(range(len(run.history), ppo.iterations), desc="training", unit="iteration"):
        if time.monotonic() - start > 60 * minutes or done - run.best_iteration >= (
            ppo.patience or torch.inf
        ):
            break
        run.optimizer.param_groups[0]["lr"] = ppo.learning_rate * (1 - ppo.anneal * done / ppo.iterations)
        with seeded(seed, done):
            rollout, episode = collect(policy, task, ppo.episodes)
            run.unit = run.unit or float(returns(rollout.rewards, ppo.discount).square().mean().sqrt()) or 1.0
            scaled = rollout._replace(rewards=rollout.rewards / run.unit)
            row = summarise(episode, rollout.rewards) | update(policy, run.optimizer, scaled, ppo)
        if ppo.patience and (done + 1) % ppo.validate_every == 0:
            with seeded(seed, -1):
                row["validation"] = float(
                    collect(policy, validation or task, ppo.episodes)[0].rewards.sum(1).mean()
                )
            if all(row["validation"] > earlier.get("validation", -torch.inf) for earlier in run.history):
                run.best = {name: weight.clone() for name, weight in policy.state_dict().items()}
        run.history.append({"iteration": done + 1, **row, "seconds": time.monotonic() - start})
        if checkpoint:
            run.save(checkpoint)

    if run.best:
        policy.load_state_dict(run.best)
    return pd.DataFrame(run.history)
