"""The rules that every scheme with a message must keep, beyond those of test_schemes."""

import math
import random
from functools import cache

import numpy as np
import pytest
import torch

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation.attacks import replace_words
from wmlib.evaluation.harness import compare
from wmlib.evaluation.summary import recovery
from wmlib.placement.replay import ReplayWriter, Traces
from wmlib.results import MIXED
from wmlib.schemes.base import NoMarkWarning
from wmlib.schemes.multibit import trust
from wmlib.schemes.multibit.base import Decoding
from wmlib.schemes.multibit.rivals import SHARES, second_message
from wmlib.writer import seeded

VARIANTS = {
    name: {"name": name} for name in ("ctwl-vanilla", "cyclic-shift", "mpac", "cohen", "segments", "trellis")
}
VARIANTS |= {
    "gumbel form": {"name": "cyclic-shift", "form": "gumbel"},
    "hard": {"name": "segments", "soft": False},
    "no code": {"name": "segments", "code": False, "balanced": False},
}


@cache
def made(variant, bits=12):
    return wmlib.scheme(key="k", bits=bits, **VARIANTS[variant])


class Dice(ReplayWriter):
    """A model that offers 16 random tokens at each step, so that a test needs no network."""

    def context(self, width):
        return self.tokens[:, self.step - width : self.step]


