"""Setting each score against those that a model expected."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats

import wmlib
from wmlib.placement import GPT2_HIDDEN, Always, Hidden, Tilt, Tournament, unit_rows
from wmlib.schemes.expectation import EDIT_CHANCE, Expectation


def expectation(tokens, candidates, probs):
    """A model that offers the same at every step, and sees no edit."""
    offers = (torch.tensor([offer] * len(tokens)) for offer in (candidates, probs))
    return Expectation(
        torch.tensor(tokens), *offers, torch.full((len(tokens),), 1e6), torch.ones(len(tokens))
    )


def test_the_contrast_by_hand():
    tokens, factors = expectation([7, 3], [7, 8, 9], [0.5, 0.3, 0.2]).contrast()
    assert tokens.tolist() == [[7, 7, 8, 9], [3, 7, 8, 9]]
    assert factors.numpy() == pytest.approx(np.array([[0.5, 0, -0.3, -0.2], [1, -0.5, -0.3, -0.2]]))


def test_a_token_with_no_rival_adds_neither_signal_nor_noise():
    mark = wmlib.Watermark("k", Tournament(), Always(), context=1)
    terms = mark.terms(expectation([1, 7, 2, 7], [7, 8], [1.0, 0.0]))
    assert terms.variance.tolist() == pytest.approx([0, 0, 2 * 4, 0])


def test_an_unexpected_token_casts_doubt_on_the_scores_that_it_keys():
    text = replace(expectation([1] * 5, [1], [1.0]), chances=torch.tensor([1, EDIT_CHANCE, 1, 1, 0]))
    assert text.intact(2).tolist() == pytest.approx([1, 0.5, 0.5, 1, 0], abs=1e-3)


def test_a_keyed_value_that_two_steps_share_is_one_coin():
    """After token 1 come 7 and then 8. Each is the other's only rival, so their terms cancel."""
    mark = wmlib.Watermark("k", Tilt(gamma=0.5), Always(), context=1)
    text = replace(expectation([1, 7, 1, 8], [7, 8], [0.5, 0.5]), strengths=torch.tensor([1.0, 1, 0, 1]))
    assert mark.terms(text).test() == (1, 3, 0)


def test_the_p_value_is_the_share_of_all_green_lists_that_score_as_well():
    mark = wmlib.Watermark("k", Tilt(gamma=0.25), Always(), context=1)
    terms = mark.terms(expectation([1, 7, 8, 9], [7, 8, 9], [0.5, 0.25, 0.25]))
    weights = np.array([[0.5, -0.25, -0.25], [-0.5, 0.75, -0.25], [-0.5, -0.25, 0.75]]).flatten()
    seeds = mark.key.seeds(torch.tensor([[1], [7], [8]]))
    green = mark.carrier.draw(seeds[:, None], torch.tensor([7, 8, 9])).flatten().numpy()
    lists = np.array(list(product([0, 1], repeat=9)))
    chances = 0.25 ** lists.sum(1) * 0.75 ** (9 - lists.sum(1))
    steps = np.rint(weights / 0.75 * 16)
    assert terms.excess.sum() == pytest.approx(weights @ green)
    assert terms.test()[0] == pytest.approx(chances[lists @ steps >= green @ steps].sum(), rel=1e-3)


def test_the_hidden_carriers_related_scores_make_a_standard_normal_z():
    carrier = Hidden.load(GPT2_HIDDEN)
    rows = unit_rows(carrier.codes)
    alike = (rows @ rows[500]).topk(3).indices.tolist()
    text = expectation([1, 2, *alike, 5, alike[0]], alike, [0.2, 0.4, 0.4])
    mark = wmlib.Watermark("k", carrier, Always())
    z = [mark.with_key(key).terms(text).test()[2] for key in range(500)]
    assert stats.kstest(z, "norm").pvalue > 0.01 and np.std(z) == pytest.approx(1, abs=0.1)


def test_a_matched_codebook_points_where_the_nudge_moves_each_logit(gpt2):
    carrier = Hidden.load(GPT2_HIDDEN)
    code = torch.randn(64, generator=torch.Generator().manual_seed(0))
    moves = gpt2.embeddings.float() @ (carrier.projections[-1].float() @ code)
    torch.testing.assert_close(carrier.matched_to(gpt2).codes @ code, moves, atol=1e-3, rtol=1e-3)
    inner = replace(carrier, layer=7)
    assert inner.matched_to(gpt2) is inner
