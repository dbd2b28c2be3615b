"""Each multi-bit decoder against brute force, closed forms and simulation."""

import math
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import logsumexp

import wmlib
from wmlib import keys
from wmlib.corpora import python_docs
from wmlib.schemes.multibit import assignment, balance, enumeration, trellis
from wmlib.schemes.multibit.assignment import LIFTS, log_ratios
from wmlib.schemes.multibit.edit_bound import failure_chance, safe_edits
from wmlib.schemes.multibit.reed_solomon import Code
from wmlib.schemes.multibit.segments import balanced_cuts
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
    claims = mark.detect([TEXT] * 16, message=range(16))
    (hit,) = mark.detect(TEXT)
    assert hit.best_guess == np.argmin([claim.p_value for claim in claims]) == mark.totals(TEXT).argmax()
    assert hit.p_value == pytest.approx(min(16 * claims[hit.best_guess].p_value, 1))
    wide = wmlib.scheme(key="k", bits=18, **settings)  # more than one chunk
    assert wide.detect(TEXT)[0].best_guess == wide.totals(TEXT).argmax()


def test_vanillas_totals_count_its_coins_and_a_claim_gets_the_binomial_tail():
    mark = wmlib.scheme("ctwl-vanilla", "k", bits=3)
    (tokens,) = mark.encode([TEXT])
    index, seeds, _ = mark.scored(tokens)
    entries = keys.entries(keys.mix(seeds, tokens[index])[:, None], torch.arange(8))
    heads = (entries < 2**15).sum(0).tolist()
    assert mark.totals(TEXT).tolist() == heads
    found = mark.decode(tokens, claim=5)
    n = len(index)
    assert found.n_scored == n
    assert found.p_value == pytest.approx(stats.binom.sf(heads[5] - 1, n, 0.5))
    assert found.score == pytest.approx((heads[5] - n / 2) / math.sqrt(n / 4))


def test_cyclic_shifts_totals_read_one_vector_at_the_token_plus_the_message():
    green = wmlib.scheme("cyclic-shift", "k", bits=3, gamma=0.25)
    gumbel = wmlib.scheme("cyclic-shift", "k", bits=3, form="gumbel")
    (tokens,) = green.encode([TEXT])

    def entries(mark):
        index, seeds, _ = mark.scored(tokens)
        return keys.entries(seeds[:, None], tokens[index, None] + torch.arange(8)).numpy()

    assert green.totals(TEXT).tolist() == (entries(green) < 2**14).sum(0).tolist()
    assert gumbel.totals(TEXT) == pytest.approx(-np.log(1 - entries(gumbel) / 2**16).sum(0), rel=1e-5)


def test_a_total_does_not_overflow_a_byte():
    scorer = enumeration.green_scorer(torch.arange(300), torch.arange(300), 2**16 - 1, Binomial(0.5))
    assert scorer.totals(0, 2).tolist() == [300, 300]


def scorer_of(scores):
    """A scorer that gives these totals to some messages and 1 to the rest. A total t has a p-value of 10^-t."""

    def totals(start, count):
        run = np.ones(count)
        for message, total in scores.items():
            if start <= message < start + count:
                run[message - start] = total
        return run

    return enumeration.Scorer(totals, p_value=lambda total: 10**-total, z=float, n_scored=1)


@pytest.mark.parametrize(
    ("scores", "leaders"),
    [
        ({5: 9, 6: 8}, [5, 6]),  # in one chunk
        ({5: 8, 2**18 - 1: 9}, [2**18 - 1, 5]),  # in two
        ({2**17: 9, 7: 9}, [7, 2**17]),  # a tie
    ],
)
def test_the_search_finds_the_best_two_wherever_they_are(scores, leaders):
    found = enumeration.best_two(scorer_of(scores), range(2**18))
    assert list(found) == [(message, scores[message]) for message in leaders]


@pytest.mark.parametrize(("second", "is_mixed"), [(5, False), (6, True)])
def test_the_runner_up_pays_for_the_search_too(second, is_mixed):
    scorer = scorer_of({3: 7, 9: second})
    found = enumeration.decode(lambda _: scorer, torch.zeros(1), bits=4, claim=None)
    assert (found.best_guess, found.is_mixed()) == (3, is_mixed)
    assert (found.p_value, 1 - found.confidence) == pytest.approx((16e-7, 16e-7))


