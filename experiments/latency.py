"""What the `paper` preset adds to GPT-2 small's time, in writing and in detecting. About 4 minutes."""

import gc
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd
import torch

import wmlib
from experiments import store
from experiments.timing import take_turns, timed
from wmlib.corpora import python_docs
from wmlib.models.causal import LanguageModel, shared_model
from wmlib.models.tokenizer import GPT2
from wmlib.placement.mdp import State
from wmlib.placement.recipes import WEIGHTS
from wmlib.schemes.base import quietly

SETTINGS = {"writing": [[1, 128], [16, 128]], "rounds": 3, "detecting": [32, 312], "texts": 10}
BYTES_PER_WEIGHT = 2  # the policy is stored in 16 bits, so the model is counted in 16 too


def seconds(jobs: Mapping[str, Callable[[Any], object]], rounds: list[Any]) -> pd.DataFrame:
    """A row for each round, and a column for each job."""
    timings = take_turns(jobs, rounds)
    return pd.DataFrame({name: [timing["seconds"] for timing in timings[name]] for name in jobs})


def writing(lm: LanguageModel, mark: Any, prompts: list[str], length: int) -> pd.DataFrame:
    """`generate` with and without the mark. The policy's own part is too small to see so, and has a clock too."""
    options = {"new_tokens": length, "stop_at_eos": False, "seed": 0}
    decisions = []

    def clocked(state: State) -> torch.Tensor:
        strengths = []
        decisions.append(timed(lambda: strengths.append(mark.placement(state)))["seconds"])
        return strengths[0]

    watched = mark.with_key(mark.key)
    watched.placement = clocked
    jobs = {
        "plain": partial(wmlib.generate, lm, **options),
        "marked": partial(watched.generate, lm, **options),
    }
    with quietly():
        rows = seconds(jobs, [prompts] * SETTINGS["rounds"])
    policy = torch.tensor(decisions).view(-1, length).sum(1)
    return rows.assign(policy=policy, job="writing", texts=len(prompts), tokens=length)


def detecting(lm: LanguageModel, mark: Any, texts: list[str], length: int) -> pd.DataFrame:
    """`detect`, against the model's own forward pass over the same text."""

    @torch.no_grad()
    def forward(text: str) -> None:
        lm.model(torch.tensor(lm.tokenizer.encode([text])), use_cache=False)

    cut = [lm.tokenizer.decode(tokens[:length]) for tokens in lm.tokenizer.encode(texts)]
    rows = seconds({"plain": forward, "marked": mark.detect}, cut)
    return rows.assign(job="detecting", texts=1, tokens=length)


def memory_share(lm: LanguageModel) -> float:
    """The size of the preset's files, as a share of the model's."""
    preset_bytes = sum((WEIGHTS / f"{name}.safetensors").stat().st_size for name in store.PAPER_WEIGHTS)
    model_weights = sum(weight.numel() for weight in lm.model.base_model.parameters())
    return preset_bytes / (BYTES_PER_WEIGHT * model_weights)


def main() -> None:
    args = store.options(__doc__).parse_args()
    lm = shared_model(GPT2)
    mark = wmlib.scheme("guided", store.KEYS[0], preset="paper")
    prompts = store.prompts(args, 16).prompts
    human = python_docs(max(SETTINGS["detecting"]))[: SETTINGS["texts"]]
    with quietly():
        mark.generate(lm, prompts[:2], new_tokens=8)  # to warm up
    gc.disable()  # or a collection's pause would be charged to whichever job it fell in
    tables = [writing(lm, mark, prompts[:texts], length) for texts, length in SETTINGS["writing"]]
    tables += [detecting(lm, mark, human, length) for length in SETTINGS["detecting"]]
    store.save(
        args, "latency", pd.concat(tables), weights=store.PAPER_WEIGHTS, memory=memory_share(lm), **SETTINGS
    )


if __name__ == "__main__":
    main()
