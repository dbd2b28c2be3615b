"""Saving and loading settings, a reader's own scheme, and keeping the key out of all of it."""

import copy
import json
import pickle
import shutil

import pandas as pd
import pytest

import wmlib
from wmlib.corpora import python_docs
from wmlib.placement.carriers import Tilt
from wmlib.placement.recipes import WEIGHTS
from wmlib.placement.rules import Always, EveryKth
from wmlib.schemes.multibit.mpac import MPAC

SECRET = "an unmistakable secret"
TEXT = python_docs(60)[0]


class EvenTokens(wmlib.Scheme):
    def __init__(self, secret, modulus=2, **common):
        super().__init__(secret, **common)
        self.modulus = modulus

    def embed(self, writer):
        raise NotImplementedError

    def test(self, tokens):
        return 0.5, len(tokens), float((tokens % self.modulus == 0).sum())


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with a policy, and settings that name it by a relative path. We then leave the folder."""
    (folder := tmp_path / "project").mkdir()
    shutil.copy(WEIGHTS / "robust.safetensors", folder / "mine.safetensors")
    monkeypatch.chdir(folder)
    wmlib.scheme("guided", SECRET, policy="mine.safetensors").save("s.json")
    monkeypatch.chdir(tmp_path)
    return folder


def test_a_relative_path_holds_from_another_folder_and_after_a_move(project):
    assert wmlib.load_scheme("project/s.json", SECRET).settings["policy"] == str(project / "mine.safetensors")
    moved = project.rename(project.with_name("moved"))
    assert wmlib.load_scheme("moved/s.json", SECRET).settings["policy"] == str(moved / "mine.safetensors")


def test_settings_that_hold_only_a_relative_path_find_it_beside_them(project):
    saved = json.loads((project / "s.json").read_text())
    del saved["beside"]
    saved["settings"]["policy"] = "mine.safetensors"
    (project / "s.json").write_text(json.dumps(saved))
    assert wmlib.load_scheme("project/s.json", SECRET).settings["policy"] == str(project / "mine.safetensors")


@pytest.mark.parametrize(("other", "cause"), [(None, "no policy file"), ("light", "was trained for")])
def test_a_lost_or_unfit_policy_stops_the_marking_and_not_the_detecting(project, tiny, other, cause):
    (project / "mine.safetensors").unlink()
    if other:
        shutil.copy(WEIGHTS / f"{other}.safetensors", project / "mine.safetensors")
    mark = wmlib.load_scheme("project/s.json", SECRET)
    assert mark.detect(TEXT) == wmlib.scheme("guided", SECRET).detect(TEXT)
    with pytest.raises(ValueError, match=f"can detect, but not mark: .*{cause}"):
        mark.generate(tiny, "Hello", new_tokens=8)


@pytest.mark.parametrize(
    "make",
    [
        lambda: EvenTokens(SECRET, 3, alpha=0.02),
        lambda: EvenTokens(secret=SECRET, modulus=5),
        lambda: wmlib.Watermark(SECRET, Tilt(3, 0.4), EveryKth(2), context=3),
    ],
)
def test_a_readers_own_scheme_round_trips_without_its_key(make, tmp_path):
    (mark := make()).save(tmp_path / "s.json")
    loaded = wmlib.load_scheme(tmp_path / "s.json", SECRET)
    assert (type(loaded), loaded.alpha, loaded.detect(TEXT)) == (type(mark), mark.alpha, mark.detect(TEXT))
    assert SECRET not in (tmp_path / "s.json").read_text() + repr(vars(mark))


def test_code_is_passed_again_and_an_unknown_class_is_named(tmp_path):
    mark, path = wmlib.Watermark(SECRET, Tilt(), lambda state: 1.0), tmp_path / "s.json"
    mark.save(path)
    assert wmlib.load_scheme(path, SECRET).detect(TEXT) == mark.detect(TEXT)
    assert wmlib.load_scheme(path, SECRET, placement=Always(0.5)).placement == Always(0.5)
    path.write_text(path.read_text().replace("Watermark", "Elsewhere"))
    with pytest.raises(ValueError, match="a class Elsewhere: define or import it"):
        wmlib.load_scheme(path, SECRET)


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        (wmlib.Watermark, {"carrier": Tilt(), "placement": Always()}),
        (MPAC, {"bits": 8, "delta": 4, "gamma": 0.25, "radix": 4, "context": 1}),
    ],
)
def test_detect_and_locate_use_a_subclasss_own_test(base, settings):
    class Sure(base):
        def test(self, tokens):
            return 1e-20, len(tokens), 42.0

    mark = Sure(key=SECRET, **settings)
    assert [(hit.detected, hit.score) for hit in mark.detect(TEXT) + mark.locate(TEXT)] == [(True, 42)] * 2


def test_a_scheme_can_be_copied_but_never_pickled():
    mark = wmlib.scheme("greenlist", SECRET)
    assert copy.deepcopy(mark).detect(TEXT) == mark.detect(TEXT)
    with pytest.raises(TypeError, match="could forge its mark"):
        pickle.dumps(mark)


def test_no_error_shows_a_key_given_in_the_wrong_place(project):
    for call in [
        lambda: wmlib.scheme(SECRET),
        lambda: wmlib.scheme(SECRET, "guided"),
        lambda: wmlib.scheme("guided", [SECRET]),
        lambda: wmlib.scheme("guided", "k", secret=SECRET),
        lambda: wmlib.load_scheme(SECRET),
        lambda: wmlib.load_scheme(SECRET, "project/s.json"),
    ]:
        with pytest.raises((ValueError, TypeError)) as error:
            call()
        assert SECRET not in str(error.value)


@pytest.mark.parametrize("table", [pd.DataFrame({"text": ["a", "b"]}), {"text": ["a", "b"]}])
def test_a_whole_table_is_refused_and_its_column_is_read(table):
    mark = wmlib.scheme("greenlist", SECRET)
    with pytest.raises(TypeError, match="pass one column"):
        mark.detect(table)
    assert len(mark.detect(table["text"])) == 2
