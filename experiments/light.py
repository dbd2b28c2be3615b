"""Detection against KL at 64 tokens: `light`, the constant strengths and backward induction. About 15 minutes."""

from itertools import product

import pandas as pd

import wmlib
from experiments import store
from experiments.traces import training_traces
from wmlib.placement.carriers import Tilt
from wmlib.placement.induction import BackwardInduction
from wmlib.placement.mdp import Goal
from wmlib.placement.recipes import LIGHT_CARRIER
from wmlib.placement.rules import Always
from wmlib.placement.training import Task

LENGTH, PROMPTS = 64, 250
BEST_GAMMA = 0.4  # for the constant; `tune_gamma` finds 0.3 to 0.5 alike
# (rule, its setting, alpha, keys). The points next to 97.8% get all four keys.
ARMS = [
    ("ppo", 40, 0.01, 4),
    ("ppo", 25, 0.01, 4),
    ("ppo", 15, 0.01, 4),
    ("constant", 1.45, 0.01, 4),
    ("constant", 1.6, 0.01, 4),
    ("constant", 1.8, 0.01, 4),
    ("constant", 1.1, 0.01, 1),
    ("induction", 120, 0.01, 4),
    ("induction", 12, 0.01, 2),
    ("induction", 9, 0.01, 1),
    ("ppo", 40, 0.001, 2),
    ("constant", 2.0, 0.001, 2),
]


def tune_gamma() -> pd.DataFrame:
    """The constant's detection and KL on a replay of news prompts, over a grid of gamma and delta."""
    traces, rows = training_traces()[0][::3], []
    for gamma, delta in product((0.25, 0.3, 0.35, 0.4, 0.45, 0.5), (1.5, 1.7, 1.9)):
        task = Task(traces, Tilt(delta, gamma), lambda episode: -episode.kl, [LENGTH], [Goal(0.01)])
        for episode in (task.play(Always(), 200, seed=seed) for seed in range(16)):  # a key for each seed
            means = {"detected": float(episode.detected.mean()), "kl": float(episode.kl.sum(1).mean())}
            rows.append({"gamma": gamma, "delta": delta, **means})
    return pd.DataFrame(rows).groupby(["gamma", "delta"], as_index=False).mean()


def make(rule: str, setting: float, alpha: float) -> wmlib.Scheme:
    key = store.KEYS[0]
    if rule == "ppo":
        return wmlib.scheme("guided", key, preset="light", worth=setting, alpha=alpha)
    if rule == "constant":
        return wmlib.scheme("greenlist", key, delta=setting, gamma=BEST_GAMMA, alpha=alpha)
    best = BackwardInduction(
        training_traces()[0].probs[:, :LENGTH], LIGHT_CARRIER, worth=setting, length=LENGTH
    )
    return wmlib.Watermark(key, LIGHT_CARRIER, best, alpha=alpha)


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    store.save(args, "light-gamma", tune_gamma(), new_tokens=LENGTH, episodes=3200)
    lm, corpus, tables, schemes = wmlib.load_model(), store.prompts(args, PROMPTS), [], {}
    for rule, setting, alpha, keys in ARMS:
        label = f"{rule} {setting} at {alpha}"
        schemes[label] = mark = make(rule, setting, alpha)
        for i, key in enumerate(store.KEYS[:keys]):
            table = store.run(
                lm, {label: mark}, corpus, keys=[key], seed=i, new_tokens=LENGTH, batch_size=125
            )
            tables.append(table.assign(rule=rule, setting=setting, alpha=alpha, key=i))
        rows = pd.concat(tables[-keys:])
        print(f"{label}: {rows.detected.mean():.1%} for {rows.kl.mean():.2f} nats", flush=True)
    store.save(
        args, "light", pd.concat(tables), schemes=schemes, weights=("light",), model=lm, new_tokens=LENGTH
    )
