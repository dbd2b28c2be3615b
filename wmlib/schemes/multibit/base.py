"""What all schemes with a message share: what a message is, which tokens carry it, and how it is asked for.

Shapes in this package add to wmlib's legend: N tokens that are scored, L strengths that a mark might have.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import groupby
from numbers import Integral
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import as_strings, check_count
from wmlib.models.causal import LanguageModel
from wmlib.results import Detection
from wmlib.schemes.base import Scheme
from wmlib.schemes.multibit import trust
from wmlib.schemes.multibit.rivals import Fit
from wmlib.schemes.reading import Finding, Reading

type Message = int | bytes | str


class Decoding(NamedTuple):
    """What a decoder makes of one text."""

    p_value: float  # for "some message is here", or for the claimed one
    n_scored: int  # tokens that counted
    score: float  # the test's statistic, which is higher for a stronger mark
    best_guess: int  # the message that fits best, even if the text is unmarked
    confidence: float  # that the best guess is the message, if there is one
    lead: float = 0.0  # nats by which the best guess fits better than the claimed message
    least_p: float = 0.0  # the p-value of a perfect mark in a text of this length
    fit: Fit | None = None  # of any message, if the decoder can say
    # Whether a second message shows. That is dear to find out, so it is asked only of a marked text.
    is_mixed: Callable[[], bool] = lambda: False


def digits(number: int, count: int, width: int) -> list[int]:
    """The lowest digits of a number in base 2^width, most significant first.

    Args:
        number: A whole number from 0.
        count: How many digits to give.
        width: The bits in a digit.

    >>> digits(0xF38B, 4, 4)
    [15, 3, 8, 11]
    """
    mask = 2**width - 1
    return [(number >> (width * place)) & mask for place in reversed(range(count))]


def from_digits(values: Iterable[int], width: int) -> int:
    """The number that has these digits: the inverse of `digits`.

    Args:
        values: The digits, most significant first.
        width: The bits in a digit.

    >>> hex(from_digits([15, 3, 8, 11], 4))
    '0xf38b'
    """
    number = 0
    for value in values:
        number = (number << width) + int(value)
    return number


class Messenger(Scheme):
    """The base of every scheme that reads a message.

    `MessageScheme` adds generating with one, and `RewritingScheme` rewording to carry one.

    Args:
        key: The secret.
        bits: The size of a message, which is a number from 0 to 2^bits - 1.
        context: How many tokens before a token seed its keyed values.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    label = ""  # keeps this scheme's keyed values apart from those of others under the same key
    most_bits = 512  # that the decoder can search
    once_per_context = False  # whether a context that recurs goes unmarked and unscored, as for a `Carrier`
    symbols = 1  # in a spelled message
    claim: int | None = None  # the message to test, in the copy that `detect` makes to test one

    def __init__(self, key: Any, *, bits: int, context: int, **common: Any) -> None:
        super().__init__(key, **common)
        check_count("bits", bits)
        check_count("context", context, 1, 32)
        if bits > self.most_bits:
            instead = "Use 'trellis'" if bits <= Messenger.most_bits else "Send a short ID instead"
            raise ValueError(f"{bits} bits are too many: this decoder can search {self.most_bits}. {instead}")
        self.bits = int(bits)
        self.context = context

    @abstractmethod
    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Search one text for a message, or test the one claimed.

        Args:
            tokens: The text's token ids (T,).
            claim: The one message to test, or None to search them all.
        """

    def place(self, contexts: Tensor) -> Tensor:
        """Which symbol (N,) of the message each token carries: a keyed hash of its context, modulo `symbols`.

        Args:
            contexts: The token ids (N, context) before each token.
        """
        return self.key.seeds(contexts, "place") % self.symbols

    def scored(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The tokens that count: those that have a whole context, and repeat no earlier token's evidence.

        Args:
            tokens: A text's token ids (T,).

        Returns:
            For each (N,): its index in the text, its context's seed, and which symbol it carries.
        """
        if len(tokens) <= self.context:
            nothing = tokens[:0]
            return nothing, nothing, nothing
        contexts = tokens[:-1].unfold(0, self.context, 1)  # (T - context, context)
        seeds = self.key.seeds(contexts, self.label)
        evidence = seeds if self.once_per_context else keys.mix(seeds, tokens[self.context :])
        _, first_seen = np.unique(evidence.numpy(), return_index=True)
        kept = torch.from_numpy(np.sort(first_seen))  # (N,)
        if self.ignored is not None:
            kept = kept[~self.ignored[self.context :][kept]]
        return kept + self.context, seeds[kept], self.place(contexts[kept])

    def number(self, message: Message) -> int:
        """A message as a whole number, checked to fit in `bits`.

        Args:
            message: A whole number from 0, bytes (the first is the most significant), or a string, which
                stands for its UTF-8 bytes.
        """
        data = message.encode() if isinstance(message, str) else message
        if isinstance(data, bytes | bytearray):
            number = int.from_bytes(data)
            needed = 8 * len(data)
        elif isinstance(data, Integral) and not isinstance(data, bool) and data >= 0:
            number = int(data)
            needed = number.bit_length()
        else:
            raise ValueError(f"message must be a whole number from 0, bytes or a string, not {message!r}")
        if needed <= self.bits:
            return number
        if needed <= self.most_bits:
            fix = f"Make it with bits={needed}"
        elif needed <= Messenger.most_bits:
            fix = f"Use 'trellis' with bits={needed}"
        else:
            fix = "Send a short ID instead"
        raise ValueError(f"the message needs {needed} bits, and this scheme carries {self.bits}. {fix}")

    def numbers(self, message: Any, count: int) -> list[int]:
        """The message of each of several texts, as a whole number.

        Args:
            message: One message for them all, or a list with one for each.
            count: How many texts there are.
        """
        is_list = isinstance(message, Iterable) and not isinstance(message, str | bytes | bytearray)
        if not is_list:
            return [self.number(message)] * count
        numbers = [self.number(one) for one in message]
        if len(numbers) != count:
            raise ValueError(f"give one message, or one for each of the {count} texts, not {len(numbers)}")
        return numbers

    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        """The decoder's p-value, number of tokens scored and statistic, for a text's `tokens` (T,)."""
        found = self.decode(tokens, self.claim)
        return found.p_value, found.n_scored, found.score

    def detect(
        self,
        texts: str | Iterable[str],
        *,
        threshold: float | None = None,
        search: bool = True,
        message: Message | Iterable[Message] | None = None,
        model: LanguageModel | str | Path | None = None,
    ) -> list[Detection]:
        """Look for any message in each text, or test the claim that it carries `message`, which needs less text.

        Args:
            texts: One text or several, each without its prompt.
            threshold: A p-value from `calibrate`, to use in place of `alpha`. It turns `search` off.
            search: Whether to look for a marked passage, and to undo reformatting, too.
            message: The claim: one for all the texts, or a list with one for each.
            model: Any model with the writer's tokenizer, to read with: see `with_model`.
        """
        mark = self if model is None else self.with_model(model)
        texts = as_strings("texts", texts)
        claims = [None] * len(texts) if message is None else self.numbers(message, len(texts))
        hits: list[Detection] = []
        for claim, pairs in groupby(zip(claims, texts), key=itemgetter(0)):
            # The claim travels in a copy of the scheme, so that the search for passages need not know of it.
            claiming = copy.copy(mark)
            claiming.claim = claim
            neighbours = [text for _, text in pairs]
            hits += Scheme.detect(claiming, neighbours, threshold=threshold, search=search)
        return hits

    def pool(
        self,
        texts: str | Iterable[str],
        *,
        model: LanguageModel | str | Path | None = None,
        message: Message | None = None,
    ) -> Detection:
        """One verdict, and one message, from many texts that each carry it. What they repeat counts once.

        Args:
            texts: Each without its prompt.
            model: As for `detect`.
            message: The one claim to test, if any.
        """
        claiming = copy.copy(self)
        claiming.claim = None if message is None else self.number(message)
        return Scheme.pool(claiming, texts, model=model)

    def readings(self, texts: list[Tensor]) -> list[Reading]:
        """What the decoder makes of each of `texts` (token ids) as a whole."""
        readings = []
        for tokens in texts:
            whole = self._finding(tokens)
            # A claim that fails for a second message may yet hold for one passage.
            settled = whole.hit.message is not None or (whole.hit.mixed and self.claim is None)
            readings.append(Reading(self, tokens, whole, settled))
        return readings

    def _finding(self, tokens: Tensor) -> Finding:
        """Decode one text, and put what is found to the rules of `trust`."""
        found = self.decode(tokens, self.claim)
        if not self._keeps_test_of(Messenger):  # a subclass's own test overrules the decoder's
            ((p_value, n_scored, score),) = self.test_many([tokens])
            found = found._replace(p_value=p_value, n_scored=n_scored, score=score)
        p_value = float(found.p_value)
        hit = Detection(
            p_value,
            bool(p_value <= self.alpha),
            found.n_scored,
            float(found.score),
            best_guess=found.best_guess,
            confidence=float(found.confidence),
        )
        if hit.detected:
            case = trust.Case(
                bits=self.bits,
                best_guess=found.best_guess,
                confidence=found.confidence,
                lead=found.lead,
                fit=found.fit,
                is_mixed=found.is_mixed,
                look_alike=self.look_alike,
                likelier_size=partial(self.likelier_size, tokens, found),
            )
            claim = self.claim
            hit = trust.judge_guess(hit, case) if claim is None else trust.judge_claim(hit, case, claim)
        if found.least_p > self.alpha:
            hit = replace(hit, problem=trust.too_short(found.least_p, self.alpha))
        return Finding(p_value, hit)

    def look_alike(self, message: int) -> int | None:
        """The size of a much shorter message that leaves the same mark, if there is one.

        Args:
            message: The message that was read.
        """
        return None

    def likelier_size(self, tokens: Tensor, found: Decoding, message: int) -> int | None:
        """Another number of bits that explains a text better than a message of this size does, if there is one.

        Message 0 is spelled alike at every size and place, and any small ID is mostly spelled as it is. So a
        reading of 0 proves nothing about the size, and is set against the best reading at each other.

        Args:
            tokens: The text's token ids (T,).
            found: What `decode` made of them.
            message: The best guess, or the claim.
        """
        if message != 0 or found.fit is None:
            return None
        leads = {}
        for bits in self.rival_sizes(tokens):
            rival = self.resized(bits).decode(tokens)
            if rival.best_guess != 0 and rival.fit is not None:
                leads[bits] = trust.lead_over_zero(rival.best_guess, rival.fit, found.fit)
        return trust.leading_size(leads)

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        """The sizes at which a text that reads as 0 may have been written. A scheme with any needs a `lay_out`.

        Args:
            tokens: The text's token ids (T,).
        """
        return ()

    def lay_out(self) -> None:
        """Set all that depends on `bits`, such as `symbols`."""

    def resized(self, bits: int) -> Self:
        """The same scheme for messages of another size.

        Args:
            bits: That size.
        """
        other = copy.copy(self)
        other.bits = bits
        other.lay_out()
        return other
