"""The rules that every scheme with a message must keep, beyond those of test_schemes."""

import random
from functools import cache

import pytest
import torch

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation.attacks import replace_words
from wmlib.evaluation.harness import compare
from wmlib.evaluation.summary import recovery
from wmlib.placement.replay import ReplayWriter, Traces
from wmlib.schemes.base import NoMarkWarning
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
        (mark._verdict(tokens[:length], None, mark.alpha), message)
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
    assert all(mark._verdict(tokens, message, 0.001).message == message for tokens, message in texts)
    assert not any(mark._verdict(tokens, message ^ 16, 0.001).detected for tokens, message in texts)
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
