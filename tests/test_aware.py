"""The aware detector: weighted tests, finding the placements again, and training for it."""

import math
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats

import wmlib
from experiments import baselines
from wmlib.corpora import python_docs
from wmlib.evaluation.attacks import delete_words
from wmlib.evaluation.metrics import above_alpha
from wmlib.placement import (
    PPO,
    AfterEdits,
    Always,
    AttentionPolicy,
    AwareReward,
    EditedCopies,
    EntropyGate,
    Features,
    FeedForwardPolicy,
    Goal,
    Gumbel,
    Hidden,
    Live,
    Rereading,
    Task,
    Tilt,
    Tournament,
    Traces,
    Weights,
    collect,
    learn_classifier,
    learn_hidden,
    load_nudge,
    record,
    reread,
    save_nudge,
    save_policy,
    train,
    tune_nudge,
    unit_rows,
)
from wmlib.placement.nudge import effect, marks_of
from wmlib.placement.rereading import SPOILED, has_new_context, origins
from wmlib.placement.reward import perplexity_change
from wmlib.stats import Binomial, Exponential, Normal
from wmlib.writer import seeded

GATE = EntropyGate(2.8)


def test_a_weighted_sum_of_normal_scores_is_normal():
    p_value, z = Normal().weighted_test([1.0, 2.0, 50.0], [3.0, 4.0, 0.0])
    assert z == pytest.approx(11 / 5) and p_value == pytest.approx(stats.norm.sf(11 / 5))
    assert Normal().weighted_test([1.0, 2.0], [0.003, 0.004]) == pytest.approx((p_value, z))
    assert Normal().weighted_test([9.0], [0.0]) == (1, 0)


@pytest.mark.parametrize("rate", [0.25, 0.5])
def test_the_tail_of_weighted_coins_is_the_listed_one(rate):
    weights = np.array([16, -3, 5, 16, -9, 1, 7, -1, 12, 4]) / 16
    tosses = np.array(list(product([0, 1], repeat=10)))
    chances = rate ** tosses.sum(1) * (1 - rate) ** (10 - tosses.sum(1))
    for scores in [*tosses[::37], weights > 0, weights < 0]:
        exact = chances[tosses @ weights >= scores @ weights].sum()
        assert exact - 1e-12 <= Binomial(rate).weighted_test(scores, weights)[0] <= 1.001 * exact


def test_the_far_tail_of_many_weighted_coins_is_that_of_a_direct_convolution():
    heads = np.arange(801)
    law = np.convolve(np.kron(stats.binom.pmf(heads, 800, 0.5), [1, 0]), stats.binom.pmf(heads, 800, 0.5))
    weights = np.repeat([1, -0.5], 100)  # twice the sum, plus 800, is 2 a + (800 - b)
    p_value, _ = Binomial(0.5, 8).weighted_test(np.repeat([6, 3], 100), weights)
    assert p_value < 1e-50 and p_value == pytest.approx(law[2 * 600 + 800 - 300 :].sum(), rel=1e-6, abs=0)


def test_the_bound_on_weighted_exponentials_is_valid_and_close_to_the_closed_form():
    for total in (3, 8, 20):
        exact = 2 * math.exp(-total) - math.exp(-2 * total)  # P(a + b / 2 >= total)
        bound, _ = Exponential().weighted_test([total, 0], [1, 0.5])
        assert exact <= bound <= 4 * total * exact


def test_a_score_survives_an_edit_only_with_its_whole_context():
    assert origins([1, 2, 3, 4, 5, 6, 7], [1, 2, 3, 5, 6, 7], 2).tolist() == [-1, -1, 2, -1, -1, 6]
    assert has_new_context([1, 2, 3, 1, 2, 4], 2).tolist() == [False, False, True, True, True, False]


def test_rereading_sees_what_a_writer_with_no_prompt_saw(tiny):
    (text,) = wmlib.generate(tiny, "", new_tokens=20, keep_steps=True, seed=0)
    tokens = torch.tensor(text.tokens)
    again = reread(tiny, tokens, tokens >= 0)
    torch.testing.assert_close(again.hidden[0], text.steps.hidden, atol=1e-4, rtol=0)
    torch.testing.assert_close(again.probs[0], text.steps.p, atol=1e-4, rtol=0)
    loss = tiny.model(whole := torch.tensor([[50256, *text.tokens]]), labels=whole).loss
    assert -again.chances.log().mean().item() == pytest.approx(loss.item(), abs=1e-3)


