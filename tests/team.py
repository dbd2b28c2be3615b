"""Run by test_team.py, as one of two processes: an update on a fixed batch, then a run that is killed."""

import os
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import save_file

from wmlib.placement.carriers import Tournament
from wmlib.placement.features import Features
from wmlib.placement.policy import FeedForwardPolicy
from wmlib.placement.ppo import PPO, update
from wmlib.placement.replay import Traces
from wmlib.placement.reward import DetectionReward
from wmlib.placement.team import Team
from wmlib.placement.training import Task, collect, train
from wmlib.writer import seeded


def fresh(seed=0):
    with seeded(seed):
        return FeedForwardPolicy(Features(paper=False, feedback=True), width=16)


def task(reward=DetectionReward(draws=1)):  # noqa: B008
    with seeded(0):
        tokens = torch.randint(4, (32, 16))  # with repeats, so that rows act at different numbers of steps
    traces = Traces(
        tokens,
        torch.arange(8).expand(32, 16, 8),
        torch.full((32, 16, 8), 1 / 8),
        torch.zeros(32, 16, 0),
        torch.zeros(0, 0),
    )
    return Task(traces, Tournament(), reward, (12, 16))


def gradient(team):
    policy = fresh()
    with seeded(1):
        rollout = collect(policy, task(), 15)[0]
    share = rollout.select(slice(team.rank, None, team.size))
    ppo = PPO(epochs=1, minibatches=1, entropy_weight=0.01, max_grad_norm=1e9)
    update(policy, torch.optim.SGD(policy.parameters(), 0), share, ppo, team)
    return {name: weight.grad for name, weight in policy.named_parameters()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    accelerator = Accelerator(cpu=True)
    team = Team(accelerator)
    ppo = PPO(iterations=6, episodes=16, minibatches=2)
    calls = []

    def reward(episode):
        calls.append(None)
        if len(calls) == 10:  # the fourth iteration of the second run
            os._exit(0)
        return DetectionReward(draws=1)(episode)

    save_file(gradient(team), folder / f"gradient-{team.rank}")
    for name in ("whole", "killed"):
        policy = fresh(seed=team.rank)  # unlike the other's, until `train` makes them alike
        train(policy, task(reward), ppo, checkpoint=folder / name, accelerator=accelerator)
        save_file(policy.state_dict(), folder / f"{name}-{team.rank}")
