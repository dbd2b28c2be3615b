"""The sections on human ratings."""

import pandas as pd

from experiments.report.tables import cell, rows, settings, table
from wmlib.evaluation.metrics import Estimate, rate


def real(source: str, measure: str, *by: str) -> pd.Series:
    data = rows("ratings").query("source == @source and measure == @measure").set_index(list(by))
    return pd.Series(
        [Estimate(*row) for row in data[list(Estimate._fields)].itertuples(index=False)], data.index
    )


def null_studies() -> str:
    tests = {"p": "Rejected: ours", "p_paired_t": "Paired t-test", "p_wilcoxon": "Wilcoxon"}
    about = settings("null_studies")
    records = [
        {"Simulated study": "{}: {} raters, {} items, {} pairs each".format(name, *about["designs"][name])}
        | {label: cell(rate(some[test] < 0.05), ".1%") for test, label in tests.items()}
        | {"Our interval covers": cell(rate(some.covered), ".1%")}
        for name, some in rows("null_studies").groupby("design", sort=False)
    ]
    small, large = about["seconds"].values()
    taken = f"On one core, three scales with their agreement take {small:.1f} s at the paper's size, "
    taken += f"and {large:.1f} s at ten times that."
    return f"{table(records)}\n\n{taken}"


def rouge_and_people() -> str:
    system, item = (
        real("SummEval, expert", level, "scale", "metric")["relevance"] for level in ("system", "item")
    )
    names = [f"R-L {how} {n}" for n in (1, 3, 11) for how in ("case", "stem", "stop")]
    names += [f"R-{name} stem 11" for name in ("1", "2", "3", "4", "9", "S4", "S*", "SU4")]
    records = [
        dict(zip(["Variant", "Words", "References"], name.replace("*", "\\*").split()))
        | {"System level": cell(system[name], ".2f"), "Item level": cell(item[name], ".2f")}
        for name in names
    ]
    system, item = (real("HANNA", level, "scale", "metric")["coherence"] for level in ("system", "item"))
    stories = [
        {
            "HANNA's metric, against coherence": n,
            "System level": cell(system[n], ".2f"),
            "Item level": cell(item[n], ".2f"),
        }
        for n in system.index
    ]
    return f"{table(records)}\n\n{table(stories)}"


def public_ratings() -> str:
    sources = ["SummEval, expert", "SummEval, crowd", "HANNA", "PostMark"]
    agreed = [
        {"Agreement (Krippendorff's α)": name}
        | {s: cell(real(name, "agreement", "scale").get(s), ".2f") for s in ("coherence", "relevance")}
        for name in sources
    ]
    shares = {"Over items": "preferred, by these two raters", "Over raters and items": "preferred"}
    found = {
        label: real("PostMark", measure, "scale", "condition")["overall"] for label, measure in shares.items()
    }
    preferred = [
        {"Marked text preferred, ties as half": name}
        | {label: cell(some[name], ".0%") for label, some in found.items()}
        for name in found["Over items"].index
    ]
    gap = real("HANNA", "difference", "scale")["coherence"]
    closing = (
        f"In HANNA, GPT-2's stories differ from people's by {gap:+.2f} points of coherence, out of five."
    )
    return f"{table(agreed)}\n\n{table(preferred)}\n\n{closing}"
