"""Keyed scores: numbers that look random, yet are a pure function of key, context and token.

The writer and the detector must give each token the same score, and nobody without the key may be able to
predict it. That takes two steps:

    seed = BLAKE2b(key, context)        `Key.seeds`: slow and secure, once for each context
    bits = SplitMix64(seed, token)      `mix`: fast, once for each token

The other functions here turn those 64 bits into a uniform number, coins, and so on. No step depends on a
device, a library's random generator or the size of the vocabulary.

Every marked text depends on these definitions, so they never change: test vectors pin them.
"""

import hashlib
from numbers import Integral
from typing import NoReturn, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

__all__ = ["Key", "coins", "entries", "mix", "normals", "stretch", "uniforms"]

STRIDE = 0x9E3779B97F4A7C15  # from one state of the SplitMix64 generator to the next
TOKEN_BYTES = 4  # a token id is hashed as a little-endian 32-bit number
UNIFORM_BITS = 52  # the most for which a float64 can still hold a whole number plus one half
ENTRY_BITS = 16
ENTRIES_PER_OUTPUT = 64 // ENTRY_BITS


class Key:
    """A secret, which hashes each context to a seed and is never printed or pickled.

    To seed as another library does, subclass this and override `seeds`. The subclass may hold its secret in
    any form, and need not call this `__init__`. A scheme takes its key through `Key.of`, so it uses the very
    object that it is given.

    Args:
        secret: A non-empty string, bytes or an integer. The key 7 and the key "7" are the same key. Given
            another `Key`, this takes its secret, but not its way of seeding.
    """

    _digest: bytes  # of the secret, which is not itself kept

    def __init__(self, secret: str | bytes | int | Key | None) -> None:
        if isinstance(secret, Key):
            if not hasattr(secret, "_digest"):
                raise TypeError(f"a {type(secret).__name__} holds its secret in its own way: use Key.of(key)")
            self._digest = secret._digest
            return
        if isinstance(secret, str | Integral):
            secret = str(secret).encode()
        if not isinstance(secret, bytes) or not secret:
            raise ValueError(
                "a key is required, and there is no default: pass key= a non-empty string, bytes or integer"
            )
        self._digest = hashlib.blake2b(secret, digest_size=32).digest()

    @classmethod
    def of(cls, secret: str | bytes | int | Key | None) -> Key:
        """The key that a caller means: the very object if it is a `Key` of any class, or else a new one.

        Args:
            secret: A `Key`, or anything from which to make one.
        """
        if isinstance(secret, Key):
            return secret
        return cls(secret)

    def seeds(self, contexts: Tensor, label: str = "") -> Tensor:
        """Hash each context to a 64-bit seed.

            seed = BLAKE2b(context), keyed with the secret's digest and personalised with the label

        Args:
            contexts: Token ids (..., width), on the CPU.
            label: What the seeds are for, in up to 16 bytes. Seeds under different labels are independent.

        Returns:
            The seeds (...), as int64.
        """
        keyed_hash = hashlib.blake2b(key=self._digest, person=label.encode(), digest_size=8)
        data = contexts.numpy().astype("<u4").tobytes()  # all the contexts, end to end
        context_bytes = TOKEN_BYTES * contexts.shape[-1]
        digests = bytearray()
        for start in range(0, len(data), context_bytes):
            context_hash = keyed_hash.copy()  # quicker than keying a new one
            context_hash.update(data[start : start + context_bytes])
            digests += context_hash.digest()
        seeds = np.frombuffer(digests, "<i8")
        return torch.from_numpy(seeds.reshape(contexts.shape[:-1]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<hidden>)"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a key cannot be pickled, since whoever read the pickle could forge its mark. To move a scheme, save "
            "its settings, and give the key to wmlib.load_scheme on the other side"
        )

    # Copying would otherwise go through `__reduce__`. A key never changes, so it can be its own copy.
    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        return self


def _scramble(state: NDArray) -> NDArray:
    """SplitMix64's output function, with its published constants. It works in place, on uint64."""
    state ^= state >> 30
    state *= 0xBF58476D1CE4E5B9
    state ^= state >> 27
    state *= 0x94D049BB133111EB
    state ^= state >> 31
    return state


