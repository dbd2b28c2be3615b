"""The arithmetic of votes, and what `rewrite` makes of a reading, on a scheme that needs no model."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from scipy import special

import wmlib
from wmlib.schemes.base import NoMarkWarning
from wmlib.schemes.rewriting import tally
from wmlib.schemes.rewriting.rules import Rules
from wmlib.schemes.rewriting.votes import Voter, VoteScheme
from wmlib.text.splitting import words

LEANS = {"up": 3.5, "down": -3.5, "still": 0.0}
ANY_CHANGE = Rules(words, lambda passages: [[] for _ in passages], lambda old, new: [1.0] * len(new))


def read(text):
    """Word i casts vote i."""
    leans = torch.tensor([LEANS.get(word, 0.0) for word in text.split()])
    return torch.arange(len(leans)), leans


def written(document, wanted):
    """Every word says what is wanted, but for "still", which cannot be changed."""
    bits = wanted(torch.arange(len(document.passages)), document.message)
    return [word if "still" in word else ["down", "up"][bit] for word, bit in zip(document.passages, bits)]


class UpOrDown(VoteScheme):
    rules = ANY_CHANGE

    def reword(self, documents):
        return [written(document, self.wanted) for document in documents]

    def votes(self, text):
        return read(text)


class UpOrDownVoter(Voter):
    label = ""
    model = "openai-community/gpt2"
    most_bits = 4

    def reword(self, documents, ballot):
        return [written(document, ballot.wanted) for document in documents]

    def votes(self, text, ballot):
        return read(text)


def test_the_tally_tail_is_exact_and_its_bound_is_above_it(monkeypatch):
    weights = np.array([0, 1, 1, 2, 3, 4, 4, 4])
    tallies = np.array(list(product([-1, 1], repeat=8))) @ weights
    levels = range(-19, 20)
    exact = [tally.tally_tail(weights, level) for level in levels]
    assert exact == pytest.approx([(tallies >= level).mean() for level in levels])
    monkeypatch.setattr(tally, "EXACT", 0)
    assert all(tally.tally_tail(weights, level) >= p - 1e-12 for level, p in zip(levels, exact))
    assert tally.tally_tail(weights, 10) == pytest.approx(math.exp(-100 / (2 * 63)))


def test_a_count_agrees_with_trying_every_message():
    places = np.array([0, 0, 1, 1, 2])
    cast = np.array([4, -1, -2, -1, 0])  # the tallies are 3, -3 and 0, so the guess is 0b100

    def likelihood(message):
        agreement = cast * np.array([1 if bit == "1" else -1 for bit in f"{message:03b}"])[places]
        return sum(special.expit(trust * agreement).prod() for trust in tally.TRUST)

    blind = tally.count_votes(places, cast, bits=3)
    assert (blind.best_guess, blind.n_scored) == (0b100, 4)
    assert blind.score == pytest.approx(6 / math.sqrt(16 + 1 + 4 + 1))
    assert blind.p_value == 4 * 3 / 16  # 3 of the 16 signings reach 6, and two bits were searched
    assert blind.least_p == 4 / 16
    assert blind.confidence == pytest.approx(likelihood(0b100) / sum(likelihood(m) for m in range(8)))

    claimed = tally.count_votes(places, cast, bits=3, claim=0b110)
    assert (claimed.score, claimed.p_value) == (0, 9 / 16)
    assert claimed.lead == pytest.approx(math.log(likelihood(0b100) / likelihood(0b110)))


def test_split_votes_show_a_second_message():
    places = np.arange(160) % 4
    one = 4 * tally.signs(0b1010, 4)[places]
    other = 4 * tally.signs(0b1001, 4)[places]
    assert not tally.count_votes(places, one, bits=4).is_mixed()
    assert tally.count_votes(places, np.concatenate([one[:100], other[100:]]), bits=4).is_mixed()


def test_a_vote_is_its_bit_of_the_message_xor_a_keyed_coin():
    mark = UpOrDown("k", bits=4, context=1)
    ids = torch.arange(400)
    coins = mark.wanted(ids, 0)
    assert (mark.wanted(ids, 0b1100) ^ coins).tolist() == [1, 1, 0, 0] * 100
    assert 0.4 < coins.float().mean() < 0.6
    assert 0.4 < (coins == mark.with_key("another").wanted(ids, 0)).float().mean() < 0.6


def test_a_vote_is_weighed_by_its_lean_and_counts_once():
    class Fixed(UpOrDown):
        def votes(self, text):
            ids = torch.tensor([0, 1, 2, 2])
            return ids, torch.tensor([0.2, 9.0, 2.0, -4.0]) * (2 * self.wanted(ids, 1) - 1)

    found = Fixed("k", bits=1, context=1).decode(torch.tensor([0]), claim=1)
    assert (found.n_scored, found.p_value) == (3, 1 / 8)
    assert found.score == pytest.approx((1 + 4 + 2) / math.sqrt(1 + 16 + 4))


def test_a_voter_marks_as_a_subclass_does():
    own = UpOrDown("k", bits=4, context=1)
    composed = VoteScheme("another", bits=4, voter=UpOrDownVoter()).with_key("k")
    composed.rules = ANY_CHANGE
    (out,) = own.rewrite("up " * 40 + "still", message=0xB)
    assert out.problem is None
    assert own.right_votes(out.text, 0xB).tolist() == [1] * 40 + [0.5]
    assert composed.rewrite(out.original, message=0xB) == [out]
    assert composed.detect(out.text)[0].message == 0xB


def test_bad_vote_schemes_are_named():
    with pytest.raises(TypeError, match="needs a voter"):
        VoteScheme("k", bits=4)
    with pytest.raises(ValueError, match="can search 4"):
        VoteScheme("k", bits=5, voter=UpOrDownVoter())


@pytest.mark.parametrize(
    ("text", "problem"),
    [("up " * 9, "too short"), ("up up up still " * 10, "to fix every bit")],
    ids=["under 10 votes", "no vote on the last bit"],
)
def test_a_text_that_does_not_pin_its_message_down_is_handed_back(text, problem):
    mark = UpOrDown("k", bits=4, context=1)
    assert mark.attempt(text, message=0xB)[0].text != text
    with pytest.warns(NoMarkWarning, match=problem):
        (out,) = mark.rewrite(text, message=0xB)
    assert (out.text, out.unchanged) == (text, out.passages)


def test_a_text_that_verifies_but_cannot_be_read_blind_is_kept_and_says_so():
    mark = UpOrDown("k", bits=4, context=1)
    (out,) = mark.rewrite("up " * 12, message=0xB)  # p = 2^-12 for a claim, and 16 times that blind
    assert "reading it blind needs more text" in out.problem
    assert mark.detect(out.text, message=0xB)[0].detected


def test_generate_rewrites_what_the_model_wrote(tiny):
    mark = UpOrDown("k", bits=4, context=1)
    prompts = ["One", "Two"]
    unmarked = [one.text for one in wmlib.generate(tiny, prompts, new_tokens=60, seed=0)]
    out = mark.generate(tiny, prompts, message=[3, 12], new_tokens=60, seed=0)
    assert [one.text for one in out] == [one.text for one in mark.rewrite(unmarked, message=[3, 12])]
    assert [hit.message for hit in mark.detect([one.text for one in out])] == [3, 12]
    assert [(one.prompt, one.message) for one in out] == [("One", 3), ("Two", 12)]
