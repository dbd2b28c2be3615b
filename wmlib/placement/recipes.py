"""How each shipped policy is made: its network, its task and its PPO settings."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from wmlib.placement.carriers import Tilt, Tournament
from wmlib.placement.features import Features
from wmlib.placement.hidden import Hidden
from wmlib.placement.mdp import Goal
from wmlib.placement.policy import AttentionPolicy, FeedForwardPolicy, Policy
from wmlib.placement.ppo import PAPER_PPO, PPO
from wmlib.placement.replay import Traces
from wmlib.placement.reward import DetectionReward, DualReward
from wmlib.placement.training import Task

WEIGHTS = Path(__file__).parents[1] / "weights"
GPT2_HIDDEN = WEIGHTS / "hidden-gpt2.safetensors"
LIGHT_CARRIER = Tilt(delta=10.0, gamma=0.4)
ROBUST_CARRIER = Tournament(layers=16)
WINDOW = 128  # `robust` keeps every excerpt of this many tokens detectable
ROBUST_EDITS = (0, 0.04, 0.06, 0.08, 0.1, 0.13, 0.17, 0.22, 0.3)
LIGHT_WORTHS = (15, 25, 40, 70, 120)


class Recipe(NamedTuple):
    """The first arguments of `train`, with an untrained policy."""

    policy: Policy
    task: Task
    ppo: PPO


def light(traces: Traces) -> Recipe:
    """Reach the threshold by the last token, for as little KL as possible."""
    goals = [Goal(*goal) for goal in product([0.01, 0.01, 0.001, 0.001, 1e-4], [0.0], LIGHT_WORTHS)]
    task = Task(traces, LIGHT_CARRIER, DetectionReward(draws=1), (32, 48, 64, 64, 64, 96, 128, 200), goals)
    return Recipe(FeedForwardPolicy(Features(paper=False, feedback=True)), task, PPO(iterations=500))


def robust_worth(edits: float) -> float:
    """What a detection is worth to `robust`. It rises as the nats that it takes do, or the policy would give up."""
    return 33 / (1 - edits) ** 6


def robust(traces: Traces) -> Recipe:
    """Stay detectable after edits, in any excerpt and as a whole."""
    goals = [
        Goal(*goal, worth=robust_worth(goal[1]))
        for goal in product([0.01, 0.001, 0.001, 0.001, 1e-4], ROBUST_EDITS)
    ]
    reward = DetectionReward(WINDOW, early_endings=0.02, shortfall=0.5)
    task = Task(traces, ROBUST_CARRIER, reward, (64, 128, 128, 128, 200, 312, 312, 487), goals)
    policy = FeedForwardPolicy(Features(paper=False, feedback=True, window=WINDOW))
    return Recipe(policy, task, PPO(iterations=500, episodes=128, learning_rate=2e-3, value_gae=0.96))


def paper_as_written(traces: Traces, carrier: Hidden | None = None) -> Recipe:
    """The paper's state, network, reward and PPO settings. Its marks fade until hardly any text is detected."""
    task = Task(traces, carrier or Hidden.load(GPT2_HIDDEN), DualReward(traces.embeddings), (512,))
    return Recipe(AttentionPolicy(Features(hidden=traces.hidden.shape[2])), task, PAPER_PPO)


def paper(traces: Traces, carrier: Hidden | None = None, length: int = 512) -> Recipe:
    """The same with one change, which stops the collapse: the delayed reward is multiplied by 2,500.

    It trains for as long as it is given. Early stopping would keep a policy that has hardly begun to learn:
    the traces reward each mark, so density rises, and the episode's total reward falls with it.
    """
    policy, task, ppo = paper_as_written(traces, carrier)
    # The prize keeps in step with the summed costs.
    reward = DualReward(traces.embeddings, delayed_scale=2500 * length // 512)
    return Recipe(policy, replace(task, reward=reward, lengths=(length,)), replace(ppo, patience=None))
