"""The analysis of ratings, on simulated studies and on public ones. About 2 minutes.

Name a folder with --real to include the public ratings. docs/studies.md says where they are, and their layout.
"""

import json
import timeit
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from experiments import store
from wmlib.corpora import read_text
from wmlib.evaluation import rouges
from wmlib.evaluation.metrics import Estimate
from wmlib.evaluation.study.analysis import agreement, analyse, preference
from wmlib.evaluation.study.correlation import correlations
from wmlib.evaluation.study.design import SCALES
from wmlib.evaluation.study.planning import Spread, simulate

SETTINGS = {
    "studies": 1000,
    "designs": {"the paper's size": [60, 150, 50], "a class": [20, 40, 20]},  # raters, items, pairs a rater
    "spread": Spread(),
    "references": [1, 3, 11],
}


def null_studies() -> Iterator[dict[str, Any]]:
    for (name, size), seed in product(SETTINGS["designs"].items(), range(SETTINGS["studies"])):
        row = analyse(simulate(0, *size, seed=seed)).iloc[0]
        covered = row.difference.low <= 0 <= row.difference.high
        yield {"design": name, "seed": seed, "covered": covered, **row[["p", "p_paired_t", "p_wilcoxon"]]}


def seconds(raters: int, items: int) -> float:
    """To analyse three scales, with the agreement on each."""
    ratings = pd.concat(
        [simulate(0, raters, items, 50, seed=i).assign(scale=s) for i, s in enumerate(SCALES)]
    )
    return timeit.timeit(
        lambda: (analyse(ratings), [agreement(rows) for _, rows in ratings.groupby("scale")]), number=1
    )


def tidy(path: Path, item: str) -> pd.DataFrame:
    """A row for each score. The files give a rating's place among its item's, and not who made it."""
    table = pd.read_csv(path).rename(columns={item: "item", "system": "condition"})
    names = [name for name in ("item", "condition", "rater_type") if name in table]
    return table.drop(columns=["rater_slot", "story_id"], errors="ignore").melt(
        names, var_name="scale", value_name="score"
    )


def rouge_table(path: Path) -> pd.DataFrame:
    """Every variant, for each summary, against the best of its first references."""
    rows = []
    for article in map(json.loads, read_text(path).strip().split("\n")):
        scores: dict[str, dict[str, float]] = {system: {} for system in article["summaries"]}
        for how, (system, summary) in product(rouges.PREPARATIONS, article["summaries"].items()):
            words = rouges.prepared(summary, how)
            each = [rouges.variants(words, rouges.prepared(one, how)) for one in article["references"]]
            for n, name in product(SETTINGS["references"], each[0]):
                scores[system][f"{name} {how} {n}"] = max(found[name] for found in each[:n])
        rows += [{"item": article["id"], "condition": system, **found} for system, found in scores.items()]
    return pd.DataFrame(rows)


def flat(source: str, measure: str, estimates: pd.Series) -> pd.DataFrame:
    table = pd.DataFrame(list(estimates), index=estimates.index, columns=Estimate._fields).reset_index()
    return table.assign(source=source, measure=measure)


def real(folder: Path) -> Iterator[pd.DataFrame]:
    summeval = tidy(folder / "summeval_ratings.csv", "doc_id")
    hanna = tidy(folder / "hanna_ratings.csv", "prompt_id")
    rated = {f"SummEval, {kind}": rows for kind, rows in summeval.groupby("rater_type")} | {"HANNA": hanna}
    for source, ratings in rated.items():
        yield flat(
            source,
            "agreement",
            pd.Series({s: agreement(rows) for s, rows in ratings.groupby("scale")}).rename_axis("scale"),
        )
    yield flat("HANNA", "difference", analyse(hanna, baseline="Human").difference.loc[["GPT-2"]])

    stories = pd.read_csv(folder / "hanna_metrics.csv").query("system != 'Human'").drop(columns="story_id")
    metrics = {
        "SummEval, expert": rouge_table(folder / "summeval_texts.jsonl"),
        "HANNA": stories.rename(columns={"prompt_id": "item", "system": "condition"}),
    }
    for source, table in metrics.items():
        yield from map(partial(flat, source), *zip(*correlations(table, rated[source]).items()))

    choices = pd.read_csv(folder / "postmark_human_preferences.csv").drop(columns="watermarked_position")
    choices = choices.rename(columns={"method": "condition", "prompt_id": "item", "annotator": "rater"})
    choices = choices.melt(["condition", "item", "rater"], var_name="scale", value_name="preferred")
    choices["preferred"] = choices.preferred.map({"watermarked": 1, "tie": 0.5, "unwatermarked": 0})
    for measure, table in {
        "preferred": choices,
        "preferred, by these two raters": choices.drop(columns="rater"),
    }.items():
        yield flat("PostMark", measure, preference(table, ["condition", "scale"]).preferred)
    yield flat(
        "PostMark",
        "agreement",
        pd.Series({s: agreement(rows, "preferred") for s, rows in choices.groupby("scale")}).rename_axis(
            "scale"
        ),
    )


if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    parser.add_argument("--real", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    taken = {"the paper's size": seconds(60, 150), "ten times that": seconds(600, 1500)}
    store.save(args, "null_studies", pd.DataFrame(null_studies()), seconds=taken, **SETTINGS)
    if args.real:
        store.save(args, "ratings", pd.concat(real(args.real)), **SETTINGS)
