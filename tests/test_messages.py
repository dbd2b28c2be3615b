"""The rules that every scheme with a message must keep, beyond those of test_schemes."""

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
from wmlib.schemes.base import NoMarkWarning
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


def written(mark, messages, length):
    with seeded(0):
        shape = (len(messages), length, 16)
        offers = torch.randint(3000, shape) * 16 + torch.arange(16)
        traces = Traces(
            offers[..., 0], offers, torch.full(shape, 1 / 16), torch.zeros(*shape[:2], 0), torch.zeros(0)
        )
        carrying = mark.with_key(mark.key)
        carrying.messages = messages
        carrying.embed(writer := Dice(traces, torch.arange(len(messages)), length))
    return writer.tokens


def verdict(mark, tokens, claim=None):
    """`detect` on token ids, for random ones are not read back as they were written."""
    claiming = mark.with_key(mark.key)
    claiming.claim = claim
    return claiming.readings([tokens])[0].whole.hit


@pytest.mark.parametrize("bits", [1, 2, 7, 12])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_size_round_trips_and_no_guess_is_too_large(variant, bits):
    mark, sent = made(variant, bits), [0, 2**bits - 1, random.Random(bits).getrandbits(bits)]
    assert [mark.decode(tokens).best_guess for tokens in written(mark, sent, 260)] == sent
    assert all(0 <= hit.best_guess < 2**bits for hit in mark.detect(["", *python_docs(20)[:20]]))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_trusted_message_is_seldom_wrong_however_little_evidence_is_left(variant):
    mark, sent = made(variant), [*map(random.Random(0).getrandbits, [12] * 60)]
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
    mark, sent = made(variant), [*map(random.Random(1).getrandbits, [12] * 20)]
    texts = [*zip(written(mark, sent, 300), sent)]
    assert all(verdict(mark, tokens, message).message == message for tokens, message in texts)
    assert not any(verdict(mark, tokens, message ^ 16).detected for tokens, message in texts)
    claimed, blind = (
        [mark.decode(t[:20], m if claim else None).p_value for t, m in texts] for claim in (1, 0)
    )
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
    mark, prompts = made("trellis"), ["a", "a much longer prompt than that", "two words"]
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
    assert (
        found.match.value == found.right.value == found.wrong.value == 0
        and 0.3 < found.bit_accuracy.value < 0.8
    )


def test_two_writers_votes_by_hand():
    # Under the second message alone the first kind of vote is half as likely, and the other twice as likely.
    first, second = np.array([[2.0, 0.5]]), np.array([[0.5, 2.0]])
    one_writer, two_writers = np.array([[[30, 0]]]), np.array([[[15, 15]]])
    assert second_message(one_writer, first, second) == pytest.approx(np.log(0.5), abs=0.001)
    blends = [((2 - 1.5 * share) * (0.5 + 1.5 * share)) ** 15 for share in SHARES]
    assert second_message(two_writers, first, second) == pytest.approx(np.log(0.5 + 0.5 * np.mean(blends)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_two_writers_texts_name_one_of_them_or_nobody(variant):
    mark, sent = made(variant), random.Random(2).sample(range(1000, 1100), 12)
    texts = written(mark, sent, 200)
    for i in range(0, 12, 2):
        turns = texts[i : i + 2].view(2, 8, 25).transpose(0, 1)
        hits = [verdict(mark, tokens.flatten()) for tokens in (texts[i : i + 2], turns)]
        assert all(hit.detected and hit.message in (None, *sent[i : i + 2]) for hit in hits)
        assert all(hit.mixed for hit in hits if hit.message is None)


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
    gpt2, mark = wmlib.load_model(dtype=torch.float32), wmlib.scheme("trellis", "k")
    users, human = ["user1033", "user3439"], python_docs(200)[0]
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
    (long,), (short,) = written(made("mpac", 16), [0xA5A5], 200), written(made("mpac", 8), [0xA5], 200)
    assert torch.equal(long, short)
    blind, claimed = (verdict(made("mpac", 16), long, claim) for claim in (None, 0xA5A5))
    assert (blind.detected, blind.best_guess, blind.message, claimed.message) == (True, 0xA5A5, None, 0xA5A5)
