import math
from dataclasses import replace
from itertools import permutations

import pytest
import torch
from scipy import stats

import wmlib
from wmlib.placement.carriers import Tilt
from wmlib.placement.features import Features
from wmlib.placement.induction import BackwardInduction
from wmlib.placement.mdp import Goal
from wmlib.placement.policy import (
    AttentionPolicy,
    Decision,
    FeedForwardPolicy,
    gumbel_softmax,
    load_policy,
    save_policy,
)
from wmlib.placement.ppo import PPO, advantages, clipped_loss, returns
from wmlib.placement.recipes import WEIGHTS
from wmlib.placement.reward import DetectionReward
from wmlib.placement.rules import Always
from wmlib.placement.training import Task, collect, train
from wmlib.writer import seeded

QUICK = PPO(iterations=4, episodes=16, minibatches=2)


@pytest.fixture
def task(flat_traces):
    """Six scored tokens, of which five must be green."""
    return Task(flat_traces, Tilt(6, 0.5), DetectionReward(draws=1), [8], [Goal(alpha=0.11, worth=6)])


def fresh(network=FeedForwardPolicy, **settings):
    with seeded(0):
        return network(Features(paper=network is AttentionPolicy, feedback=True), **settings)


def test_returns_and_advantages_by_hand():
    rewards, values = torch.tensor([[1.0, 0, 4]]), torch.tensor([[1.0, 2, 2]])
    assert returns(rewards, 0.5).tolist() == [[2, 2, 4]]
    assert advantages(rewards, values, 0.5, 1).tolist() == [[1, 0, 2]]
    assert advantages(rewards, values, 0.5, 0).tolist() == [[1, -1, 2]]
    assert advantages(rewards, values, 0.5, 0.5).tolist() == [[0.875, -0.5, 2]]


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.1, 1, -1.1, -1.1), (1.5, 1, -1.2, 0), (0.5, 1, -0.5, -0.5), (0.5, -1, 0.8, 0), (1.5, -1, 1.5, 1.5)],
)
def test_the_clipped_loss_by_hand(ratio, advantage, loss, gradient):
    log_prob = torch.tensor(math.log(ratio), requires_grad=True)
    got = clipped_loss(log_prob, torch.tensor(0.0), torch.tensor(float(advantage)), 0.2)
    got.backward()
    assert (got.item(), log_prob.grad.item()) == pytest.approx((loss, gradient))


def test_gumbel_softmax_is_a_fair_draw_that_passes_a_gradient():
    logit = torch.full((20_000,), 0.8473, requires_grad=True)  # probability 0.7
    with seeded(0):
        draws = gumbel_softmax(logit)
    draws.sum().backward()
    assert set(draws.tolist()) == {0, 1} and draws.mean().item() == pytest.approx(0.7, abs=0.01)
    assert (logit.grad > 0).all()


def test_the_strength_counts_only_where_a_mark_is_placed():
    decision = Decision(*torch.tensor([[math.log(3)] * 2, [2.0] * 2, [5.0] * 2, [0.0] * 2]))
    expected = [math.log(0.25), math.log(0.75) + stats.beta(2, 5).logpdf(0.3)]
    assert decision.log_prob(torch.tensor([0, 0.3])).tolist() == pytest.approx(expected, abs=1e-5)
    assert decision.mean()[0] == pytest.approx(0.75 * 2 / 7)


def test_cached_attention_matches_the_whole_causal_pass(task):
    policy = fresh(AttentionPolicy)
    rollout, _ = collect(policy, task, 3)
    whole = policy(rollout.features)
    assert torch.allclose(whole.value, rollout.values, atol=1e-4)
    assert torch.allclose(whole.log_prob(rollout.actions), rollout.log_probs, atol=1e-3)
    changed = policy(rollout.features + (torch.arange(8) == 4)[:, None]).value
    assert torch.allclose(changed[:, :4], whole.value[:, :4]) and (changed[:, 5:] != whole.value[:, 5:]).all()


def test_ppo_finds_the_optimum_of_a_tiny_mdp(task):
    best = BackwardInduction(task.source.probs, task.carrier, worth=6, length=8).values[6, 5]

    def earned(placement):
        return float(6 * (1 + task.reward(task.play(placement, 10_000, seed=1)).sum(1).mean()))

    policy = fresh()
    history = train(policy, task, PPO(iterations=200))
    assert earned(policy.mean) == pytest.approx(float(best), abs=0.12)
    assert max(earned(Always(s)) for s in (0.25, 0.35, 0.45)) < best - 0.5
    assert history.explained_variance.iloc[-1] > 0.3 and 0 < history.clip_fraction.max() < 1


def test_a_reward_written_as_a_plain_function_trains_a_policy(task):
    def only_odd_steps(episode):
        return episode.placed * (torch.arange(8) % 2 * 2 - 1)

    class Parity:
        size = 1

        def __call__(self, state):
            return torch.full((len(state.probs), 1), state.step % 2 * 2.0 - 1)

    with seeded(0):
        policy = FeedForwardPolicy(Parity())
    train(policy, replace(task, reward=only_odd_steps), PPO(iterations=15, episodes=64))
    placed = task.play(policy.sample, 200, seed=0).placed
    assert placed[:, 3::2].mean() > 0.9 and placed[:, 2::2].mean() < 0.1
    with pytest.raises(ValueError, match=r"shape \(episodes, steps\)"):
        train(policy, replace(task, reward=lambda episode: episode.detected), QUICK)


