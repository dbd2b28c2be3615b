import math
from itertools import product

import pytest
import torch
from scipy import stats

from wmlib.keys import Key
from wmlib.placement.carriers import Gumbel, Tilt, Tournament, evidence_id
from wmlib.placement.hidden import Hidden
from wmlib.placement.recipes import GPT2_HIDDEN

P = torch.tensor([[0.5, 0.3, 0.15, 0.05, 0.0]])
SEEDS = torch.stack([Key(key).seeds(torch.tensor([3, 4])) for key in range(20_000)])[:, None]
CARRIERS = [Tilt(), Tournament(), Tournament(30), Gumbel(), Hidden.load(GPT2_HIDDEN)]


def over_keys(carrier, strength):
    return carrier.reweight(
        P.expand(len(SEEDS), -1), carrier.draw(SEEDS, torch.arange(5)), torch.tensor(strength)
    )


def gives_back_p(carrier, strength):
    q = over_keys(carrier, strength).double()
    return bool(((q.mean(0) - P[0]).abs() <= 4 * q.std(0) / len(q) ** 0.5).all())


@pytest.mark.parametrize("strength", [0.5, 1.0])
def test_unbiased_carriers_give_back_the_model_over_many_keys_and_the_tilt_does_not(strength):
    assert gives_back_p(Tournament(), strength)
    assert gives_back_p(Tournament(30), strength)
    assert gives_back_p(Gumbel(), strength)
    assert not gives_back_p(Tilt(), strength)


def test_tilt_by_hand():
    green = torch.tensor([0, 1, 0, 1, 1.0])
    q = Tilt(delta=2 * math.log(3)).reweight(P, green, torch.tensor(0.5))  # green counts 3 times
    assert q[0].tolist() == pytest.approx([x / 1.7 for x in (0.5, 0.9, 0.15, 0.15, 0)])


def test_the_tournament_is_the_law_of_a_real_knock_out():
    g = torch.tensor([[0, 1], [1, 0], [1, 1], [0, 0]])

    def winner(pair, layer, toss):
        if g[pair[0], layer] == g[pair[1], layer]:
            return pair[toss]
        return max(pair, key=lambda token: g[token, layer])

    law = torch.zeros(4)
    for players in product(range(4), repeat=4):
        for tosses in product((0, 1), repeat=3):
            finalists = winner(players[:2], 0, tosses[0]), winner(players[2:], 0, tosses[1])
            law[winner(finalists, 1, tosses[2])] += P[0, list(players)].prod() / 8
    assert torch.allclose(Tournament(2).reweight(P[:, :4], g[None], torch.tensor(1.0))[0], law, atol=1e-5)


def test_a_gentle_tournament_by_hand():
    g = torch.tensor([1, 0, 0, 0, 1]).view(1, 5, 1)  # E_p g = 1/2, so p is multiplied by 1.25 or 0.75
    q = Tournament(1).reweight(P, g, torch.tensor(0.5))
    assert q[0].tolist() == pytest.approx([0.625, 0.225, 0.1125, 0.0375, 0])


def test_gumbel_by_hand():
    u = torch.tensor([[0.25, 0.5, 0.9, 0.5, 0.99]])  # ln(u) / p = -2.8, -2.3, -0.7, -13.9, -inf
    assert Gumbel().reweight(P, u, torch.tensor(1.0)).tolist() == [[0, 0, 1, 0, 0]]
    q = Gumbel().reweight(P, u, torch.tensor(0.2))
    assert q[0].tolist() == pytest.approx([0.4, 0.24, 0.32, 0.04, 0])


def test_a_context_with_another_token_is_new_evidence_for_the_tilt_alone():
    seeds = torch.tensor([1, 1, 1, 2])
    tokens = torch.tensor([5, 5, 6, 5])
    for carrier in CARRIERS:
        ids = evidence_id(carrier, seeds, tokens)
        assert (ids == ids[0]).tolist() == [True, True, not isinstance(carrier, Tilt), False]


@pytest.mark.parametrize("carrier", CARRIERS, ids=repr)
def test_q_is_a_distribution_on_the_support_of_p_and_strength_zero_is_p(carrier):
    q = over_keys(carrier, 1.0)
    assert q.min() >= 0 and (q[:, -1] == 0).all() and (q.sum(1) - 1).abs().max() < 1e-4
    assert (over_keys(carrier, 0.0) - P).abs().max() < 1e-6


@pytest.mark.parametrize("carrier", CARRIERS, ids=repr)
def test_scores_follow_the_stated_null_and_marking_raises_them(carrier):
    scores = carrier.score(carrier.draw(SEEDS, torch.arange(5))).double()
    null = carrier.null
    assert abs(scores.mean() - null.mean) < 0.02 * null.std and abs(scores.std() / null.std - 1) < 0.02
    p_values = null.p_value(scores[:, 0].view(-1, 10).sum(1), 10)
    assert stats.kstest(p_values, "uniform", alternative="greater").pvalue > 0.01
    assert (over_keys(carrier, 1.0) * scores).sum(1).mean() > null.mean + 0.3 * null.std


@pytest.mark.parametrize(
    ("make", "name"), [(lambda: Tilt(gamma=1), "gamma"), (lambda: Tournament(65), "layers")]
)
def test_bad_settings_are_named(make, name):
    with pytest.raises(ValueError, match=name):
        make()
