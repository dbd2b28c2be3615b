"""The stored results and the docs must describe today's code."""

import json
import re

import pandas as pd
import pytest

from experiments import report, store

NAMES = sorted(path.stem for path in store.DATA.glob("*.json"))


@pytest.mark.parametrize("name", NAMES)
def test_a_result_was_made_with_the_shipped_weights_and_holds_no_text(name):
    about = json.loads((store.DATA / f"{name}.json").read_text(encoding="utf-8"))
    assert about["weights"] == {weights: store.weights_checksum(weights) for weights in about["weights"]}
    rows = pd.read_csv(store.DATA / f"{name}.csv.gz")
    assert len(rows) and not {"text", "prompt"} & set(rows.columns)


def test_the_results_page_matches_the_rows():
    page = report.PAGE.read_text(encoding="utf-8")
    assert report.filled(page) == page


@pytest.mark.parametrize(
    "page", ["README.md", "docs/usage.md", "docs/training.md", "docs/evaluation.md", "docs/messages.md"]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples, names = (
        re.findall(r"```python\n(.*?)```", (store.ROOT / page).read_text(encoding="utf-8"), re.S),
        {},
    )
    exec("\n".join(examples), names)
    assert "wmlib" in names
