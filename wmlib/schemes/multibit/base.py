"""What all schemes with a message share: what a message is, and when a decoded one may be believed."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wmlib import keys
from wmlib.checks import as_strings, check_count
from wmlib.results import Detection
from wmlib.schemes.base import Scheme

type Message = int | bytes | str
CONFIDENCE = 0.995  # that `message` needs: half of the 1% that may be wrong is kept in reserve


class Decoding(NamedTuple):
    """What a decoder makes of one text."""

    p_value: float  # for "some message is here", or for the claimed one
    n_scored: int
    score: float
    best_guess: int
    confidence: float  # that the best guess is the message, if there is one
    lead: float = 0.0  # nats by which the best guess fits better than the claimed message
    least_p: float = 0.0  # the p-value of a perfect mark in a text of this length


def digits(number: int, count: int, width: int) -> list[int]:
    """The lowest `count` digits of `width` bits, most significant first.

    >>> digits(0xF38B, 4, 4)
    [15, 3, 8, 11]
    """
    return [number >> (width * place) & (2**width - 1) for place in reversed(range(count))]


def from_digits(values: Iterable[int], width: int) -> int:
    """The inverse of `digits`."""
    return sum(int(value) << (width * place) for place, value in enumerate(reversed(list(values))))


class Messenger(Scheme):
    """Reads a message. `MessageScheme` adds generating with one, and `RewritingScheme` rewording to carry one."""

    label = ""  # keeps this scheme's keyed values apart from those of others under the same key
    most_bits = 512
    once_per_context = False  # as for a `Carrier`
    symbols = 1  # in a spelled message

    def __init__(self, key: Any, *, bits: int, context: int, **common: Any) -> None:
        super().__init__(key, **common)
        check_count("bits", bits)
        check_count("context", context, 1, 32)
        if bits > self.most_bits:
            instead = "Use 'trellis'" if bits <= Messenger.most_bits else "Send a short ID instead"
            raise ValueError(f"{bits} bits are too many: this decoder can search {self.most_bits}. {instead}")
        self.bits, self.context = int(bits), context

    @abstractmethod
    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Search one text's token ids (T,) for a message, or test the one claimed."""

    def place(self, contexts: Tensor) -> Tensor:
        """Which symbol (N,) is carried by the token after each context (N, width)."""
        return self.key.seeds(contexts, "place") % self.symbols

    def scored(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each token that counts (N,): its index in the text, its seed and the symbol that it carries."""
        if len(tokens) <= self.context:
            return tokens[:0], tokens[:0], tokens[:0]
        contexts = tokens[:-1].unfold(0, self.context, 1)
        seeds = self.key.seeds(contexts, self.label)
        evidence = seeds if self.once_per_context else keys.mix(seeds, tokens[self.context :])
        first = torch.from_numpy(np.sort(np.unique(evidence.numpy(), return_index=True)[1]))
        return first + self.context, seeds[first], self.place(contexts[first])

    def number(self, message: Message) -> int:
        """A message as a whole number. A string is its UTF-8 bytes, and the first byte is the most significant."""
        data = message.encode() if isinstance(message, str) else message
        if isinstance(data, bytes | bytearray):
            number, needed = int.from_bytes(data), 8 * len(data)
        elif isinstance(data, Integral) and not isinstance(data, bool) and data >= 0:
            number, needed = int(data), int(data).bit_length()
        else:
            raise ValueError(f"message must be a whole number from 0, bytes or a string, not {message!r}")
        if needed > self.bits:
            fix = "Make it" if needed <= self.most_bits else "Use 'trellis'"
            fix = f"{fix} with bits={needed}" if needed <= Messenger.most_bits else "Send a short ID instead"
            raise ValueError(f"the message needs {needed} bits, and this scheme carries {self.bits}. {fix}")
        return number

    def numbers(self, message: Any, count: int) -> list[int]:
        """A number for each of `count` texts, from one message or a list."""
        several = isinstance(message, Iterable) and not isinstance(message, str | bytes | bytearray)
        numbers = [*map(self.number, message)] if several else [self.number(message)] * count
        if len(numbers) != count:
            raise ValueError(f"give one message, or one for each of the {count} texts, not {len(numbers)}")
        return numbers

    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        return self.decode(tokens)[:3]

    def detect(
        self,
        texts: str | Iterable[str],
        *,
        threshold: float | None = None,
        message: Message | Iterable[Message] | None = None,
    ) -> list[Detection]:
        """Search each text for a message, or test the claim that it carries `message`, which needs less text."""
        texts, threshold = as_strings("texts", texts), self._threshold(threshold)
        claims = [None] * len(texts) if message is None else self.numbers(message, len(texts))
        return [self._verdict(*pair, threshold) for pair in zip(self._over_chunks(iter, texts), claims)]

    def _verdict(self, tokens: Tensor, claim: int | None, threshold: float) -> Detection:
        found = self.decode(tokens, claim)
        p_value, guess = float(found.p_value), found.best_guess
        if claim is not None:
            # A claim that is nearly right scores far above chance too. So it fails if the best guess leads it
            # by more than luck gives the best of all messages that many bits away, one time in a hundred.
            rivals = self.bits * math.comb(self.bits, (claim ^ guess).bit_count())
            p_value = 1.0 if found.lead > math.log(100 * rivals) else p_value
        detected = p_value <= threshold
        trusted = detected and found.confidence >= CONFIDENCE and claim in (None, guess)
        short = (
            f"too short: even a perfect mark would give p = {found.least_p:.2g}, which is above {threshold:g}"
        )
        return Detection(
            p_value,
            detected,
            found.n_scored,
            float(found.score),
            best_guess=guess,
            confidence=float(found.confidence),
            message=guess if trusted else None,
            problem=short if found.least_p > threshold else None,
        )
