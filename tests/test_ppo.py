"""PPO's equations, and the policies that it trains."""

import math
from dataclasses import replace

import pytest
import torch
from scipy import stats
from torch.nn.utils import parameters_to_vector

from wmlib.placement.carriers import Tilt
from wmlib.placement.features import Features
from wmlib.placement.policy import (
    AttentionPolicy,
    Decision,
    FeedForwardPolicy,
    gumbel_softmax,
    load_policy,
    save_policy,
)
from wmlib.placement.ppo import PPO, Rollout, advantages, clipped_loss, estimate, returns, total_loss, update
from wmlib.placement.reward import DetectionReward
from wmlib.placement.training import Task, collect
from wmlib.writer import seeded


def fresh(network, **settings):
    with seeded(0):
        return network(Features(feedback=True), **settings).eval()


def played(policy, traces, episodes):
    with seeded(0):
        rollout, _ = collect(policy, Task(traces, Tilt(), DetectionReward(draws=1), [8]), episodes)
    return rollout


def test_returns_and_advantages_by_hand():
    rewards, values = torch.tensor([[1.0, 0, 4]]), torch.tensor([[1.0, 2, 2]])
    assert returns(rewards, 0.5).tolist() == [[2, 2, 4]]
    assert advantages(rewards, values, 0.5, 1).tolist() == [[1, 0, 2]]
    assert advantages(rewards, values, 0.5, 0).tolist() == [[1, -1, 2]]
    assert advantages(rewards, values, 0.5, 0.5).tolist() == [[0.875, -0.5, 2]]


def test_estimates_have_a_gae_each_and_are_normalised_over_the_actions_taken():
    rollout = Rollout(
        features=None,
        actions=None,
        log_probs=None,
        values=torch.tensor([[1.0, 2, 2]]),
        acted=torch.tensor([[False, True, True]]),
        rewards=torch.tensor([[1.0, 0, 4]]),
    )
    ppo = PPO(discount=0.5, gae=0, value_gae=1)
    advantage, targets = estimate(rollout, replace(ppo, normalise=False))
    assert advantage.tolist() == [[1, -1, 2]]
    assert targets.tolist() == [[2, 2, 4]]

    normalised, _ = estimate(rollout, ppo)  # -1 and 2 have mean 0.5 and variance 4.5
    assert normalised[0].tolist() == pytest.approx([x / math.sqrt(4.5) for x in (0.5, -1.5, 1.5)])


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "gradient"),
    [(1.1, 1, -1.1, -1.1), (1.5, 1, -1.2, 0), (0.5, 1, -0.5, -0.5), (0.5, -1, 0.8, 0), (1.5, -1, 1.5, 1.5)],
)
def test_the_clipped_loss_by_hand(ratio, advantage, loss, gradient):
    log_prob = torch.tensor(math.log(ratio), requires_grad=True)
    got = clipped_loss(log_prob, torch.tensor(0.0), torch.tensor(float(advantage)), 0.2)
    got.backward()
    assert (got.item(), log_prob.grad.item()) == pytest.approx((loss, gradient))


def test_the_total_loss_by_hand():
    def coin_and_uniform(features):  # each action taken has log-probability ln 1/2, and the entropy is ln 2
        logits = torch.tensor([[3.0, 0, 0]])  # the first step's action is ignored, and so must its entropy be
        return Decision(logits, torch.ones(1, 3), torch.ones(1, 3), torch.tensor([[2.0, 3, 4]]))

    ratios = torch.tensor([[9, 1.5, 0.9]])
    rollout = Rollout(
        features=None,
        actions=torch.tensor([[0.5, 0.5, 0]]),
        log_probs=(0.5 / ratios).log(),
        values=None,
        acted=torch.tensor([[False, True, True]]),
        rewards=None,
    )
    advantage = torch.tensor([[100.0, 1, -2]])
    ppo = PPO(value_weight=0.25, entropy_weight=0.1)
    loss, diagnostics = total_loss(coin_and_uniform, rollout, advantage, torch.ones(1, 3), ppo)

    surrogate = (1.2 * 1 + 0.9 * -2) / 2
    value_loss = (1 + 4 + 9) / 3
    assert float(loss) == pytest.approx(-surrogate + 0.25 * value_loss - 0.1 * math.log(2), abs=1e-5)
    expected = {
        "approx_kl": (0.5 - math.log(1.5) - 0.1 - math.log(0.9)) / 2,
        "clip_fraction": 0.5,
        "entropy": math.log(2),
        "value_loss": value_loss,
    }
    assert {name: float(value) for name, value in diagnostics.items()} == pytest.approx(expected, abs=1e-5)


