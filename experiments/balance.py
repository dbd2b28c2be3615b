"""Balance-Marking against Vanilla-Marking at equal perplexity, and the effect of its buckets and its proxy.

The texts have 100 tokens and carry 10 bits: the authors' 10 tokens a bit. About 10 core-minutes.
"""

from functools import partial

import pandas as pd

import wmlib
from experiments import store

LENGTH, BITS, TEXTS, JUDGED = 100, 10, 40, 10
ARMS = [("vanilla", delta, {"name": "ctwl-vanilla", "context": 2}) for delta in (1, 1.5, 2, 2.5)]
ARMS += [
    ("balance", 1.5, {"name": "ctwl-balance"}),
    ("balance, 4 buckets", 1.5, {"name": "ctwl-balance", "buckets": 4}),
    ("balance, proxy reads 1 token", 1.5, {"name": "ctwl-balance", "window": 1}),
]

if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    lm, corpus, schemes, tables = wmlib.load_model(), store.prompts(args, TEXTS), {}, []
    for label, delta, settings in ARMS:
        mark = schemes[f"{label} {delta}"] = wmlib.scheme(
            key=store.KEYS[0], bits=BITS, delta=delta, **settings
        )
        metrics = [partial(store.judge_first, JUDGED)]
        rows = store.run_in_fifties(lm, {label: mark}, corpus, metrics=metrics, new_tokens=LENGTH)
        tables.append(rows.assign(delta=delta, id=rows.id.str[:12]))
        print(
            label,
            delta,
            rows[["bit_accuracy", "score", "kl", "nll_rise"]].mean().round(3).to_dict(),
            flush=True,
        )
    store.save(args, "balance", pd.concat(tables), schemes=schemes, model=lm, new_tokens=LENGTH)
