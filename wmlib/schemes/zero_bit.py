"""The zero-bit watermark: any carrier, any placement, and a detector that needs to know only the carrier.

To write, an `Environment` asks the placement for a strength at each step, and the carrier pushes that hard. To
read, every token gets its keyed score again, and the sum is tested against its law in unmarked text.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib._plumbing.checks import check_count
from wmlib.keys import Key
from wmlib.models.tokenizer import GPT2
from wmlib.placement.carriers import Carrier, evidence_id
from wmlib.placement.mdp import Environment, Goal, Placement
from wmlib.results import Detection
from wmlib.schemes.aided import WeightedReading
from wmlib.schemes.base import Scheme
from wmlib.schemes.expectation import Expectation, Terms
from wmlib.schemes.reading import Finding, Reading, SumReading, Tested
from wmlib.stats import Null
from wmlib.writer import Writer

PART = 2**14  # tokens scored at a time, which bounds the memory that a long text takes


class Scored(NamedTuple):
    """One text's tokens with their keyed scores: what a detector of your own is given."""

    tokens: Tensor  # (T,)
    scores: NDArray  # (T,)
    counted: NDArray  # (T,) False for the first tokens, which lack a context, and for repeats
    null: Null  # the law of one score in unmarked text


type Detector = Callable[[Scored], Tested]


@dataclass(frozen=True)
class Evidence:
    """One text, token by token, as the detector sees it."""

    pieces: list[str]  # the text of each token
    scores: NDArray  # (T,)
    counted: NDArray  # (T,) False for the first tokens, which lack a context, and for repeats
    null: Null  # the law of one score in unmarked text
    alpha: float

    def running(self) -> tuple[NDArray, NDArray]:
        """After each token, the score so far and its threshold, in standard deviations above chance."""
        n_scored = self.counted.cumsum()
        totals = (self.scores * self.counted).cumsum()
        thresholds = self.null.z(self.null.threshold(n_scored, self.alpha), n_scored)
        return self.null.z(totals, n_scored), np.where(n_scored > 0, thresholds, np.nan)


