import math
from dataclasses import replace
from itertools import product

import pytest
import torch

import wmlib
from wmlib.keys import Key
from wmlib.placement.carriers import Gumbel, Tilt, Tournament
from wmlib.placement.features import Features
from wmlib.placement.induction import BackwardInduction, solve
from wmlib.placement.mdp import Environment, Goal
from wmlib.placement.replay import Live, Traces, record
from wmlib.placement.reward import (
    DetectionReward,
    DualReward,
    confidence,
    edited_scores,
    perplexity_change,
    semantic_shift,
    spread,
)
from wmlib.placement.rules import Always, AtRandom, EntropyGate, EveryKth
from wmlib.placement.training import Task
from wmlib.results import Steps
from wmlib.writer import seeded


def play(traces, placement, carrier=Tilt(), length=22, episodes=200, **goal):  # noqa: B008
    return Task(traces, carrier, None, [length], [Goal(**goal)]).play(placement, episodes, seed=0)


@pytest.mark.parametrize("carrier", [Tilt(), Tournament(), Gumbel()], ids=repr)
def test_feedback_is_exactly_what_the_detector_will_sum(carrier, tiny):
    def few_tokens(_module, _inputs, logits):  # so that contexts repeat
        return logits.index_fill(-1, torch.arange(4, logits.shape[-1]), -torch.inf)

    with tiny.model.lm_head.register_forward_hook(few_tokens), seeded(0):
        writer = Live(tiny, ["Hello"]).writer(4, 40)
        episode = Environment(writer, carrier, Key("k")).run(Always(0.5))
    mark = wmlib.Watermark("k", carrier, Always())
    for row, tokens in enumerate(writer.tokens):
        assert episode.counted[row].tolist() == mark.scores(tokens)[1].tolist()
        assert float(episode.p_value[row]) == pytest.approx(mark.test(tokens)[0], rel=1e-3)
    assert not episode.counted[:, 2:].all()
    assert (episode.placed.bool() == episode.counted).all() == carrier.once_per_context


def test_the_rules_place_where_they_say(flat_traces):
    assert play(flat_traces, Always(0.5)).strengths[0].tolist() == [0, 0] + [0.5] * 20
    assert play(flat_traces, EveryKth(5)).strengths[0].nonzero().flatten().tolist() == [4, 9, 14, 19]
    assert play(flat_traces, AtRandom(0.3)).placed[:, 2:].mean() == pytest.approx(0.3, abs=0.03)
    assert play(flat_traces, EntropyGate(math.log(63))).placed[:, 2:].all()
    assert play(flat_traces, EntropyGate(math.log(65))).kl.sum() == 0


@pytest.mark.parametrize("strength", [1.5, float("nan"), torch.zeros(200, 1)])
def test_a_bad_action_is_named(flat_traces, strength):
    with pytest.raises(ValueError, match="one strength from 0 to 1 for each text"):
        play(flat_traces, lambda state: strength)


def test_scores_are_hidden_unless_peeking(flat_traces):
    task = Task(flat_traces, Tournament(), None)
    assert task.environment(3).state.scores is None
    assert replace(task, peek=True).environment(3).state.scores.shape == (3, 64)


def test_replay_offers_what_the_model_offered(tiny, tmp_path):
    record(tiny, ["One"], 10, hidden=True).save(tmp_path / "t")
    (text,) = wmlib.generate(tiny, ["One"], new_tokens=10, seed=0, stop_at_eos=False, keep_steps=True)
    episode = play(Traces.load(tmp_path / "t"), Always(), length=10, episodes=2)
    assert torch.equal(episode.steps.p[1], text.steps.p) and torch.equal(
        episode.steps.hidden[1], text.steps.hidden
    )
    with pytest.raises(ValueError, match="need longer traces"):
        play(Traces.load(tmp_path / "t"), Always(), length=11)


def test_backward_induction_matches_a_search_over_every_policy():
    green, cost, worth = torch.tensor([0.3, 0.8]), torch.tensor([0.0, 0.6]), 2.5
    states = [(3, 2), (2, 2), (2, 1), (1, 1)]  # (tokens left, greens needed) with anything to decide

    def value(policy, left, needed):
        if needed == 0 or needed > left:
            return worth * (needed == 0)
        a = policy[left, needed]
        return (
            green[a] * value(policy, left - 1, needed - 1)
            + (1 - green[a]) * value(policy, left - 1, needed)
            - cost[a]
        )

    best = max(value(dict(zip(states, actions)), 3, 2) for actions in product((0, 1), repeat=4))
    assert solve(green, cost, worth, 3)[0][3, 2] == pytest.approx(float(best))