@pytest.mark.parametrize(("alpha", "detected"), [(0.001, [True, False, False]), (0.1, [True, True, False])])
def test_reading_back_pays_for_the_search_that_it_spares(alpha, detected):
    hits = [wmlib.Detection(p, True, 1, 0.0) for p in (5e-5, 3e-4, 4e-4)]  # times 16: 0.0008, 0.0048, 0.0064
    mark = SimpleNamespace(alpha=alpha, bits=4, messages=[1, 2, 3], detect=lambda texts, message: hits)
    assert [hit.detected for hit in enumeration.read_back(mark, ["a", "b", "c"])] == detected


def test_balance_favours_the_shortest_prefix_with_half_of_the_mass():
    tokens = torch.arange(5)
    probs = torch.tensor([0.55, 0.2, 0.15, 0.06, 0.04])
    for seed in torch.arange(30)[:, None]:
        order = keys.uniforms(seed, tokens).argsort()
        prefix = order[: int((probs[order].cumsum(0) < 0.5).sum()) + 1]
        assert set(tokens[balance.favoured(seed, tokens, tokens, probs)].tolist()) == {0, *prefix.tolist()}


def test_balance_spreads_the_unlisted_mass_evenly():
    seed = torch.tensor([3])
    tokens = torch.arange(1, 200)
    places = keys.uniforms(seed, tokens)
    after_listed = places > keys.uniforms(seed, torch.tensor([0]))
    mass_before = torch.where(after_listed, 0.2 + 0.8 * places, 0.8 * places)
    found = balance.favoured(seed, tokens, listed=torch.tensor([0]), probs=torch.tensor([0.2]))
    assert torch.equal(found, mass_before < 0.5)


def test_balance_scores_the_very_tokens_that_it_pushes():
    mark = wmlib.scheme("ctwl-balance", "k", bits=4, buckets=7, window=3)
    tokens = mark.encode([TEXT])[0][:12]
    index, seeds, _ = mark.scored(tokens)
    pushed = torch.zeros(16, dtype=torch.long)
    for at, seed in zip(index.tolist(), seeds):
        candidates = torch.cat([tokens[at, None], torch.arange(1000, 1030)])
        writer = SimpleNamespace(
            step=at,
            context=lambda width: tokens[None, :width],
            candidates=candidates.expand(16, -1),
            probs=torch.full((16, 31), 1 / 31),
        )
        q = mark.push(writer, seed.expand(16, 1), torch.arange(16)[:, None])  # a row for each message
        pushed += q[:, 0] > 0.01  # a favoured token has at least 1/31, and any other far less
    assert mark.scorer(tokens).totals(0, 16).tolist() == pushed.tolist()


def test_balances_null_is_the_share_of_messages_that_score_as_well():
    mark = wmlib.scheme("ctwl-balance", "k", bits=16, buckets=7, window=3)
    totals = mark.totals(TEXT)
    for message, hit in enumerate(mark.detect([TEXT] * 4, message=range(4))):
        assert hit.p_value == pytest.approx((totals >= totals[message]).mean(), abs=0.01)
        assert hit.score == pytest.approx((totals[message] - totals.mean()) / totals.std(), abs=0.03)


def test_a_vote_count_has_a_likelihood_ratio_of_mean_one():
    chances = [math.comb(9, k) * 0.25**k * 0.75 ** (9 - k) for k in range(10)]
    ratios = np.exp(log_ratios(np.arange(10), np.array(9), 0.25))
    assert ratios @ chances == pytest.approx(np.ones(len(LIFTS)))
    # A lift of a half takes the rate from 1/4 to 5/8.
    assert ratios[4, 7] == pytest.approx((5 / 2) ** 7 * (1 / 2) ** 2)


@pytest.mark.parametrize("name", ["mpac", "cohen", "segments"])
def test_the_vote_table_is_counted_token_by_token(name, monkeypatch):
    monkeypatch.setattr(assignment, "BATCH", 7)
    mark = wmlib.scheme(name, "k", bits=9)
    (tokens,) = mark.encode([TEXT])
    table = np.zeros((mark.symbols, 2**mark.width), int)
    n = np.zeros(mark.symbols, int)
    for at, seed, place in zip(*mark.scored(tokens)):
        table[place] += mark.green(seed, tokens[at], torch.arange(2**mark.width)).numpy()
        n[place] += 1
    votes = mark.votes(tokens)
    assert np.array_equal(votes.table, table) and np.array_equal(votes.n, n)


