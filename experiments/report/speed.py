"""The sections on speed and scale."""

from experiments.report.tables import rows, settings, table
from wmlib.schemes.catalogue import SCHEMES

TARGET = 2  # times as fast as the fastest peer


def _ratio(times: float) -> str:
    text = f"{times:.1f}" if times < 10 else f"{times:,.0f}"
    return text if times >= TARGET else f"**{text}**"


def peers() -> str:
    records = []
    for (scheme, work), runs in rows("benchmark").groupby(["scheme", "work"], sort=False):
        runs, record = runs.set_index("by"), {"Scheme": f"`{scheme}`", "Work": work}
        for title, column in {"Times as fast": "seconds", "Outside the model": "outside_model"}.items():
            if len(theirs := runs[column].drop("wmlib").dropna()):
                record[title] = f"{_ratio(theirs.min() / runs[column].wmlib)} ({theirs.idxmin()})"
        records.append(record)
    versions = ", ".join(
        f"{name} {v}" for name, v in settings("benchmark")["libraries"].items() if name != "wmlib"
    )
    return f"{table(records)}\n\nThe versions were {versions}."


def speeds() -> str:
    data, records = rows("speeds"), []
    plain = data.query("scheme == 'unmarked'").set_index("size")
    for scheme, runs in data.query("scheme != 'unmarked'").groupby("scheme", sort=False):
        record = {"Scheme": f"`{scheme}`"}
        for run in runs.itertuples():
            title = f"{'Detect' if run.action == 'detect' else 'Mark'}, {run.size}"
            record[title] = (
                f"{run.seconds:.2g} / {run.command:.1f}"
                if run.seconds < 10
                else f"{run.seconds:.0f} / {run.command:.0f}"
            )
        added = runs.query("action == 'generate'").set_index("size").outside_model - plain.outside_model
        shares = (added / plain.seconds)[["short", "long"]].dropna()
        records.append(record | {"The mark's share, short and long": ", ".join(f"{x:.1%}" for x in shares)})
    took = plain.seconds
    return f"{table(records)}\n\nUnmarked generation took {took.short:.1f} s and {took.long:.1f} s."


def scale() -> str:
    records = []
    for scheme in SCHEMES:
        record = {"Scheme": f"`{scheme}`"}
        for unit, pair in rows("scale").query("scheme == @scheme").groupby("unit"):
            small, large = pair.itertuples()
            record[unit.title()] = f"{large.size:,}"
            record[f"For those {unit}"] = (
                f"{large.seconds:.1f} s, ×{large.seconds / small.seconds:.0f}, {large.peak_gb:.1f} GB"
            )
        records.append(record)
    return table(records)
