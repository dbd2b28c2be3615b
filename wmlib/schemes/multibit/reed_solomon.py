"""A Reed-Solomon code with two parity symbols, which repairs one wrong symbol, and a list decoder for it."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from reedsolo import ReedSolomonError, RSCodec

PARITY = 2


@dataclass(frozen=True)
class Code:
    """`data` symbols of `width` bits, followed by the parity."""

    data: int
    width: int

    @classmethod
    def for_bits(cls, bits: int) -> Code:
        """The shortest code with a rate of at least 0.6 and symbols of up to 8 bits, padded only if it must be.

        >>> [(code.data + 2, code.data, code.width) for code in map(Code.for_bits, (12, 16, 20, 24, 32))]
        [(5, 3, 4), (6, 4, 4), (6, 4, 5), (5, 3, 8), (6, 4, 8)]
        """
        fewest = max(3, -(-bits // 8))
        data = next((k for k in (fewest, 4) if k >= fewest and bits % k == 0 and bits // k >= 3), fewest)
        return cls(data, max(3, -(-bits // data)))

    def encode(self, symbols: list[int]) -> list[int]:
        return list(_codec(self.width).encode(bytearray(symbols)))

    def correct(self, word: list[int]) -> list[int]:
        """The data of the codeword within one symbol of `word`, or its own data if there is none."""
        try:
            return list(_codec(self.width).decode(bytearray(word))[0])
        except ReedSolomonError:
            return word[: self.data]

    def near(self, table: NDArray) -> NDArray:
        """Distinct codewords (C, n) that agree with one of the best few values (n, values) in all but two rows."""
        depth, (syndromes, solutions) = 3 if self.data <= 4 else 2, _syndrome_tables(self)
        leaders = np.argsort(-table, axis=1, kind="stable")[:, :depth]
        ranks, words = np.indices([depth] * self.data).reshape(self.data, -1).T, []
        for erased, solution in solutions.items():
            kept = [row for row in range(len(table)) if row not in erased]
            word = np.empty((len(ranks), len(table)), np.uint8)
            word[:, kept] = leaders[kept, ranks]
            word[:, erased] = solution[np.bitwise_xor.reduce(syndromes[kept, word[:, kept]], axis=1)]
            words.append(word)
        return np.unique(np.concatenate(words).view(f"V{len(table)}")).view(np.uint8).reshape(-1, len(table))


@cache
def _codec(width: int) -> RSCodec:
    return RSCodec(PARITY, c_exp=width)


@cache
def _syndrome_tables(code: Code) -> tuple[NDArray, dict[tuple[int, int], NDArray]]:
    """What each value of each row adds to the parity check, and for each two rows the values that cancel a sum.

    The code is linear, so a word is a codeword when its symbols' syndromes XOR to zero.
    """
    n, values = code.data + PARITY, np.arange(2**code.width)
    syndromes = np.zeros((n, len(values)), int)
    for row, bit in np.ndindex(n, code.width):
        word = [1 << bit if i == row else 0 for i in range(n)]
        high, low = np.bitwise_xor(code.encode(word[: code.data]), word)[code.data :]
        syndromes[row] ^= (values >> bit & 1) * (high << code.width | low)
    pairs = np.indices([len(values)] * 2, np.uint8).reshape(2, -1).T
    solutions = {
        (a, b): pairs[
            np.argsort((syndromes[a, :, None] ^ syndromes[b]).ravel().astype(np.uint16), kind="stable")
        ]
        for a, b in combinations(range(n), PARITY)
    }
    return syndromes, solutions
