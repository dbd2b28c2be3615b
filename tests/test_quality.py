import math

import pytest
from rouge_score.rouge_scorer import RougeScorer

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation.networks import similarity
from wmlib.evaluation.quality import (
    ROUGES,
    ReferenceOverlap,
    StepwiseOverlap,
    bleu,
    diversity,
    overlap,
    repetition,
    rouge,
)
from wmlib.evaluation.rouges import prepared, variants
from wmlib.evaluation.tuning import tune


def test_rouge_agrees_with_the_stock_scorer_on_english_and_reads_other_scripts():
    a, b = (text.encode("ascii", "ignore").decode() for text in python_docs(60)[:2])
    assert rouge(a, b) == {name: score.fmeasure for name, score in RougeScorer(ROUGES).score(b, a).items()}
    assert rouge("水印是信号", ["nothing alike", "水印是文字"]) == pytest.approx(
        {"rouge1": 0.6, "rouge2": 0.5, "rougeL": 0.6}
    )


def test_bleu_by_hand():
    assert bleu("a b c d e", "a b c d f") == pytest.approx((4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)


def test_free_running_overlap_falls_far_below_stepwise_overlap(gpt2, prompts):
    settings = {"new_tokens": 60, "seed": 0, "keep_steps": True, "stop_at_eos": False}
    marked = wmlib.scheme("greenlist", "k", delta=1.0, alpha=0.5).generate(gpt2, prompts[:6], **settings)
    twins, stepwise = wmlib.generate(gpt2, prompts[:6], **settings), StepwiseOverlap(gpt2.tokenizer)
    assert overlap(twins, twins)["rougeL"] == stepwise(twins)["rougeL_stepwise"] == [1] * 6
    assert sum(overlap(marked, twins)["rougeL"]) / 6 < 0.55
    assert 0.7 < sum(stepwise(marked)["rougeL_stepwise"]) / 6 < 1


def test_diversity_at_its_ends():
    assert diversity(["a b c d"] * 3) == 0 and diversity(["a b c", "d e f"]) == 1


def test_similarity_sees_meaning_and_reads_past_one_window():
    dog, filler = "A dog is running in the park.", "Interest rates rose again. " * 60
    same, close, far, ending = similarity(
        [dog, dog, dog, filler], [dog, "A puppy runs outside.", filler, filler + dog * 60]
    )
    assert same == pytest.approx(1, abs=0.01) and close > 0.5 > 0.2 > far and ending < 0.9


def test_tuning_meets_a_cost_on_other_prompts_and_refuses_one_out_of_reach(tiny, prompts):
    def make(delta, key="tuning"):
        return wmlib.scheme("greenlist", key, delta=delta, alpha=0.5)

    delta = tune(make, tiny, prompts[:8], 5.0, between=(0, 4), new_tokens=20)
    texts = make(delta, "fresh").generate(tiny, prompts[8:16], new_tokens=20, seed=1)
    assert sum(text.kl for text in texts) / 8 == pytest.approx(5, rel=0.1)
    with pytest.raises(ValueError, match="never 500"):
        tune(make, tiny, prompts[:2], 500, between=(0, 4), new_tokens=20)


def test_vowel_signs_and_accents_are_part_of_a_word():
    for word, other in [("किताब", "कुतुब"), ("மரம்", "மீரம்"), ("côte", "cote")]:
        assert rouge(word, other)["rouge1"] == 0 and rouge(word, word)["rouge1"] == 1
        assert prepared(word, "case") == [word]
    assert rouge("caf\u00e9", "cafe\u0301")["rouge1"] == 1


def test_bleu_counts_the_characters_of_a_script_without_spaces():
    assert bleu("水印是信号", "水印是信息") == pytest.approx(bleu("a b c d e", "a b c d f"))


def test_each_text_is_scored_against_the_references_of_its_own_prompt():
    metric = ReferenceOverlap({"first": "a b c d e f g h", "second": ["x", "p q r s"]})
    texts = [
        wmlib.Generation("p q r s", 0.0, prompt="second"),
        wmlib.Generation("a b c d", 0.0, prompt="first"),
    ]
    columns = metric(texts)
    assert columns["rouge1_reference"] == pytest.approx([1, 2 * 4 / (4 + 8)])
    assert columns["bleu_reference"] == pytest.approx([1, math.exp(1 - 8 / 4)])  # the penalty for brevity


def test_texts_too_short_for_an_ngram_neither_repeat_nor_differ():
    assert repetition("a a") == 0
    assert repetition("a a", n=1) == 0.5
    assert diversity(["a", "b"]) == 0


def test_a_skip_bigram_reaches_over_four_words_and_no_more():
    reference = ["a", "z"]
    assert variants(list("abcdez"), reference)["R-S4"] == 2 * 1 / (15 + 1)
    assert variants(list("abcdez"), reference)["R-SU4"] == 2 * 3 / (21 + 3)
    assert variants(list("abcdefz"), reference)["R-S4"] == 0


def test_an_unknown_preparation_is_named():
    with pytest.raises(ValueError, match="one of case, stem, stop, not 'stems'"):
        prepared("text", "stems")