class Watermark(Scheme):
    """Marks text with `carrier` wherever `placement` says, and detects it by the sum of the tokens' scores.

    The p-value is P(a sum of n unmarked scores >= this text's sum), over its n counted tokens.

    Args:
        key: The secret.
        carrier: How a step is pushed, and how a token is scored.
        placement: A function from a `State` to each text's strength, from 0 to 1.
        context: How many tokens before a token key its score. Fewer survive more edits, and are easier to steal.
        edits: For a placement with feedback, the share of tokens that may be edited.
        worth: For the same, the most that a detection is worth, in nats of KL divergence from the model.
        detector: A test in place of the plain sum, such as one that weighs each score by what a model expected.
            Its weights must not depend on the key, or its p-value will not be valid.
        tokenizer: That of the model which writes.
        alpha: The share of unmarked texts that the detector may flag.
    """

    def __init__(
        self,
        key: str | bytes | int | Key | None,
        carrier: Carrier,
        placement: Placement,
        *,
        context: int = 2,
        edits: float = Goal.edits,
        worth: float = Goal.worth,
        detector: Detector | None = None,
        tokenizer: Any = GPT2,
        alpha: float = 0.001,
    ) -> None:
        super().__init__(key, tokenizer=tokenizer, alpha=alpha)
        check_count("context", context, 1, 32)
        if carrier.vocabulary not in (None, self.tokenizer.fingerprint):
            raise ValueError(f"this carrier was learned for another model than {self.tokenizer.name}")
        self.carrier = carrier
        self.placement = placement
        self.context = context
        self.goal = Goal(alpha, edits, worth)
        self.detector = detector
        self.needs = carrier.needs

    def embed(self, writer: Writer) -> None:
        environment = Environment(writer, self.carrier, self.key, context=self.context, goal=self.goal)
        environment.run(self.placement)

    def scores(self, tokens: Tensor, owners: NDArray | None = None) -> tuple[NDArray, NDArray]:
        """Each token's score (T,), and whether it counts (T,).

        Args:
            tokens: The ids (T,) of one text, or of several laid end to end.
            owners: For several, the number (T,) of the text that each token is in.
        """
        scores = np.zeros(len(tokens))
        counted = np.zeros(len(tokens), dtype=bool)
        width = self.context
        if len(tokens) <= width:
            return scores, counted
        if owners is None:
            owners = np.zeros(len(tokens), int)

        # The first `width` tokens have no context. Each of the N others is keyed by the `width` before it.
        seeds = self._seeds(tokens)  # (N,)
        written = tokens[width:]  # (N,)
        for start in range(0, len(seeds), PART):
            part = slice(start, start + PART)
            g = self.carrier.draw(seeds[part], written[part])
            scores[width:][part] = self.carrier.score(g)

        # A token counts if its context lies in its own text.
        has_context = owners[:-width] == owners[width:]
        if self.ignored is not None:
            has_context &= ~self.ignored[width:].numpy()
        (eligible,) = has_context.nonzero()
        # And a repeat must not: it has the same score again, where the test takes scores to be independent.
        evidence = evidence_id(self.carrier, seeds, written).numpy()
        evidence = evidence + owners[width:]  # so that a token never counts as a repeat of another text's
        _, firsts = np.unique(evidence[eligible], return_index=True)
        counted[width + eligible[firsts]] = True
        return scores, counted

    def _seeds(self, tokens: Tensor) -> Tensor:
        """The seed of each token that has a whole context (T - context,)."""
        return self.key.seeds(tokens[:-1].unfold(0, self.context, 1))

    def terms(self, text: Expectation, carrier: Carrier | None = None) -> Terms:
        """Each token's score, set against those of the tokens that a model expected there.

        Args:
            text: What the model made of one text. To try many keys, find this once.
            carrier: Scores the tokens in place of the scheme's own.
        """
        _, counted = self.scores(text.tokens)
        seeds = torch.zeros_like(text.tokens)
        if counted.any():
            seeds[self.context :] = self._seeds(text.tokens)
        return Terms.of(text, carrier or self.carrier, seeds, torch.from_numpy(counted), self.context)

    def aided(self, text: Expectation) -> Reading:
        return WeightedReading.of(self, text.tokens, self.terms(text), self.context)

    def _can_be_aided(self) -> bool:
        """A model must not take the place of a test of your own."""
        has_own_aided = type(self).aided is not Watermark.aided
        return has_own_aided or (self.detector is None and self._keeps_test_of(Watermark))

    def pooled(self, texts: list[Tensor]) -> Detection:
        return self._read_joined(texts, self.context)

    def test(self, tokens: Tensor) -> Tested:
        if self.detector is not None:
            return self.detector(Scored(tokens, *self.scores(tokens), self.carrier.null))
        tests, _, _ = self._test_sums([tokens])
        return tests[0]

    def _test_sums(self, texts: list[Tensor]) -> tuple[list[Tested], NDArray, NDArray]:
        """Each text's test, and the `scores` of all of them, end to end: far quicker than one by one."""
        owners = np.arange(len(texts)).repeat([text.shape[0] for text in texts])
        scores, counted = self.scores(torch.cat(texts), owners)
        counted_owners = owners[counted]
        totals = np.bincount(counted_owners, weights=scores[counted], minlength=len(texts))  # (B,)
        n_scored = np.bincount(counted_owners, minlength=len(texts))  # (B,)

        null = self.carrier.null
        p_values = null.p_value(totals, n_scored)
        z = null.z(totals, n_scored)
        return list(zip(p_values.tolist(), n_scored.tolist(), z.tolist())), scores, counted

    def readings(self, texts: list[Tensor]) -> list[Reading]:
        """For a plain sum, readings that keep each token's score, so that a search need not score it again."""
        if self.detector is not None or not self._keeps_test_of(Watermark):
            return super().readings(texts)
        return self._sum_readings(texts)

    def _sum_readings(self, texts: list[Tensor]) -> list[Reading]:
        tests, scores, counted = self._test_sums(texts)
        readings: list[Reading] = []
        start = 0
        for tokens, tested in zip(texts, tests):
            own = slice(start, start + tokens.shape[0])
            reading = SumReading(
                self,
                tokens,
                whole=Finding.of(tested, self.alpha),
                settled=False,  # a search is cheap, and says where the mark is
                scores=scores[own],
                counted=counted[own],
                null=self.carrier.null,
                context=self.context,
            )
            readings.append(reading)
            start = own.stop
        return readings

    def evidence(self, text: str) -> Evidence:
        """What each token of `text` adds to the plain sum."""
        (tokens,) = self.encode([text])
        scores, counted = self.scores(tokens)
        return Evidence(
            self.tokenizer.pieces(tokens.tolist()), scores, counted, self.carrier.null, self.alpha
        )
