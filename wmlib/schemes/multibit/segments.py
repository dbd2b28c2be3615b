"""Qu et al.: Reed-Solomon symbols, each embedded by cyclic shift in a balanced share of the tokens."""

import json
import math
from collections.abc import Iterable
from functools import lru_cache
from importlib import resources
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp
from torch import Tensor

from wmlib import keys
from wmlib.models.tokenizer import Tokenizer
from wmlib.placement.carriers import FULL, Tilt
from wmlib.schemes.multibit import assignment
from wmlib.schemes.multibit.base import Decoding, digits, from_digits
from wmlib.schemes.multibit.edit_bound import safe_edits
from wmlib.schemes.multibit.embedding import MessageScheme
from wmlib.schemes.multibit.reed_solomon import PARITY, WIDEST, Code
from wmlib.schemes.multibit.rivals import LEAST_BITS
from wmlib.writer import Writer


@lru_cache(maxsize=8)
def token_shares(tokenizer: Tokenizer) -> tuple[Tensor, Tensor]:
    """Common tokens, and the share of a text's scored tokens that follow each.

    Marked texts depend on the file that these come from, so it never changes.

    Args:
        tokenizer: Turns the file's pieces of text into tokens. A piece that it splits counts for its last.
    """
    file = resources.files("wmlib") / "weights/frequencies.json"
    counts = json.loads(file.read_bytes())  # in a million, for each piece
    tokens = []
    millionths = []
    for ids, count in zip(tokenizer.encode(list(counts)), counts.values()):
        if ids:
            tokens.append(ids[-1])
            millionths.append(count)
    return torch.tensor(tokens), torch.tensor(millionths, dtype=torch.float64) / 1e6


def balanced_cuts(places: NDArray, shares: NDArray, parts: int) -> NDArray:
    """Where (parts - 1,) to cut the line from 0 to 1 into parts of nearly equal mass.

    Args:
        places: Where on the line some masses sit. A cut falls halfway between two, and never on one.
        shares: Those masses. What they leave of 1 is spread evenly along the line.
        parts: How many parts to make.
    """
    order = places.argsort()
    edges = np.concatenate([[0], places[order], [1]])
    gaps = (edges[:-1] + edges[1:]) / 2
    listed_before = np.concatenate([[0], shares[order].cumsum()])
    mass_before = listed_before + (1 - shares.sum()) * gaps  # (gaps,)
    wanted = np.arange(1, parts) / parts
    misses = np.abs(mass_before[:, None] - wanted)  # (gaps, parts - 1)
    return gaps[misses.argmin(0)]


