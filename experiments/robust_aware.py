"""Would the default gain from a placement that is learned for an aware detector? About 10 minutes.

Its tournament leaves perplexity alone, so here a mark is charged its KL. The constant is tuned to spend what
that policy does, and every arm is read both blind and with the model.
"""

from dataclasses import dataclass, replace
from functools import cache, partial

import pandas as pd
import torch
from torch import Tensor

import wmlib
from experiments import store
from experiments.arms import at_equal_kl
from experiments.aware_rows import ALPHA, Entrant, batch_rows
from experiments.traces import NEWS_LENGTH, paper_replays
from wmlib.evaluation.tuning import replayed_kl
from wmlib.models.tokenizer import GPT2
from wmlib.placement import recipes
from wmlib.placement.credit import AfterEdits, AwareReward
from wmlib.placement.features import Features
from wmlib.placement.mdp import Episode, Placement
from wmlib.placement.policy import FeedForwardPolicy, Policy
from wmlib.placement.rereading import Rereading, Weigher
from wmlib.placement.rules import Always
from wmlib.placement.training import Task, train
from wmlib.writer import seeded

LEARNED, CONSTANT, DEFAULT = "learned for the aware detector", "constant", "`robust`"
PPO = replace(recipes.AWARE_PPO, learning_rate=3e-3, entropy_weight=0.005)
SETTINGS = {"texts": 20, "kl_price": 0.1, "ppo": PPO}


@dataclass(frozen=True)
class PayingKL(AwareReward):
    def immediate(self, episode: Episode) -> Tensor:
        return -SETTINGS["kl_price"] * episode.kl


def evenly(text: Rereading) -> Tensor:
    return torch.ones_like(text.chances)


def aware(placement: Placement, weigh: Weigher = evenly, **options: float) -> wmlib.AwareWatermark:
    return wmlib.AwareWatermark("tuning key", recipes.ROBUST_CARRIER, placement, weigh, **options)


@cache
def policy() -> Policy:
    traces, copies = paper_replays()[0]
    with seeded(0):
        network = FeedForwardPolicy(Features())
    scale = recipes.AWARE_SCALE * NEWS_LENGTH
    weights = AfterEdits(copies, network.weights)
    reward = PayingKL(traces.embeddings, density_weight=0, delayed_scale=scale, weights=weights)
    task = Task(traces, recipes.ROBUST_CARRIER, reward, [NEWS_LENGTH])
    train(network, task, PPO, checkpoint=store.CACHE / f"robust-aware-{store.digest(SETTINGS)}.checkpoint")
    return network.eval()


@cache
def made(arm: str) -> tuple[wmlib.AwareWatermark, str]:
    """An arm's scheme, and its settings in words."""
    if arm == DEFAULT:
        default = wmlib.scheme("guided", "unused", alpha=ALPHA)
        goal = vars(default)["goal"]
        return aware(vars(default)["placement"], **vars(goal)), arm
    learned = aware(policy().mean, policy().weights, alpha=ALPHA)
    if arm == LEARNED:
        return learned, arm
    traces = paper_replays()[1].traces
    kl = replayed_kl(learned, traces, NEWS_LENGTH)
    strength = at_equal_kl(lambda strength: aware(Always(strength)), kl, traces, NEWS_LENGTH)
    return aware(Always(strength), alpha=ALPHA), f"{arm}, at strength {strength}"


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    corpus = store.prompts(args, SETTINGS["texts"])
    inputs = store.digest(SETTINGS, store.weights_checksum("robust"))
    entrants = [Entrant(arm, GPT2, partial(made, arm), inputs) for arm in (LEARNED, CONSTANT, DEFAULT)]
    rows = pd.concat(batch_rows(entrant, corpus, 0, judged=0) for entrant in entrants)
    store.save(args, "robust_aware", rows, weights=("robust",), model=GPT2, **SETTINGS)
