"""Waterfall (Lau et al.): paraphrase while a sinusoid, laid over a secretly permuted vocabulary, tilts the logits.

The key is the owner's ID, and picks a permutation for each context. The message picks the sinusoid. Counting
where a text's tokens fall in their permutations gives a histogram, and its Fourier transform scores every message.
"""

import math
from collections.abc import Iterable
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, special
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_number
from wmlib.results import Detection
from wmlib.schemes.multibit.base import Decoding, Message
from wmlib.schemes.multibit.rivals import SECOND_P
from wmlib.schemes.rewriting.base import RewritingScheme
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.paraphrasing import Paraphrasing, Passage, contexts
from wmlib.schemes.rewriting.steps import Document
from wmlib.stats import p_of_evidence
from wmlib.writer import Writer

ROUNDS = 4  # of the Feistel network
LEAST_HALF = 8  # bits in half a place: 2^16 places leave room for the frequencies of the longest message
OVERTONES = 5  # the highest multiple of its frequency that a mark can raise
PLACED_TOGETHER = 100_000  # tokens that a search among IDs places at a time, which bounds its memory


def permute(seeds: Tensor, tokens: Tensor, half: int) -> Tensor:
    """Each token's place in its seed's permutation: a Feistel network, so no list is shuffled.

    Each round swaps the two halves of the token's bits, and XORs one with a keyed hash of the other. That can be
    undone, so no two tokens share a place.

    Args:
        seeds: Each picks a permutation. They are broadcast with the tokens.
        tokens: Token ids, below 4^half.
        half: The bits in each half. There are 4^half places.
    """
    mask = 2**half - 1
    left = tokens >> half
    right = tokens & mask
    for turn in range(ROUNDS):
        hashed = keys.mix(seeds, right + (turn << half)) & mask
        left, right = right, left ^ hashed
    return (left << half) | right


class Owner(NamedTuple):
    """The best of several IDs for one text."""

    position: int | None  # of the ID among those tried, or None if none is significant
    hit: Detection  # for the best ID, with a p-value that pays for trying them all


