"""Each multi-bit decoder against brute force, closed forms and simulation."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

import wmlib
from wmlib import keys
from wmlib.corpora import python_docs
from wmlib.schemes.multibit import balance, trellis
from wmlib.schemes.multibit.assignment import LIFTS, log_ratios
from wmlib.schemes.multibit.reed_solomon import Code
from wmlib.schemes.multibit.segments import balanced_cuts, failure_chance
from wmlib.stats import Binomial

TEXT = python_docs(60)[3]


@pytest.mark.parametrize(("start", "count"), [(0, 1), (3, 1), (3, 2), (5, 16), (2**24 + 2, 7)])
def test_a_stretch_is_its_entries(start, count):
    each = keys.entries(torch.tensor(-7), torch.arange(start, start + count))
    assert keys.stretch(-7, start, count).tolist() == each.tolist()


def test_entries_are_the_quarters_of_splitmix64():
    assert keys.stretch(0, 0, 4).tolist() == [0xCDAF, 0x7B1D, 0xA839, 0xE220]  # its first output from seed 0


@pytest.mark.parametrize(("bits", "least"), [(8, 132), (12, 136), (20, 143), (32, 151)])
def test_the_search_raises_the_threshold(bits, least):
    assert Binomial(0.5).threshold(200, 0.001 / 2**bits) == least


@pytest.mark.parametrize(
    "settings",
    [{"name": "ctwl-vanilla"}, {"name": "cyclic-shift"}, {"name": "cyclic-shift", "form": "gumbel"}],
    ids=str,
)
def test_a_search_is_the_best_claim_with_its_correction(settings):
    mark = wmlib.scheme(key="k", bits=4, **settings)
    claims, (hit,) = mark.detect([TEXT] * 16, message=range(16)), mark.detect(TEXT)
    assert hit.best_guess == np.argmin([claim.p_value for claim in claims]) == mark.totals(TEXT).argmax()
    assert hit.p_value == pytest.approx(min(16 * claims[hit.best_guess].p_value, 1))
    wide = wmlib.scheme(key="k", bits=18, **settings)  # more than one chunk
    assert wide.detect(TEXT)[0].best_guess == wide.totals(TEXT).argmax()


def test_balance_favours_the_shortest_prefix_with_half_of_the_mass():
    tokens, probs = torch.arange(5), torch.tensor([0.55, 0.2, 0.15, 0.06, 0.04])
    for seed in torch.arange(30)[:, None]:
        order = keys.uniforms(seed, tokens).argsort()
        prefix = order[: int((probs[order].cumsum(0) < 0.5).sum()) + 1]
        assert set(tokens[balance.favoured(seed, tokens, tokens, probs)].tolist()) == {0, *prefix.tolist()}


def test_balances_null_is_the_share_of_messages_that_score_as_well():
    mark = wmlib.scheme("ctwl-balance", "k", bits=16, buckets=7, window=3)
    totals = mark.totals(TEXT)
    for message, hit in enumerate(mark.detect([TEXT] * 4, message=range(4))):
        assert hit.p_value == pytest.approx((totals >= totals[message]).mean(), abs=0.01)


def test_a_vote_count_has_a_likelihood_ratio_of_mean_one():
    chances = [math.comb(9, k) * 0.25**k * 0.75 ** (9 - k) for k in range(10)]
    assert np.exp(log_ratios(np.arange(10), np.array(9), 0.25)) @ chances == pytest.approx(
        np.ones(len(LIFTS))
    )


@pytest.mark.parametrize("name", ["mpac", "cohen", "segments"])
def test_assignment_agrees_with_trying_every_message(name):
    mark = wmlib.scheme(name, "k", bits=9)
    table, n = mark.votes(*mark.encode([TEXT]))
    table[range(mark.symbols), mark.spell(300)] += n // 3  # a faint mark
    green = np.array([table[range(mark.symbols), mark.spell(message)].sum() for message in range(2**9)])
    guess, total = mark.search(table, n)
    assert green[guess] == green.max()
    exact = logsumexp(log_ratios(green, n.sum(), mark.tilt.gamma)) - math.log(len(LIFTS))
    assert exact - (0.3 if name == "segments" else 1e-9) < total < exact + 1e-9


def test_the_shortlist_is_the_messages_with_most_votes():
    mark = wmlib.scheme("mpac", "k", bits=7)
    table, _ = mark.votes(*mark.encode([TEXT]))
    green = [table[range(4), mark.spell(message)].sum() for message in range(2**7)]
    assert [green[message] for message in mark.shortlist(TEXT)] == sorted(green)[::-1][:16]
    assert len(set(mark.shortlist(TEXT, 500))) == 2**7


@pytest.mark.parametrize("bits", [3, 12, 16, 20, 24, 28, 32, 64])
def test_the_code_repairs_any_one_symbol_and_lists_only_codewords(bits):
    code, rng = Code.for_bits(bits), np.random.default_rng(bits)
    data = rng.integers(2**code.width, size=code.data).tolist()
    word = code.encode(data)
    Code.for_bits(36 - bits % 24).encode(
        [1, 2, 3]
    )  # another field in between: the library keeps global tables
    for row in range(len(word)):
        assert code.correct([symbol ^ 5 * (i == row) for i, symbol in enumerate(word)]) == data
    table = rng.random((len(word), 2**code.width))
    table[range(2, len(word)), word[2:]] = 1  # two rows are lost
    near = code.near(table).tolist()
    assert word in near and all(code.encode(other[: code.data]) == other for other in near[:50])


def test_cuts_balance_the_mass():
    cuts = balanced_cuts(np.array([0.1, 0.2, 0.3, 0.9]), np.array([0.25, 0.25, 0.25, 0.25]), 4)
    assert cuts == pytest.approx([0.15, 0.25, 0.6])


def test_balance_evens_out_the_rows():
    def spread(balanced):
        marks = [wmlib.scheme("segments", key, balanced=balanced) for key in range(10)]
        texts = marks[0].encode(wmlib.load_corpus("stories").prompts)
        return np.mean([sum(np.bincount(m.scored(t)[2], minlength=6) for t in texts).std() for m in marks])

    assert spread(True) < 0.8 * spread(False)


def test_the_edit_bound_matches_a_simulation():
    green, n, rng, runs = np.array([20, 14, 17]), np.array([22, 16, 20]), np.random.default_rng(0), 20_000
    gone, come = rng.multinomial(12, n / n.sum(), (2, runs))
    right = np.maximum(green - gone, 0) + rng.binomial(come, 0.5)
    wrong = (rng.binomial(np.maximum(n - gone, 0) + come, 0.5, (7, runs, 3)).max(0) >= right).sum(1)
    for repairs in (0, 1):
        assert failure_chance(green, n, 12, 8, 0.5, repairs) == pytest.approx(
            (wrong > repairs).mean(), abs=0.012
        )
    assert (
        wmlib.scheme("segments", "k").edit_bound(TEXT) == wmlib.scheme("segments", "k").edit_bound("") == -1
    )


@pytest.mark.parametrize(("bits", "window"), [(1, 1), (5, 1), (5, 2), (6, 4), (4, 4)])
def test_viterbi_and_forward_agree_with_trying_every_message(bits, window):
    mark = wmlib.scheme("trellis", "k", bits=bits, window=window)
    for seed, scale in product(range(5), (1, 300)):
        table = scale * np.random.default_rng(seed).normal(size=(mark.symbols, 2**window)).astype(np.float32)
        scores = [table[range(mark.symbols), mark.spell(message)].sum() for message in range(2**bits)]
        assert trellis.viterbi(table) == mark.spell(int(np.argmax(scores)))
        assert trellis.forward(table) == pytest.approx(logsumexp(scores), rel=1e-4, abs=1e-4)


def test_the_trellis_spells_sliding_windows_and_its_ratio_has_mean_one():
    assert wmlib.scheme("trellis", "k", bits=4, window=3).spell(0b1011) == [1, 2, 5, 3, 6, 4]
    assert np.exp(trellis.log_ratios().astype(float)).mean() == pytest.approx(1)