@pytest.mark.parametrize("name", ["mpac", "cohen", "segments"])
def test_assignment_agrees_with_trying_every_message(name):
    mark = wmlib.scheme(name, "k", bits=9)
    (tokens,) = mark.encode([TEXT])
    votes = mark.votes(tokens)
    rows = range(mark.symbols)
    votes.table[rows, mark.spell(300)] += votes.n // 3  # a faint mark
    green = np.array([votes.table[rows, mark.spell(message)].sum() for message in range(2**9)])
    n = votes.n.sum()
    gamma = mark.tilt.gamma
    fits = logsumexp(log_ratios(green, n, gamma), axis=0) - math.log(len(LIFTS))

    found = mark.search(votes) if name == "segments" else assignment.search(mark, votes)
    slack = 0.3 if name == "segments" else 1e-9  # it leaves out the codewords far from the votes
    assert green[found.best_guess] == green.max()
    assert logsumexp(fits) - slack < found.log_total < logsumexp(fits) + 1e-9

    blind = assignment.conclude(mark, tokens, votes, found, claim=None)
    assert blind.p_value < 1
    assert math.log(blind.p_value) == pytest.approx(math.log(2**9) - found.log_total)
    assert blind.confidence == pytest.approx(math.exp(fits.max() - found.log_total))
    claimed = assignment.conclude(mark, tokens, votes, found, claim=77)
    assert claimed.p_value == pytest.approx(stats.binom.sf(green[77] - 1, n, gamma))
    assert claimed.score == pytest.approx((green[77] - gamma * n) / math.sqrt(n * gamma * (1 - gamma)))
    assert claimed.lead == pytest.approx(fits.max() - fits[77])


def test_only_the_soft_decoder_recovers_from_two_rows_that_narrowly_lose():
    soft = wmlib.scheme("segments", "k", bits=12)
    hard = wmlib.scheme("segments", "k", bits=12, soft=False)
    word = soft.spell(0xABC)
    votes = assignment.Votes(np.full((5, 16), 10), n=np.full(5, 20))
    votes.table[range(5), word] = 18
    votes.table[0, 1] = 19
    assert soft.search(votes).best_guess == hard.search(votes).best_guess == 0xABC
    votes.table[1, 1] = 19
    assert soft.search(votes).best_guess == 0xABC != hard.search(votes).best_guess


def test_the_shortlist_is_the_messages_with_most_votes():
    mark = wmlib.scheme("mpac", "k", bits=7)
    table, _ = mark.votes(*mark.encode([TEXT]))
    green = [table[range(4), mark.spell(message)].sum() for message in range(2**7)]
    assert [green[message] for message in mark.shortlist(TEXT)] == sorted(green)[::-1][:16]
    assert len(set(mark.shortlist(TEXT, 500))) == 2**7


@pytest.mark.parametrize("bits", [3, 12, 16, 20, 24, 28, 32, 64])
def test_the_code_repairs_any_one_symbol_and_lists_only_codewords(bits):
    code = Code.for_bits(bits)
    rng = np.random.default_rng(bits)
    data = rng.integers(2**code.width, size=code.data).tolist()
    word = code.encode(data)
    Code(data=3, width=6).encode([1, 2, 3])  # another field in between: the library keeps global tables
    for row in range(len(word)):
        damaged = word.copy()
        damaged[row] ^= 5
        assert code.correct(damaged) == data
    table = rng.random((len(word), 2**code.width))
    table[range(2, len(word)), word[2:]] = 1  # two rows are lost
    near = code.near(table).tolist()
    assert word in near and all(code.encode(other[: code.data]) == other for other in near[:50])
    assert len({tuple(other) for other in near}) == len(near)


