"""Schemes that read a text as a list of votes, each for one bit of the message.

A vote has an id, which picks its bit and a keyed coin. The writer casts the bit XOR the coin. In a text written
without the key every vote is then a fair coin toss, whatever reads it, and the chance of a tally is exact.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from wmlib.schemes.multibit.base import Decoding, digits, from_digits
from wmlib.schemes.multibit.rivals import MIXED_NATS, SIZES, repeated, second_message
from wmlib.schemes.rewriting.base import RewritingScheme
from wmlib.stats import SMALLEST_P, p_of_evidence

HEAVIEST = 4  # a vote counts from 0 to this many times, by how sure it is
EXACT = 1000  # votes, past which a bound stands in for the exact tail
# The log-odds that a vote is right, for a unit of weight.
TRUST = np.array([0.1, 0.2, 0.35, 0.5, 0.75, 1.1])[:, None]


def tally_tail(weights: NDArray, tally: float) -> float:
    """The chance that these whole `weights`, each with a random sign, sum to `tally` or more.

    >>> round(tally_tail(np.array([1, 1, 2]), 2), 6)  # +++ and two ways to give up one of the 1s
    0.375
    """
    if len(weights) > EXACT:
        return p_of_evidence(max(tally, 0) ** 2 / (2 * float(weights @ weights)))  # Hoeffding's inequality
    law = np.ones(1)  # of the sum of the weights that come up positive
    for weight, count in zip(*np.unique(weights[weights > 0], return_counts=True)):
        spaced = np.zeros(weight * count + 1)
        spaced[::weight] = special.binom(count, np.arange(count + 1)) * 0.5**count
        law = np.convolve(law, spaced)
    return float(np.clip(law[max(math.ceil((tally + weights.sum()) / 2), 0) :].sum(), SMALLEST_P, 1))


class VoteScheme(RewritingScheme):
    """Subclass this, with `reword` and `votes`."""

    @abstractmethod
    def votes(self, text: str) -> tuple[Tensor, Tensor]:
        """Each vote's id (N,), below 2^32, and its lean (N,): above 0 for a 1, and by `HEAVIEST` if sure."""

    def coins(self, ids: Tensor) -> Tensor:
        return self.key.seeds(ids[:, None], self.label) & 1 if len(ids) else ids

    def wanted(self, ids: Tensor, message: int) -> Tensor:
        """What these votes (N,) must say, 0 or 1, for a text to carry `message`."""
        return torch.tensor(digits(message, self.bits, 1))[ids % self.bits] ^ self.coins(ids)

    def right_votes(self, text: str, message: int) -> Tensor:
        """For each vote, 1 if it is for its bit of `message`, 0 if against, and a half if it is blank."""
        ids, leans = self.votes(self.tokenizer.decode(self.encode([text])[0].tolist()))
        return (1 + leans.sign() * (2 * self.wanted(ids, message) - 1)) / 2

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        ids, leans = self.votes(self.tokenizer.decode(tokens.tolist()))
        # A repeated id would toss the same coin again.
        first = torch.from_numpy(np.unique(ids.numpy(), return_index=True)[1])
        ids, leans = ids[first], leans[first]
        cast = (
            (leans.sign() * leans.abs().ceil().clamp(max=HEAVIEST) * (1 - 2 * self.coins(ids))).long().numpy()
        )
        places, weights = (ids % self.bits).numpy(), np.abs(cast)
        tallies = np.bincount(places, cast, self.bits)  # above 0 for a 1
        guess = from_digits(tallies > 0, 1)
        tested = guess if claim is None else claim
        searched = 1 if claim is not None else 2.0 ** len(set(places[weights > 0]))
        # How likely the votes are with a tally of 0, for each level of trust in them.
        base = -np.logaddexp(TRUST * weights / 2, -TRUST * weights / 2).sum(1)

        def signs(message: int) -> NDArray:
            return 2 * np.array(digits(message, self.bits, 1)) - 1

        def fit(message: int) -> float:
            return float(np.logaddexp.reduce(base + TRUST[:, 0] * (tallies @ signs(message)) / 2))

        tally = float(tallies @ signs(tested))
        every = special.logsumexp(base + np.logaddexp(TRUST * tallies / 2, -TRUST * tallies / 2).sum(1))
        return Decoding(
            p_value=min(1.0, searched * tally_tail(weights, tally)),
            n_scored=int(np.count_nonzero(weights)),
            score=tally / max(float(weights @ weights), 1) ** 0.5,
            best_guess=guess,
            confidence=math.exp(fit(guess) - every),
            lead=fit(guess) - fit(tested),
            least_p=min(1.0, searched * 0.5 ** np.count_nonzero(weights)),
            fit=fit,
            is_mixed=lambda: self._is_mixed(places, cast * signs(guess)[places]),
        )

    def _is_mixed(self, places: NDArray, agreement: NDArray) -> bool:
        """Whether some bits' votes are split, given each vote's weight: negative if against the best guess."""
        counts = np.zeros((self.bits, 1, 2 * HEAVIEST + 1))
        np.add.at(counts, (places, 0, agreement + HEAVIEST), 1)
        first = 2 * special.expit(TRUST * np.arange(-HEAVIEST, HEAVIEST + 1))
        return second_message(counts, first, 2 - first) > MIXED_NATS

    def look_alike(self, message: int) -> int | None:
        return repeated(digits(message, self.bits, 1), 1)

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        return [bits for bits in SIZES if bits <= self.most_bits]
