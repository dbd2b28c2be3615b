"""What all schemes with a message share: what a message is, and when a decoded one may be believed."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from itertools import groupby
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import as_strings, check_count
from wmlib.results import MIXED, Detection
from wmlib.schemes.base import Scheme
from wmlib.schemes.multibit.rivals import CLEARLY, Fit, neighbours_lead, refutes
from wmlib.schemes.reading import Finding, Reading

type Message = int | bytes | str
CONFIDENCE = 0.995  # that `message` needs: half of the 1% that may be wrong is kept in reserve
SIZE_NATS = 2.0  # by which another size must lead


class Decoding(NamedTuple):
    """What a decoder makes of one text."""

    p_value: float  # for "some message is here", or for the claimed one
    n_scored: int
    score: float
    best_guess: int
    confidence: float  # that the best guess is the message, if there is one
    lead: float = 0.0  # nats by which the best guess fits better than the claimed message
    least_p: float = 0.0  # the p-value of a perfect mark in a text of this length
    fit: Fit | None = None  # of any message
    is_mixed: Callable[[], bool] = bool  # whether a second message shows. It is asked only of a marked text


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
    claim: int | None = None  # in the copy that tests one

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
        return self.decode(tokens, self.claim)[:3]

    def detect(
        self,
        texts: str | Iterable[str],
        *,
        threshold: float | None = None,
        search: bool = True,
        message: Message | Iterable[Message] | None = None,
    ) -> list[Detection]:
        """Look for any message in each text, or test the claim that it carries `message`, which needs less text."""
        texts, hits = as_strings("texts", texts), list[Detection]()
        claims = [None] * len(texts) if message is None else self.numbers(message, len(texts))
        for claim, pairs in groupby(zip(claims, texts), itemgetter(0)):
            claiming = copy.copy(self)
            claiming.claim = claim
            hits += Scheme.detect(claiming, [text for _, text in pairs], threshold=threshold, search=search)
        return hits

    def readings(self, texts: list[Tensor]) -> list[Reading]:
        findings = [self._finding(tokens) for tokens in texts]
        return [
            Reading(
                self, tokens, found, found.hit.message is not None or (found.hit.mixed and self.claim is None)
            )
            for tokens, found in zip(texts, findings)
        ]

    def _finding(self, tokens: Tensor) -> Finding:
        found = self.decode(tokens, self.claim)
        if not self._keeps_test_of(Messenger):
            ((p_value, n_scored, score),) = self.test_many([tokens])
            found = found._replace(p_value=p_value, n_scored=n_scored, score=score)
        p_value, guess = float(found.p_value), found.best_guess
        is_marked = p_value <= self.alpha
        is_sure = found.confidence >= CONFIDENCE and self.claim in (None, guess)
        objection = self._objection(tokens, found, is_sure) if is_marked else None
        fails = objection is not None and self.claim is not None
        short = f"too short: even a perfect mark would give p = {found.least_p:.2g}, which is above {self.alpha:g}"
        hit = Detection(
            1.0 if fails else p_value,
            is_marked and not fails,
            found.n_scored,
            float(found.score),
            best_guess=guess,
            confidence=float(found.confidence),
            message=guess if is_marked and is_sure and not objection else None,
            mixed=objection == MIXED,
            problem=short if found.least_p > self.alpha else objection,
        )
        return Finding(p_value, hit)

    def _objection(self, tokens: Tensor, found: Decoding, is_sure: bool) -> str | None:
        """Why a marked text must not be put down to the claimed message, or to the best guess, if it must not."""
        if found.is_mixed():
            return MIXED
        if self.claim is not None and self._is_outdone(found, self.claim):
            return "another message fits this text clearly better than the one claimed"
        if self.claim is None and is_sure and (bits := self.look_alike(found.best_guess)):
            return (
                f"a message of {bits} bits leaves this very mark: if the text was written with "
                f"bits={self.bits}, verify its best guess with detect(message=...)"
            )
        tested = found.best_guess if self.claim is None else self.claim
        if (is_sure or self.claim is not None) and (bits := self.likelier_size(tokens, found, tested)):
            return f"this text fits a message of {bits} bits better than one of {self.bits}"
        return None

    def _is_outdone(self, found: Decoding, claim: int) -> bool:
        """A claim that is nearly right scores far above chance too. A rival that does better gives it away."""
        if refutes(found.lead, (claim ^ found.best_guess).bit_count(), self.bits):
            return True
        return found.fit is not None and neighbours_lead(found.fit, claim, self.bits) > CLEARLY

    def look_alike(self, message: int) -> int | None:
        """The size of a much shorter message that is spelled as this one is, if there is one."""
        return None

    def likelier_size(self, tokens: Tensor, found: Decoding, message: int) -> int | None:
        """Another number of bits that explains the text better than `message` does, if there is one.

        Message 0 is spelled alike at every size and place, and any small ID is mostly spelled as it is. So a
        reading of 0 proves nothing about the size, and is set against the best reading at each other.
        """
        if message or found.fit is None:
            return None
        leads = {}
        for bits in self.rival_sizes(tokens):
            rival = self.resized(bits).decode(tokens)
            if rival.best_guess and rival.fit:
                luck = rival.best_guess.bit_length() * math.log(2)  # what the best of so many gains by chance
                leads[bits] = rival.fit(rival.best_guess) - luck - found.fit(0)
        return max(leads, key=leads.__getitem__) if max(leads.values(), default=0) > SIZE_NATS else None

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        """The sizes at which a text that reads as 0 may have been written. They need a `lay_out` too."""
        return ()

    def lay_out(self) -> None:
        """Set all that depends on `bits`."""

    def resized(self, bits: int) -> Self:
        """The same scheme for messages of another size."""
        other = copy.copy(self)
        other.bits = bits
        other.lay_out()
        return other
