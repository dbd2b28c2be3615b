"""`guided` with the paper's preset against every-5th-token on its carrier, at equal KL. About 7 minutes."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq

import wmlib
from experiments import store
from experiments.traces import training_traces
from wmlib.evaluation.judge import Judge
from wmlib.placement.recipes import paper
from wmlib.placement.rules import EveryKth
from wmlib.placement.training import Task

LENGTH, TEXTS, JUDGED, ALPHA = 312, 300, 100, 0.01


def strength_for(kl: float, k: int) -> float:
    """The strength at which marking every k-th token spends `kl` nats, on a replay of news prompts."""
    task = paper(training_traces()[0][::3]).task
    task = Task(task.source, task.carrier, task.reward, [LENGTH])

    def excess(strength: float) -> float:
        return float(task.play(EveryKth(k, strength), 64, seed=0).kl.sum(1).mean()) - kl

    return 1.0 if excess(1.0) < 0 else round(brentq(excess, 0.05, 1.0, xtol=0.004), 2)


def read_every_fifth(mark: Any, rows: pd.DataFrame) -> pd.DataFrame:
    """The baseline's rows again, under a detector that knows which positions were marked. Any edit shifts them."""
    hits, null = [], mark.carrier.null
    for key, tokens in zip(rows.key, mark.encode(list(rows.text))):
        scores, counted = (part[4::5] for part in mark.with_key(store.KEYS[key]).scores(tokens))
        total, n = scores[counted].sum(), counted.sum()
        hits.append((float(null.p_value(total, n)), n, float(null.z(total, n))))
    p_value, n_scored, score = map(np.array, zip(*hits))
    verdicts = {"p_value": p_value, "detected": p_value <= ALPHA, "n_scored": n_scored, "score": score}
    return rows.assign(scheme="every 5th, reading only those", **verdicts)


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    lm, corpus = wmlib.load_model(), store.prompts(args, TEXTS)

    def measure(schemes: dict[str, wmlib.Scheme]) -> pd.DataFrame:
        judged = store.run(lm, schemes, corpus[:JUDGED], metrics=[Judge()], controls=True, new_tokens=LENGTH)
        rest = (
            [store.run(lm, schemes, corpus[JUDGED:], seed=1, new_tokens=LENGTH)]
            if len(corpus) > JUDGED
            else []
        )
        return pd.concat([judged, *rest])

    learned = {"paper": wmlib.scheme("guided", store.KEYS[0], preset="paper", alpha=ALPHA)}
    rows = measure(learned)
    strength = strength_for(rows[rows.marked].kl.mean(), 5)
    fixed = {
        "every 5th": wmlib.scheme("fixed", store.KEYS[0], carrier="hidden", strength=strength, alpha=ALPHA)
    }
    baseline = measure(fixed)
    steady = {
        "k": 1,
        "carrier": "hidden",
        "strength": strength_for(rows[rows.marked].kl.mean(), 1),
        "alpha": ALPHA,
    }
    fixed["constant"] = wmlib.scheme("fixed", store.KEYS[0], **steady)
    constant = store.run(lm, {"constant": fixed["constant"]}, corpus[:JUDGED], new_tokens=LENGTH)
    rows = pd.concat([rows, baseline, read_every_fifth(fixed["every 5th"], baseline), constant])
    weights = ("paper", "hidden-gpt2")
    store.save(
        args, "paper", rows, schemes=learned | fixed, weights=weights, model=lm, judge=Judge().model, layer=12
    )
