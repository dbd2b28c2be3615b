"""Wang et al.'s Vanilla-Marking: the message picks a random half of the tokens to favour."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib.placement.carriers import FULL, Tilt
from wmlib.results import Detection
from wmlib.schemes.multibit import enumeration
from wmlib.schemes.multibit.base import Decoding
from wmlib.schemes.multibit.embedding import ENTRY_VALUES, MessageScheme
from wmlib.writer import Writer

GREEN_BELOW = ENTRY_VALUES // 2  # an entry under this is green


class Vanilla(MessageScheme):
    """A fair coin for each context, token and message says whether the token is green.

    A context and a token together seed a vector, whose entry m is the coin of message m.

    Args:
        key: The secret.
        bits: The size of a message.
        delta: What a green token's logit gains.
        context: How many tokens before a token seed its coins.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    label = "ctwl-vanilla"
    most_bits = enumeration.MOST_BITS

    def __init__(self, key: Any, *, bits: int, delta: float, context: int, **common: Any) -> None:
        super().__init__(key, bits=bits, context=context, **common)
        self.tilt = Tilt(delta, gamma=0.5)

    def spell(self, message: int) -> list[int]:
        """One symbol, which is the whole `message`."""
        return [message]

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """Add delta to the logit of each of the `writer`'s candidates that is green for its row's message."""
        vectors = keys.mix(seeds, writer.candidates)  # (B, K)
        is_green = keys.entries(vectors, symbols) < GREEN_BELOW
        return self.tilt.reweight(writer.probs, is_green, FULL)

    def scorer(self, tokens: Tensor) -> enumeration.Scorer:
        """Score a message by how many tokens are green for it, which is Binomial(N, 1/2) in unmarked text.

        Args:
            tokens: A text's token ids (T,).
        """
        index, seeds, _ = self.scored(tokens)
        vectors = keys.mix(seeds, tokens[index])  # (N,)
        offsets = torch.zeros_like(vectors)
        return enumeration.green_scorer(vectors, offsets, GREEN_BELOW, self.tilt.null)

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Try every message on a text's `tokens`, or only the `claim`."""
        return enumeration.decode(self.scorer, tokens, self.bits, claim)

    def totals(self, text: str) -> NDArray:
        """The score of every message (2^bits,).

        Args:
            text: The text to score.
        """
        (tokens,) = self.encode([text])
        return enumeration.every_total(self.scorer(tokens), self.bits)

    def read_back(self, texts: list[str]) -> list[Detection]:
        """The verdicts on `texts` just written, without the cost of a search."""
        return enumeration.read_back(self, texts)
