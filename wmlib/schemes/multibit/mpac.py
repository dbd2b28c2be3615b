"""Yoo, Ahn and Kwak's MPAC (multi-bit watermark via position allocation): each token votes on one digit."""

import math
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count
from wmlib.placement.carriers import FULL, Tilt
from wmlib.schemes.multibit import assignment
from wmlib.schemes.multibit.base import Decoding, digits
from wmlib.schemes.multibit.embedding import MessageScheme
from wmlib.schemes.multibit.rivals import repeated
from wmlib.writer import Writer


class MPAC(MessageScheme):
    """A context deals the vocabulary into colours and picks a digit, whose value is the colour to favour.

    Args:
        key: The secret.
        bits: The size of a message.
        delta: What the logit of a token of the favoured colour gains.
        gamma: The share of the vocabulary that has each colour: at most 1 / radix.
        radix: The base of the digits: 2, 4, 8 or 16.
        context: How many tokens before a token seed its colour and pick its digit.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    label = "mpac"

    def __init__(
        self, key: Any, *, bits: int, delta: float, gamma: float, radix: int, context: int, **common: Any
    ) -> None:
        if radix not in (2, 4, 8, 16):
            raise ValueError(f"radix must be 2, 4, 8 or 16, not {radix!r}")
        super().__init__(key, bits=bits, context=context, **common)
        self.tilt = Tilt(delta, gamma)
        if radix * gamma > 1:
            raise ValueError(f"{radix} colours need a gamma of at most {1 / radix:g}, not {gamma}")
        self.width = int(math.log2(radix))  # bits in a digit
        self.lay_out()

    def lay_out(self) -> None:
        """Set the number of digits."""
        self.symbols = math.ceil(self.bits / self.width)

    def spell(self, message: int) -> list[int]:
        """The digits of `message` in base `radix`."""
        return digits(message, self.symbols, self.width)

    def green(self, seeds: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        """Whether each token's colour, floor(u / gamma) for its keyed u in (0, 1), is a digit's value.

        Args:
            seeds: The seed of each token's context.
            tokens: Token ids.
            values: Values of a digit. The three broadcast together.
        """
        colours = (keys.uniforms(seeds, tokens) / self.tilt.gamma).long()
        return colours == values

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """Add delta to the logit of each of the `writer`'s candidates whose colour is its row's digit."""
        is_green = self.green(seeds, writer.candidates, symbols)  # (B, K)
        return self.tilt.reweight(writer.probs, is_green, FULL)

    def votes(self, tokens: Tensor) -> assignment.Votes:
        """How many tokens of each colour fell on each digit.

        Args:
            tokens: A text's token ids (T,).
        """
        return assignment.count_votes(self, tokens)

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Read each digit as its commonest colour among a text's `tokens`, and test any message or the `claim`."""
        votes = self.votes(tokens)
        found = assignment.search(self, votes)
        return assignment.conclude(self, tokens, votes, found, claim)

    def shortlist(self, text: str, size: int = 16) -> list[int]:
        """List decoding: the messages with most votes, best first. They are leads, not verdicts.

        Args:
            text: The text to read.
            size: How many messages to list, at most.
        """
        check_count("size", size, 1, 4096)
        (tokens,) = self.encode([text])
        table = assignment.only_possible(self.votes(tokens).table, self.bits, self.width)
        # Votes add over digits, so each of the best messages begins with one of the best prefixes.
        best = {0: 0.0}  # the votes of each such prefix
        for row in table:
            longer = {}
            for prefix, votes in best.items():
                for value, more in enumerate(row):
                    if more > -math.inf:
                        longer[(prefix << self.width) + value] = votes + more
            ranked = sorted(longer.items(), key=lambda item: (-item[1], item[0]))  # ties go to the smaller
            best = dict(ranked[:size])
        return list(best)

    def look_alike(self, message: int) -> int | None:
        """The size of a shorter message whose digits `message` repeats, if there is one."""
        return repeated(self.spell(message), self.width)

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        """Every size in whole digits, whatever the `tokens`: a decoding is cheap."""
        return assignment.sizes(self.most_bits, self.width)
