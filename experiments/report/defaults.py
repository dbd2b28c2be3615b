"""The sections on what the defaults must not get wrong: missed marks, wrong names and changed facts."""

import pandas as pd

from experiments.report.tables import cell, rows, table
from wmlib.evaluation.metrics import above_alpha, rate

ALPHA = 0.001
TRIALS = {
    "Joined": "joined",
    "Interleaved": "interleaved",
    "Padded": "padded",
    "At another size": "another size",
    "Claims one bit off": "near claim",
}
MOST_WRONG = 0.01
LEAST_ENTAILED = 0.5


def _flagged(p_values: pd.Series) -> str:
    count = int((p_values <= ALPHA).sum())
    return f"{count} of {len(p_values)}" + ", **above α**" * above_alpha(count, len(p_values), ALPHA)


def reformatted() -> str:
    data = rows("spans").query("form != 'passage'")
    return table(
        [
            {
                "Text": form.capitalize(),
                "Found by `detect`": cell(rate(some[some.marked].p_value <= ALPHA), ".1%"),
                "With `search=False`": cell(rate(some[some.marked].p_whole <= ALPHA), ".1%"),
                "Human texts flagged": "" if some.marked.all() else _flagged(some[~some.marked].p_value),
            }
            for form, some in data.groupby("form", sort=False)
        ]
    )


def spans() -> str:
    data = rows("spans").query("form == 'passage'")
    marked, human, records = data[data.marked], data[~data.marked], []
    calls = {
        "`detect`": ("p_value", "overlap"),
        "`locate`": ("p_span", "span_overlap"),
        "`detect` with `search=False`": ("p_whole", None),
    }
    for call, (p_value, overlap) in calls.items():
        found = marked[p_value] <= ALPHA
        placed = cell(rate(found & (marked[overlap] >= 0.5)), ".1%") if overlap else ""
        shares = {"Found": cell(rate(found), ".1%"), "Found and placed": placed}
        records.append({"Call": call, **shares, "Human texts flagged": _flagged(human[p_value])})
    return table(records)


def _wrong(tries: pd.DataFrame) -> str:
    counts = f"{tries.wrong.sum()} of {len(tries)}"
    return f"**{counts}**" if tries.wrong.mean() > MOST_WRONG else counts


def wrong_names() -> str:
    records = []
    for scheme, some in pd.concat([rows("names"), rows("names-rewriting")]).groupby("scheme", sort=False):
        by_trial = dict(iter(some.groupby("trial")))
        record = {
            "Scheme": f"`{scheme}`",
            "Clean texts named": f"{by_trial['clean'].named.sum()} of {len(by_trial['clean'])}",
            "True claims verified": by_trial["true claim"].detected.sum(),
        }
        record |= {label: _wrong(by_trial[trial]) for label, trial in TRIALS.items()}
        tries = some[some.trial.isin(TRIALS.values())]
        records.append(record | {"All": cell(rate(tries.wrong), ".1%")})
    return table(records)


def facts() -> str:
    data, records = rows("facts"), []
    sentences, quotations = data.dropna(subset="entailed"), data.dropna(subset="kept")
    control, labels = data.scheme.iloc[-1], rows("facts-labels").set_index("digest").changed

    def record(label: str, some: pd.DataFrame, quoted: pd.DataFrame) -> dict[str, object]:
        return {
            "": label,
            "Changed sentences": len(some),
            "A fact changed, to the entailment model": cell(rate(some.entailed < LEAST_ENTAILED), ".1%"),
            "To the language model": cell(rate(some.digest.map(labels).dropna().astype(bool)), ".1%"),
            "Quotations and code changed": f"{quoted.kept.eq(False).sum()} of {len(quoted)}",
        }

    ours, ours_quoted = (one[one.scheme != control] for one in (sentences, quotations))
    records.append(record("**All five schemes**", ours, ours_quoted))
    for column in ("domain", "scheme"):
        records += [
            record(label, some, ours_quoted[ours_quoted[column] == label])
            for label, some in ours.groupby(column, sort=False)
        ]
    records.append(
        record(f"Control: {control}", *(one[one.scheme == control] for one in (sentences, quotations)))
    )
    return table(records)
