import hashlib
import struct

import pytest
import torch
from scipy import stats

from wmlib import keys
from wmlib.keys import Key

MASK = 2**64 - 1


def plain_seed(secret, context, label=b""):
    digest = hashlib.blake2b(secret, digest_size=32).digest()
    data = struct.pack(f"<{len(context)}I", *context)
    return int.from_bytes(hashlib.blake2b(data, key=digest, person=label, digest_size=8).digest(), "little")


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
    coins = (
        keys.coins(Key(0).seeds(torch.arange(20_000)[:, None])[:, None], torch.arange(2), 64)
        .flatten(1)
        .double()
    )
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