def test_cuts_balance_the_mass():
    cuts = balanced_cuts(np.array([0.1, 0.2, 0.3, 0.9]), np.array([0.25, 0.25, 0.25, 0.25]), 4)
    assert cuts == pytest.approx([0.15, 0.25, 0.6])
    # With 0.8 spread evenly, the gaps at 0.1, 0.3, 0.5 and 0.8 have 0.08, 0.34, 0.55 and 0.84 before them.
    cuts = balanced_cuts(np.array([0.6, 0.2, 0.4]), np.array([0.05, 0.1, 0.05]), 3)
    assert cuts == pytest.approx([0.3, 0.5])


def test_balance_evens_out_the_rows():
    def spread(balanced):
        marks = [wmlib.scheme("segments", key, balanced=balanced) for key in range(10)]
        texts = marks[0].encode(wmlib.load_corpus("stories").prompts)
        return np.mean([sum(np.bincount(m.scored(t)[2], minlength=6) for t in texts).std() for m in marks])

    assert spread(True) < 0.8 * spread(False)


def test_the_edit_bound_matches_a_simulation():
    green = np.array([20, 14, 17])
    n = np.array([22, 16, 20])
    rng = np.random.default_rng(0)
    runs = 20_000
    gone, come = rng.multinomial(12, n / n.sum(), (2, runs))
    right = np.maximum(green - gone, 0) + rng.binomial(come, 0.5)
    sizes = np.maximum(n - gone, 0) + come
    best_rival = rng.binomial(sizes, 0.5, (7, runs, 3)).max(0)
    wrong_rows = (best_rival >= right).sum(1)
    for repairs in (0, 1):
        simulated = (wrong_rows > repairs).mean()
        assert failure_chance(green, n, 12, 8, 0.5, repairs) == pytest.approx(simulated, abs=0.012)


def test_the_edit_bound_is_the_last_count_that_is_safe():
    n = np.full(5, 25)
    edits = safe_edits(n, n, context=2, values=16, gamma=0.5, repairs=1)
    assert 0 < edits < 40
    safe, unsafe = (failure_chance(n, n, 3 * count, 16, 0.5, 1) for count in (edits, edits + 1))
    assert safe < 0.001 <= unsafe


@pytest.mark.parametrize("text", ["", TEXT], ids=["empty", "human"])
def test_an_unmarked_text_has_no_edit_bound(text):
    assert wmlib.scheme("segments", "k").edit_bound(text) == -1


@pytest.mark.parametrize(("bits", "window"), [(1, 1), (5, 1), (5, 2), (6, 4), (4, 4)])
def test_viterbi_and_forward_agree_with_trying_every_message(bits, window):
    mark = wmlib.scheme("trellis", "k", bits=bits, window=window)
    for seed, scale in product(range(5), (1, 300)):
        table = scale * np.random.default_rng(seed).normal(size=(mark.symbols, 2**window)).astype(np.float32)
        scores = [table[range(mark.symbols), mark.spell(message)].sum() for message in range(2**bits)]
        assert trellis.viterbi(table) == mark.spell(int(np.argmax(scores)))
        assert trellis.forward(table) == pytest.approx(logsumexp(scores), rel=1e-4, abs=1e-4)


def test_the_trellis_agrees_with_scoring_every_message_token_by_token():
    mark = wmlib.scheme("trellis", "k", bits=5, window=3)
    (tokens,) = mark.encode([TEXT])
    vectors, places = mark.vectors(tokens)
    windows = torch.tensor([mark.spell(message) for message in range(2**5)])[:, places]
    fits = trellis.log_ratios()[keys.entries(vectors, windows).numpy()].sum(1)

    blind = mark.decode(tokens)
    assert blind.best_guess == fits.argmax()
    assert blind.score == pytest.approx(logsumexp(fits) - math.log(2**5), abs=1e-3)
    assert blind.confidence == pytest.approx(math.exp(fits.max() - logsumexp(fits)), abs=1e-3)
    worst = int(fits.argmin())
    claimed = mark.decode(tokens, claim=worst)
    assert (claimed.score, claimed.lead) == pytest.approx((fits.min(), fits.max() - fits.min()), abs=1e-3)


def test_the_trellis_spells_sliding_windows_and_its_ratio_has_mean_one():
    assert wmlib.scheme("trellis", "k", bits=4, window=3).spell(0b1011) == [1, 2, 5, 3, 6, 4]
    assert np.exp(trellis.log_ratios().astype(float)).mean() == pytest.approx(1)
