"""The analysis of where marks go, and the classifier that stands in for PPO."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

import wmlib
from wmlib.evaluation.placements import Placements, contrasts, kinds, ratio
from wmlib.placement.carriers import Tilt
from wmlib.placement.features import Features
from wmlib.placement.replay import Traces
from wmlib.placement.rules import EntropyGate
from wmlib.placement.supervised import learn_classifier
from wmlib.placement.training import Task
from wmlib.results import Steps


def test_kinds_of_step():
    table = kinds(
        [" It", " cost", " Mr", ".", " Lee", " an", "omal", "ies", " of", " late", ".", "\n", "But", " why"]
    )
    found = {name: table.index[table[name]].tolist() for name in table}
    assert found["function"] == [8, 12]
    assert found["content"] == [1, 2, 4, 5, 9]
    assert found["start"] == [12]
    assert found["middle"] == [0, 1, 2, 4, 5, 8, 9, 13]
    assert found["edge"] == [8, 9, 10, 11, 12, 13]
    assert found["inside"] == [0, 1, 2, 3, 4, 5, 6, 7]
    assert found["early"] == [0, 1, 2]
    assert found["late"] == [12, 13]


def test_the_sums_leave_out_two_steps_and_give_an_empty_text_zeros(tiny):
    mark = wmlib.Watermark("k", Tilt(6), lambda state: 0.5, alpha=0.9)
    (text,) = mark.generate(tiny, "Hello", new_tokens=20, stop_at_eos=False, keep_steps=True, seed=0)
    text = replace(text, strengths=[0.0, 0.5] * 10)
    empty = wmlib.Generation("", 0.0, steps=Steps(*(part[:0] for part in text.steps)))
    sums = Placements(tiny.tokenizer)([empty, text])
    assert [sums["early_steps"], sums["early_marks"], sums["early_strength"]] == [[0, 2], [0, 1], [0, 0.5]]
    assert [sums["late_steps"], sums["late_marks"], sums["late_strength"]] == [[0, 4], [0, 2], [0, 1]]


def test_a_ratio_of_ratios():
    rows = pd.DataFrame({"a": [1, 3], "b": [4, 4], "c": [1, 1], "d": [8, 8]})
    assert ratio(rows, "a", "b", "c", "d") == pytest.approx((4, 2, 6, 2))
    assert ratio(rows, "a", "b") == pytest.approx((0.5, 0.25, 0.75, 2))


def test_entropy_explains_all_of_an_entropy_gate_and_none_of_a_clock(gpt2, prompts):
    def found(placement):
        mark = wmlib.Watermark("k", Tilt(6), placement, alpha=0.5)
        texts = mark.generate(gpt2, prompts[:8], new_tokens=60, stop_at_eos=False, keep_steps=True, seed=0)
        return contrasts(pd.DataFrame(Placements(gpt2.tokenizer)(texts))).map(lambda estimate: estimate.value)

    gate = found(EntropyGate(2.0)).loc["function words against content words"]
    assert gate["how often"] == pytest.approx(gate["how often, by entropy"], abs=0.05)
    assert gate["how often"] < 0.95
    clock = found(lambda state: 0.2 if state.step < 30 else 0.6).loc["last fifth against first fifth"]
    assert (clock["how strongly"], clock["how strongly, by entropy"]) == pytest.approx((3, 1), abs=0.15)


def test_the_classifier_learns_to_mark_where_there_is_a_choice(flat_traces):
    probs = flat_traces.probs.clone()
    probs[:, ::2] = torch.eye(64)[0]
    task = Task(Traces(**vars(flat_traces) | {"probs": probs}), Tilt(6), lambda episode: episode.kl)
    placed = task.play(learn_classifier(Features(), task, 1.0, 0.5, episodes=64), 32, seed=0).placed
    assert placed[:, 3::2].mean() > 0.9 and placed[:, 2::2].mean() < 0.1
