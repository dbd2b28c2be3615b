"""From stored rows to Markdown tables."""

import json
import re
from functools import cache
from typing import Any

import pandas as pd

from experiments.store import DATA
from wmlib.evaluation.metrics import Estimate


@cache
def _stored(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA / f"{name}.csv.gz", low_memory=False)


def rows(name: str) -> pd.DataFrame:
    return _stored(name).copy()


def settings(name: str) -> dict[str, Any]:
    return json.loads((DATA / f"{name}.json").read_text())["settings"]


def cell(estimate: Estimate | None, spec: str) -> str:
    """An estimate whose sample size is given elsewhere. One that was not measured is blank."""
    return re.sub(r", n = \d+", "", format(estimate, spec)) if isinstance(estimate, Estimate) else ""


def table(records: list[dict[str, object]]) -> str:
    frame = pd.DataFrame(records).fillna("")
    lines = [frame.columns, ["---"] * frame.shape[1], *frame.astype(str).to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
