"""Schemes that read a text as a list of votes, each for one bit of the message.

A vote has an id, which picks its bit and a keyed coin. The writer casts the bit XOR the coin. In a text written
without the key every vote is then a fair coin toss, whatever reads it, and the chance of a tally is exact.

A `Voter` says where a text's votes are, and how to change them. `VoteScheme` does the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wmlib.keys import Key
from wmlib.schemes.multibit.base import Decoding, Messenger, digits
from wmlib.schemes.multibit.rivals import SIZES, repeated
from wmlib.schemes.rewriting.base import RewritingScheme
from wmlib.schemes.rewriting.steps import Document
from wmlib.schemes.rewriting.tally import HEAVIEST, count_votes


@dataclass(frozen=True)
class Ballot:
    """What each vote must say, under one key."""

    key: Key  # the secret that tosses the coins
    label: str  # keeps these coins apart from those of other schemes under the same key
    bits: int  # in a message

    def places(self, ids: Tensor) -> Tensor:
        """The bit (N,) that the vote with each of these `ids` (N,) is about, from the most significant."""
        return ids % self.bits

    def coins(self, ids: Tensor) -> Tensor:
        """The keyed coin (N,), 0 or 1, of the vote with each of these `ids` (N,)."""
        if not len(ids):
            return ids
        return self.key.seeds(ids[:, None], self.label) & 1

    def wanted(self, ids: Tensor, message: int) -> Tensor:
        """What some votes must say (N,), 0 or 1: each one's bit of the message, XOR its coin.

        Args:
            ids: (N,) the votes' ids.
            message: What the text is to carry.
        """
        message_bits = torch.tensor(digits(message, self.bits, 1))
        return message_bits[self.places(ids)] ^ self.coins(ids)

    def vote(self, number: int, message: int) -> int:
        """`wanted` for the one vote whose id is `number`, in a text that is to carry `message`."""
        return int(self.wanted(torch.tensor([number]), message))


class Voter(ABC):
    """Where a text's votes are, and how to reword it so that they say what is wanted.

    A voter holds no key. Each call hands it a `Ballot`, so one voter serves a scheme under every key.
    """

    label: str  # of its coins, in at most 16 bytes
    model: str  # the name of the model whose tokenizer the detector uses
    needs = Messenger.needs  # what the detector needs besides the key
    most_bits = Messenger.most_bits

    @abstractmethod
    def reword(self, documents: list[Document], ballot: Ballot) -> list[list[str]]:
        """A version of each passage of each document, whose votes are as near as can be to what is wanted.

        Args:
            documents: The texts to mark, cut into passages, each with its message.
            ballot: What each vote must say.
        """

    @abstractmethod
    def votes(self, text: str, ballot: Ballot) -> tuple[Tensor, Tensor]:
        """A text's votes, as `VoteScheme.votes` gives them.

        Args:
            text: The text to read.
            ballot: For a voter that reads with the key. No vote may depend on its coins.
        """


class VoteScheme(RewritingScheme):
    """A message carried by votes. Give it a `voter`, or subclass it with `reword` and `votes`.

    Args:
        key: Your secret.
        bits: The size of a message.
        context: As for any `Messenger`. The votes do not use it.
        voter: Finds and changes the votes. Its model's tokenizer replaces any that is given.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    voter: Voter

    def __init__(
        self, key: Any, *, bits: int, context: int = 1, voter: Voter | None = None, **common: Any
    ) -> None:
        if voter is not None:
            self.voter = voter
            self.label = voter.label
            self.needs = voter.needs
            self.most_bits = voter.most_bits
            common["tokenizer"] = voter.model
        elif type(self).reword is VoteScheme.reword or type(self).votes is VoteScheme.votes:
            raise TypeError(f"{type(self).__name__} needs a voter, or its own reword and votes")
        super().__init__(key, bits=bits, context=context, **common)

    @property
    def ballot(self) -> Ballot:
        """What each vote must say. It is made afresh, since a copy of this scheme may have another key or size."""
        return Ballot(self.key, self.label, self.bits)

    def reword(self, documents: list[Document]) -> list[list[str]]:
        """A version of each passage of these `documents`, whose votes are as near as can be to those `wanted`."""
        return self.voter.reword(documents, self.ballot)

    def votes(self, text: str) -> tuple[Tensor, Tensor]:
        """The votes in a `text`.

        Returns:
            Each vote's id (N,), below 2^32, and its lean (N,): above 0 for a 1, below for a 0, and by
            `HEAVIEST` or more if it is sure.
        """
        return self.voter.votes(text, self.ballot)

    def wanted(self, ids: Tensor, message: int) -> Tensor:
        """What the votes with these `ids` (N,) must say, 0 or 1, for a text to carry `message`."""
        return self.ballot.wanted(ids, message)

    def right_votes(self, text: str, message: int) -> Tensor:
        """For each vote in a `text`, 1 if it is for its bit of `message`, 0 if against, and a half if blank."""
        (tokens,) = self.encode([text])  # so that it is read as the detector would read it
        ids, leans = self.votes(self.tokenizer.decode(tokens.tolist()))
        agreement = leans.sign() * (2 * self.wanted(ids, message) - 1)  # +1, -1 or 0
        return (1 + agreement) / 2

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Weigh each vote by its lean, turn it back by its coin, and count.

        Args:
            tokens: (T,) one text's token ids.
            claim: The message to test, or None to search for one.
        """
        ids, leans = self.votes(self.tokenizer.decode(tokens.tolist()))
        # A repeated id would toss the same coin again, so only its first vote counts.
        _, first_seen = np.unique(ids.numpy(), return_index=True)
        first = torch.from_numpy(first_seen)
        ids = ids[first]
        leans = leans[first]

        ballot = self.ballot
        weights = leans.abs().ceil().clamp(max=HEAVIEST)
        flips = 1 - 2 * ballot.coins(ids)  # -1 where the writer cast the opposite of the bit
        cast = (leans.sign() * weights * flips).long()
        return count_votes(ballot.places(ids).numpy(), cast.numpy(), self.bits, claim)

    def look_alike(self, message: int) -> int | None:
        """The size of a shorter message that `message` repeats, if any: the two want the very same votes."""
        return repeated(digits(message, self.bits, 1), 1)

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        """The sizes at which any `tokens` that read as message 0 may have been written."""
        return [bits for bits in SIZES if bits <= self.most_bits]
