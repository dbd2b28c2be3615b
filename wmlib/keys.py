"""Keyed scores: numbers that look random, yet are a pure function of key, context and token.

A keyed BLAKE2b hash turns each context into a 64-bit *seed*. Integer mixing then turns a seed and a token
into 64 random-looking bits. The slow, secure step runs once per context and the fast one once per token,
and neither depends on a device, a library's random generator or the size of the vocabulary.

Every marked text depends on these definitions, so they never change: test vectors pin them.
"""

import hashlib
from numbers import Integral
from typing import NoReturn, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

STRIDE = 0x9E3779B97F4A7C15  # between the states of the SplitMix64 generator


class Key:
    """A secret: a non-empty string, bytes or an integer. The key 7 and the key "7" are the same key."""

    def __init__(self, secret: str | bytes | int | Key | None) -> None:
        if isinstance(secret, Key):
            self._digest: bytes = secret._digest
            return
        if isinstance(secret, str | Integral):
            secret = str(secret).encode()
        if not isinstance(secret, bytes) or not secret:
            raise ValueError(
                "a key is required, and there is no default: pass key= a non-empty string, bytes or integer"
            )
        self._digest = hashlib.blake2b(secret, digest_size=32).digest()

    def __repr__(self) -> str:
        return "Key(<hidden>)"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a key cannot be pickled, since whoever read the pickle could forge its mark. To move a scheme, save "
            "its settings, and give the key to wmlib.load_scheme on the other side"
        )

    def __copy__(self) -> Self:
        return self  # it never changes

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def seeds(self, contexts: Tensor, label: str = "") -> Tensor:
        """Hash each context (..., width) of token ids to a seed (...).

        Seeds under different labels (of up to 16 bytes) are independent.
        """
        keyed = hashlib.blake2b(key=self._digest, person=label.encode(), digest_size=8)
        data, size = contexts.numpy().astype("<u4").tobytes(), 4 * contexts.shape[-1]
        digests = bytearray()
        for start in range(0, len(data), size):
            state = keyed.copy()
            state.update(data[start : start + size])
            digests += state.digest()
        return torch.from_numpy(np.frombuffer(digests, "<i8").reshape(contexts.shape[:-1]))


def _scramble(x: NDArray) -> NDArray:
    """SplitMix64's output function, in place."""
    x ^= x >> 30
    x *= 0xBF58476D1CE4E5B9
    x ^= x >> 27
    x *= 0x94D049BB133111EB
    x ^= x >> 31
    return x


def mix(seeds: Tensor, tokens: Tensor) -> Tensor:
    """64 random-looking bits for each seed and token, broadcast together.

    This is output number `token` (from 0) of the SplitMix64 generator started at `seed`.
    """
    count = np.add(tokens.numpy(), 1, dtype=np.int64).view(np.uint64)
    state = np.add(seeds.numpy().view(np.uint64), np.multiply(count, STRIDE))  # modulo 2^64
    return torch.from_numpy(_scramble(np.asarray(state)).view(np.int64))


def uniforms(seeds: Tensor, tokens: Tensor) -> Tensor:
    """A float64 strictly between 0 and 1 for each seed and token, from the top 52 bits of `mix`."""
    top = mix(seeds, tokens).numpy().view(np.uint64) >> 12
    return torch.from_numpy(np.asarray((top + 0.5) * 2.0**-52))


def coins(seeds: Tensor, tokens: Tensor, count: int) -> Tensor:
    """`count` fair coins (..., count), each 0 or 1, for each seed and token: the lowest bits of `mix`."""
    octets = mix(seeds, tokens).numpy()[..., None].view(np.uint8)  # (..., 8), least significant first
    return torch.from_numpy(np.unpackbits(octets, axis=-1, count=count, bitorder="little"))


def normals(seeds: Tensor, count: int) -> Tensor:
    """`count` independent standard normal numbers (..., count) for each seed."""
    return torch.special.ndtri(uniforms(seeds[..., None], torch.arange(count)))


def entries(seeds: Tensor, index: Tensor) -> Tensor:
    """Entry `index` of each seed's endless vector of 16-bit numbers: each output of `mix` holds four."""
    return mix(seeds, index // 4) >> (index % 4 * 16) & 0xFFFF


def stretch(seed: int, start: int, count: int) -> NDArray:
    """`count` entries in a row (uint16) of one seed's vector, far more quickly than one by one."""
    state = np.arange(start // 4 + 1, (start + count + 7) // 4, dtype=np.uint64) * STRIDE
    state += seed % 2**64
    return _scramble(state).view("<u2")[start % 4 :][:count]
