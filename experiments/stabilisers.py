"""PPO's learning curves on replay with each stabiliser taken away, over three seeds. About 4 minutes."""

from dataclasses import replace

import pandas as pd

from experiments import store
from experiments.traces import training_traces
from wmlib.placement.features import Features
from wmlib.placement.mdp import Goal
from wmlib.placement.policy import FeedForwardPolicy
from wmlib.placement.ppo import PPO
from wmlib.placement.recipes import LIGHT_CARRIER
from wmlib.placement.reward import DetectionReward
from wmlib.placement.training import Task, train
from wmlib.writer import seeded

FULL = PPO(iterations=50, episodes=192, epochs=4)
VARIANTS = {
    "full PPO": FULL,
    "no clipping": replace(FULL, clip=1e6),
    "no GAE": replace(FULL, gae=1.0, value_gae=1.0),
    "no value head": replace(FULL, gae=1.0, value_gae=1.0, value_weight=0.0),
    "no normalising": replace(FULL, normalise=False),
    "no gradient limit": replace(FULL, max_grad_norm=1e6),
    "discount 0.95": replace(FULL, discount=0.95),
}

if __name__ == "__main__":
    args = store.options(__doc__, corpus=False).parse_args()
    task = Task(training_traces()[0], LIGHT_CARRIER, DetectionReward(draws=1), [64], [Goal(0.01, worth=40)])
    tables = []
    for variant, ppo in VARIANTS.items():
        for seed in range(3):
            with seeded(seed):
                policy = FeedForwardPolicy(Features(paper=False, feedback=True))
            checkpoint = store.CACHE / "stabilisers" / f"{variant} {seed}"
            tables.append(
                train(policy, task, ppo, seed=seed, checkpoint=checkpoint).assign(variant=variant, seed=seed)
            )
    store.save(args, "stabilisers", pd.concat(tables), variants=VARIANTS, task=task)
