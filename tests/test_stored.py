"""The stored results and the docs must describe today's code."""

import json
import re
from importlib import import_module

import pandas as pd
import pytest

from experiments import report, store

NAMES = sorted(path.stem for path in store.DATA.glob("*.json"))


@pytest.mark.parametrize("name", NAMES)
def test_a_result_was_made_with_the_shipped_weights_and_holds_no_text(name):
    made = about(name)["weights"]
    assert made == {weights: store.weights_checksum(weights) for weights in made}
    rows = pd.read_csv(store.DATA / f"{name}.csv.gz")
    assert len(rows) and not {"text", "prompt"} & set(rows.columns)


PAGES = sorted([*store.ROOT.glob("*.md"), *store.ROOT.glob("docs/*.md")])
MAKERS = {
    name: name
    for name in "ablations domains everything facts latency names paper provenance rewriting spans tasks".split()
}
MAKERS |= {name: name for name in ("aware_false_positives", "paper_large")}
MAKERS |= {"training-paper": "train_paper"}
MAKERS |= {"names-rewriting": "names"}
MAKERS |= {"null_studies": "ratings", "ratings": "ratings", "training-remark": "train_remark"}
MAKERS |= dict.fromkeys(["training-paraphrasers", "training-paraphrasers-advt"], "train_paraphrasers")


def about(name):
    return json.loads((store.DATA / f"{name}.json").read_text())


def as_stored(settings):
    return json.loads(json.dumps(settings, default=repr))


@pytest.mark.parametrize("name", [*MAKERS, "large", "training-large"])
def test_a_result_was_made_with_todays_settings(name):
    today = import_module(f"experiments.{MAKERS.get(name, 'large')}").SETTINGS
    today = as_stored(today if name in MAKERS else {"scale": today["cores"]})
    assert {setting: about(name)["settings"][setting] for setting in today} == today


@pytest.mark.parametrize(("name", "arms"), [("rewriting", "main_arms"), ("everything", "arms")])
def test_a_result_was_made_with_todays_defaults(name, arms):
    today = getattr(import_module(f"experiments.{name}"), arms)()
    assert about(name)["schemes"] == {label: repr(mark) for label, mark in today.items()}


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_a_page_matches_the_rows(page):
    assert report.filled(text := page.read_text()) == text


def test_the_scorecard_matches_the_rows():
    assert (
        pd.read_csv(report.SCORECARD, dtype=str).fillna("").values.tolist()
        == report.scorecard.lines().values.tolist()
    )


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples(page)), names)
    assert "wmlib" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_file_that_a_page_names_exists(page):
    folders = [store.ROOT / name for name in ("wmlib", "experiments", "tests")]
    files = [path for folder in folders for path in folder.rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py)`", page.read_text())
    assert [name for name in named if not any(path.match(name) for path in files)] == []
