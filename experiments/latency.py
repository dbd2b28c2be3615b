"""The time that the paper's policy adds to GPT-2 small's, and the memory that it takes. About a minute."""

import gc
from collections.abc import Mapping
from functools import partial

import pandas as pd

import wmlib
from experiments import store
from experiments.timing import take_turns
from wmlib.models.causal import LanguageModel
from wmlib.placement.recipes import WEIGHTS
from wmlib.schemes.base import quietly

SETTINGS = {"texts": 8, "length": 48, "rounds": 6}
LAYERS = (7, 12)  # whose hidden states the policy reads
POLICY_FILES = ("paper", "hidden-gpt2")
BYTES_PER_WEIGHT = 2  # the policy is stored in 16 bits, so the model is counted in 16 too


def seconds(lm: LanguageModel, marks: Mapping[str, wmlib.Scheme], prompts: list[str]) -> pd.DataFrame:
    """The time to continue the prompts: a row for each round, and a column for unmarked text and for each mark."""
    options = {"new_tokens": SETTINGS["length"], "stop_at_eos": False, "seed": 0}
    jobs = {"unmarked": partial(wmlib.generate, lm, **options)}
    for name, mark in marks.items():
        jobs[name] = partial(mark.generate, lm, **options)
    with quietly():
        take_turns(jobs, [prompts])  # to warm up
        timings = take_turns(jobs, [prompts] * SETTINGS["rounds"])
    return pd.DataFrame({name: [timing["seconds"] for timing in timings[name]] for name in jobs})


def memory_share(lm: LanguageModel) -> float:
    """The size of the policy's files, as a share of the model's."""
    policy_bytes = sum((WEIGHTS / f"{name}.safetensors").stat().st_size for name in POLICY_FILES)
    model_weights = sum(weight.numel() for weight in lm.model.base_model.parameters())
    return policy_bytes / (BYTES_PER_WEIGHT * model_weights)


def main() -> None:
    args = store.options(__doc__).parse_args()
    lm = wmlib.load_model()
    marks = {f"layer {n}": wmlib.scheme("guided", store.KEYS[0], preset="paper", layer=n) for n in LAYERS}
    prompts = store.prompts(args, SETTINGS["texts"]).prompts
    gc.disable()  # or a collection's pause would be charged to whichever job it fell in
    rows = seconds(lm, marks, prompts)
    store.save(
        args, "latency", rows, schemes=marks, weights=POLICY_FILES, memory=memory_share(lm), **SETTINGS
    )


if __name__ == "__main__":
    main()
