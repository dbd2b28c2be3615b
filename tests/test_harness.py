import importlib
import json
import random
import subprocess
import sys
from collections import defaultdict
from functools import partial
from itertools import pairwise

import pandas as pd
import pytest
import torch

import wmlib
from wmlib._plumbing.storage import load_tensors, save_tensors
from wmlib.corpora import Corpus
from wmlib.evaluation import _saved
from wmlib.evaluation.attacks import delete_highest, delete_words
from wmlib.evaluation.batches import (
    FittedAttack,
    attack_batch,
    describe_batch,
    measure_batch,
    read_batch,
    write_batch,
)
from wmlib.evaluation.cache import KIND
from wmlib.evaluation.harness import compare, verdicts
from wmlib.evaluation.judge import Judge
from wmlib.evaluation.quality import overlap, variety
from wmlib.evaluation.summary import against_twins
from wmlib.sampling import LiveWriter
from wmlib.text.splitting import words

CORPUS = wmlib.load_corpus("news", limit=6)
QUERIES = ["One", "Two", "Three"]  # the prompts of a fitted attack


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


@pytest.mark.parametrize(("name", "options"), [("guided", {}), ("mpac", {"bits": 4})])
def test_the_steps_assembled_by_hand_give_the_rows_of_compare(tiny, name, options):
    mark = wmlib.scheme(name, "k", **options)
    attack = partial(delete_words, rate=0.3)
    table = compare(
        tiny,
        {name: mark},
        CORPUS,
        {"cut": attack},
        metrics=[overlap],
        seed=5,
        new_tokens=24,
        batch_size=3,
        cache=None,
    )

    second_batch = CORPUS[3:]
    seed = 5 * 2**31 + 1
    written = write_batch(tiny, mark, second_batch.prompts, seed=seed, new_tokens=24)
    twins = write_batch(tiny, None, second_batch.prompts, seed=seed, new_tokens=24)
    originals = [text.text for text in written]
    sent = [text.message for text in written]
    versions = {
        ("none", True): (written, originals),
        ("cut", True): (written, attack_batch(attack, originals, seed=seed)),
        ("none", False): (twins, [twin.text for twin in twins]),
    }
    groups = table[table.id.isin(second_batch.ids)].groupby(["attack", "marked"])
    for labels, (texts, edited) in versions.items():
        found = verdicts(mark, read_batch(mark, edited), sent)
        by_hand = describe_batch(texts, edited, found, measure_batch(overlap, texts, twins))
        rows = groups.get_group(labels).drop(columns=["scheme", "attack", "marked", "id", "key", "corpus"])
        # A remark such as `problem` has a column only where some row makes it.
        pd.testing.assert_frame_equal(
            rows.reset_index(drop=True).dropna(axis=1, how="all"), by_hand.dropna(axis=1, how="all")
        )


def test_verdicts_by_hand():
    big = 2**63 + 1  # which a float would round
    hits = [
        {"best_guess": big, "message": big},
        {"best_guess": 0b111, "message": 0b111},
        {"best_guess": 0b11, "message": None},
    ]
    table = verdicts(wmlib.scheme("trellis", "k", bits=64), hits, [big, 0b110, 0])
    assert table.message.tolist() == [big, 0b111, None]
    assert table.bit_accuracy.tolist() == [1, 63 / 64, 62 / 64]
    assert table.trusted.tolist() == [True, True, False]
    assert table.wrong.tolist() == [False, True, False]


def test_an_attack_gets_the_seed_and_the_scheme_only_if_it_asks():
    mark = wmlib.scheme("greenlist", "k")

    def passed(attack):
        return attack_batch(attack, ["text"], seed=7, mark=mark)

    assert passed(lambda texts: texts) == ["text"]
    assert passed(lambda texts, seed: [str(seed)]) == ["7"]
    assert passed(lambda texts, mark: [mark.name]) == ["greenlist"]
    assert passed(lambda texts, **options: [str(options)]) == ["{'seed': 7}"]
    with pytest.raises(ValueError, match="one string for each of its 1 texts, not 2"):
        passed(lambda texts: texts * 2)


def forger(log):
    """A `fit` that learns which word follows which, and writes new texts so. It notes what it saw in `log`."""

    def fit(observed):
        with log.open("a") as file:
            print(json.dumps(observed), file=file)
        followers = defaultdict(list)
        for text in observed:
            for word, follower in pairwise(words(text)):
                followers[word].append(follower)

        def forge(texts, seed, mark=None):
            assert mark is None
            rng = random.Random(seed)
            forged = []
            for _ in texts:
                walk = [""]
                for _step in range(40):
                    walk.append(rng.choice(followers.get(walk[-1]) or list(followers)))
                forged.append("".join(walk))
            return forged

        return forge

    return fit


