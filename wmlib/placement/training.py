"""Training a policy: the task that it plays, the steps of an iteration, and the loop that joins them.

`train` is the paper's loop (section 3.2). Each of its steps is a function here or in `ppo.py`, so a loop of
your own can use them too.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy import pandas as pd

from wmlib.keys import Key
from wmlib.placement._bookkeeping import PolicyRun
from wmlib.placement.carriers import Carrier
from wmlib.placement.mdp import Environment, Episode, Goal, Placement, State
from wmlib.placement.policy import Decision, Policy
from wmlib.placement.ppo import PPO, Rollout, returns, update
from wmlib.placement.replay import Source
from wmlib.placement.reward import Reward
from wmlib.placement.team import ALONE, Team
from wmlib.writer import random_seeds, seeded


@dataclass(frozen=True)
class Task:
    """What a policy is trained on.

    Each batch draws a length and a fresh key, and each episode a goal.
    """

    source: Source  # `Traces` to replay, or a `Live` model
    carrier: Carrier  # how a token is pushed
    reward: Reward  # from an `Episode` to a reward for each step
    lengths: Sequence[int] = (64,)  # the tokens that an episode may have
    goals: Sequence[Goal] = (Goal(),)  # what an episode may be asked to work towards
    context: int = 2  # how many of the tokens before a token seed its score
    peek: bool = False  # show the placement this step's scores, which biases even an unbiased carrier

    def environment(self, episodes: int) -> Environment:
        """A random batch of episodes, before its first step.

        Args:
            episodes: B, how many.
        """
        length = self.lengths[int(torch.randint(len(self.lengths), ()))]
        goals = [self.goals[i] for i in torch.randint(len(self.goals), (episodes,)).tolist()]
        writer = self.source.writer(episodes, length)
        key = Key(int(random_seeds()))
        return Environment(writer, self.carrier, key, context=self.context, goal=goals, peek=self.peek)

    def play(self, placement: Placement, episodes: int, *, seed: int | None = None) -> Episode:
        """A random batch of episodes, played to the end.

        Args:
            placement: Chooses the strengths at each step.
            episodes: B, how many.
            seed: Fixes the episodes. None draws them from torch's generator as it stands.
        """
        with seeded(seed):
            return self.environment(episodes).run(placement)


def anneal(optimizer: torch.optim.Optimizer, ppo: PPO, iteration: int) -> None:
    """Set an iteration's learning rate: learning_rate * (1 - iteration / iterations), if it is to fall.

    Args:
        optimizer: The optimiser to change.
        ppo: Gives `learning_rate`, `iterations` and `anneal`.
        iteration: How many iterations are already done.
    """
    remaining = 1 - iteration / ppo.iterations if ppo.anneal else 1.0
    for group in optimizer.param_groups:
        group["lr"] = ppo.learning_rate * remaining


def collect(policy: Policy, task: Task, episodes: int) -> tuple[Rollout, Episode]:
    """Play a batch of episodes with actions sampled from a policy, and keep what PPO needs.

    Args:
        policy: The policy that acts.
        task: What it plays.
        episodes: B, how many.

    Returns:
        The batch as PPO sees it, and as the reward saw it.
    """
    seen = []

    def act(state: State) -> Tensor:
        features = policy.features(state)
        decision = policy.step(features, state)
        action = decision.sample()
        seen.append((features, action, state.markable, *decision))
        return action

    policy.eval()
    episode = task.play(act, episodes)
    columns = [torch.stack(column, 1) for column in zip(*seen)]  # each (B, T, ...)
    features, actions, acted, logit, a, b, values = columns
    log_probs = Decision(logit, a, b, values).log_prob(actions)

    rewards = task.reward(episode).float()
    if rewards.shape != actions.shape or not rewards.isfinite().all():
        raise ValueError(
            f"a reward must be finite, with shape (episodes, steps) = {tuple(actions.shape)}; this one has "
            f"shape {tuple(rewards.shape)}. To pay one number an episode, see `at_end` and `spread`"
        )
    return Rollout(features, actions, log_probs, values, acted, rewards), episode


def summarise(episode: Episode, rewards: Tensor, team: Team = ALONE) -> dict[str, float]:
    """How a batch went: its mean reward, detected, kl, density and strength.

    Reward and KL are for a whole text. Strength is for the steps that were marked, and 0 if none was.

    Args:
        episode: The batch.
        rewards: What it earned (B, T).
        team: The processes over whose batches the means are taken.
    """
    measures = {
        "reward": rewards.sum(1),
        "detected": episode.detected,
        "kl": episode.kl.sum(1),
        "density": episode.placed,
        "strength": episode.strengths[episode.placed > 0],
    }
    return {name: float(team.mean(values).nan_to_num()) for name, values in measures.items()}


def reward_unit(rollout: Rollout, ppo: PPO, team: Team = ALONE) -> float:
    """The typical size of a rollout's returns, sqrt(mean(G_t^2)), or 1 if they are all 0.

    `train` measures every reward in the first rollout's unit, so that the value head has targets of about 1,
    whatever the reward's scale. The paper has no such step.

    Args:
        rollout: The episodes.
        ppo: Gives `discount`.
        team: The processes over whose rollouts the mean is taken.
    """
    mean_square = team.mean(returns(rollout.rewards, ppo.discount).square())
    return float(mean_square.sqrt()) or 1.0


def validate(policy: Policy, task: Task, episodes: int, seed: int, team: Team = ALONE) -> float:
    """A policy's mean reward for a text, on episodes that are the same at every call.

    Args:
        policy: The policy to judge, which samples its actions as in training.
        task: What it plays.
        episodes: How many this process plays.
        seed: Fixes the episodes.
        team: The processes over whose episodes the mean is taken.
    """
    with seeded(seed, -1 - team.rank):  # training never uses a negative part of the seed
        rollout, _ = collect(policy, task, episodes)
    return float(team.mean(rollout.rewards.sum(1)))


def since_best(history: Sequence[dict[str, float]]) -> int:
    """How many iterations have passed since the best validation reward, or 0 if there is none yet.

    Args:
        history: A row for each iteration. Those that were validated have the key "validation".

    >>> since_best([{"validation": 1.0}, {"validation": 3.0}, {}, {"validation": 3.0}])
    2
    """
    validated = [iteration for iteration, row in enumerate(history) if "validation" in row]
    if not validated:
        return 0
    best = max(validated, key=lambda iteration: history[iteration]["validation"])  # the first, in a tie
    return len(history) - 1 - best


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
    """Train a policy in place by PPO, and return a row of diagnostics for each iteration.

    Args:
        policy: The policy to train.
        task: What it plays.
        ppo: The settings. With `patience`, training stops once that many iterations bring no better
            validation reward, and the policy ends with the weights that did best.
        seed: Fixes the episodes, the actions and the minibatches.
        validation: The task that early stopping goes by. None uses fixed episodes of `task`.
        checkpoint: A file that is saved after each iteration. If it exists, the run goes on from it, to the
            same result as if it had never stopped.
        minutes: Start no iteration after this long, counting the time before a resume.
        accelerator: An `accelerate.Accelerator`, whose processes share each iteration's episodes and all end
            with the same policy.
    """
    team = Team(accelerator)
    episodes = team.portion(ppo.episodes)
    run = PolicyRun(policy, vars(task), ppo, seed, checkpoint, team)
    policy.carrier = task.carrier.kind

    for iteration in run.iterations(minutes):
        if ppo.patience and since_best(run.history) >= ppo.patience:
            break
        anneal(run.optimizer, ppo, iteration)

        # Each iteration has random numbers of its own, so a resumed run draws what an unbroken one would.
        with seeded(seed, iteration * team.size + team.rank):
            rollout, episode = collect(policy, task, episodes)
            row = summarise(episode, rollout.rewards, team)
            if iteration == 0:
                run.unit = reward_unit(rollout, ppo, team)
            row |= update(policy, run.optimizer, rollout.in_units_of(run.unit), ppo, team)

        if ppo.patience and (iteration + 1) % ppo.validate_every == 0:
            row["validation"] = validate(policy, validation or task, episodes, seed, team)
            if since_best([*run.history, row]) == 0:
                run.best = deepcopy(policy.state_dict())
        run.finish_iteration(row)

    if run.best:
        policy.load_state_dict(run.best)
    return run.table()
