"""The training loop, its steps and its checkpoints."""

import math
import shutil
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest
import torch

import wmlib
from wmlib.placement.carriers import Tilt
from wmlib.placement.features import Features
from wmlib.placement.induction import BackwardInduction
from wmlib.placement.mdp import Goal
from wmlib.placement.policy import AttentionPolicy, FeedForwardPolicy, load_policy, save_policy
from wmlib.placement.ppo import PPO, Rollout, estimate, total_loss, update
from wmlib.placement.recipes import WEIGHTS
from wmlib.placement.replay import Live
from wmlib.placement.reward import DetectionReward
from wmlib.placement.rules import Always, EveryKth
from wmlib.placement.training import Task, anneal, collect, reward_unit, summarise, train, validate
from wmlib.writer import seeded

QUICK = PPO(iterations=4, episodes=16, minibatches=2)


@pytest.fixture
def task(flat_traces):
    """Six scored tokens, of which five must be green."""
    return Task(flat_traces, Tilt(6, 0.5), DetectionReward(draws=1), [8], [Goal(alpha=0.11, worth=6)])


def fresh(network=FeedForwardPolicy, **settings):
    with seeded(0):
        return network(Features(paper=network is AttentionPolicy, feedback=True), **settings)


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


def update_by_hand(policy, optimizer, rollout, ppo):
    advantage, targets = estimate(rollout, ppo)
    policy.train()
    for _ in range(ppo.epochs):
        for rows in torch.randperm(ppo.episodes).chunk(ppo.minibatches):
            loss, _ = total_loss(policy, rollout.select(rows), advantage[rows], targets[rows], ppo)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(policy.parameters(), ppo.max_grad_norm)
            optimizer.step()


@pytest.mark.parametrize("learn", [update, update_by_hand])
@pytest.mark.parametrize("network", [FeedForwardPolicy, AttentionPolicy])
def test_the_steps_assembled_by_hand_give_the_weights_that_train_does(task, network, learn):
    policy = fresh(network, width=16)
    optimizer = torch.optim.Adam(policy.parameters(), fused=True)
    for iteration in range(QUICK.iterations):
        anneal(optimizer, QUICK, iteration)
        with seeded(7, iteration):
            rollout, _ = collect(policy, task, QUICK.episodes)
            if iteration == 0:
                unit = reward_unit(rollout, QUICK)
            learn(policy, optimizer, rollout.in_units_of(unit), QUICK)

    trained = fresh(network, width=16)
    train(trained, task, QUICK, seed=7)
    assert same_weights(policy, trained)
    assert not same_weights(policy, fresh(network, width=16))


@pytest.mark.parametrize(("falls", "rates"), [(True, [8, 6, 4, 2]), (False, [8, 8, 8, 8])])
def test_the_learning_rate_by_hand(falls, rates):
    optimizer = torch.optim.SGD(fresh().parameters())
    for iteration, rate in enumerate(rates):
        anneal(optimizer, PPO(iterations=4, learning_rate=8, anneal=falls), iteration)
        assert optimizer.param_groups[0]["lr"] == rate


def test_a_rollout_holds_what_was_played(task):
    with seeded(0):
        rollout, episode = collect(fresh(), replace(task, reward=lambda episode: -episode.kl), 4)
    assert rollout.acted.tolist() == [[False] * 2 + [True] * 6] * 4
    assert torch.equal(rollout.actions * rollout.acted, episode.strengths)
    assert torch.equal(rollout.rewards, -episode.kl)


def test_a_summary_by_hand(task):
    episode = task.play(EveryKth(4, 0.5), 2, seed=0)
    episode = replace(episode, kl=torch.ones(2, 8), scores=torch.tensor([[1.0], [0.0]]).expand(2, 8))
    expected = {"reward": 16, "detected": 0.5, "kl": 8, "density": 0.25, "strength": 0.5}
    assert summarise(episode, torch.full((2, 8), 2.0)) == expected
    assert summarise(task.play(Always(0), 2, seed=0), torch.zeros(2, 8))["strength"] == 0


def test_the_reward_unit_by_hand():
    rollout = Rollout(*[None] * 5, rewards=torch.tensor([[1.0, 0, 4]]))  # the returns are 2, 2 and 4
    assert reward_unit(rollout, PPO(discount=0.5)) == pytest.approx(math.sqrt(8))
    assert rollout.in_units_of(2).rewards.tolist() == [[0.5, 0, 2]]
    assert reward_unit(rollout._replace(rewards=torch.zeros(1, 3)), PPO()) == 1


def test_validation_plays_the_same_episodes_each_time(task):
    policy = fresh()
    assert validate(policy, task, 8, seed=0) == validate(policy, task, 8, seed=0)
    assert validate(policy, task, 8, seed=0) != validate(policy, task, 8, seed=1)
    assert validate(policy, replace(task, reward=lambda episode: torch.ones(3, 8)), 3, seed=0) == 8


def test_validation_comes_as_often_as_asked(task):
    history = train(fresh(), task, replace(QUICK, patience=9, validate_every=2))
    assert history.validation.notna().tolist() == [False, True, False, True]


