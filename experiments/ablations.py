"""The paper's ablations under a blind detector: GPT-2 small, 128 tokens, three seeds. About 35 minutes.

Each is the `paper_blind` recipe with one change. So that a run takes a minute, all have a narrower network and
fewer, larger steps than the paper's.
"""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

import wmlib
from experiments import store
from experiments.arms import FPR, REPLAYED, at_equal_kl
from experiments.traces import starter_traces
from wmlib.placement import recipes
from wmlib.placement.features import Features
from wmlib.placement.mdp import Placement
from wmlib.placement.policy import AttentionPolicy, Policy
from wmlib.placement.ppo import PAPER_PPO
from wmlib.placement.rules import Always
from wmlib.placement.supervised import learn_classifier
from wmlib.placement.training import Task, train
from wmlib.writer import seeded

LENGTH, WIDTH, FULL = 128, 128, "full"
CHANGES: dict[str, dict[str, Any]] = {  # to the network's heads, to its features, or to the reward
    FULL: {},
    "no attention": {"heads": 0},
    "with feedback": {"feedback": True},
    "detection only": {"perplexity_weight": 0, "semantic_weight": 0, "density_weight": 0},
    "quality only": {"delayed_scale": 0},
    "delayed reward / 16": {"delayed_scale": 625 / 16},
    "delayed reward / 4": {"delayed_scale": 625 / 4},
}
PPO = replace(
    PAPER_PPO, iterations=40, episodes=32, epochs=2, minibatches=4, learning_rate=1e-3, patience=None
)
SETTINGS = {
    "length": LENGTH,
    "width": WIDTH,
    "changes": CHANGES,
    "ppo": PPO,
    "seeds": 3,
    "texts": 100,
    "judged": 8,
}


def trained(task: Task, name: str, seed: int) -> tuple[Policy, float]:
    """One ablation's policy, and the seconds that its training took."""
    change = dict(CHANGES[name])
    features = Features(hidden=task.source.hidden.shape[2], feedback=change.pop("feedback", False))
    with seeded(seed):
        policy = AttentionPolicy(features, WIDTH, change.pop("heads", 8))
    task, checkpoint = replace(task, reward=replace(task.reward, **change)), store.digest(name, seed, PPO)
    history = train(policy, task, PPO, seed=seed, checkpoint=store.CACHE / "ablations" / checkpoint)
    return policy.eval(), history.seconds.iloc[-1]


def stand_ins(task: Task, full: Policy, seed: int) -> dict[str, Placement]:
    """A classifier with the full policy's density, and a constant strength, each tuned to that policy's KL."""
    episode = task.play(full.sample, 128, seed=seed)
    classifier = learn_classifier(full.features, task, 0.5, float(episode.placed.mean()), seed=seed)
    makers = {"classifier": lambda strength: replace(classifier, strength=strength), "constant": Always}

    def tuned(make: Any) -> Placement:
        kl = float(episode.kl.sum(1).mean())
        return make(
            at_equal_kl(
                lambda x: wmlib.Watermark("tuning key", task.carrier, make(x)), kl, task.source, LENGTH
            )
        )

    return {name: tuned(make) for name, make in makers.items()}


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    lm, corpus, tables = wmlib.load_model(), store.prompts(args, SETTINGS["texts"]), []
    task = recipes.paper_blind(starter_traces(REPLAYED), length=LENGTH).task
    for seed, name in product(range(SETTINGS["seeds"]), CHANGES):
        policy, seconds = trained(task, name, seed)
        placements = {name: policy.sample} | (stand_ins(task, policy, seed) if name == FULL else {})
        schemes = {
            label: wmlib.Watermark(store.KEYS[seed], task.carrier, p) for label, p in placements.items()
        }
        judge = partial(store.judge_first, SETTINGS["judged"])
        options = {"keys": [store.KEYS[seed]], "batch_size": 100, "seed": seed, "new_tokens": LENGTH}
        rows = store.run(lm, schemes, corpus, metrics=[judge], **options)
        tables.append(
            rows.assign(seed=seed, seconds=seconds, detected=rows.p_value <= FPR, id=rows.id.str[:12])
        )
        print(
            seed,
            f"{seconds:.0f} s",
            tables[-1].groupby("scheme")[["detected", "score", "kl", "density"]].mean(),
            flush=True,
        )
    store.save(args, "ablations", pd.concat(tables), weights=("hidden-gpt2",), model=lm, **SETTINGS)
