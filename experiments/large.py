"""The paper's own model under a blind detector: GPT-2 Large writes, and the mark goes in at layer 20.

It learns the hidden carrier, trains a policy, and compares five schemes, in about 70 minutes on one core.
--scale paper trains as the paper does, live, and tests on its three data sets from the Hub. That needs GPUs:

accelerate launch -m experiments.large --scale paper
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from accelerate import Accelerator

import wmlib
from experiments import store
from experiments.arms import FPR, arms, strengths
from experiments.traces import starter_traces
from wmlib.evaluation.attacks import delete_words
from wmlib.evaluation.placements import Placements
from wmlib.evaluation.quality import StepwiseOverlap, overlap
from wmlib.evaluation.rewriting import back_translate, synonyms
from wmlib.models.causal import LanguageModel
from wmlib.placement import recipes
from wmlib.placement.fitting import learn_hidden
from wmlib.placement.hidden import Hidden
from wmlib.placement.policy import Policy
from wmlib.placement.ppo import PAPER_PPO, PPO
from wmlib.placement.replay import Live, Traces
from wmlib.placement.training import train
from wmlib.writer import seeded


class Scale(NamedTuple):
    ppo: PPO
    length: int  # of an episode
    live: bool  # train on the model itself, at `layer`, and not on a replay at the last layer
    texts: int  # for each scheme and data set
    judged: int  # of each batch of 32, those that the judge reads
    model: str = "openai-community/gpt2-large"
    layer: int = 20
    traces: int = 64  # texts of 512 tokens, to learn the carrier from and to replay


SETTINGS = {
    "cores": Scale(replace(PAPER_PPO, iterations=50, episodes=32, patience=None), 312, False, 64, 16),
    "paper": Scale(PAPER_PPO, 512, True, 1000, 32),
}
HUB = {"abisee/cnn_dailymail": 312, "AlekseyKorshuk/persona-chat": 156, "euclaise/writingprompts": 487}
TRAINING_PROMPTS = 5000  # from each data set, after those of the test
ATTACKS = {f"delete {rate:.0%}": partial(delete_words, rate=rate) for rate in (0.22, 0.35)}
ATTACKS |= {"synonyms 20%": partial(store.attack_first, 16, synonyms)}
ATTACKS |= {"German round trip": partial(store.attack_first, 16, back_translate)}


def carrier_for(lm: LanguageModel, traces: Traces, name: str) -> Hidden:
    if not (path := store.CACHE / f"hidden-{name}.safetensors").exists():
        learn_hidden(lm, traces.tokens.reshape(-1, 128)).save(path, model=lm.name)
    return Hidden.load(path)


def trained(
    lm: LanguageModel, scale: Scale, traces: Traces, carrier: Hidden, prompts: list[str], team: Accelerator
) -> tuple[Policy, pd.DataFrame]:
    with seeded(0):
        policy, task, _ = recipes.paper_blind(traces, carrier, scale.length)
    if scale.live:
        task = replace(task, source=Live(lm, prompts), carrier=replace(carrier, layer=scale.layer))
    checkpoint = store.CACHE / f"large-{store.digest(scale._replace(texts=0, judged=0), prompts)}.checkpoint"
    return policy, train(policy, task, scale.ppo, checkpoint=checkpoint, accelerator=team)


def main(argv: list[str] | None = None) -> None:
    parser = store.options(__doc__)
    parser.set_defaults(corpus=None)
    parser.add_argument("--scale", choices=SETTINGS, default="cores")
    parser.add_argument("--model", help="another model of the GPT-2 family")
    for name in ("iterations", "episodes", "length", "texts", "layer", "traces"):
        parser.add_argument(f"--{name}", type=int, help="in place of the scale's own")
    args = parser.parse_args(argv)
    given = {name: value for name, value in vars(args).items() if value is not None}
    scale = SETTINGS[args.scale]._replace(**{name: given[name] for name in Scale._fields if name in given})
    ppo = replace(scale.ppo, **{name: given[name] for name in ("iterations", "episodes") if name in given})
    run(args, scale._replace(ppo=ppo))


def run(args: argparse.Namespace, scale: Scale) -> None:
    team = Accelerator(cpu=not torch.accelerator.is_available())
    lengths = {f"hub:{name}": n for name, n in HUB.items()} if scale.live and not args.corpus else {}
    lengths = lengths or {args.corpus or "news": min(312, scale.length)}
    corpora = [wmlib.load_corpus(name, limit=scale.texts + TRAINING_PROMPTS) for name in lengths]
    with team.main_process_first():
        lm, traces = wmlib.load_model(scale.model), starter_traces(scale.traces, scale.model)
        carrier = carrier_for(lm, traces, f"{Path(scale.model).name}-{scale.traces}")
    prompts = [prompt for corpus in corpora for prompt in corpus.prompts[scale.texts :] if scale.live]
    policy, history = trained(lm, scale, traces, carrier, prompts, team)
    if not team.is_main_process:
        return
    name = "large" if args.scale == "cores" else "large-paper-scale"
    store.save(args, f"training-{name}", history, scale=scale, seed=0)

    tables, tuned = [], {}
    metrics = [
        partial(store.judge_first, scale.judged),
        overlap,
        StepwiseOverlap(lm.tokenizer),
        Placements(lm.tokenizer),
    ]
    for corpus, length in zip(corpora, lengths.values()):
        schemes = arms(carrier, policy, scale.layer, traces, length)
        options = {"metrics": metrics, "controls": True, "keys": store.KEYS[:2], "batch_size": 32}
        tables.append(store.run(lm, schemes, corpus[: scale.texts], ATTACKS, new_tokens=length, **options))
        tuned[corpus.name] = strengths(schemes)
    rows = pd.concat(tables).query("text != @store.SKIPPED")
    rows = rows.assign(detected=rows.p_value <= FPR, id=rows.id.str[:12])
    store.save(args, name, rows, weights=("robust",), scale=scale, tuned=tuned, carrier=carrier, seed=0)


if __name__ == "__main__":
    main()