def test_a_run_whose_time_is_up_goes_no_further(task, monkeypatch):
    batches = []

    def reward(episode):
        batches.append(None)
        return task.reward(episode)

    monkeypatch.setattr("time.monotonic", lambda: 25.0 * len(batches))  # seconds for each iteration
    history = train(fresh(), replace(task, reward=reward), QUICK, minutes=1)
    assert history.seconds.tolist() == [25, 50, 75]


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


@pytest.mark.parametrize("reward", [lambda episode: episode.detected, lambda episode: episode.kl / 0])
def test_a_bad_reward_is_named(task, reward):
    with pytest.raises(ValueError, match=r"finite, with shape \(episodes, steps\)"):
        train(fresh(), replace(task, reward=reward), QUICK)


@pytest.mark.parametrize("network", [FeedForwardPolicy, AttentionPolicy])
def test_a_killed_run_resumes_to_the_same_result(task, tmp_path, network):
    calls = []

    def reward(episode):
        calls.append(None)
        if len(calls) == 12:  # two an iteration: the second run dies in its second iteration
            raise KeyboardInterrupt
        return task.reward(episode)

    ppo = replace(QUICK, patience=9)
    killable = replace(task, reward=reward)
    whole = fresh(network, width=16)
    resumed = fresh(network, width=16)
    expected = train(whole, killable, ppo)
    with pytest.raises(KeyboardInterrupt):
        train(fresh(network, width=16), killable, ppo, checkpoint=tmp_path / "run")
    history = train(resumed, killable, ppo, checkpoint=tmp_path / "run")
    assert len(calls) == 12 + 6
    assert history.drop(columns="seconds").equals(expected.drop(columns="seconds"))
    assert same_weights(whole, resumed)


def test_a_checkpoint_refuses_other_settings(task, tmp_path):
    train(fresh(), task, QUICK, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match=r"other settings \(carrier, clip\)"):
        train(fresh(), replace(task, carrier=Tilt()), replace(QUICK, clip=0.1), checkpoint=tmp_path / "run")


def test_early_stopping_keeps_the_best_policy(task):
    scores = iter([1.0, 3.0, 2.0, 2.5])
    validation = replace(task, reward=lambda episode: torch.full_like(episode.kl, next(scores)))
    ppo = replace(QUICK, iterations=50, anneal=False)
    stopped = fresh()
    assert len(train(stopped, task, replace(ppo, patience=2), validation=validation)) == 4
    two = fresh()
    train(two, task, replace(ppo, iterations=2))
    assert same_weights(stopped, two)


def test_a_checkpoint_refuses_other_live_prompts(task, tiny, tmp_path):
    ppo = PPO(iterations=1, episodes=2, minibatches=1)
    train(fresh(), replace(task, source=Live(tiny, ["One"])), ppo, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="before an edit to the prompts"):
        train(fresh(), replace(task, source=Live(tiny, ["Two"])), ppo, checkpoint=tmp_path / "run")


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
        damaged = damage(path.read_bytes())
        path.write_bytes(damaged)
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
        names = {"__name__": "__main__"}
        exec(cell, names)
        return train(fresh(), replace(task, reward=names["reward"]), QUICK, checkpoint=tmp_path / "run")

    assert run(REWARDS).equals(run("# a comment\n" + REWARDS))
    with pytest.raises(ValueError, match=f"before an edit to the reward's {edited}"):
        run(REWARDS.replace(old, new))


def test_a_reward_that_cannot_be_pickled_still_resumes(task, tmp_path):
    ticks = (tick for tick in range(99))

    def reward(episode):
        return task.reward(episode) + 0 * next(ticks)

    first = train(fresh(), replace(task, reward=reward), QUICK, checkpoint=tmp_path / "run")
    again = train(fresh(), replace(task, reward=reward), QUICK, checkpoint=tmp_path / "run")
    assert first.equals(again)


def test_a_policy_is_refused_by_a_preset_with_another_carrier(task, tmp_path):
    policy = fresh()
    train(policy, task, replace(QUICK, iterations=1))
    save_policy(policy, tmp_path / "own")
    with pytest.raises(ValueError, match=r"trained for Tilt\(delta=6, gamma=0.5\).*marks with Tournament"):
        wmlib.scheme("guided", "k", policy=tmp_path / "own")
    for preset, other in permutations(["robust", "light", "paper"], 2):
        with pytest.raises(ValueError, match="was trained for"):
            wmlib.scheme("guided", "k", preset=preset, policy=WEIGHTS / f"{other}.safetensors")


def test_a_checkpoint_of_format_1_is_taken_up(flat_traces, tmp_path):
    stored = shutil.copy(Path(__file__).parent / "stored" / "run.checkpoint", tmp_path)
    task = Task(flat_traces, Tilt(), DetectionReward(), [16])

    def resume(**settings):
        policy = FeedForwardPolicy(Features(paper=False, feedback=True, **settings), width=4)
        return train(policy, task, PPO(iterations=2, episodes=8), checkpoint=stored, minutes=0)

    assert len(resume()) == 2
    with pytest.raises(ValueError, match="features"):
        resume(hidden_scale=0.5)