def as_written(traces, episode):
    """The rereading of a detector that sees just what the writer saw."""
    rows = episode.replayed
    offers = traces.tokens[rows], traces.candidates[rows], traces.probs[rows]
    return Rereading(*offers, torch.ones_like(episode.kl), traces.hidden[rows], episode.counted)


@pytest.fixture(scope="module")
def traces(tiny, prompts):
    return record(tiny, prompts[:16], 48, hidden=True)


def test_a_whole_texts_features_are_those_of_its_steps(traces):
    with seeded(0):
        policy = AttentionPolicy(Features(hidden=32, hidden_scale=0.5), width=16, heads=2)
        rollout, episode = collect(policy, Task(traces, Tilt(), perplexity_change, [48]), 4)
    text = as_written(traces, episode)
    torch.testing.assert_close(policy.features.of_text(text, episode.placed), rollout.features)


def test_a_policy_that_sees_the_scores_may_not_weigh_them(tiny, tmp_path):
    policy = FeedForwardPolicy(Features(paper=False, feedback=True))
    with pytest.raises(ValueError, match="would depend on the scores"):
        wmlib.AwareWatermark("k", Tilt(), policy.mean, policy.weights, model=tiny).detect(
            "One two three four"
        )
    save_policy(policy, tmp_path / "own")
    assert type(wmlib.scheme("guided", "k", preset="paper", policy=tmp_path / "own")) is wmlib.Watermark


@pytest.mark.parametrize("weight", [-1.0, math.nan, math.inf])
def test_a_weight_that_would_spoil_the_test_is_refused(tiny, weight):
    mark = wmlib.AwareWatermark("k", Tilt(), Always(), lambda text: 0 * text.entropy + weight, model=tiny)
    with pytest.raises(ValueError, match="finite and not negative"):
        mark.detect("One two three four")


@pytest.fixture(scope="module")
def gated(gpt2, prompts):
    mark = wmlib.AwareWatermark("k", Tilt(delta=6.0), GATE, GATE.weights, model=gpt2)
    texts = mark.generate(gpt2, prompts[:4], new_tokens=120, seed=0, stop_at_eos=False)
    return mark, [text.text for text in texts]


def test_a_sparse_mark_scores_higher_when_its_placements_are_found_again(gated):
    mark, texts = gated
    blind = wmlib.Watermark("k", mark.carrier, GATE).detect(texts)
    for aware, plain in zip(mark.detect(texts), blind):
        assert aware.detected and aware.score > plain.score + 1
    assert not any(hit.detected for hit in mark.with_key("another").detect(texts))


def test_faint_sparse_marks_are_surer_when_pooled(gated):
    mark, texts = gated
    starts = [text[:150] for text in texts]
    assert mark.pool(starts).p_value < min(hit.p_value for hit in mark.detect(starts)) / 10


def test_the_two_tests_pay_for_their_shares_of_alpha(gated, gpt2):
    mark, (text, *_) = gated

    def p_value(share):
        other = wmlib.AwareWatermark("k", mark.carrier, GATE, GATE.weights, model=gpt2, blind_share=share)
        return other.detect(text)[0].p_value

    blind, weighted = p_value(1), p_value(0)
    assert blind == pytest.approx(wmlib.Watermark("k", mark.carrier, GATE).detect(text)[0].p_value, abs=0)
    assert p_value(0.75) == pytest.approx(min(blind / 0.75, weighted / 0.25), abs=0)


def test_a_sparse_passage_is_found_inside_human_text(gated):
    mark, texts = gated
    before, after = python_docs(250)[:2]
    (span,) = mark.locate(f"{before}{texts[0]} {after}")
    assert span.detected and abs(span.start - len(before)) < 200
    assert abs(span.end - len(before) - len(texts[0])) < 200


def test_a_text_longer_than_the_model_can_take_is_read_in_parts(tiny):
    mark = wmlib.AwareWatermark("k", Tilt(), GATE, GATE.weights, model=tiny)
    (tokens,) = mark.encode(python_docs(600)[:1])
    expected = mark.expectation(tokens)
    assert len(tokens) > 2 * tiny.max_tokens and torch.equal(expected.tokens, tokens)
    assert np.array_equal(mark.terms(expected).variance > 0, mark.scores(tokens)[1])


