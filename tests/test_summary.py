import math

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch

import wmlib
from experiments.peer import TransformersGreenList
from wmlib.display import plot_detection, plot_trade_off
from wmlib.evaluation.harness import compare
from wmlib.evaluation.quality import ReferenceOverlap, sample_diversity, variety
from wmlib.evaluation.summary import against_twins, controls, detection, means, recovery
from wmlib.evaluation.tuning import replayed_kl

TABLE = pd.DataFrame(
    [
        ("none", True, "a", 0.001, 10, 4.0, 3.1),
        ("none", True, "b", 0.3, 30, 6.0, 2.3),
        ("cut", True, "a", 0.6, 10, 4.0, 3.1),
        ("none", False, "a", 0.2, 10, 0.0, 3.0),
        ("none", False, "b", 0.9, 30, 0.0, 2.0),
    ],
    columns=["attack", "marked", "id", "p_value", "tokens", "kl", "nll"],
).assign(scheme="s", detected=lambda table: table.p_value <= 0.01)


def test_detection_by_hand():
    found = detection(TABLE).map(lambda estimate: estimate.value)
    assert found.loc["s", "none"].tolist() == [0.5, 0, 0.75] and found.loc["s", "cut"].tolist() == [0, 0, 0]
    assert detection(TABLE.query("attack == 'none'"), fpr=0.4).tpr.item().value == 0.5
    assert list(detection(TABLE[TABLE.marked])) == ["detected"]


def test_means_count_each_text_once_and_group_by_length():
    assert means(TABLE, ["kl"]).kl.item()[::3] == (5.0, 2)
    assert [kl.value for kl in means(TABLE, ["kl"], [pd.cut(TABLE.tokens, [0, 20, 40])]).kl] == [4, 6]
    assert [kl.n for kl in means(TABLE, ["kl"], "attack").kl] == [2, 1]
    assert against_twins(TABLE, ["nll"]).nll.item().value == pytest.approx(math.expm1(0.2))


def test_a_perfect_score_on_few_texts_keeps_a_wide_interval():
    assert means(TABLE.assign(right=TABLE.marked * 1.0), ["right"]).right.item().low < 0.4
    assert means(TABLE.assign(right=1.0), ["right"]).right.item().low < 0.4
    assert means(TABLE.assign(right=0.0), ["right"]).right.item().high > 0.6


def test_what_is_missing_is_named():
    with pytest.raises(ValueError, match="no column 'rougeL'"):
        means(TABLE, ["rougeL"])
    with pytest.raises(ValueError, match="controls=True"):
        against_twins(TABLE[TABLE.marked], ["nll"])
    with pytest.raises(ValueError, match="no rows of marked text"):
        detection(TABLE[~TABLE.marked])


def test_plots_draw_the_tables_values():
    _, (left, right) = plt.subplots(1, 2)
    assert plot_detection(TABLE, ax=left).lines[0].get_ydata().tolist() == [0.5, 0]
    assert plot_trade_off(TABLE, ax=right).lines[0].get_xydata().tolist() == [[5, 0.5]]
    plt.close()


def test_gumbel_leaves_no_entropy_and_no_mark_leaves_all(tiny):
    schemes, references = {"gumbel": wmlib.scheme("gumbel", "k")}, ReferenceOverlap({"Hi": ["x", "y"]})
    table = compare(tiny, schemes, ["Hi"], metrics=[variety, references], new_tokens=40, cache=None)
    assert table.entropy_kept.tolist() == pytest.approx([2 / 40, 1], abs=0.01)  # two tokens lack a context
    assert (table.rouge2_reference == 0).all()


def test_greedy_samples_have_no_diversity(tiny):
    assert sample_diversity(tiny, None, ["a", "b"], new_tokens=12, temperature=0) == [0, 0]
    assert min(sample_diversity(tiny, wmlib.scheme("guided", "k"), ["a", "b"], new_tokens=12, seed=0)) > 0.9


def test_replayed_kl_has_the_green_lists_closed_form(flat_traces):
    green = 0.5 * math.e / (0.5 * math.e + 0.5)
    each = green * math.log(2 * green) + (1 - green) * math.log(2 - 2 * green)
    mark = wmlib.scheme("greenlist", "k", delta=1, gamma=0.5)
    assert replayed_kl(mark, flat_traces, 42) == pytest.approx(40 * each, rel=0.03)


def test_transformers_watermark_runs_through_the_harness(tiny):
    mark = TransformersGreenList("k", delta=6)
    table = compare(tiny, {"theirs": mark}, ["One", "Two"], new_tokens=40, cache=None)
    assert table.detected.tolist() == table.marked.tolist() == [True, True, False, False]
    assert mark.test(torch.tensor([5])) == (1, 0, 0)


def test_controls_are_the_twins_under_the_same_scheme_and_corpus():
    ours = TABLE.assign(corpus="news")
    table = pd.concat([ours, ours.assign(scheme="t", p_value=1.0), ours.assign(corpus="tales", p_value=1.0)])
    assert controls(table, ours.query("marked and id == 'a'")).p_value.tolist() == [0.2]


def test_recovery_by_hand_leaves_out_controls_and_zero_bit_schemes():
    messages = pd.DataFrame(
        [
            (True, 1.0, True, False),
            (True, 1.0, False, False),
            (True, 0.75, True, True),
            (True, 0.25, False, False),
            (False, 0.5, True, True),
        ],
        columns=["marked", "bit_accuracy", "trusted", "wrong"],
    ).assign(scheme="m", attack="none", bits=4)
    found = recovery(pd.concat([TABLE, messages], ignore_index=True)).map(lambda estimate: estimate.value)
    assert found.to_dict("index") == {
        ("m", "none"): {"match": 0.5, "bit_accuracy": 0.75, "right": 0.25, "wrong": 0.25}
    }
    with pytest.raises(ValueError, match="no scheme in this table carries a message"):
        recovery(TABLE)


def test_only_rises_in_nll_are_reported_as_rises_in_perplexity():
    assert means(TABLE.assign(nll_rise=0.5), "nll_rise").nll_rise.item().value == pytest.approx(
        math.expm1(0.5)
    )
    assert against_twins(TABLE, "kl").kl.item().value == 5
