"""Training a policy: the task that it plays, and the loop, with early stopping and checkpoints."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy import pandas as pd

from wmlib._plumbing.checkpoints import Run, describe
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import checksum
from wmlib.keys import Key
from wmlib.placement.carriers import Carrier
from wmlib.placement.mdp import Environment, Episode, Goal, Placement, State
from wmlib.placement.policy import Decision, Policy
from wmlib.placement.ppo import PPO, Rollout, returns, update
from wmlib.placement.replay import Live, Source
from wmlib.placement.reward import Reward
from wmlib.placement.team import ALONE, Team
from wmlib.writer import random_seeds, seeded
lazy from wmlib._plumbing.digests import editions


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


def summarise(episode: Episode, rewards: Tensor, team: Team = ALONE) -> dict[str, float]:
    """A batch's means: reward and KL are for a whole text."""
    parts = {"reward": rewards.sum(1), "detected": episode.detected, "kl": episode.kl.sum(1)}
    parts |= {"density": episode.placed, "strength": episode.strengths[episode.placed > 0]}
    return {name: float(team.mean(values).nan_to_num()) for name, values in parts.items()}


def _since_best(history: list[dict[str, float]]) -> int:
    """Iterations since the best validation reward."""
    scores = [row.get("validation", -torch.inf) for row in history]
    return len(scores) - 1 - scores.index(max(scores)) if any("validation" in row for row in history) else 0


def _editions(policy: Policy, task: Task) -> dict[str, str]:
    """What a checkpoint must pin beyond the parts' names: the reader's own code, and a live source's prompts."""
    parts = {
        "policy": type(policy),
        "features": policy.features,
        "reward": task.reward,
        "carrier": task.carrier,
    }
    found = {f"{name}'s {what}": one for name, part in parts.items() for what, one in editions(part).items()}
    if isinstance(task.source, Live):
        found["prompts"] = checksum({}, repr(task.source.prompts))
    return found


def train(
    policy: Policy,
    task: Task,
    ppo: PPO = PPO(),  # noqa: B008 (it is frozen)
    *,
    seed: int = 0,
    validation: Task | None = None,
    checkpoint: str | Path | None = None,
    minutes: float = torch.inf,
    accelerator: Any = None,
) -> pd.DataFrame:
    """Train `policy` in place, and return a row of diagnostics for each iteration.

    Training ends after `ppo.iterations`, after `minutes`, or when the reward on `validation` (by default,
    fixed episodes of `task`) has not improved for `ppo.patience` iterations. If `checkpoint` exists, the run
    goes on from it, to the same result as if it had never stopped. Given an `accelerate.Accelerator`, its
    processes share each iteration's episodes, and all end with the same policy.
    """
    team, parts = Team(accelerator), {"policy": policy, "features": policy.features, **vars(task)}
    episodes = len(range(team.rank, ppo.episodes, team.size))
    if ppo.episodes // team.size < ppo.minibatches:
        raise ValueError(
            f"{team.size} processes need {team.size * ppo.minibatches} episodes, not {ppo.episodes}"
        )
    for weight in policy.parameters():
        weight.data = team.first(weight.data)
    settings = {name: describe(part) for name, part in parts.items()} | asdict(ppo) | {"seed": seed}
    run = Run(policy, ppo.learning_rate, settings, checkpoint, _editions(policy, task) if checkpoint else {})
    policy.carrier = task.carrier.kind

    first = len(run.history)
    for done in progress(range(first, ppo.iterations), desc="training", unit="iteration"):
        late = team.first(torch.tensor(run.seconds)) > 60 * minutes
        if late or _since_best(run.history) >= (ppo.patience or torch.inf):
            break
        run.optimizer.param_groups[0]["lr"] = ppo.learning_rate * (1 - ppo.anneal * done / ppo.iterations)
        with seeded(seed, done * team.size + team.rank):
            rollout, episode = collect(policy, task, episodes)
            run.unit = (
                run.unit or float(team.mean(returns(rollout.rewards, ppo.discount).square()).sqrt()) or 1.0
            )
            scaled = rollout._replace(rewards=rollout.rewards / run.unit)
            row = summarise(episode, rollout.rewards, team) | update(policy, run.optimizer, scaled, ppo, team)
        if ppo.patience and (done + 1) % ppo.validate_every == 0:
            with seeded(seed, -1 - team.rank):
                row["validation"] = float(
                    team.mean(collect(policy, validation or task, episodes)[0].rewards.sum(1))
                )
            if all(row["validation"] > earlier.get("validation", -torch.inf) for earlier in run.history):
                run.best = {name: weight.clone() for name, weight in policy.state_dict().items()}
        run.record(row)
        if checkpoint and done == first:  # values that training itself changes, such as a log, are no edit
            run.editions = dict(run.editions.items() & _editions(policy, task).items())
        if team.rank == 0:
            run.save()

    if run.best:
        policy.load_state_dict(run.best)
    return run.table()
