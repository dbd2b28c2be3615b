import math
from dataclasses import replace
from itertools import product

import pytest
import torch
from scipy import stats

import wmlib
from wmlib.keys import Key
from wmlib.placement.carriers import Gumbel, Tilt, Tournament
from wmlib.placement.features import Features, feedback_features, paper_features, surviving_share
from wmlib.placement.induction import BackwardInduction, response, solve
from wmlib.placement.mdp import Environment, Episode, Goal, Goals, State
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
from wmlib.stats import Binomial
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


def test_an_end_token_is_not_counted_and_nothing_is_marked_after_it(flat_traces):
    with seeded(0):
        writer = flat_traces.writer(50, 22)
    writer.end_at([0, 1, 2])
    episode = Environment(writer, Tilt(), Key("k")).run(Always(0.5))
    steps = torch.arange(22)
    ends = writer.lengths[:, None]
    assert 0 < (ends < 22).sum() < 50
    assert torch.equal(episode.counted, (steps >= 2) & (steps < ends))
    assert torch.equal(episode.placed.bool(), (steps >= 2) & (steps <= ends))


def test_the_state_holds_the_running_sums_and_each_texts_own_goal(flat_traces):
    goals = [Goal(0.01, 0.1, 20), Goal(0.2, 0.3, 40)]
    with seeded(0):
        environment = Environment(flat_traces.writer(2, 12), Tilt(gamma=0.5), Key("k"), goal=goals)
    for _ in range(5):
        environment.step(torch.tensor([0.25, 1.0]))
    state = environment.state
    assert state.step == 5
    assert state.strengths.tolist() == [[0, 0, 0.25, 0.25, 0.25], [0, 0, 1, 1, 1]]
    assert state.counts.tolist() == [[0, 0, 0, 1, 2, 3]] * 2
    assert torch.equal(state.totals[:, 3:], environment.scores[:, 2:5].cumsum(1))
    assert state.goals.edits.tolist() == pytest.approx([0.1, 0.3])
    assert state.goals.worth.tolist() == [20, 40]
    assert state.goals.thresholds[:, 10].tolist() == [10, 7]  # P(9 or more) = 0.011, P(7 or more) = 0.17


def test_the_rules_place_where_they_say(flat_traces):
    assert play(flat_traces, Always(0.5)).strengths[0].tolist() == [0, 0] + [0.5] * 20
    assert play(flat_traces, EveryKth(5)).strengths[0].nonzero().flatten().tolist() == [4, 9, 14, 19]
    assert play(flat_traces, AtRandom(0.3)).placed[:, 2:].mean() == pytest.approx(0.3, abs=0.03)
    assert play(flat_traces, EntropyGate(math.log(63))).placed[:, 2:].all()
    assert play(flat_traces, EntropyGate(math.log(65))).kl.sum() == 0


@pytest.mark.parametrize("strength", [1.5, -0.5, float("nan"), torch.zeros(200, 1)])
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
    assert torch.equal(episode.steps.candidates[1], text.steps.candidates)
    assert torch.equal(episode.steps.p[1], text.steps.p)
    assert torch.equal(episode.steps.hidden[1], text.steps.hidden)
    with pytest.raises(ValueError, match="need longer traces"):
        play(Traces.load(tmp_path / "t"), Always(), length=11)


def test_a_replay_takes_its_contexts_from_the_recorded_text(flat_traces):
    writer = flat_traces[1:2].writer(1, 8)  # whose tokens are 64, 65, ...
    for _ in range(3):
        writer.write(writer.probs)
    assert writer.context(2).tolist() == [[65, 66]]


def test_the_response_of_two_even_tokens_by_hand():
    # Under half of all keys one token is green, and q gives it 3/4. Under the rest, q = p.
    green, cost = response(torch.tensor([[0.5, 0.5]]), Tilt(math.log(3), 0.5), torch.tensor([0.0, 1.0]))
    assert green.tolist() == pytest.approx([0.5, 0.25 + 0.5 * 0.75], abs=0.01)
    assert cost.tolist() == pytest.approx([0, 0.5 * stats.entropy([0.75, 0.25], [0.5, 0.5])], abs=0.002)


