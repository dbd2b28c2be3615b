import importlib
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
import torch

import wmlib
from wmlib.corpora import Corpus
from wmlib.evaluation import harness
from wmlib.evaluation.attacks import delete_highest, delete_words
from wmlib.evaluation.harness import compare
from wmlib.evaluation.judge import Judge
from wmlib.evaluation.summary import against_twins
from wmlib.sampling import LiveWriter

CORPUS = wmlib.load_corpus("news", limit=6)


@pytest.fixture
def batches(monkeypatch):
    """A list that grows by one whenever a batch is really generated."""
    made, init = [], LiveWriter.__init__
    monkeypatch.setattr(LiveWriter, "__init__", lambda *args: made.append(None) or init(*args))
    return made


@pytest.fixture
def run(tiny, tmp_path):
    def run(mark=None, corpus=CORPUS, lm=tiny, **more):
        settings = {"new_tokens": 12, "batch_size": 3, "cache": tmp_path, "controls": False} | more
        return compare(lm, {"a": mark or wmlib.scheme("guided", "unmistakable")}, corpus, **settings)

    return run


def test_a_row_for_each_scheme_attack_and_text(tiny):
    schemes = {name: wmlib.scheme(name, "k") for name in ("gumbel", "greenlist")}
    attacks = {
        "half": partial(delete_words, rate=0.5),
        "aimed": delete_highest,
        "own": lambda texts: texts,
    }
    table = compare(tiny, schemes, CORPUS, attacks, keys=["x", "y"], new_tokens=20, cache=None)
    assert len(table) == 2 * 6 * 5 and not table.duplicated(["scheme", "attack", "marked", "id"]).any()
    for row in table.itertuples():
        assert row.p_value == schemes[row.scheme].with_key("xy"[row.key]).detect(row.text)[0].p_value
    assert set(table.key) == {0, 1} and (table[~table.marked].kl == 0).all()
    assert table.groupby("attack").changed.mean()[["none", "own", "half"]].tolist() == pytest.approx(
        [0, 0, 0.5], abs=0.05
    )


