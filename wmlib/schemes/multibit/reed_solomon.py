"""A Reed-Solomon code with two parity symbols, which repairs one wrong symbol, and a list decoder for it."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from reedsolo import ReedSolomonError, RSCodec

PARITY = 2  # symbols
LEAST_DATA = 3  # symbols, for a rate of at least 3/5
NARROWEST = 3  # bits in a symbol: a codeword must be shorter than 2^width
WIDEST = 8  # bits in a symbol


@dataclass(frozen=True)
class Code:
    """A code whose words are some data symbols, followed by two of parity."""

    data: int  # symbols of the message
    width: int  # bits in a symbol

    @classmethod
    def for_bits(cls, bits: int) -> Code:
        """The shortest code with a rate of at least 0.6 and symbols of up to 8 bits.

        It has four data symbols in place of three if that spares padding the message.

        Args:
            bits: The size of a message.

        >>> [(code.data + 2, code.data, code.width) for code in map(Code.for_bits, (12, 16, 20, 24, 32))]
        [(5, 3, 4), (6, 4, 4), (6, 4, 5), (5, 3, 8), (6, 4, 8)]
        """

        def splits_evenly(symbols: int) -> bool:
            return bits % symbols == 0 and bits // symbols >= NARROWEST

        data = max(LEAST_DATA, math.ceil(bits / WIDEST))
        if data == 3 and not splits_evenly(3) and splits_evenly(4):
            data = 4
        return cls(data, width=max(NARROWEST, math.ceil(bits / data)))

    def encode(self, symbols: list[int]) -> list[int]:
        """The codeword that begins with some data.

        Args:
            symbols: The data symbols.
        """
        return list(_codec(self.width).encode(bytearray(symbols)))

    def correct(self, word: list[int]) -> list[int]:
        """The data of the codeword within one symbol of a word, or the word's own data if there is none.

        Args:
            word: The data and parity symbols, as they were read.
        """
        try:
            data, _, _ = _codec(self.width).decode(bytearray(word))
        except ReedSolomonError:
            return word[: self.data]
        return list(data)

    def near(self, table: NDArray) -> NDArray:
        """The distinct codewords (words, rows) that have one of the leading values in all but two rows.

        Any two rows of a codeword follow from the others. So each two are erased in turn, the others take every
        combination of their leading values, and the parity check fills in the two.

        Args:
            table: (rows, values) The votes for each value of each symbol.
        """
        rows = len(table)
        depth = 3 if self.data <= 4 else 2  # leading values to try: each two rows give depth^data words
        leaders = np.argsort(-table, axis=1, kind="stable")[:, :depth]  # (rows, depth)
        ranks = np.indices([depth] * self.data).reshape(self.data, -1).T  # (depth^data, data)
        syndromes = _syndromes(self)
        found = []
        for erased, filling in _fillings(self).items():
            kept = [row for row in range(rows) if row not in erased]
            values = leaders[kept, ranks]  # (depth^data, data)
            to_cancel = np.bitwise_xor.reduce(syndromes[kept, values], axis=1)  # (depth^data,)
            words = np.empty((len(ranks), rows), np.uint8)
            words[:, kept] = values
            words[:, erased] = filling[to_cancel]
            found.append(words)
        return _distinct(np.concatenate(found))


def _distinct(words: NDArray) -> NDArray:
    """The distinct rows of an array of bytes, in order. As one value each, they sort far more quickly."""
    length = words.shape[1]
    whole_words = words.view(f"V{length}")
    return np.unique(whole_words).view(np.uint8).reshape(-1, length)


@cache
def _codec(width: int) -> RSCodec:
    """The encoder and hard decoder for symbols of `width` bits."""
    return RSCodec(PARITY, c_exp=width)


@cache
def _syndromes(code: Code) -> NDArray:
    """What each value of each row (rows, values) adds to the parity check, which is both parity symbols' errors.

    The code is linear, so a word is a codeword when its symbols' syndromes XOR to zero. For the same reason, a
    value's syndrome is the XOR of those of its bits.
    """
    rows = code.data + PARITY
    values = np.arange(2**code.width)
    syndromes = np.zeros((rows, len(values)), int)
    for row, bit in np.ndindex(rows, code.width):
        word = [0] * rows
        word[row] = 1 << bit
        errors = np.bitwise_xor(code.encode(word[: code.data]), word)
        high, low = errors[code.data :]
        has_bit = (values >> bit) & 1 == 1
        syndromes[row, has_bit] ^= (high << code.width) | low
    return syndromes


@cache
def _fillings(code: Code) -> dict[tuple[int, int], NDArray]:
    """For each two rows: the pair of their values (syndromes, 2) that has each syndrome, and so cancels it."""
    syndromes = _syndromes(code)
    rows, values = syndromes.shape
    pairs = np.indices((values, values), np.uint8).reshape(2, -1).T  # (values^2, 2)
    fillings = {}
    for first, second in combinations(range(rows), PARITY):
        of_pairs = (syndromes[first, :, None] ^ syndromes[second]).ravel()  # (values^2,)
        # Each syndrome occurs once, so sorting inverts the map. A stable sort of 16 bits is a quick radix sort.
        fillings[first, second] = pairs[np.argsort(of_pairs.astype(np.uint16), kind="stable")]
    return fillings