@pytest.mark.parametrize("carrier", [Tilt(), Tournament(4), Gumbel(), None])
def test_false_positives_hold_over_many_keys_whatever_the_weights(carrier, tiny):
    def uneven(text):
        return (text.tokens % 7) ** 2 / 36

    carrier = carrier or Hidden.load(wmlib.placement.GPT2_HIDDEN)
    mark = wmlib.AwareWatermark("k", carrier, Always(), uneven, model=tiny, blind_share=0.3)
    (tokens,) = mark.encode([python_docs(40)[0] + " la la la di da" * 20])
    expected = mark.expectation(tokens)
    keyed = [mark.with_key(key) for key in range(200)]
    flagged = sum(each.reading(tokens, expected).whole.p_value <= 0.2 for each in keyed)
    assert flagged > 6 and not above_alpha(flagged, 200, 0.2)


def test_the_preset_marks_sparsely_and_finds_its_marks_again(gpt2, prompts):
    mark = wmlib.scheme("guided", "k", preset="paper")
    texts = mark.generate(gpt2, prompts[:6], new_tokens=160, seed=0, stop_at_eos=False)
    agreement = []
    for text in texts:
        tokens = torch.tensor(text.tokens)
        found = mark.expectation(tokens).strengths.numpy() * mark.scores(tokens)[1]
        agreement.append(np.corrcoef(found, text.strengths)[0, 1])
    assert 0.08 < np.mean([text.density for text in texts]) < 0.3 and np.mean(agreement) > 0.65


def test_z_with_and_without_each_step_by_hand():
    z, without = Weights(torch.tensor([[3.0, 4, 0]]), torch.zeros(1)).z(torch.tensor([[1.0, 2, 9]]))
    assert z.tolist() == [[pytest.approx(11 / 5)]] and without.tolist() == [pytest.approx([2, 1, 11 / 5])]


def test_spoiled_scores_are_noise_that_leaves_the_null_standard():
    with seeded(0):
        z, _ = Weights(torch.ones(20_000, 4), torch.full((20_000,), 12.0)).z(torch.randn(20_000, 4) + 1)
    assert (float(z.mean()), float(z.std())) == pytest.approx((4 / 16**0.5, 1), abs=0.03)


def test_a_mark_earns_what_it_added_and_an_unmarked_step_nothing(traces):
    reward = AwareReward(traces.embeddings, perplexity_weight=0, semantic_weight=0, delayed_scale=10)
    episode = Task(traces, Hidden.load(wmlib.placement.GPT2_HIDDEN), reward, [4], [Goal(0.01)]).play(
        Always(0), 1
    )
    episode = replace(
        episode,
        strengths=torch.tensor([[0.5, 0, 0.5, 0]]),
        scores=torch.tensor([[3.0, 7, -1, 7]]),
        counted=torch.ones(1, 4, dtype=torch.bool),
    )

    def confidence(z):
        return 1 - 2 ** (-stats.norm.logsf(z) / math.log(0.01))

    whole = confidence(2 / 2**0.5)
    helped, harmed = (10 * (0.95 * (whole - confidence(other)) - 0.3 / 4) for other in (-1, 3))
    assert reward(episode)[0].tolist() == pytest.approx([helped, 0, harmed, 0], abs=1e-4)
    assert reward.delayed(episode).item() == pytest.approx(10 * (0.95 * whole - 0.3 / 2), abs=1e-4)


def test_edited_copies_carry_each_weight_back_to_the_step_that_earned_it(tiny, tmp_path):
    (tokens,) = tiny.tokenizer.encode([" one two three four five six seven eight"])
    recorded = record(tiny, ["Count:"], 8, hidden=True)
    recorded = replace(recorded, tokens=torch.tensor([tokens]))
    EditedCopies.of(tiny, recorded, lambda texts: [texts[0].replace(" four", "")]).save(tmp_path / "copies")
    copies = EditedCopies.load(tmp_path / "copies")
    assert copies.origins.tolist() == [[SPOILED, SPOILED, 2, SPOILED, SPOILED, 6, 7]]

    reader = AfterEdits(copies, lambda text: torch.arange(7.0)[None])
    weights = reader(Task(recorded, Tilt(), perplexity_change, [8]).play(Always(), 1))
    assert weights.kept.tolist() == [[0, 0, 2, 0, 0, 0, 5, 6]] and weights.spoiled.tolist() == [3**2 + 4**2]
    with pytest.raises(ValueError, match="traces of that length"):
        reader(Task(recorded, Tilt(), perplexity_change, [5]).play(Always(), 1))
    with pytest.raises(ValueError, match="these episodes are live"):
        reader(Task(Live(tiny, ["Hi"]), Tilt(), perplexity_change, [8]).play(Always(), 1))


