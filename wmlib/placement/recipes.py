"""How each shipped policy is made: its network, its task and its PPO settings.

A task picks evenly from its lengths and goals, so a value that is listed twice is met twice as often.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from wmlib.placement.carriers import Tilt, Tournament
from wmlib.placement.credit import AfterEdits, AwareReward, as_placed
from wmlib.placement.features import PAPER_LENGTH, Features
from wmlib.placement.hidden import Hidden
from wmlib.placement.mdp import Goal
from wmlib.placement.nudge import load_nudge
from wmlib.placement.policy import AttentionPolicy, FeedForwardPolicy, Policy
from wmlib.placement.ppo import PAPER_PPO, PPO
from wmlib.placement.replay import Traces
from wmlib.placement.rereading import EditedCopies
from wmlib.placement.reward import DetectionReward, DualReward
from wmlib.placement.rules import EntropyGate
from wmlib.placement.training import Task

__all__ = ["Recipe", "light", "paper", "paper_as_written", "paper_blind", "paper_carrier", "robust"]

WEIGHTS = Path(__file__).parents[1] / "weights"
GPT2_HIDDEN = WEIGHTS / "hidden-gpt2.safetensors"
PAPER_NUDGE = WEIGHTS / "paper-nudge.safetensors"

LIGHT_CARRIER = Tilt(delta=10.0, gamma=0.4)
LIGHT_ALPHAS = (0.01, 0.01, 0.001, 0.001, 1e-4)
LIGHT_WORTHS = (15, 25, 40, 70, 120)
LIGHT_LENGTHS = (32, 48, 64, 64, 64, 96, 128, 200)

ROBUST_CARRIER = Tournament(layers=16)
ROBUST_ALPHAS = (0.01, 0.001, 0.001, 0.001, 1e-4)
ROBUST_EDITS = (0, 0.04, 0.06, 0.08, 0.1, 0.13, 0.17, 0.22, 0.3)
ROBUST_LENGTHS = (64, 128, 128, 128, 200, 312, 312, 487)
WINDOW = 128  # `robust` keeps every excerpt of this many tokens detectable

BLIND_SCALE = 2500  # what `paper_blind` multiplies the delayed reward by, in episodes of the paper's length
AWARE_SCALE = 0.12  # what `paper` multiplies it by, for each token of an episode
DENSITY_WEIGHT = 0.05  # at the paper's 0.3, marks are fewer and harder, and cost more perplexity
NUDGE_GATE = EntropyGate(2.9, strength=0.5)  # stands in for the policy, which is trained after the nudge
AWARE_PPO = PPO(
    iterations=40, episodes=32, epochs=1, minibatches=8, learning_rate=1e-3, discount=0.0, entropy_weight=0.02
)


class Recipe(NamedTuple):
    """The first arguments of `train`: call `train(*recipe)`."""

    policy: Policy  # not yet trained
    task: Task  # what it will play
    ppo: PPO  # how it will learn


def light(traces: Traces) -> Recipe:
    """Reach the threshold by the last token, for as little KL as possible.

    Args:
        traces: The replay to train on, of at least 200 tokens a text.
    """
    goals = [Goal(alpha=alpha, worth=worth) for alpha, worth in product(LIGHT_ALPHAS, LIGHT_WORTHS)]
    task = Task(traces, LIGHT_CARRIER, DetectionReward(draws=1), LIGHT_LENGTHS, goals)
    policy = FeedForwardPolicy(Features(paper=False, feedback=True))
    return Recipe(policy, task, PPO(iterations=500))


def robust_worth(edits: float) -> float:
    """The nats that a detection is worth to `robust`: 33 / (1 - edits)^6.

    With two tokens of context, (1 - edits)^3 of the scores survive, and KL grows about as the square of the
    push that makes up for the rest. The worth must rise as that cost does, or the policy would give up.

    Args:
        edits: The share of tokens that may be edited.
    """
    return 33 / (1 - edits) ** 6


def robust(traces: Traces) -> Recipe:
    """Stay detectable after edits, in any excerpt and as a whole.

    Args:
        traces: The replay to train on, of at least 487 tokens a text.
    """
    goals = [Goal(alpha, edits, robust_worth(edits)) for alpha, edits in product(ROBUST_ALPHAS, ROBUST_EDITS)]
    reward = DetectionReward(WINDOW, early_endings=0.02, shortfall=0.5)
    task = Task(traces, ROBUST_CARRIER, reward, ROBUST_LENGTHS, goals)
    policy = FeedForwardPolicy(Features(paper=False, feedback=True, window=WINDOW))
    return Recipe(policy, task, PPO(iterations=500, episodes=128, learning_rate=2e-3, value_gae=0.96))


def paper_as_written(traces: Traces, carrier: Hidden | None = None) -> Recipe:
    """The paper's state, network, reward and PPO settings (sections 3.1 and 3.2).

    Its marks fade until hardly any text is detected: the costs are summed over 512 tokens, and the prize is
    at most 0.95.

    Args:
        traces: The replay to train on, recorded with `hidden=True`.
        carrier: The hidden carrier of the model that made the traces. None is GPT-2 small's.
    """
    carrier = carrier or Hidden.load(GPT2_HIDDEN)
    task = Task(traces, carrier, DualReward(traces.embeddings), (PAPER_LENGTH,))
    policy = AttentionPolicy(Features(hidden=traces.hidden.shape[2]))
    return Recipe(policy, task, PAPER_PPO)


def paper_blind(traces: Traces, carrier: Hidden | None = None, length: int = PAPER_LENGTH) -> Recipe:
    """The paper's recipe for a blind detector, with a prize large enough to stop its marks from fading.

    It learns to mark nearly every token: that is what a blind detector wants, and an even share of the prize
    pays every mark. Its total reward falls as it does, so it must not stop early.

    Args:
        traces: The replay to train on, recorded with `hidden=True`.
        carrier: The hidden carrier of the model that made the traces. None is GPT-2 small's.
        length: Tokens in an episode. The delayed reward is scaled in proportion, as the summed costs are.
    """
    policy, task, ppo = paper_as_written(traces, carrier)
    reward = DualReward(traces.embeddings, delayed_scale=BLIND_SCALE * length // PAPER_LENGTH)
    return Recipe(policy, replace(task, reward=reward, lengths=(length,)), replace(ppo, patience=None))


def paper_carrier(layer: int | None = None) -> Hidden:
    """GPT-2 small's hidden carrier, with its last layer's nudge tuned for `NUDGE_GATE`.

    Args:
        layer: The block whose output is nudged, from 1. None is the last.
    """
    return load_nudge(Hidden.load(GPT2_HIDDEN, layer), PAPER_NUDGE)


def paper(
    traces: Traces,
    carrier: Hidden | None = None,
    length: int = PAPER_LENGTH,
    copies: EditedCopies | None = None,
) -> Recipe:
    """The paper's state, network and reward, for its own aware detector. It learns to mark sparsely.

    Each mark's reward already holds all that the mark does, so later rewards are only noise, and the discount
    is 0. The network has a quarter of the paper's width, which a replay of a few hundred texts can train.

    Args:
        traces: The replay to train on, recorded with `hidden=True`.
        carrier: The hidden carrier of the model that made the traces. None is `paper_carrier`.
        length: Tokens in an episode. The delayed reward is scaled in proportion, as the summed costs are.
        copies: Edited copies of the traces, which must then have that `length`. The policy itself weighs them,
            as the detector will. With None, the detector is taken to find every mark.
    """
    features = Features(hidden=traces.hidden.shape[2], hidden_scale=0.2)
    policy = AttentionPolicy(features, width=128)
    weights = as_placed if copies is None else AfterEdits(copies, policy.weights)
    scale = AWARE_SCALE * length
    reward = AwareReward(
        traces.embeddings, density_weight=DENSITY_WEIGHT, delayed_scale=scale, weights=weights
    )
    task = Task(traces, carrier or paper_carrier(), reward, (length,))
    return Recipe(policy, task, AWARE_PPO)
