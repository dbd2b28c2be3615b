"""The paper's comparison under a blind detector, on GPT-2 small and its three kinds of text. About 25 minutes."""

from functools import partial

import pandas as pd

import wmlib
from experiments import store
from experiments.arms import FPR, small_arms, strengths
from wmlib.evaluation.placements import Placements
from wmlib.evaluation.quality import StepwiseOverlap, overlap

SETTINGS = {"lengths": {"news": 312, "dialogue": 156, "stories": 487}, "texts": 100, "judged": 10, "seed": 0}

if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    for domain in SETTINGS["lengths"]:
        parser.add_argument(
            f"--{domain}", default=domain, help="a file or hub:NAME, in place of the starter set"
        )
    args, lm, tables, made = parser.parse_args(), wmlib.load_model(), [], {}
    judge = partial(store.judge_first, SETTINGS["judged"] // 2)
    metrics = [judge, overlap, StepwiseOverlap(lm.tokenizer), Placements(lm.tokenizer)]
    for domain, length in SETTINGS["lengths"].items():
        schemes, corpus = small_arms(length), wmlib.load_corpus(vars(args)[domain], limit=SETTINGS["texts"])
        rows = store.run_in_fifties(lm, schemes, corpus, metrics=metrics, controls=True, new_tokens=length)
        tables.append(rows.assign(domain=domain, detected=rows.p_value <= FPR, id=rows.id.str[:12]))
        made[domain] = {"corpus": corpus.name, **strengths(schemes)}
    weights = ("hidden-gpt2", "robust")
    store.save(args, "domains", pd.concat(tables), weights=weights, model=lm, tuned=made, **SETTINGS)
