"""The paper's downstream tasks on GPT-2 small, marked and unmarked. About 10 minutes.

Each task's rows come from the Hub, unless a JSON Lines file is named. One of articles may have them as `prompt`
and `text`, and their highlights as `summary`.
"""

import json
from itertools import islice
from typing import Any

import datasets
import pandas as pd

import wmlib
from experiments import store
from experiments.arms import FPR, small_arms
from wmlib.corpora import read_text
from wmlib.evaluation.downstream import QuestionAnswering, Sentiment, Summaries

TASKS = {
    "questions": (QuestionAnswering, "rajpurkar/squad_v2", None),
    "articles": (Summaries, "abisee/cnn_dailymail", "3.0.0"),
    "reviews": (Sentiment, "stanfordnlp/sst2", None),
}
SETTINGS = {"sizes": {"questions": 40, "articles": 30, "reviews": 60}, "seed": 0}


def rows_of(name: str, path: str | None) -> list[dict[str, Any]]:
    n = SETTINGS["sizes"][name]
    if path is None:
        return list(islice(datasets.load_dataset(*TASKS[name][1:], split="validation", streaming=True), n))
    rows = [json.loads(line) for line in read_text(path).split("\n") if line.strip()]
    rows = rows[:: max(len(rows) // n, 1)][:n]  # spread over the file, which may be sorted by label
    return [
        {"article": r["prompt"] + r["text"], "highlights": r["summary"]} if "summary" in r else r
        for r in rows
    ]


if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    for name in TASKS:
        parser.add_argument(f"--{name}", metavar="FILE")
    args, lm, tables = parser.parse_args(), wmlib.load_model(), []
    for name, (kind, *_) in TASKS.items():
        task = kind(rows_of(name, vars(args)[name]))
        options = {
            "keys": store.KEYS[:2],
            "controls": True,
            "stop_at_eos": True,
            "new_tokens": task.new_tokens,
        }
        rows = store.run(lm, small_arms(task.new_tokens), task.prompts, metrics=[task], **options)
        tables.append(rows.assign(task=name, detected=rows.p_value <= FPR))
    store.save(args, "tasks", pd.concat(tables), weights=("hidden-gpt2", "robust"), model=lm, **SETTINGS)
