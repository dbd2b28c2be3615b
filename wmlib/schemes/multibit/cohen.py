"""After Cohen, Hoover and Schoenbach: a message from a zero-bit scheme, with two keys for each bit."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from wmlib import keys
from wmlib.placement.carriers import FULL, Tilt
from wmlib.schemes.multibit import assignment
from wmlib.schemes.multibit.base import Decoding, digits
from wmlib.schemes.multibit.embedding import MessageScheme
from wmlib.schemes.multibit.rivals import repeated
from wmlib.writer import Writer


class Cohen(MessageScheme):
    """A context picks a bit, and the bit's value picks which of two independent green lists to favour.

    Theirs writes a block long enough to be detected under each key. To fit 200 tokens, our blocks are one token.

    Args:
        key: The secret.
        bits: The size of a message.
        delta: What a green token's logit gains.
        gamma: The chance that a token is on each green list.
        context: How many tokens before a token seed its green lists and pick its bit.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    label = "cohen"
    width = 1  # bits in a digit

    def __init__(
        self, key: Any, *, bits: int, delta: float, gamma: float, context: int, **common: Any
    ) -> None:
        super().__init__(key, bits=bits, context=context, **common)
        self.tilt = Tilt(delta, gamma)
        self.lay_out()

    def lay_out(self) -> None:
        """Give each bit a symbol of its own."""
        self.symbols = self.bits

    def spell(self, message: int) -> list[int]:
        """The bits of `message`, most significant first."""
        return digits(message, self.symbols, self.width)

    def green(self, seeds: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        """Whether each token is on the green list that its context and a bit's value seed together.

        Args:
            seeds: The seed of each token's context.
            tokens: Token ids.
            values: Values of a bit. The three broadcast together.
        """
        list_seeds = keys.mix(seeds, values)
        return keys.uniforms(list_seeds, tokens) < self.tilt.gamma

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """Add delta to the logit of each of the `writer`'s candidates that is green for its row's bit."""
        is_green = self.green(seeds, writer.candidates, symbols)  # (B, K)
        return self.tilt.reweight(writer.probs, is_green, FULL)

    def votes(self, tokens: Tensor) -> assignment.Votes:
        """How many of each bit's tokens are on the green list of 0, and on that of 1.

        Args:
            tokens: A text's token ids (T,).
        """
        return assignment.count_votes(self, tokens)

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Read each bit by which list holds more of a text's `tokens`, and test any message or the `claim`."""
        votes = self.votes(tokens)
        found = assignment.search(self, votes)
        return assignment.conclude(self, tokens, votes, found, claim)

    def look_alike(self, message: int) -> int | None:
        """The size of a shorter message whose bits `message` repeats, if there is one."""
        return repeated(self.spell(message), self.width)

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        """Every size, whatever the `tokens`: a decoding is cheap."""
        return assignment.sizes(self.most_bits)
