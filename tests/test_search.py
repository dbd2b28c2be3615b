import numpy as np
import pytest

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation.attacks import invisible_characters
from wmlib.evaluation.metrics import above_alpha
from wmlib.schemes.search import best_window, sharpen
from wmlib.stats import Normal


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


def test_a_passage_is_found_where_the_whole_text_hides_it(gpt2, prompts):
    mark, human = wmlib.scheme("guided", "k", edits=0.2), python_docs(1500)
    (marked,) = mark.generate(gpt2, prompts[0], new_tokens=150, seed=0, stop_at_eos=False)
    before = invisible_characters(human[0].replace(". ", ".\r\n"))[0]  # offsets are into the text as given
    document = before + marked.text + " " + " ".join(human[1:5])
    found, absent, empty = mark.locate([document, human[0], ""])
    assert found.detected and found.p_value < mark.detect(document)[0].p_value / 1000
    assert (found.start, found.end) == pytest.approx((len(before), len(before + marked.text)), abs=200)
    assert not absent.detected and (empty.p_value, empty.start, empty.end) == (1, 0, 0)
