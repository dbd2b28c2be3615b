import json
from pathlib import Path

import numpy as np
import pytest
import torch

import wmlib
from experiments.spans import REFORMATTINGS, quoted, wrapped
from wmlib.corpora import python_docs
from wmlib.evaluation.attacks import invisible_characters
from wmlib.evaluation.metrics import above_alpha
from wmlib.schemes.search import best_window, sharpen
from wmlib.stats import Normal

MARK, HUMAN = wmlib.scheme("guided", "k", edits=0.2), python_docs(1500)
STORED = Path(__file__).parent / "stored"


def test_the_correction_counts_every_window():
    scores = np.r_[np.zeros(8), np.ones(32)]  # lengths 32 and 40; the first starts at 0, 4 and 8
    p_value, start, end = best_window(scores, np.ones(40, bool), Normal())
    assert (start, end) == (8, 40) and p_value == pytest.approx(Normal().p_value(32, 32) * 3 * 2)


def test_edges_are_sharpened_to_the_run():
    assert sharpen(np.r_[np.zeros(50), np.ones(30), np.zeros(50)], 56, 88) == (50, 80)


def test_the_search_holds_its_false_positive_rate():
    rng, counted = np.random.default_rng(0), np.ones(600, bool)
    p_values = np.array([best_window(rng.normal(size=600), counted, Normal())[0] for _ in range(500)])
    assert not above_alpha((p_values <= 0.05).sum(), 500, 0.05)


@pytest.fixture(scope="module")
def marked(prompts):
    """Two marked texts, in float32 so that they are the same on every CPU."""
    gpt2 = wmlib.load_model(dtype=torch.float32)
    return [one.text for one in MARK.generate(gpt2, prompts[:2], new_tokens=128, seed=0, stop_at_eos=False)]


def test_a_passage_is_found_where_the_whole_text_hides_it(marked):
    before = invisible_characters(HUMAN[0].replace(". ", ".\r\n"))[0]  # offsets are into the text as given
    document = before + marked[0] + " " + " ".join(HUMAN[1:5])
    assert not MARK.detect(document, search=False)[0].detected
    for search in (MARK.detect, MARK.locate):
        found, absent = search([document, HUMAN[0]])
        assert found.detected and not absent.detected
        assert (found.start, found.end) == pytest.approx((len(before), len(before + marked[0])), abs=200)
    (empty,) = MARK.locate("")
    assert (empty.p_value, empty.start, empty.end, empty.passages) == (1, 0, 0, ())


def test_locate_gives_every_passage_in_order(marked):
    document = f"{HUMAN[0]}{marked[0]} {HUMAN[1]}{marked[1]} {HUMAN[2]}"
    starts = [passage.start for passage in MARK.locate(document)[0].passages]
    assert starts == pytest.approx([*map(document.index, marked)], abs=200)


@pytest.mark.parametrize("form", REFORMATTINGS)
def test_a_reformatted_text_is_found_with_its_key_alone(marked, form):
    text = REFORMATTINGS[form]("".join(marked))
    (hit,), (whole,) = MARK.detect(text), MARK.detect(text, search=False)
    assert hit.detected and (whole.detected or hit.undone or hit.start is not None)
    assert not MARK.with_key("another").detect(text)[0].detected


def test_a_message_is_read_through_reformatting():
    stored = json.loads((STORED / "texts.json").read_text())["trellis"]
    (hit,) = wmlib.load_scheme(STORED / "trellis.json", "stored").detect(stored["text"].replace(" ", "  "))
    assert (hit.message, hit.undone) == (stored["message"], "spacing")


@pytest.mark.parametrize("name", ["guided", "greenlist", "gumbel"])
def test_all_the_readings_together_hold_alpha(name):
    mark, text = wmlib.scheme(name, "k", alpha=0.1), quoted(wrapped(HUMAN[0][:2000])).upper()
    flagged = sum(mark.with_key(key).detect(text)[0].detected for key in range(300))
    assert flagged > 0 and not above_alpha(flagged, 300, 0.1)


@pytest.mark.parametrize("name", ["guided", "greenlist", "synthid"])
def test_searching_loses_nothing_that_the_whole_text_shows(name):
    mark = wmlib.scheme(name, "k", alpha=0.3)  # at this level, many texts lie near the threshold
    searched, whole = (mark.detect(python_docs(250), search=search) for search in (True, False))
    assert sum(hit.detected for hit in whole) > 10
    assert all(a.detected for a, b in zip(searched, whole) if b.detected)