def mix(seeds: Tensor, tokens: Tensor) -> Tensor:
    """64 random-looking bits for each seed and token.

        mix(seed, token) = scramble(seed + (token + 1) * STRIDE), modulo 2^64

    This is output number `token`, counting from 0, of the SplitMix64 generator started at `seed`. Any output
    can be had without those before it.

    Args:
        seeds: int64, as from `Key.seeds`.
        tokens: Token ids, or any other whole numbers, broadcast against `seeds`.

    Returns:
        The bits, as int64.
    """
    # NumPy's unsigned integers wrap modulo 2^64. Its functions do so quietly, where + and * may warn.
    strides = np.add(tokens.numpy(), 1, dtype=np.int64).view(np.uint64)
    state = np.add(seeds.numpy().view(np.uint64), np.multiply(strides, STRIDE))
    bits = _scramble(np.asarray(state))
    return torch.from_numpy(bits.view(np.int64))


def uniforms(seeds: Tensor, tokens: Tensor) -> Tensor:
    """A float64 strictly between 0 and 1 for each seed and token.

        u = (the top 52 bits of mix(seed, token) + 1/2) / 2^52

    The half keeps u from 0, so ln u and ln(1 - u) are both finite.

    Args:
        seeds: int64, as from `Key.seeds`.
        tokens: Token ids, broadcast against `seeds`.
    """
    bits = mix(seeds, tokens).numpy().view(np.uint64)
    top_bits = bits >> (64 - UNIFORM_BITS)
    u = (top_bits + 0.5) * 2.0**-UNIFORM_BITS
    return torch.from_numpy(np.asarray(u))


def coins(seeds: Tensor, tokens: Tensor, count: int) -> Tensor:
    """Fair coins for each seed and token: coin i is bit i of `mix`, counting from the lowest.

    Args:
        seeds: int64, as from `Key.seeds`.
        tokens: Token ids, broadcast against `seeds`.
        count: How many coins, up to 64.

    Returns:
        The coins (..., count), each 0 or 1, as uint8.
    """
    bits = mix(seeds, tokens).numpy()
    octets = bits[..., None].view(np.uint8)  # (..., 8), least significant first
    return torch.from_numpy(np.unpackbits(octets, axis=-1, count=count, bitorder="little"))


def normals(seeds: Tensor, count: int) -> Tensor:
    """Independent standard normal numbers for each seed.

        z_i = Phi^-1(uniforms(seed, i)), where Phi is the standard normal distribution function

    Args:
        seeds: int64 (...), as from `Key.seeds`.
        count: How many numbers for each seed.

    Returns:
        The numbers (..., count), as float64.
    """
    u = uniforms(seeds[..., None], torch.arange(count))  # (..., count)
    return torch.special.ndtri(u)


def entries(seeds: Tensor, index: Tensor) -> Tensor:
    """Chosen entries of each seed's endless vector of 16-bit numbers.

    The vector is `mix(seed, 0)`, `mix(seed, 1)`, ..., with each output cut in four, lowest bits first.

    Args:
        seeds: int64, as from `Key.seeds`.
        index: Which entries, counting from 0, broadcast against `seeds`.

    Returns:
        Whole numbers from 0 to 65,535, as int64.
    """
    outputs = mix(seeds, index // ENTRIES_PER_OUTPUT)
    bits_below = (index % ENTRIES_PER_OUTPUT) * ENTRY_BITS
    return (outputs >> bits_below) & (2**ENTRY_BITS - 1)


def stretch(seed: int, start: int, count: int) -> NDArray:
    """Consecutive `entries` of one seed's vector, found far more quickly than one by one.

    Args:
        seed: One seed, as a Python integer.
        start: The index of the first entry.
        count: How many entries.

    Returns:
        The entries (count,), as uint16.
    """
    first_output = start // ENTRIES_PER_OUTPUT
    last_output = (start + count - 1) // ENTRIES_PER_OUTPUT
    # This is `mix` of those outputs and all between, kept in NumPy since a decoder calls it for every token.
    state = np.arange(first_output + 1, last_output + 2, dtype=np.uint64) * STRIDE
    state += seed % 2**64
    vector = _scramble(state).view("<u2")
    skipped = start % ENTRIES_PER_OUTPUT
    return vector[skipped : skipped + count]