def fits(log):
    """The texts that each call of a `forger` observed."""
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_a_fitted_attack_learns_from_other_texts_under_each_key(run, tmp_path):
    log = tmp_path / "fits.jsonl"
    mark = wmlib.scheme("greenlist", "unused", delta=6)
    settings = {"mark": mark, "keys": ["x", "y"], "new_tokens": 40, "batch_size": 2}
    table = run(attacks={"forge": FittedAttack(QUERIES, forger(log)), "cut": delete_words}, **settings)

    under_x, under_y = fits(log)  # three batches, but two keys
    assert len(under_x) == len(under_y) == len(QUERIES)
    assert set(under_x + under_y).isdisjoint(table.text)
    assert [hit.detected for hit in mark.with_key("x").detect(under_x + under_y)] == [True] * 3 + [False] * 3

    forged = table[table.attack == "forge"]
    assert forged.key.tolist() == [0, 0, 1, 1, 0, 0]
    assert forged.detected.all()
    assert (forged.changed > 0.9).all()
    assert not any(hit.detected for hit in mark.with_key("y").detect(forged[forged.key == 0].text))

    others = table[table.attack != "forge"].reset_index(drop=True)
    pd.testing.assert_frame_equal(others, run(attacks={"cut": delete_words}, cache=None, **settings))


def test_a_fitted_attack_does_not_see_the_random_numbers_of_the_texts_that_it_attacks(run, tmp_path):
    log = tmp_path / "fits.jsonl"
    # An empty prompt is read as the start token, so only the random numbers can tell these texts apart.
    table = run(corpus=[""], attacks={"forge": FittedAttack(["<|endoftext|>"], forger(log))})
    ((observed,),) = fits(log)
    assert observed != table.text[0]


def test_a_fitted_attack_is_fitted_again_only_if_what_it_learns_from_changes(run, tmp_path):
    log = tmp_path / "fits.jsonl"
    attacks = {"forge": FittedAttack(QUERIES, forger(log))}
    first = run(attacks=attacks)
    pd.testing.assert_frame_equal(run(attacks=attacks), first)
    assert len(fits(log)) == 1

    fewer_queries = run(attacks={"forge": FittedAttack(QUERIES[:2], forger(log))})
    assert len(fits(log)) == 2
    assert fewer_queries.text.tolist() != first.text.tolist()

    another_fit = FittedAttack(QUERIES, lambda observed: lambda texts: observed)
    assert run(attacks={"copy": another_fit}).query("attack == 'copy'").text.tolist() == fits(log)[0] * 2


@pytest.mark.parametrize(
    ("queries", "error"),
    [
        ([], "prompts of its own"),
        (["One", CORPUS.prompts[5]], "prompts of its own"),
        (["a " * 300], "too long"),
    ],
)
def test_a_fitted_attack_with_bad_prompts_is_refused_before_any_work(run, batches, queries, error):
    with pytest.raises(ValueError, match=error):
        run(attacks={"mine": FittedAttack(queries, lambda observed: delete_words)})
    assert not batches


def test_a_killed_run_resumes_to_the_same_table(run, batches, monkeypatch):
    whole = run(cache=None)
    assert len(batches) == 2

    def die_in_the_second_batch(*args, **options):
        if len(batches) == 4:
            raise KeyboardInterrupt
        return read_batch(*args, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_saved, "read_batch", die_in_the_second_batch)
        run()
    pd.testing.assert_frame_equal(run(), whole)
    assert len(batches) == 4


EVERY_STEP = {
    "attacks": {"cut": delete_words, "aimed": delete_highest},
    "metrics": [variety, overlap],
    "similarity": lambda originals, edited: [len(b) / len(a) for a, b in zip(originals, edited)],
    "controls": True,
}


def test_a_second_run_computes_nothing_and_gives_the_same_rows(run, tmp_path, monkeypatch):
    def files():
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in tmp_path.iterdir()}

    uncached = run(cache=None, **EVERY_STEP)
    pd.testing.assert_frame_equal(run(**EVERY_STEP), uncached, check_exact=True)
    before = files()
    for step in ("write_batch", "attack_batch", "read_batch", "measure_batch"):
        monkeypatch.delattr(_saved, step)
    pd.testing.assert_frame_equal(run(**EVERY_STEP), uncached, check_exact=True)
    assert files() == before


def test_the_rows_come_from_what_the_files_hold(run, tmp_path):
    first = run()
    for path in list(tmp_path.iterdir()):
        tensors, info = load_tensors(path, KIND)
        for record in info["value"]:
            record["p_value" if "p_value" in record else "kl"] = 0.125
        save_tensors(path, KIND, tensors, info)
    pd.testing.assert_frame_equal(run(), first.assign(p_value=0.125, kl=0.125))


def test_the_cache_holds_the_texts_and_no_form_of_the_key(run, tmp_path):
    table = run(keys=["conspicuous"], **EVERY_STEP)
    files = list(tmp_path.iterdir())
    records = "".join(json.dumps(load_tensors(path, KIND)[1]) for path in files)
    assert all(json.dumps(text) in records for text in table.text)

    everything = b"".join(path.name.encode() + path.read_bytes() for path in files)
    for secret in ("unmistakable", "conspicuous"):  # the scheme's own key, and the one in its place
        key = wmlib.Key(secret)
        stand_in = key.seeds(torch.zeros(1), "digest").item()  # what a digest is given for the key
        assert str(stand_in).encode() not in everything
        for form in (secret.encode(), key._digest, stand_in.to_bytes(8, "little", signed=True)):
            assert form not in everything
            assert form.hex().encode() not in everything


def test_a_cache_in_the_working_folder_tells_two_models_apart(run, llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(cache="").text.tolist() != run(cache="", lm=llama).text.tolist()


def test_any_changed_setting_is_computed_afresh(run, batches, llama):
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
