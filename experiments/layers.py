"""The hidden carrier's score gain and KL when it nudges each layer of GPT-2 small. About 3 minutes."""

from dataclasses import replace
from itertools import product

import pandas as pd

import wmlib
from experiments import store
from wmlib.placement.hidden import Hidden
from wmlib.placement.recipes import GPT2_HIDDEN
from wmlib.placement.rules import Always

LENGTH, TEXTS, STRENGTHS = 48, 64, (0.15, 0.35)

if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    lm, hidden, tables = wmlib.load_model(), Hidden.load(GPT2_HIDDEN), []
    for strength, layer in product(STRENGTHS, range(1, len(hidden.projections) + 1)):
        mark = wmlib.Watermark(store.KEYS[0], replace(hidden, layer=layer), Always(strength))
        table = store.run(
            lm, {"hidden": mark}, store.prompts(args, TEXTS), keys=store.KEYS[:2], new_tokens=LENGTH
        )
        tables.append(table.assign(layer=layer, strength=strength))
    settings = {"model": lm, "new_tokens": LENGTH}
    store.save(args, "layers", pd.concat(tables), weights=("hidden-gpt2",), **settings)