class Segments(MessageScheme):
    """The last token picks a symbol of a codeword, and the symbol's value shifts the green list.

    Args:
        key: The secret.
        bits: The size of a message.
        delta: What a green token's logit gains.
        gamma: The chance that a token is green.
        balanced: Whether to even out the tokens that each symbol gets. If not, a hash picks, as in MPAC.
        code: Whether to add Reed-Solomon parity symbols, which repair one misread symbol.
        soft: Whether to pick the codeword with most votes. If not, the decoder corrects each row's winner, as
            the authors' does.
        context: How many tokens before a token seed its green list.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    label = "segments"
    most_bits = 64

    def __init__(
        self,
        key: Any,
        *,
        bits: int,
        delta: float,
        gamma: float,
        balanced: bool,
        code: bool,
        soft: bool,
        context: int,
        **common: Any,
    ) -> None:
        if not all(isinstance(switch, bool) for switch in (balanced, code, soft)):
            raise ValueError("balanced, code and soft must each be True or False")
        super().__init__(key, bits=bits, context=context, **common)
        self.tilt = Tilt(delta, gamma)
        self.balanced = balanced
        self.coded = code
        self.soft = soft
        self.lay_out()

    def lay_out(self) -> None:
        """Choose the code, which sets the width of a symbol even if its parity is left out."""
        self.code = Code.for_bits(self.bits)
        self.width = self.code.width
        self.symbols = self.code.data + PARITY if self.coded else math.ceil(self.bits / self.width)

    def spell(self, message: int) -> list[int]:
        """The digits of `message`, followed by their parity if there is a code."""
        if not self.coded:
            return digits(message, self.symbols, self.width)
        return self.code.encode(digits(message, self.code.data, self.width))

    def place(self, contexts: Tensor) -> Tensor:
        """Which symbol (N,) each token carries, by the last token of its context in `contexts` (N, context).

        A keyed order of the vocabulary is cut into runs of equal frequency, one for each symbol.
        """
        if not self.balanced:
            return super().place(contexts)
        order = self.key.seeds(torch.zeros(1), "order")  # one seed, for every context
        common, shares = token_shares(self.tokenizer)
        cuts = balanced_cuts(keys.uniforms(order, common).numpy(), shares.numpy(), self.symbols)
        last_places = keys.uniforms(order, contexts[:, -1])  # (N,)
        return torch.bucketize(last_places, torch.from_numpy(cuts))

    def green(self, seeds: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        """Whether token v is green for value y: r[v + y] < gamma, where the context seeds the vector r.

        Args:
            seeds: The seed of each token's context.
            tokens: Token ids.
            values: Values of a symbol. The three broadcast together.
        """
        return keys.uniforms(seeds, tokens + values) < self.tilt.gamma

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """Add delta to the logit of each of the `writer`'s candidates that is green for its row's symbol."""
        is_green = self.green(seeds, writer.candidates, symbols)  # (B, K)
        return self.tilt.reweight(writer.probs, is_green, FULL)

    def votes(self, tokens: Tensor) -> assignment.Votes:
        """How many of each symbol's tokens are green for each value.

        Args:
            tokens: A text's token ids (T,).
        """
        return assignment.count_votes(self, tokens)

    def search(self, votes: assignment.Votes) -> assignment.Search:
        """The best codeword's message, and the sum of the likelihood ratios of the codewords near the votes.

        The other codewords add next to nothing, and to leave them out only makes the p-value larger.

        Args:
            votes: A text's vote table.
        """
        if not self.coded:
            return assignment.search(self, votes)
        winners = votes.table.argmax(1).tolist()
        guess = from_digits(self.code.correct(winners), self.width) % 2**self.bits
        words = self._shortlist(votes.table, self.spell(guess))  # (words, symbols)
        green = votes.table[np.arange(self.symbols), words].sum(1)  # (words,)
        if self.soft:
            best_word = words[green.argmax()]
            guess = from_digits(best_word[: self.code.data], self.width)
        ratios = assignment.log_ratios(green, votes.n.sum(), self.tilt.gamma)  # (L, words)
        return assignment.Search(guess, logsumexp(ratios) - assignment.LOG_LIFTS)

    def _shortlist(self, table: NDArray, corrected: list[int]) -> NDArray:
        """The hard decoder's codeword, first so that it wins a tie, and then the others near the votes."""
        near = self.code.near(table)
        largest = digits(2**self.bits - 1, self.code.data, self.width)  # that each data symbol can be
        is_message = (near[:, : self.code.data] <= largest).all(1)
        is_other = (near != corrected).any(1)
        return np.vstack([corrected, near[is_message & is_other]])

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Find the codeword that a text's `tokens` vote for, and test any message or the `claim`."""
        votes = self.votes(tokens)
        found = self.search(votes)
        # Two sizes may share their rows and differ only in width, so a second message gets the widest digits.
        return assignment.conclude(self, tokens, votes, found, claim, second_width=WIDEST)

    def edit_bound(self, text: str) -> int:
        """How many token edits, made at random places, a text's message survives with probability 99.9%.

        It is at most 40, and -1 if the message is not that safe even unedited. It holds for the hard decoder.

        Args:
            text: A marked text.
        """
        (tokens,) = self.encode([text])
        votes = self.votes(tokens)
        guess = self.search(votes).best_guess
        return safe_edits(
            green=votes.of(self.spell(guess)),
            n=votes.n,
            context=self.context,
            values=2**self.width,
            gamma=self.tilt.gamma,
            repairs=1 if self.coded else 0,
        )

    def look_alike(self, message: int) -> int | None:
        """The size of a much shorter message that is spelled as `message` is, if there is one.

        Small symbols may also be a codeword of a size with as many rows and narrower digits.
        """
        spelled = self.spell(message)
        data = spelled[:-PARITY] if self.coded else spelled
        for bits in range(LEAST_BITS, self.bits):
            other = self.resized(bits)
            if other.symbols != self.symbols or max(spelled) >= 2**other.width:
                continue
            twin = from_digits(data, other.width)
            is_much_shorter = twin.bit_length() <= min(bits, message.bit_length() - LEAST_BITS)
            if is_much_shorter and other.spell(twin) == spelled:
                return bits
        return None

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        """Every size that this scheme can have, whatever the `tokens`."""
        return assignment.sizes(self.most_bits)