@pytest.mark.parametrize("network", [FeedForwardPolicy, AttentionPolicy])
def test_a_killed_run_resumes_to_the_same_result(task, tmp_path, network):
    calls = []

    def reward(episode):
        calls.append(None)
        if len(calls) == 12:
            raise KeyboardInterrupt
        return task.reward(episode)

    ppo, killable = replace(QUICK, patience=9), replace(task, reward=reward)
    whole, resumed = fresh(network, width=16), fresh(network, width=16)
    expected = train(whole, killable, ppo)
    with pytest.raises(KeyboardInterrupt):
        train(fresh(network, width=16), killable, ppo, checkpoint=tmp_path / "run")
    history = train(resumed, killable, ppo, checkpoint=tmp_path / "run")
    assert len(calls) == 12 + 6
    assert history.drop(columns="seconds").equals(expected.drop(columns="seconds"))
    assert all(torch.equal(a, b) for a, b in zip(whole.parameters(), resumed.parameters()))


def test_a_checkpoint_refuses_other_settings(task, tmp_path):
    train(fresh(), task, QUICK, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match=r"other settings \(carrier, clip\)"):
        train(fresh(), replace(task, carrier=Tilt()), replace(QUICK, clip=0.1), checkpoint=tmp_path / "run")


def test_early_stopping_keeps_the_best_policy(task):
    scores = iter([1.0, 3.0, 2.0, 2.5])
    validation = replace(task, reward=lambda episode: torch.full_like(episode.kl, next(scores)))
    stopped, two, ppo = fresh(), fresh(), replace(QUICK, iterations=50, anneal=False)
    assert len(train(stopped, task, replace(ppo, patience=2), validation=validation)) == 4
    train(two, task, replace(ppo, iterations=2))
    assert all(torch.equal(a, b) for a, b in zip(stopped.parameters(), two.parameters()))


@pytest.mark.parametrize("network", [FeedForwardPolicy, AttentionPolicy])
def test_a_saved_policy_loads(network, tmp_path):
    policy = fresh(network, width=16).eval()
    save_policy(policy, tmp_path / "p")
    features = torch.ones(1, 3, policy.features.size)
    assert torch.allclose(
        torch.stack(load_policy(tmp_path / "p")(features)),
        torch.stack(policy(features)),
        rtol=0.01,
        atol=0.01,
    )


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b"width", b"wIdth", 1).replace(b"reward", b"rEward", 1),
        lambda data: b"",
    ],
)
def test_a_damaged_file_is_named_and_left_as_it_is(task, tmp_path, damage):
    run, weights = tmp_path / "run", tmp_path / "weights"
    train(fresh(), task, replace(QUICK, iterations=1), checkpoint=run)
    save_policy(fresh(), weights)
    for path, read in [
        (run, lambda: train(fresh(), task, QUICK, checkpoint=run)),
        (weights, lambda: load_policy(weights)),
    ]:
        path.write_bytes(damaged := damage(path.read_bytes()))
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            read()
        assert path.read_bytes() == damaged


REWARDS = """
SCALE = 1.0
def helper(kl):
    return -kl
def reward(episode):
    return SCALE * helper(episode.kl)
"""


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [("SCALE *", "SCALE +", "code"), ("-kl", "kl", "code"), ("1.0", "2.0", "values")],
)
def test_a_checkpoint_refuses_a_reward_that_was_edited_in_a_notebook(task, tmp_path, old, new, edited):
    def run(cell):
        exec(cell, names := {"__name__": "__main__"})
        return train(fresh(), replace(task, reward=names["reward"]), QUICK, checkpoint=tmp_path / "run")

    assert run(REWARDS).equals(run("# a comment\n" + REWARDS))
    with pytest.raises(ValueError, match=f"before an edit to the reward's {edited}"):
        run(REWARDS.replace(old, new))


def test_a_reward_that_cannot_be_pickled_still_resumes(task, tmp_path):
    ticks = (tick for tick in range(99))

    def reward(episode):
        return task.reward(episode) + 0 * next(ticks)

    first, again = (
        train(fresh(), replace(task, reward=reward), QUICK, checkpoint=tmp_path / "run") for _ in "12"
    )
    assert first.equals(again)


def test_a_policy_is_refused_by_a_preset_with_another_carrier(task, tmp_path):
    train(policy := fresh(), task, replace(QUICK, iterations=1))
    save_policy(policy, tmp_path / "own")
    with pytest.raises(ValueError, match=r"trained for Tilt\(delta=6, gamma=0.5\).*marks with Tournament"):
        wmlib.scheme("guided", "k", policy=tmp_path / "own")
    for preset, other in permutations(["robust", "light", "paper"], 2):
        with pytest.raises(ValueError, match="was trained for"):
            wmlib.scheme("guided", "k", preset=preset, policy=WEIGHTS / f"{other}.safetensors")