def test_backward_induction_leaves_a_text_shorter_than_a_context_alone(flat_traces):
    rule = BackwardInduction(flat_traces.probs, Tilt(), worth=15, length=2)
    episode = Task(flat_traces, Tilt(), None, [2], context=8).play(rule, 3, seed=0)
    assert not episode.placed.any()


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
    p = torch.tensor([[[0.75, 0.25]] * 2])
    q = torch.tensor([[[0.75, 0.25], [0.25, 0.75]]])
    episode = replace(
        play(flat_traces, Always(), length=2, episodes=1, alpha=0.25),
        steps=Steps(torch.tensor([[[0, 1]] * 2]), p, q, None, None),
        strengths=torch.tensor([[0, 1.0]]),
        scores=torch.ones(1, 2),
        counted=torch.tensor([[False, True]]),
    )
    rise = 0.5 * math.log(3)
    shift = 1 - 0.6  # the two mean embeddings are (3, 1) / 4 and (1, 3) / 4
    assert perplexity_change(episode)[0].tolist() == pytest.approx([0, rise])
    assert semantic_shift(episode, torch.eye(2))[0].tolist() == pytest.approx([0, shift], abs=1e-6)
    delayed = 0.95 * 0.5 - 0.3 * 0.5  # one green token of one: p = alpha
    assert DualReward(torch.eye(2))(episode)[0].tolist() == pytest.approx(
        [0, delayed - 0.6 * rise - 0.4 * shift], abs=1e-6
    )
    assert DualReward(torch.eye(2), delayed_scale=10).delayed(episode).item() == pytest.approx(10 * delayed)
    assert confidence(torch.tensor([1, 0.01, 1e-4]), 0.01).tolist() == pytest.approx([0, 0.5, 0.75])


def test_eligibility_traces_by_hand():
    placed = torch.tensor([[1.0, 0, 1, 0], [0, 0, 0, 0]])
    delayed = torch.tensor([10.0, 3.0])
    assert spread(delayed, placed).tolist() == [[5, 0, 5, 0], [0, 0, 0, 3]]
    assert spread(delayed, placed, 0.5)[0].tolist() == pytest.approx([2, 0, 8, 0])
    assert spread(delayed, placed, 0.0)[0].tolist() == [0, 0, 10, 0]


def test_the_detection_reward_without_edits_is_detection_less_kl(flat_traces):
    episode = play(flat_traces, Always(0.7), alpha=0.01, worth=20)
    assert 0.2 < episode.detected.mean() < 0.9
    assert torch.allclose(
        DetectionReward()(episode).sum(1), episode.detected - 1 - episode.kl.sum(1) / 20, atol=1e-5
    )


def four_steps(thresholds):
    """A text with one green token among the three that count, at a nat a step, whose detection is worth 10."""
    return Episode(
        strengths=torch.ones(1, 4),
        kl=torch.ones(1, 4),
        scores=torch.tensor([[1.0, 0, 1, 0]]),
        counted=torch.tensor([[False, True, True, True]]),
        goals=Goals(torch.tensor([0.01]), torch.zeros(1), torch.tensor([10.0]), thresholds[None]),
        carrier=Tilt(gamma=0.5),
        context=1,
        steps=None,
    )


def test_a_miss_is_charged_for_its_shortfall():
    rewards = DetectionReward(shortfall=0.25)(four_steps(thresholds=torch.arange(5.0)))
    deviations = (3 - 1) / (0.5 * math.sqrt(3))
    assert rewards[0].tolist() == pytest.approx([-0.1, -0.1, -0.1, -0.1 - 1 - 0.25 * deviations])


def test_the_windowed_reward_when_every_reading_misses():
    rewards = DetectionReward(window=2, early_endings=0.2)(four_steps(thresholds=torch.full((5,), 99.0)))
    whole = torch.tensor([0, 0, 0, 2.0**2])  # the text is two windows long
    excerpts = torch.tensor([0, 1, 1, 1]) / 3
    early = torch.tensor([1, 0, 0, 0]) / 2
    kl = 0.1 / 2  # an excerpt holds half of it
    torch.testing.assert_close(rewards[0], -0.8 * (whole + excerpts) / 2 - 0.2 * early - kl)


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
    assert kept[..., 0].float().mean() == pytest.approx(0.8, abs=0.04)  # no later edit spoils it


