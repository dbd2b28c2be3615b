"""Waterfall (Lau et al.): paraphrase while a sinusoid, laid over a secretly permuted vocabulary, tilts the logits.

The key is the owner's ID, and picks a permutation for each context. The message picks the sinusoid. Counting
where a text's tokens fall in their permutations gives a histogram, and its Fourier transform scores every message.
"""

import math
from collections.abc import Iterable, Sequence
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
from wmlib.schemes.rewriting.paraphrasing import Paraphrasing, Passage, contexts
from wmlib.stats import p_of_evidence
from wmlib.writer import Writer

ROUNDS = 4
OVERTONES = 5  # the highest multiple of its frequency that a mark can raise


def permute(seeds: Tensor, tokens: Tensor, half: int) -> Tensor:
    """Each token's place in its seed's permutation of 4^half places: a Feistel network, so no list is shuffled."""
    left, right = tokens >> half, tokens & (2**half - 1)
    for turn in range(ROUNDS):
        left, right = right, left ^ (keys.mix(seeds, right + (turn << half)) & (2**half - 1))
    return left << half | right


class Owner(NamedTuple):
    """The best of several IDs for one text."""

    position: int | None  # of the ID among those tried, or None if none is significant
    hit: Detection  # for the best ID, with a p-value that pays for trying them all


class Waterfall(Paraphrasing, RewritingScheme):
    """With n = 2^(bits - 1), messages below n are cosines and the others sines, of frequencies n to 2n - 1.

    The authors count frequencies from 1. A strong mark also raises the multiples of its frequency, so we keep to
    one octave, where no message is the overtone of another.
    """

    label, most_bits = "waterfall", 14

    def __init__(self, key: Any, *, kappa: float, **rest: Any) -> None:
        super().__init__(key, **rest)
        check_number("kappa", kappa, 0)
        self.kappa, self.octave = kappa, 2 ** (self.bits - 1)
        self.half = max(8, math.ceil(math.log(self.tokenizer.size, 4)))
        self.places = 4**self.half

    def signal(self, places: Tensor, messages: Tensor | int) -> Tensor:
        """phi: the value of each message's sinusoid at these places."""
        turns = (self.octave + messages % self.octave) * places % self.places / self.places
        return torch.cos(2 * math.pi * (turns - messages // self.octave / 4))  # a sine is a late cosine

    def steer(self, writer: Writer, passages: list[Passage]) -> None:
        messages = torch.tensor([[passage.message] for passage in passages])
        while not writer.done:
            seeds = self.key.seeds(contexts(writer, passages, self.context), self.label)[:, None]
            phi = self.signal(permute(seeds, writer.candidates, self.half), messages)
            writer.write((writer.probs.log() + self.kappa * phi).softmax(-1))

    def positions(self, tokens: Tensor) -> Tensor:
        """Where each token that counts falls in its context's permutation."""
        index, seeds, _ = self.scored(tokens)
        return permute(seeds, tokens[index], self.half)

    def merit(self, passage: Passage, text: str) -> float:
        tokens = torch.cat([passage.before[-self.context :], self.steered(text)])
        return math.sqrt(2) * float(self.signal(self.positions(tokens), passage.message).sum())

    def spectrum(self, places: Tensor) -> NDArray:
        """For every message, the sum of its sinusoid over these places."""
        histogram = np.bincount(places.numpy(), minlength=self.places).astype(np.float32)
        band = fft.rfft(histogram)[self.octave : 2 * self.octave]
        return np.concatenate([band.real, -band.imag]).astype(np.float64)

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        places = self.positions(self.paraphraser.steered(tokens))
        n, searched = len(places), 1 if claim is not None else 2**self.bits
        z = self.spectrum(places) * math.sqrt(2 / max(n, 1))  # a sinusoid at a random place has variance 1/2
        fit = z**2 / 2 + special.log_ndtr(z)  # of each message, with the mark's strength averaged out
        guess = int(z.argmax())
        tested = guess if claim is None else claim
        # Chernoff's bound, P(q >= x) <= exp(-n x^2), for the mean q of n such values.
        p_value, least = (p_of_evidence(x - math.log(searched)) for x in (max(z[tested], 0) ** 2 / 2, n))
        runner_up = max(np.delete(z, guess).max(), 0)
        return Decoding(
            p_value=p_value,
            n_scored=n,
            score=z[tested],
            best_guess=guess,
            confidence=special.softmax(fit)[guess],
            lead=fit[guess] - fit[tested],
            least_p=least,
            is_mixed=lambda: special.ndtr(-runner_up) * len(z) <= SECOND_P,
        )

    def likelier_size(self, tokens: Tensor, found: Decoding, message: int) -> int | None:
        """A strong mark of fewer bits has overtones in this octave, which are weaker than itself."""
        places, frequency = (
            self.positions(self.paraphraser.steered(tokens)),
            self.octave + message % self.octave,
        )
        histogram = np.bincount(places.numpy(), minlength=self.places)
        heights = np.abs(fft.rfft(histogram))
        lower = [frequency // k for k in range(2, OVERTONES + 1) if frequency % k == 0]
        return next((f.bit_length() for f in lower if heights[f] > heights[frequency]), None)

    def identify(
        self, text: str, ids: Iterable[str | bytes | int], *, message: Message | None = None
    ) -> Owner:
        """Which of many owners' IDs marked `text`, if any. Each ID is tried as the key, in place of this one's."""
        marks: Sequence[Any] = [*map(keys.Key, [ids] if isinstance(ids, str | bytes) else ids)]
        if not marks:
            raise ValueError("identify needs at least one ID to try")
        tokens, claim = self.steered(text), None if message is None else self.number(message)
        index = self.scored(tokens)[0]  # which pairs are repeats does not depend on the key
        windows, scores = tokens[index[:, None] - self.context + torch.arange(self.context)], []
        size = max(1, 100_000 // (len(index) + 1))
        for start in range(0, len(marks) * bool(len(index)), size):
            seeds = torch.stack([key.seeds(windows, self.label) for key in marks[start : start + size]])
            places = permute(seeds, tokens[index], self.half)
            scores += (
                [self.spectrum(p).max() for p in places]
                if claim is None
                else self.signal(places, claim).sum(1).tolist()
            )
        best = int(np.argmax(scores or [0]))
        (hit,) = self.with_key(marks[best]).detect(text, message=claim, search=False)
        hit = hit.paying(len(marks), self.alpha)
        return Owner(best if hit.detected else None, hit)
