"""The sections on the paper's analysis of placements, and on the runs with a blind detector."""

import pandas as pd

from experiments.arms import INNER
from experiments.paper import POLICY
from experiments.report.tables import cell, rows, table
from wmlib.evaluation.metrics import Estimate, mean, rate
from wmlib.evaluation.placements import contrasts
from wmlib.evaluation.summary import detection, means

TASKS = {"f1": "questions", "f1_with_source": "questions", "summary_rouge2": "articles"}
TASKS |= {"accuracy": "reviews", "accuracy_with_source": "reviews"}


def _arms(data: pd.DataFrame, **labels: str) -> list[dict[str, object]]:
    found, costs = detection(data), means(data, ["score", "kl", "density", "nll_rise"])
    return [
        {
            **labels,
            "Scheme": name,
            "Detected": cell(found.detected[name, "none"], ".0%"),
            "Score (σ)": cell(cost.score, ".1f"),
            "Nats a text": cell(cost.kl, ".0f"),
            "Density": f"{cost.density.value:.2f}",
            "Perplexity rise": cell(cost.nll_rise, "+.1%"),
            "Twins flagged": f"{found.flagged[name, 'none'].value:.0%}",
        }
        for name, cost in costs.iterrows()
    ]


def large() -> str:
    found = detection(rows("large")).detected.drop("none", level="attack")
    attacked = [
        {"Detected after": name}
        | {f"{attack} (n = {e.n})": cell(e, ".0%") for attack, e in found[name].items()}
        for name in found.index.unique("scheme")
    ]
    return f"{table(_arms(rows('large')))}\n\n{table(attacked)}"


def domains() -> str:
    return table(
        [
            row
            for name, data in rows("domains").groupby("domain", sort=False)
            for row in _arms(data, Text=name)
        ]
    )


def task_scores(scheme: str, column: str) -> tuple[pd.Series, pd.Series]:
    """A scheme's scores on one task, and those of the unmarked twins."""
    data = rows("tasks").query("scheme == @scheme and task == @TASKS[@column]").set_index("id")
    return data[data.marked][column], data[~data.marked][column]


def tasks() -> str:
    plain = {column: cell(mean(task_scores(INNER, column)[1]), ".3f") for column in TASKS}
    changes = [
        {"": f"{name}, less that"}
        | {c: cell(mean(pd.Series.sub(*task_scores(name, c))), "+.3f") for c in TASKS}
        for name in rows("tasks").scheme.unique()
    ]
    return table([{"": "unmarked", **plain}, *changes])


def over_seeds(scheme: str, column: str) -> Estimate:
    """An ablation's mean, with the wider of two intervals: over its texts, and over its three runs."""
    data = rows("ablations").query("scheme == @scheme").dropna(subset=column)
    texts = (rate if column == "detected" else mean)(data[column])
    runs = mean(data.groupby("seed")[column].mean())
    low, high = min(texts.low, runs.low), max(texts.high, runs.high)
    return (
        texts._replace(low=max(low, 0), high=min(high, 1))
        if column == "detected"
        else texts._replace(low=low, high=high)
    )


def ablations() -> str:
    data = rows("ablations")
    return table(
        [
            {
                "Policy": name,
                "Detected": cell(over_seeds(name, "detected"), ".0%"),
                "By seed": ", ".join(f"{share:.0%}" for share in some.groupby("seed").detected.mean()),
                "Nats a text, by seed": ", ".join(f"{kl:.1f}" for kl in some.groupby("seed").kl.mean()),
                "Density": f"{some.density.mean():.2f}",
                "Perplexity rise": cell(means(some, ["nll_rise"]).nll_rise.iloc[0], "+.1%"),
            }
            for name, some in data.groupby("scheme", sort=False)
        ]
    )


def placed(name: str, scheme: str) -> pd.DataFrame:
    return rows(name).query("scheme == @scheme and marked and attack == 'none'")


def placements() -> str:
    policies = {"`paper`": placed("paper", POLICY), "Entropy gate": placed("paper", "entropy gate")}
    return table(
        [
            {"Placement": policy, "Ratio": contrast}
            | {name.capitalize(): cell(e, ".2f") for name, e in row.items()}
            for policy, data in policies.items()
            for contrast, row in contrasts(data).iterrows()
        ]
    )