def test_the_surviving_share_by_hand():
    edits = torch.tensor(0.2)
    assert surviving_share(edits, 2, 1000, None) == pytest.approx(0.8**3)
    shares = surviving_share(edits, 1, torch.tensor([5, 10, 20, 1000]), 10)
    assert shares.tolist() == pytest.approx([0.64 / math.sqrt(windows) for windows in (1, 1, 2, 2.5)])


def fifth_step_of_ten(edits=0.0):
    """A state after two green tokens of two, where n scored tokens need a total of 1 + 3n / 4."""
    thresholds = 1 + 0.75 * torch.arange(11)[None]
    return State(
        step=4,
        length=10,
        probs=torch.tensor([[0.5, 0.25, 0.25]]),
        hidden=torch.tensor([[0.0, 100.0]]),
        fresh=torch.tensor([True]),
        markable=torch.tensor([True]),
        strengths=torch.tensor([[0, 0, 0.3, 0]]),
        totals=torch.tensor([[0.0, 0, 0, 1, 2]]),
        counts=torch.tensor([[0, 0, 0, 1, 2]]),
        goals=Goals(torch.tensor([0.01]), torch.tensor([edits]), torch.tensor([50.0]), thresholds),
        null=Binomial(0.5),
        context=2,
        memory={},
    )


def test_the_papers_features_by_hand():
    state = fifth_step_of_ten()
    expected = [4 / 512, 4 / 10, *[0] * 30, 1, 0, 1 / 4, 0.5, 1.5 * math.log(2) / 4]
    assert paper_features(state)[0].tolist() == pytest.approx(expected)
    assert Features(hidden=2)(state)[0].tolist() == pytest.approx([0, math.asinh(100), *expected])
    with pytest.raises(ValueError, match="hidden states of width 3, not 2"):
        Features(hidden=3)(state)


@pytest.mark.parametrize("edits", [0.0, 0.2])
def test_feedback_by_hand(edits):
    # With 6 tokens to come, 8 will count. Chance gives them 4, they need 7, and they have 2.
    surviving = (1 - edits) ** 3
    missing = (4 + 3 / surviving - 2) / 0.5
    deficit = missing - 6
    luck = math.sqrt(6 + 8 * (1 - surviving) / surviving**2)
    whole_text = [deficit / luck / 3, deficit / 6, min(missing / 6, 2.5), math.log(6) / 2 - 1]
    step = [1, 2 / 16 - 1, 1 - 2 * 0.375, math.log(5) / 2 - 1, -2.5]  # ln(10 / 128) is clipped
    goal = [math.log(0.01) / 4 + 1.5, math.sqrt(edits) * 3 - 1, math.log(0.5)]
    features = feedback_features(fifth_step_of_ten(edits), None)
    assert features[0].tolist() == pytest.approx(whole_text + step + goal, abs=1e-5)


def test_feedback_on_excerpts_by_hand():
    # After the whole text come the excerpts of 4 tokens that end after 5, 6, 6, 7 and 8.
    _, _, missing, left = feedback_features(fifth_step_of_ten(), 4)[0, :24].view(4, 6)
    assert (2 * left + 2).exp().tolist() == pytest.approx([6, 1, 2, 2, 3, 4], abs=1e-4)
    whole = (4 + 3 * math.sqrt(2.5) - 2) / 0.5
    assert (6 * missing).tolist() == pytest.approx([whole, 2.5, 4, 4, 6, 8], abs=1e-4)


@pytest.mark.parametrize(
    "features", [Features(), Features(feedback=True), Features(paper=False, feedback=True, window=8)]
)
def test_features_are_finite_and_as_many_as_stated(flat_traces, features):
    seen = []

    def watch(state):
        seen.append(features(state))
        return 0.5

    play(flat_traces, watch, episodes=3)
    assert torch.stack(seen).shape == (22, 3, features.size)
    assert torch.stack(seen).isfinite().all()
