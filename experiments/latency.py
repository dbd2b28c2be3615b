"""The time that the paper's policy adds to GPT-2 small's, and the memory that it takes. About a minute."""

import timeit
from functools import partial

import pandas as pd

import wmlib
from experiments import store
from wmlib.placement.recipes import WEIGHTS
from wmlib.schemes.base import quietly

SETTINGS = {"texts": 8, "length": 48, "rounds": 6}

if __name__ == "__main__":
    args, lm = store.options(__doc__).parse_args(), wmlib.load_model()
    marks = {f"layer {n}": wmlib.scheme("guided", store.KEYS[0], preset="paper", layer=n) for n in (7, 12)}
    options = {"new_tokens": SETTINGS["length"], "stop_at_eos": False, "seed": 0}
    prompts = store.prompts(args, SETTINGS["texts"]).prompts
    works = {
        name: partial(m.generate, lm, prompts, **options) for name, m in {"unmarked": wmlib, **marks}.items()
    }
    with quietly():
        rounds = [
            {n: timeit.timeit(w, number=1) for n, w in works.items()} for _ in range(SETTINGS["rounds"] + 1)
        ]
    weights = ("paper", "hidden-gpt2")
    stored = sum((WEIGHTS / f"{name}.safetensors").stat().st_size for name in weights)
    share = stored / (
        2 * sum(weight.numel() for weight in lm.model.base_model.parameters())
    )  # both in 16 bits
    store.save(
        args, "latency", pd.DataFrame(rounds[1:]), schemes=marks, weights=weights, memory=share, **SETTINGS
    )