def test_a_killed_run_resumes_to_the_same_table(run, batches, monkeypatch):
    whole, describe = run(cache=None), harness._Batch.describe

    def die_in_the_second_batch(*args):
        if len(batches) == 4:
            raise KeyboardInterrupt
        return describe(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(harness._Batch, "describe", die_in_the_second_batch)
        run()
    pd.testing.assert_frame_equal(run(), whole)
    assert len(batches) == 4


def test_a_second_run_computes_nothing(run, tmp_path):
    for _ in range(2):
        before = set(tmp_path.iterdir())
        run(attacks={"cut": delete_words}, similarity=lambda a, b: [0.0] * len(a), controls=True)
    assert set(tmp_path.iterdir()) == before


def test_any_changed_setting_is_computed_afresh(run, batches, llama, tmp_path):
    def placed(strength):
        return wmlib.Watermark("k", wmlib.scheme("gumbel", "k").carrier, lambda state: strength)

    changes = [
        {},
        {"mark": wmlib.scheme("guided", "another key")},
        {"mark": wmlib.scheme("guided", "unmistakable", edits=0.2)},
        {"mark": wmlib.scheme("guided", "unmistakable", alpha=0.01)},
        {"mark": placed(0.3)},
        {"mark": placed(0.4)},
        {"corpus": [prompt + " a" for prompt in CORPUS.prompts]},
        {"lm": llama},
        {"seed": 1},
        {"temperature": 0.9},
    ]
    for _ in range(2):
        for change in changes:
            run(**change)
        assert len(batches) == 2 * len(changes)
    assert not any(b"unmistakable" in path.read_bytes() for path in tmp_path.iterdir())


def test_an_edited_attack_and_a_damaged_file_are_recomputed(run, tmp_path):
    assert (
        run(attacks={"mine": lambda texts, seed: [t + " one" for t in texts]}).text.str[-3:] == "one"
    ).sum() == 6
    table = run(attacks={"mine": lambda texts, seed: [t + " two" for t in texts]})
    assert (table.text.str[-3:] == "two").sum() == 6
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert run().text.tolist() == table[table.attack == "none"].text.tolist()


def test_the_cache_is_found_by_another_process(run, tiny, batches, tmp_path):
    code = f"""
import wmlib
from wmlib.evaluation.harness import compare
import torch
lm = wmlib.load_model({tiny.name!r}, device="cpu", dtype=torch.float32)
schemes, corpus = {{"a": wmlib.scheme("guided", "unmistakable")}}, wmlib.load_corpus("news", limit=6)
compare(lm, schemes, corpus, new_tokens=12, batch_size=3, controls=False, cache={str(tmp_path)!r})
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(run()) == 6 and not batches


def test_a_model_that_judges_itself_gives_the_closed_forms(tiny, run):
    judge = Judge(tiny.name)
    (text,) = wmlib.scheme("greenlist", "k", alpha=0.5).generate(
        tiny, "Hello", new_tokens=20, keep_steps=True, seed=0
    )
    scores, tokens = judge([text]), torch.tensor([[15496, *text.tokens]])
    with torch.no_grad():
        assert scores["nll"][0] == pytest.approx(float(tiny.model(tokens, labels=tokens).loss), abs=0.03)
    rise = ((text.steps.p - text.steps.q) * text.steps.p.log()).sum(1).mean()
    assert scores["nll_rise"][0] == pytest.approx(float(rise), abs=0.003)
    table = run(metrics=[judge], controls=True)
    assert (table[~table.marked].nll_rise == 0).all() and (table[table.marked].nll_rise != 0).all()
    pd.testing.assert_frame_equal(run(metrics=[judge], controls=True), table)


def test_an_edit_to_an_imported_module_or_to_what_it_imports_is_recomputed(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for ending, join in [("one", "t + ENDING"), ("two", "t + ENDING"), ("two", "t + ENDING * 2")]:
        (tmp_path / "my_endings.py").write_text(f"ENDING = {ending!r}")
        (tmp_path / "my_attacks.py").write_text(
            f"def attack(texts):\n    from my_endings import ENDING\n    return [{join} for t in texts]"
        )
        for name in ("my_endings", "my_attacks"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        table = run(attacks={"mine": importlib.import_module("my_attacks").attack}).groupby("attack").text
        added = ending * (1 + join.count("2"))
        assert list(table.get_group("mine")) == [text + added for text in table.get_group("none")]


def test_an_edit_to_wmlib_is_recomputed(run, batches, tmp_path, monkeypatch):
    monkeypatch.setattr("wmlib._plumbing.digests.PACKAGE", tmp_path)
    for source, made in [("a = 1", 2), ("a = 1", 2), ("a = 2", 4)]:
        (tmp_path / "module.py").write_text(source)
        run()
        assert len(batches) == made


def test_repeated_ids_keep_each_text_with_its_own_twin(run):
    def length(texts):
        return {"prompt_length": [len(text.prompt) for text in texts]}

    corpus = Corpus("mine", ["7", "7", "7 (2)"], ["a", "bb bb", "ccc ccc ccc"], [])
    table = run(corpus=corpus, metrics=length, controls=True)
    gap = against_twins(table, "prompt_length").prompt_length["a"]
    assert table.id.nunique() == gap.n == 3 and gap.low == gap.high == 0
    with pytest.raises(ValueError, match="two twins have the same"):
        against_twins(pd.concat([table, table]), "prompt_length")


def test_a_lone_key_is_one_key(run):
    pd.testing.assert_frame_equal(run(keys="my secret"), run(keys=["my secret"]))


def test_an_attack_may_use_a_lazy_import(run):
    cell = "lazy from textwrap import dedent\ndef attack(texts):\n    return [dedent(text) for text in texts]"
    exec(cell, names := {"__name__": "__main__"})
    assert not run(attacks={"mine": names["attack"]}).query("attack == 'mine'").text.str.startswith(" ").any()