class Waterfall(RewritingScheme):
    """A paraphraser, tilted by a sinusoid that the message picks.

    With n = 2^(bits - 1), messages below n are cosines and the others sines, of frequencies n to 2n - 1. The
    authors count frequencies from 1. A strong mark also raises the multiples of its frequency, so we keep to one
    octave, where no message is the overtone of another.

    Args:
        key: The owner's ID, which is secret.
        kappa: The height of the sinusoid that is added to the logits.
        paraphraser: The model that rewords. The detector uses its tokenizer, in place of any that is given.
        tries: Drafts of each passage.
        **rest: `bits` and `context`, as for any `Messenger`, and `alpha`.
    """

    label = "waterfall"
    most_bits = 14

    def __init__(self, key: Any, *, kappa: float, paraphraser: Paraphraser, tries: int, **rest: Any) -> None:
        rest["tokenizer"] = paraphraser.model
        super().__init__(key, **rest)
        self.paraphraser = paraphraser
        self.paraphrasing = Paraphrasing(paraphraser, tries)
        check_number("kappa", kappa, 0)
        self.kappa = kappa
        self.octave = 2 ** (self.bits - 1)  # n, the lowest frequency
        self.half = max(LEAST_HALF, math.ceil(math.log(self.tokenizer.size, 4)))
        self.places = 4**self.half  # at least one for each token

    def frequency(self, messages: Tensor | int) -> Any:
        """k: how many cycles the sinusoid of each of these `messages` goes through, over all the places."""
        return self.octave + messages % self.octave

    def signal(self, places: Tensor, messages: Tensor | int) -> Tensor:
        """phi: the value of a message's sinusoid at each place j, cos(2 pi k j / all the places) or its sine.

        Args:
            places: Places in a permutation, of any shape.
            messages: One message, or a tensor of them that is broadcast with the places.
        """
        # Whole cycles are dropped while the numbers are still exact integers.
        turns = (self.frequency(messages) * places % self.places) / self.places
        quarters = messages // self.octave  # 1 for a sine, which is a cosine that is a quarter turn late
        return torch.cos(2 * math.pi * (turns - quarters / 4))

    def steered(self, text: str) -> Tensor:
        """The tokens of a `text` that can carry the mark."""
        (tokens,) = self.encode([text])
        return self.paraphraser.steered(tokens)

    def positions(self, tokens: Tensor) -> Tensor:
        """Where each of some steered `tokens` (T,) falls in its context's permutation (N,). Repeats count once."""
        index, seeds, _ = self.scored(tokens)
        return permute(seeds, tokens[index], self.half)

    # Writing.

    def reword(self, documents: list[Document]) -> list[list[str]]:
        """Paraphrase each passage of these `documents` under `steer`, and keep the edits of most `merit`."""
        return self.paraphrasing.reword(documents, self.steer, self.merit)

    def steer(self, writer: Writer, passages: list[Passage]) -> None:
        """Run a writer to its end, with q(v) proportional to p(v) exp(kappa phi(v's place)).

        Args:
            writer: The paraphraser's, for B drafts.
            passages: The passage of each draft.
        """
        messages = torch.tensor([[passage.message] for passage in passages])  # (B, 1)
        while not writer.done:
            seeds = self.key.seeds(contexts(writer, passages, self.context), self.label)  # (B,)
            places = permute(seeds[:, None], writer.candidates, self.half)  # (B, K)
            logits = writer.probs.log() + self.kappa * self.signal(places, messages)
            writer.write(logits.softmax(-1))

    def merit(self, passage: Passage, text: str) -> float:
        """sqrt(2) sum phi over a wording's tokens: the factor gives each a variance of 1 without the key.

        Args:
            passage: Its message, and the tokens before it.
            text: A wording of that passage.
        """
        tokens = torch.cat([passage.before[-self.context :], self.steered(text)])
        return math.sqrt(2) * float(self.signal(self.positions(tokens), passage.message).sum())

    # Reading.

    def spectrum(self, places: Tensor) -> NDArray:
        """For every message (2^bits,), the sum of its sinusoid over these `places` (N,), by one FFT."""
        histogram = np.bincount(places.numpy(), minlength=self.places).astype(np.float32)
        band = fft.rfft(histogram)[self.octave : 2 * self.octave]
        # The transform sums e^(-ix) = cos x - i sin x.
        return np.concatenate([band.real, -band.imag]).astype(np.float64)

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Score every message by z = sqrt(2 / n) sum phi, over the n tokens that count.

        The p-value is Chernoff's bound, exp(-z^2 / 2), times the number of messages searched.

        Args:
            tokens: (T,) one text's token ids.
            claim: The message to test, or None to search for one.
        """
        places = self.positions(self.paraphraser.steered(tokens))
        n = len(places)
        z = self.spectrum(places) * math.sqrt(2 / max(n, 1))  # a sinusoid at a random place has variance 1/2
        guess = int(z.argmax())
        if claim is None:
            tested = guess
            search_nats = math.log(2**self.bits)
        else:
            tested = claim
            search_nats = 0.0
        evidence = max(z[tested], 0) ** 2 / 2  # which is n if phi is 1 at every token

        fit = z**2 / 2 + special.log_ndtr(z)  # of each message, with the mark's strength averaged out
        runner_up = max(np.delete(z, guess).max(), 0)
        return Decoding(
            p_value=p_of_evidence(evidence - search_nats),
            n_scored=n,
            score=z[tested],
            best_guess=guess,
            confidence=special.softmax(fit)[guess],
            lead=fit[guess] - fit[tested],
            least_p=p_of_evidence(n - search_nats),
            is_mixed=lambda: special.ndtr(-runner_up) * len(z) <= SECOND_P,
        )

    def likelier_size(self, tokens: Tensor, found: Decoding, message: int) -> int | None:
        """The bits of a shorter message of which this one is only an overtone, if there is one.

        A strong mark of fewer bits has overtones in this octave, which are weaker than itself.

        Args:
            tokens: (T,) one text's token ids.
            found: What `decode` made of them, which is not needed here.
            message: The message that the text seems to carry.
        """
        places = self.positions(self.paraphraser.steered(tokens))
        heights = np.abs(fft.rfft(np.bincount(places.numpy(), minlength=self.places)))  # of each frequency
        frequency = self.frequency(message)
        for multiple in range(2, OVERTONES + 1):
            fundamental, remainder = divmod(frequency, multiple)
            if remainder == 0 and heights[fundamental] > heights[frequency]:
                return fundamental.bit_length()  # the size whose octave holds it
        return None

    def identify(
        self, text: str, ids: Iterable[str | bytes | int], *, message: Message | None = None
    ) -> Owner:
        """Which of many owners' IDs marked a text, if any.

        Args:
            text: The text to read.
            ids: Each is tried as the key, in place of this scheme's own.
            message: The message to test, or None to try them all under each ID.
        """
        if isinstance(ids, str | bytes):
            ids = [ids]
        owners = [keys.Key(one) for one in ids]
        if not owners:
            raise ValueError("identify needs at least one ID to try")
        tokens = self.steered(text)
        claim = None if message is None else self.number(message)

        best = int(np.argmax(self._sums_by_key(tokens, owners, claim)))
        (hit,) = self.with_key(owners[best]).detect(text, message=claim, search=False)
        hit = hit.paying(len(owners), self.alpha)
        return Owner(best if hit.detected else None, hit)

    def _sums_by_key(self, tokens: Tensor, owners: list[keys.Key], claim: int | None) -> list[float]:
        """Under each key, sum phi over some steered tokens: for the claim, or else for the best message."""
        index, _, _ = self.scored(tokens)  # which tokens are repeats does not depend on the key
        if not len(index):
            return [0.0] * len(owners)
        windows = tokens[index[:, None] - self.context + torch.arange(self.context)]  # (N, context)
        sums = []
        for some in batched(owners, max(1, PLACED_TOGETHER // len(index)), strict=False):
            seeds = torch.stack([key.seeds(windows, self.label) for key in some])  # (keys, N)
            places = permute(seeds, tokens[index], self.half)  # (keys, N)
            if claim is None:
                sums += [self.spectrum(row).max() for row in places]
            else:
                sums += self.signal(places, claim).sum(1).tolist()
        return sums