def test_the_recipe_trains_on_edited_text_and_resumes(tiny, traces, tmp_path):
    copies = EditedCopies.of(tiny, traces, partial(delete_words, rate=0.2))
    carrier = learn_hidden(tiny, traces.tokens)

    def run(**options):
        with seeded(0):
            policy, task, ppo = wmlib.placement.recipes.paper(traces, carrier, 48, copies)
        return train(policy, task, replace(ppo, iterations=2), **options).drop(columns="seconds")

    first = run(checkpoint=tmp_path / "run")
    assert len(first) == 2 and first.equals(run(checkpoint=tmp_path / "run")) and first.equals(run())


def test_ppo_learns_to_mark_only_where_there_is_room(flat_traces):
    has_room = torch.arange(64) % 4 == 0
    peaked = torch.cat([torch.tensor([0.937]), torch.full((63,), 0.001)])
    probs = torch.where(has_room[:, None], flat_traces.probs, peaked)
    traces = Traces(flat_traces.tokens, flat_traces.candidates, probs, flat_traces.hidden, torch.eye(64))
    task = Task(traces, Tilt(delta=4.0), AwareReward(traces.embeddings, delayed_scale=10))
    with seeded(0):
        policy = FeedForwardPolicy(Features())
    history = train(policy, task, PPO(iterations=25, episodes=32, discount=0.0, learning_rate=0.01))
    placed = task.play(policy.likeliest, 8, seed=0).placed[:, 4:]
    assert placed[:, has_room[4:]].mean() > 0.9 and placed[:, ~has_room[4:]].mean() < 0.1
    assert history.reward.iloc[-1] > history.reward.iloc[0]


def test_a_tuned_nudge_buys_more_score_for_its_cost_and_keeps_the_detector(tiny, traces, tmp_path):
    fitted = learn_hidden(tiny, traces.tokens)
    best = fitted.projections[-1].float()
    with seeded(0):  # this model's steps are all flat, where least squares is already the best, so blur that
        plain = fitted.with_last((best + best.std() * torch.randn_like(best)) / 2**0.5)
    tuned = tune_nudge(plain, traces, Always(0.5), steps=40)
    marks = marks_of(Always(0.5), plain, traces)
    with seeded(0):
        before, after = (
            effect(each.projections[-1].float(), marks, traces.embeddings, unit_rows(plain.codes))
            for each in (plain, tuned)
        )
    assert after.gain**2 / after.cost > 1.2 * before.gain**2 / before.cost
    assert float(after.kl) == pytest.approx(float(before.kl), rel=0.15)
    assert torch.equal(tuned.codes, plain.codes) and torch.equal(tuned.projections[0], plain.projections[0])

    played = Task(traces, tuned, perplexity_change, [48]).play(Always(0.5), 128, seed=0)
    marked = played.placed > 0
    assert float(played.kl[marked].mean()) == pytest.approx(float(after.kl), rel=0.1)
    assert float(played.scores[marked].mean()) == pytest.approx(float(after.gain), abs=0.1)

    save_nudge(tuned, tmp_path / "nudge")
    assert repr(load_nudge(plain, tmp_path / "nudge")) == repr(tuned)
    with pytest.raises(ValueError, match="marks no step"):
        tune_nudge(plain, traces, Always(0))


@pytest.mark.parametrize("rule", [baselines.Constant(), baselines.Fixed(5), baselines.Random()], ids=repr)
def test_a_baseline_that_ignores_the_model_is_found_again_exactly(rule, flat_traces):
    episode = Task(flat_traces, Tilt(), perplexity_change).play(rule, 8, seed=0)
    text = as_written(flat_traces, episode)
    assert episode.placed.any() and torch.equal(rule.weights(text)[:, 2:] > 0, episode.placed[:, 2:] > 0)


def test_the_classifier_weighs_most_where_it_marked(traces):
    task = Task(traces, Tilt(), perplexity_change, [48])
    rule = baselines.Supervised(**vars(learn_classifier(Features(hidden=32), task, 0.5, 0.3, episodes=16)))
    episode = task.play(rule, 8, seed=0)
    weights = rule.weights(as_written(traces, episode))
    assert weights[episode.placed > 0].mean() > weights[episode.placed == 0].mean() + 0.3
