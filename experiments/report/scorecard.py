"""The scorecard: every claim of the paper and of the slides, with its verdict."""

from functools import cache

import pandas as pd

from experiments.report import paper_claims, slide_claims
from experiments.report.claims import Verdict
from experiments.report.tables import table

SOURCES = {"The paper": paper_claims.SECTIONS, "The slides": slide_claims.SECTIONS}


@cache
def lines() -> pd.DataFrame:
    return pd.DataFrame(
        {"source": source, "section": section, **line._asdict()}
        for source, sections in SOURCES.items()
        for section, claims in sections.items()
        for line in claims()
    )


def tally() -> str:
    counts = pd.crosstab(lines().source, lines().verdict).reindex(columns=list(Verdict), fill_value=0)
    return table([{"Lines": source, **row.rename(str.capitalize)} for source, row in counts.iterrows()])


def scorecard() -> str:
    return "\n\n".join(
        f"## {source}: {section.lower()}\n\n"
        + table(
            some.iloc[:, 2:]
            .rename(columns=str.capitalize)
            .rename(columns={"Setup": "Set-up"})
            .to_dict("records")
        )
        for (source, section), some in lines().groupby(["source", "section"], sort=False)
    )