def test_an_update_takes_a_capped_step_for_each_minibatch_of_each_epoch(flat_traces):
    policy = fresh(FeedForwardPolicy)
    rollout = played(policy, flat_traces, 6)
    optimizer = torch.optim.SGD(policy.parameters(), lr=1)
    path = [parameters_to_vector(policy.parameters())]
    optimizer.register_step_post_hook(lambda *_: path.append(parameters_to_vector(policy.parameters())))
    with seeded(0):
        diagnostics = update(policy, optimizer, rollout, PPO(minibatches=3, value_gae=1, max_grad_norm=0.01))

    assert torch.stack(path).diff(dim=0).norm(dim=1).tolist() == pytest.approx([0.01] * 6, rel=1e-3)
    targets = returns(rollout.rewards, 1)
    explained = 1 - (targets - rollout.values).var() / targets.var()
    assert diagnostics["explained_variance"] == pytest.approx(float(explained), rel=1e-3)
    assert not policy.training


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


def test_a_decision_samples_from_its_two_laws():
    decision = Decision(*torch.tensor([[math.log(3)], [2.0], [5.0], [0.0]]).expand(4, 5000))
    with seeded(0):
        actions = decision.sample()
    assert (actions > 0).float().mean() == pytest.approx(0.75, abs=0.02)
    assert stats.kstest(actions[actions > 0], stats.beta(2, 5).cdf).pvalue > 0.001
    entropy = stats.bernoulli(0.75).entropy() + stats.beta(2, 5).entropy()
    assert decision.entropy()[0] == pytest.approx(entropy, abs=1e-5)


def test_the_attention_policy_computes_its_equations():
    policy = fresh(AttentionPolicy, width=8, heads=2)
    with seeded(0):
        states = torch.randn(5, policy.features.size)
    z = policy.encoder(states)
    queries, keys, values = policy.qkv(z).chunk(3, -1)
    heads = [  # for the last step, which sees all five
        (keys[:, own] @ queries[-1, own] / math.sqrt(4)).softmax(0) @ values[:, own]
        for own in (slice(0, 4), slice(4, 8))
    ]
    y = z[-1] + policy.mix(torch.cat(heads))
    shapes = torch.nn.functional.softplus(policy.strength(y)) + 0.01
    expected = torch.cat([policy.place(y), shapes, policy.value(y)])
    torch.testing.assert_close(torch.stack(policy(states[None]))[:, 0, -1], expected)


def test_cached_attention_matches_the_whole_causal_pass(flat_traces):
    policy = fresh(AttentionPolicy)
    rollout = played(policy, flat_traces, 3)
    whole = policy(rollout.features)
    assert torch.allclose(whole.value, rollout.values, atol=1e-4)
    assert torch.allclose(whole.log_prob(rollout.actions), rollout.log_probs, atol=1e-3)
    changed = policy(rollout.features + (torch.arange(8) == 4)[:, None]).value
    assert torch.allclose(changed[:, :4], whole.value[:, :4]) and (changed[:, 5:] != whole.value[:, 5:]).all()


@pytest.mark.parametrize("network", [FeedForwardPolicy, AttentionPolicy])
def test_a_saved_policy_loads(network, tmp_path):
    policy = fresh(network, width=16)
    save_policy(policy, tmp_path / "p")
    features = torch.ones(1, 3, policy.features.size)
    assert torch.allclose(
        torch.stack(load_policy(tmp_path / "p")(features)),
        torch.stack(policy(features)),
        rtol=0.01,
        atol=0.01,
    )


def test_a_readers_own_network_is_not_saved_as_a_built_in_one(tmp_path):
    class Own(FeedForwardPolicy):
        pass

    with pytest.raises(ValueError, match="only built-in networks"):
        save_policy(fresh(Own), tmp_path / "p")