def finished_writer(mark, messages, length, vocabulary=48_000):
    """A `Dice` that has written a text for each message."""
    with seeded(0):
        shape = (len(messages), length, 16)
        offers = torch.randint(vocabulary // 16, shape) * 16 + torch.arange(16)
        traces = Traces(
            offers[..., 0], offers, torch.full(shape, 1 / 16), torch.zeros(*shape[:2], 0), torch.zeros(0)
        )
        writer = Dice(traces, torch.arange(len(messages)), length)
        mark.carrying(messages, len(messages)).embed(writer)
    return writer


def written(mark, messages, length):
    return finished_writer(mark, messages, length).tokens


def random_messages(seed, count):
    rng = random.Random(seed)
    return [rng.getrandbits(12) for _ in range(count)]


def verdict(mark, tokens, claim=None):
    """`detect` on token ids, for random ones are not read back as they were written."""
    claiming = mark.with_key(mark.key)
    claiming.claim = claim
    return claiming.readings([tokens])[0].whole.hit


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_built_in_scheme_is_made_as_a_readers_own_would_be(variant):
    assert type(made(variant)).__bases__ == (wmlib.MessageScheme,)


@pytest.mark.parametrize(("name", "counted"), [("mpac", [1, 2, 4, 5]), ("trellis", [1, 2, 5])])
def test_repeated_evidence_is_scored_once(name, counted):
    mark = wmlib.scheme(name, "k", context=1)
    tokens = torch.tensor([7, 8, 7, 8, 9, 7])  # the pair 7 8 recurs, and so does the context 8
    index, seeds, _ = mark.scored(tokens)
    assert index.tolist() == counted
    assert torch.equal(seeds, mark.key.seeds(tokens[index - 1, None], name))


@pytest.mark.parametrize("name", ["mpac", "trellis"])
def test_a_context_that_recurs_is_marked_again_only_if_it_can_be_scored_again(name):
    mark = wmlib.scheme(name, "k", context=1)
    writer = finished_writer(mark, [5], length=60, vocabulary=16)
    tokens = writer.tokens[0].tolist()
    marked = list(range(1, 60))
    if name == "trellis":
        marked = [step for step in marked if tokens[step - 1] not in tokens[: step - 1]]
    assert writer.strengths[0].nonzero()[:, 0].tolist() == marked
    assert (writer.kl[0] > 1e-4).nonzero()[:, 0].tolist() == marked


@pytest.mark.parametrize("bits", [1, 2, 7, 12])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_size_round_trips_and_no_guess_is_too_large(variant, bits):
    mark = made(variant, bits)
    sent = [0, 2**bits - 1, random.Random(bits).getrandbits(bits)]
    assert [mark.decode(tokens).best_guess for tokens in written(mark, sent, 260)] == sent
    assert all(0 <= hit.best_guess < 2**bits for hit in mark.detect(["", *python_docs(20)[:20]]))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_trusted_message_is_seldom_wrong_however_little_evidence_is_left(variant):
    mark = made(variant)
    sent = random_messages(seed=0, count=60)
    hits = [
        (verdict(mark, tokens[:length]), message)
        for tokens, message in zip(written(mark, sent, 200), sent)
        for length in (6, 12, 20, 32, 50, 80, 200)
    ]
    assert sum(hit.best_guess != message for hit, message in hits) > 30  # so the test could fail
    assert sum(hit.message not in (None, message) for hit, message in hits) <= 2
    assert sum(hit.message == message for hit, message in hits) > 50


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_claim_needs_less_text_and_a_near_miss_is_refused(variant):
    mark = made(variant)
    sent = random_messages(seed=1, count=20)
    texts = list(zip(written(mark, sent, 300), sent))
    assert all(verdict(mark, tokens, message).message == message for tokens, message in texts)
    assert not any(verdict(mark, tokens, message ^ 16).detected for tokens, message in texts)
    claimed = [mark.decode(tokens[:20], message).p_value for tokens, message in texts]
    blind = [mark.decode(tokens[:20]).p_value for tokens, _ in texts]
    assert sum(a < b for a, b in zip(claimed, blind)) >= 18


def test_numbers_bytes_and_strings_come_back_from_real_text(prompts):
    gpt2 = wmlib.load_model(dtype=torch.float32)  # the same texts on every CPU
    mark = wmlib.scheme("trellis", "k", bits=32)
    out = mark.generate(
        gpt2, prompts[:3], message=[0xF38B, b"\0\xff", "né"], new_tokens=110, seed=0, stop_at_eos=False
    )
    number, data, string = mark.detect([text.text for text in out])
    assert (number.message, data.as_bytes(2), string.as_text()) == (0xF38B, b"\0\xff", "né")
    assert [text.message for text in out] == [0xF38B, 255, 0x6EC3A9] and not any(text.problem for text in out)
    assert "0xf38b" in number._repr_html_() and mark.detect("")[0].as_text() is None


def test_each_prompt_keeps_its_own_message_however_it_is_batched(tiny):
    mark = made("trellis")
    prompts = ["a", "a much longer prompt than that", "two words"]
    out = mark.generate(tiny, prompts, message=[1, 2, 3], new_tokens=40, seed=0, batch_size=2)
    assert [mark.decode(torch.tensor(text.tokens)).best_guess for text in out] == [1, 2, 3]


def test_too_many_bits_for_the_text_says_so(tiny):
    with pytest.warns(NoMarkWarning, match="too predictable, for this many bits"):
        wmlib.scheme("trellis", "k", bits=128).generate(tiny, "Hi", message=2**127, new_tokens=30, seed=0)


@pytest.mark.parametrize(
    ("name", "bits", "message", "error"),
    [
        ("mpac", 8, 256, "needs 9 bits, and this scheme carries 8. Make it with bits=9"),
        ("ctwl-vanilla", 8, "alice", "needs 40 bits.*Use 'trellis' with bits=40"),
        ("trellis", 8, "a" * 100, "Send a short ID"),
        ("cyclic-shift", 25, 0, "25 bits are too many: this decoder can search 24. Use 'trellis'"),
        ("segments", 65, 0, "Use 'trellis'"),
        ("trellis", 8, -1, "whole number from 0"),
        ("trellis", 8, True, "whole number from 0"),
        ("trellis", 8, b"\0\1", "needs 16 bits"),
        ("trellis", 8, 1.0, "whole number from 0"),
        ("trellis", 8, None, "whole number from 0, bytes or a string, not None"),
        ("trellis", 8, [1, 2], "one for each of the 1 texts, not 2"),
    ],
)
def test_a_message_that_does_not_fit_is_refused_before_any_work(name, bits, message, error):
    with pytest.raises(ValueError, match=error):
        wmlib.scheme(name, "k", bits=bits).generate(None, "Hello", message=message)


def test_a_zero_bit_scheme_refuses_a_message_and_a_search_refuses_a_huge_text():
    with pytest.raises(ValueError, match="guided carries no message"):
        wmlib.scheme("guided", "k").generate(None, "Hello", message=1)
    with pytest.raises(ValueError, match="at most 4,096 tokens"):
        made("cyclic-shift", 24).detect(" word" * 5000)


def test_the_harness_sends_random_messages_and_keeps_every_bit(gpt2, prompts, tmp_path):
    schemes = {
        "wide": wmlib.scheme("trellis", "k", bits=70, window=8),
        "none": wmlib.scheme("greenlist", "k"),
    }
    for _ in range(2):  # the second time from the cache
        table = compare(gpt2, schemes, prompts[:2], {"r": replace_words}, new_tokens=12, cache=tmp_path)
        rows = table.query("scheme == 'wide'")
        assert rows.sent.nunique() == 2 and rows.sent.max() > 2**64
        assert list(rows.best_guess) == [hit.best_guess for hit in schemes["wide"].detect(rows.text)]
    found = recovery(table).loc["wide", "none"]
    assert found.match.value == found.right.value == found.wrong.value == 0
    assert 0.3 < found.bit_accuracy.value < 0.8


class Scripted(wmlib.MessageScheme):
    """A scheme of 8 bits whose decoder is sure of message 5, and that says whatever else it is told to."""

    spell = push = None

    def __init__(self, shorter=None, likelier=None, **found):
        super().__init__("k", bits=8, context=1)
        self.look_alike = lambda message: shorter
        self.likelier_size = lambda tokens, found, message: likelier
        self.found = Decoding(1e-9, 10, 6.0, best_guess=5, confidence=1.0)._replace(**found)

    def decode(self, tokens, claim=None):
        return self.found


@pytest.mark.parametrize(
    ("script", "claim", "detected", "message", "problem"),
    [
        ({}, None, True, 5, None),
        ({"p_value": 0.001}, None, True, 5, None),
        ({"p_value": 0.0011}, None, False, None, None),
        ({"p_value": 0.5, "least_p": 0.25}, None, False, None, "too short"),
        ({"confidence": 0.995}, None, True, 5, None),
        ({"confidence": 0.994}, None, True, None, None),
        ({"is_mixed": lambda: True}, None, True, None, MIXED),
        ({"shorter": 4}, None, True, None, "a message of 4 bits leaves this very mark"),
        ({"likelier": 16}, None, True, None, "fits a message of 16 bits better than one of 8"),
        ({}, 5, True, 5, None),
        ({"shorter": 4}, 5, True, 5, None),
        ({"confidence": 0.994}, 5, True, None, None),
        ({"is_mixed": lambda: True}, 5, False, None, MIXED),
        ({"likelier": 16}, 5, False, None, "fits a message of 16 bits better than one of 8"),
        # One bit away, a rival must lead by ln 2 = 0.69. Two bits away, by ln 2 + ln(28 / 8) = 1.95.
        ({"lead": 0.68}, 4, True, None, None),
        ({"lead": 0.70}, 4, False, None, "another message fits"),
        ({"lead": 1.94}, 6, True, None, None),
        ({"lead": 1.96}, 6, False, None, "another message fits"),
        ({"fit": lambda message: 0.68 if message == 6 + 128 else 0}, 6, True, None, None),
        ({"fit": lambda message: 0.70 if message == 6 + 128 else 0}, 6, False, None, "another message fits"),
    ],
)
def test_each_rule_of_trust(script, claim, detected, message, problem):
    hit = verdict(Scripted(**script), torch.arange(10), claim)
    assert (hit.detected, hit.message, hit.mixed) == (detected, message, problem == MIXED)
    assert hit.detected == (hit.p_value <= 0.001)
    if problem is None:
        assert hit.problem is None
    else:
        assert problem in hit.problem


def test_a_rival_size_pays_for_the_messages_that_it_tried():
    lead = trust.lead_over_zero(0b101, rival_fit={0b101: 10.0}.get, fit={0: 3.0}.get)
    assert lead == pytest.approx(10 - math.log(8) - 3)


@pytest.mark.parametrize("claim", [None, 0])
def test_a_text_with_one_scored_token_can_be_detected_at_a_lax_alpha(claim):
    mark = wmlib.scheme("trellis", "k", bits=1, alpha=0.5)
    hits = [verdict(mark, tokens, claim) for tokens in written(mark, [0] * 8, length=3)]
    assert all(hit.n_scored == 1 for hit in hits)
    assert any(hit.detected for hit in hits)


def test_two_writers_votes_by_hand():
    # Under the second message alone the first kind of vote is half as likely, and the other twice as likely.
    first = np.array([[2.0, 0.5]])
    second = np.array([[0.5, 2.0]])
    one_writer = np.array([[[30, 0]]])
    two_writers = np.array([[[15, 15]]])
    assert second_message(one_writer, first, second) == pytest.approx(np.log(0.5), abs=0.001)
    blends = [((2 - 1.5 * share) * (0.5 + 1.5 * share)) ** 15 for share in SHARES]
    assert second_message(two_writers, first, second) == pytest.approx(np.log(0.5 + 0.5 * np.mean(blends)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_two_writers_texts_name_one_of_them_or_nobody(variant):
    mark = made(variant)
    sent = random.Random(2).sample(range(1000, 1100), 12)
    texts = written(mark, sent, 200)
    mixed = 0
    for i in range(0, 12, 2):
        turns = texts[i : i + 2].view(2, 8, 25).transpose(0, 1)
        hits = [verdict(mark, tokens.flatten()) for tokens in (texts[i : i + 2], turns)]
        assert all(hit.detected and hit.message in (None, *sent[i : i + 2]) for hit in hits)
        assert all(hit.mixed for hit in hits if hit.message is None)
        mixed += sum(hit.mixed for hit in hits)
    assert mixed >= 9  # of 12


@pytest.mark.parametrize(
    ("name", "bits", "read_as"), [("trellis", 64, 40), ("mpac", 16, 32), ("segments", 20, 16)]
)
def test_another_size_gives_no_wrong_name(name, bits, read_as):
    sent = [int.from_bytes(f"user{n}".encode()) % 2**bits for n in range(1034, 1044)]
    texts = written(made(name, bits), sent, 200)
    assert [verdict(made(name, bits), tokens).message for tokens in texts] == sent
    assert all(
        verdict(made(name, read_as), tokens).message in (None, one) for tokens, one in zip(texts, sent)
    )


def test_two_users_texts_are_mixed_and_locate_tells_them_apart(prompts):
    gpt2 = wmlib.load_model(dtype=torch.float32)
    mark = wmlib.scheme("trellis", "k")
    users = ["user1033", "user3439"]
    human = python_docs(200)[0]
    first, second = (
        one.text for one in mark.generate(gpt2, prompts[:2], message=users, seed=0, stop_at_eos=False)
    )
    (hit,) = mark.detect(first + second)
    assert hit.detected and hit.mixed and hit.message is None and "more than one message" in hit.problem
    found = mark.locate(f"{first} {human}{second}")[0].passages
    assert [passage.as_text() for passage in found] == users
    assert found[1].start == pytest.approx(len(first + human), abs=300)
    claims = mark.detect([first] * 3, message=["user1033", "user1032", "usdr1033"])
    assert [claim.detected for claim in claims] == [True, False, False]


def test_a_message_that_repeats_a_shorter_one_is_verified_but_not_named_blind():
    (long,) = written(made("mpac", 16), [0xA5A5], 200)
    (short,) = written(made("mpac", 8), [0xA5], 200)
    assert torch.equal(long, short)
    blind, claimed = (verdict(made("mpac", 16), long, claim) for claim in (None, 0xA5A5))
    assert (blind.detected, blind.best_guess, blind.message, claimed.message) == (True, 0xA5A5, None, 0xA5A5)


def test_small_segments_spell_a_shorter_message_in_narrower_digits():
    wide = wmlib.scheme("segments", "k", bits=32, code=False)
    narrow = wmlib.scheme("segments", "k", bits=16, code=False)
    assert wide.spell(0x0F030800) == narrow.spell(0xF380)
    assert wide.look_alike(0x0F030800) == 16
    assert wide.look_alike(0xFF030800) is None


@pytest.mark.parametrize(("name", "bits", "read_as"), [("trellis", 40, 24), ("cohen", 32, 3)])
def test_a_small_id_read_at_another_size_is_not_named_as_zero(name, bits, read_as):
    settings = {"window": 6} if name == "trellis" else {}
    mark = wmlib.scheme(name, "k", bits=bits, **settings)
    reader = wmlib.scheme(name, "k", bits=read_as, **settings)
    one, zero = (verdict(reader, tokens) for tokens in written(mark, [1, 0], 400))
    assert (one.detected, one.best_guess, one.message) == (True, 0, None)
    assert f"fits a message of {bits} bits better" in one.problem
    assert zero.message == 0


def test_rival_sizes_are_those_that_spell_differently():
    assert wmlib.scheme("mpac", "k", radix=4).rival_sizes(None)[:3] == [4, 6, 8]
    assert wmlib.scheme("segments", "k").rival_sizes(None) == list(range(4, 65))
