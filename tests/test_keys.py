import copy
import hashlib
import pickle
import struct

import pytest
import torch
from scipy import stats

from wmlib import keys
from wmlib._plumbing.digests import digest
from wmlib.keys import Key

MASK = 2**64 - 1


def plain_seed(secret, context, label=b""):
    hashed = hashlib.blake2b(secret, digest_size=32).digest()
    data = struct.pack(f"<{len(context)}I", *context)
    return int.from_bytes(hashlib.blake2b(data, key=hashed, person=label, digest_size=8).digest(), "little")


def test_mix_gives_the_published_splitmix64_outputs():
    outputs = keys.mix(torch.tensor(1234567), torch.arange(3)).tolist()
    assert [x & MASK for x in outputs] == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_seeds_match_a_plain_implementation():
    contexts = [[0, 0], [0, 1], [1, 0], [50256, 151000]]
    for label in ("", "kth"):
        seeds = Key("my secret").seeds(torch.tensor(contexts), label).tolist()
        assert [s & MASK for s in seeds] == [plain_seed(b"my secret", c, label.encode()) for c in contexts]


def test_fixed_vectors():
    seed, token = Key("test vector").seeds(torch.tensor([464, 2068])), torch.tensor(7586)
    assert int(seed) == -5721751175145039839
    assert float(keys.uniforms(seed, token)) == 0.2523692048085667
    assert keys.coins(seed, token, 16).tolist() == [1, 0, 1, 0, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0]
    assert keys.normals(seed, 2).tolist() == pytest.approx([0.8297201573, -0.1066205638], abs=1e-9)


def test_key_zero_and_token_zero_are_nothing_special():
    seeds = torch.stack([Key(key).seeds(torch.zeros(2, dtype=torch.long)) for key in range(2000)])
    assert len(set(seeds.tolist())) == 2000
    assert stats.kstest(keys.uniforms(seeds, torch.tensor(0)), "uniform").pvalue > 0.01
    assert stats.kstest(keys.uniforms(seeds[0], torch.arange(5000)), "uniform").pvalue > 0.01


def test_coins_are_fair_and_uncorrelated_across_layers_and_tokens():
    seeds = Key(0).seeds(torch.arange(20_000)[:, None])
    coins = keys.coins(seeds[:, None], torch.arange(2), 64).flatten(1).double()  # (seeds, 2 tokens * 64)
    assert (coins.mean(0) - 0.5).abs().max() < 0.015
    assert (coins.T.corrcoef() - torch.eye(128)).abs().max() < 0.035


def test_a_key_typed_on_the_command_line_is_the_same_key():
    context = torch.tensor([1, 2])
    assert (
        Key(7).seeds(context) == Key("7").seeds(context) == Key(b"7").seeds(context) != Key(8).seeds(context)
    )


@pytest.mark.parametrize("missing", [None, "", b"", 1.5])
def test_a_missing_key_is_named(missing):
    with pytest.raises(ValueError, match="a key is required"):
        Key(missing)


def test_a_vector_is_each_output_cut_in_four():
    vector = []
    for output in keys.mix(torch.tensor(-7), torch.arange(4)).tolist():
        vector += struct.unpack("<4H", struct.pack("<q", output))
    assert keys.entries(torch.tensor(-7), torch.arange(16)).tolist() == vector
    for start in range(8):
        for count in range(9):
            assert keys.stretch(-7, start, count).tolist() == vector[start : start + count]


class Multiplying(Key):
    """Seeds as a green list often is elsewhere: the secret times the last token. It has no digest."""

    def __init__(self, factor):
        self.factor = factor

    def seeds(self, contexts, label=""):
        return self.factor * contexts[..., -1].long()


class Shifted(Key):
    """Keeps the usual digest, and seeds otherwise from it."""

    def seeds(self, contexts, label=""):
        return super().seeds(contexts, label) + 1


def test_of_keeps_a_key_of_any_class_and_makes_one_from_a_secret():
    context = torch.tensor([1, 2])
    for key in (Key("k"), Multiplying(3), Shifted("k")):
        assert Key.of(key) is key
    assert Key.of("k").seeds(context) == Key("k").seeds(context)
    with pytest.raises(ValueError, match="a key is required"):
        Key.of(None)


def test_a_key_made_from_a_key_has_its_secret():
    context = torch.tensor([1, 2])
    assert Key(Key("k")).seeds(context) == Key(Shifted("k")).seeds(context) == Key("k").seeds(context)
    with pytest.raises(TypeError, match=r"use Key\.of"):
        Key(Multiplying(3))


@pytest.mark.parametrize("kind", [Key, Multiplying, Shifted])
def test_a_key_can_be_printed_and_copied_but_never_pickled(kind):
    key = kind(15485863)
    assert repr(key) == f"{kind.__name__}(<hidden>)"
    assert copy.copy(key) is key
    assert copy.deepcopy([key])[0] is key
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(key)


def test_digests_tell_keys_apart_by_class_and_by_secret():
    def six_digests():
        return [digest([kind(secret)]) for kind in (Key, Multiplying, Shifted) for secret in (3, 5)]

    digests = six_digests()
    assert len(set(digests)) == 6
    assert six_digests() == digests