def test_backward_induction_earns_its_value_and_beats_a_constant(flat_traces):
    carrier = Tilt(6, 0.5)
    rule = BackwardInduction(flat_traces.probs, carrier, worth=15, length=22)

    def earned(placement):
        episode = play(flat_traces, placement, carrier, episodes=1500, alpha=0.01)
        return float(15 * episode.detected.mean() - episode.kl.sum(1).mean())

    assert earned(rule) == pytest.approx(float(rule.values[20, 16]), abs=0.25)
    assert earned(rule) > max(earned(Always(s)) for s in (0.3, 0.4, 0.5)) + 1


def test_the_dual_reward_by_hand(flat_traces):
    p, q = torch.tensor([[[0.75, 0.25]] * 2]), torch.tensor([[[0.75, 0.25], [0.25, 0.75]]])
    steps, episode = (
        Steps(torch.tensor([[[0, 1]] * 2]), p, q, None, None),
        play(flat_traces, Always(), length=2, episodes=1, alpha=0.25),
    )
    episode = replace(
        episode,
        steps=steps,
        strengths=torch.tensor([[0, 1.0]]),
        scores=torch.ones(1, 2),
        counted=torch.tensor([[False, True]]),
    )
    rise, shift = 0.5 * math.log(3), 1 - 0.6  # the two mean embeddings are (3, 1) / 4 and (1, 3) / 4
    assert perplexity_change(episode)[0].tolist() == pytest.approx([0, rise])
    assert semantic_shift(episode, torch.eye(2))[0].tolist() == pytest.approx([0, shift], abs=1e-6)
    delayed = 0.95 * 0.5 - 0.3 * 0.5  # one green token of one: p = alpha
    assert DualReward(torch.eye(2))(episode)[0].tolist() == pytest.approx(
        [0, delayed - 0.6 * rise - 0.4 * shift], abs=1e-6
    )
    assert confidence(torch.tensor([1, 0.01, 1e-4]), 0.01).tolist() == pytest.approx([0, 0.5, 0.75])


def test_eligibility_traces_by_hand():
    placed, delayed = torch.tensor([[1.0, 0, 1, 0], [0, 0, 0, 0]]), torch.tensor([10.0, 3.0])
    assert spread(delayed, placed).tolist() == [[5, 0, 5, 0], [0, 0, 0, 3]]
    assert spread(delayed, placed, 0.5)[0].tolist() == pytest.approx([2, 0, 8, 0])
    assert spread(delayed, placed, 0.0)[0].tolist() == [0, 0, 10, 0]


def test_the_detection_reward_without_edits_is_detection_less_kl(flat_traces):
    episode = play(flat_traces, Always(0.7), alpha=0.01, worth=20)
    assert 0.2 < episode.detected.mean() < 0.9
    assert torch.allclose(
        DetectionReward()(episode).sum(1), episode.detected - 1 - episode.kl.sum(1) / 20, atol=1e-5
    )


def test_an_unmarked_ending_costs_only_the_windowed_reward(flat_traces):
    episode = play(flat_traces, lambda state: float(state.step < 30), Tournament(), length=64, worth=1e9)
    assert DetectionReward()(episode).sum(1).mean() == pytest.approx(0, abs=0.01)
    excerpts = DetectionReward(window=16)(episode)[:, :-1].mean(0)  # each of the 49 weighs 1 / 98
    assert excerpts[:30].sum() == pytest.approx(0, abs=1e-3)
    assert excerpts[45:].tolist() == pytest.approx([-1 / 98] * 18, rel=0.03)


def test_edits_spoil_the_expected_share_of_scores(flat_traces):
    episode = play(flat_traces, Always(), Gumbel(), length=40)
    with seeded(0):
        kept = edited_scores(episode, torch.full((200,), 0.2), 8) == episode.scores.float()
    assert kept[..., 2:].float().mean() == pytest.approx(0.8**3, abs=0.015)


@pytest.mark.parametrize(
    "features", [Features(), Features(feedback=True), Features(paper=False, feedback=True, window=8)]
)
def test_features_are_finite_and_as_many_as_stated(flat_traces, features):
    seen = []
    play(flat_traces, lambda state: seen.append(features(state)) or 0.5, episodes=3)
    assert torch.stack(seen).shape == (22, 3, features.size) and torch.stack(seen).isfinite().all()
