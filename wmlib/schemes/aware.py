"""The paper's detector: find the placements again, and correlate them with the keyed scores.

With n marks of equal gain among T tokens, a blind sum's z grows as n / sqrt(T), since every unmarked token adds
noise. A sum over the marked tokens alone grows as sqrt(n). So only an aware detector lets a mark be sparse.

The weights come from the text and a model, never from the scores, so the p-value is valid however wrong they are.
Having run the model, the detector also sets each score against those that it expected: see `expectation.py`.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_number
from wmlib.keys import Key
from wmlib.models.causal import LanguageModel, shared_model
from wmlib.models.tokenizer import GPT2
from wmlib.placement.carriers import Carrier
from wmlib.placement.mdp import Placement
from wmlib.placement.rereading import Weigher
from wmlib.results import Detection
from wmlib.schemes.aided import WeightedReading
from wmlib.schemes.expectation import Expectation
from wmlib.schemes.pooling import joined
from wmlib.schemes.reading import LEAST_SPARE, Finding, Reading, Tested
from wmlib.schemes.zero_bit import Watermark

# The blind test finds marks that were not placed as the weights expect, and it has no slack to give away: each
# part of alpha that it loses is a few faint texts that it no longer finds. A sparse mark can spare the most.
BLIND_SHARE = 0.9


class AwareWatermark(Watermark):
    """A `Watermark` whose detector also runs a model, and tests sum w g, with w from `weigh`.

    The weighted test and the blind one share `alpha`, and a text is detected if it passes either:

        p = min(p_blind / blind_share, p_weighted / (1 - blind_share))

    Args:
        key: The secret.
        carrier: How a step is pushed, and how a token is scored.
        placement: A function from a `State` to each text's strength. It must not look at the scores.
        weigh: Its counterpart for a finished text, such as a policy's `weights`.
        model: The model that writes, or its name or folder. A name is loaded when a text first needs it.
        blind_share: The blind test's share of `alpha`, from 0 to 1. At 1 the model is never run.
        **options: `context`, `tokenizer` and `alpha`, as for `Watermark`. The tokenizer is the model's by default.
    """

    def __init__(
        self,
        key: str | bytes | int | Key | None,
        carrier: Carrier,
        placement: Placement,
        weigh: Weigher,
        *,
        model: str | Path | LanguageModel = GPT2,
        blind_share: float = BLIND_SHARE,
        **options: Any,
    ) -> None:
        if "detector" in options:
            raise TypeError("an AwareWatermark has a detector of its own: give it your weights as weigh")
        options.setdefault("tokenizer", model.tokenizer if isinstance(model, LanguageModel) else model)
        super().__init__(key, carrier, placement, **options)
        check_number("blind_share", blind_share, 0, 1)
        self.weigh = weigh
        self.model = model
        self.blind_share = blind_share
        if blind_share < 1:
            self.needs = f"{carrier.needs}, and the model"

    @property
    def lm(self) -> LanguageModel:
        """The model that the detector runs."""
        return self.model if isinstance(self.model, LanguageModel) else shared_model(self.model)

    @cached_property
    def matched(self) -> Carrier:
        """The carrier whose scores the weighted test adds up."""
        return self.carrier.matched_to(self.lm)

    def with_model(self, model: LanguageModel | str | Path) -> Self:
        """The scheme as it is. Its weights need the writer's own model, which no other `model` can improve on."""
        if isinstance(model, LanguageModel):
            self._check_tokenizer_of(model)
        return self

    def pooled(self, texts: list[Tensor]) -> Detection:
        whole = copy.copy(self)
        tokens, whole.ignored = joined(texts, self.context)
        expected = (
            Expectation.joined([self.expectation(text) for text in texts]) if self.blind_share < 1 else None
        )
        return whole.reading(tokens, expected).whole.hit

    def expectation(self, tokens: Tensor) -> Expectation:
        """What the model expected of a text's `tokens` (T,), with `weigh`'s weights. The key has no part in it."""
        self._check_tokenizer_of(self.lm)
        _, counted = self.scores(tokens)
        return Expectation.of(self.lm, tokens, torch.from_numpy(counted), self.weigh)

    def blind(self, tokens: Tensor) -> Reading:
        """The reading of a text's `tokens` (T,) by the plain sum, with all of alpha."""
        return self._sum_readings([tokens])[0]

    def weighted(self, text: Expectation) -> Reading:
        """The reading of a `text` by the weighted sum, with all of alpha."""
        return WeightedReading.of(self, text.tokens, self.terms(text, self.matched), self.context)

    def reading(self, tokens: Tensor, text: Expectation | None = None) -> Reading:
        """Both readings, once each has paid for its share of alpha.

        Args:
            tokens: One text's ids (T,).
            text: Its `expectation`, if that is known. To try many keys on a text, find it once.
        """
        shares = []
        if self.blind_share > 0:
            shares.append((self.blind_share, self.blind(tokens)))
        if self.blind_share < 1:
            shares.append((1 - self.blind_share, self.weighted(text or self.expectation(tokens))))
        whole = _best([reading.whole.paying(1 / share, self.alpha) for share, reading in shares])
        return SharedReading(self, tokens, whole, settled=False, shares=shares)

    def test(self, tokens: Tensor) -> Tested:
        hit = self.reading(tokens).whole.hit
        return hit.p_value, hit.n_scored, hit.score

    def readings(self, texts: list[Tensor]) -> list[Reading]:
        """Readings that keep each token's score and weight, so that a search need not run the model again."""
        if not self._keeps_test_of(AwareWatermark):
            return super().readings(texts)
        return [self.reading(tokens) for tokens in texts]

    def read_back(self, texts: list[str]) -> list[Detection]:
        """The verdicts on `texts` that were just written. One that passes the blind test spares the model."""
        level = self.alpha * self.blind_share * (1 - LEAST_SPARE)
        hits = [self.blind(tokens).whole.hit for tokens in self.encode(texts)]
        return [hit if hit.p_value <= level else self.detect(text)[0] for text, hit in zip(texts, hits)]


@dataclass(frozen=True)
class SharedReading(Reading):
    """Several readings of one text, which share alpha."""

    shares: list[tuple[float, Reading]]  # each with its share

    def likeliest(self) -> Finding:
        return _best([one.likeliest().paying(1 / share, self.mark.alpha) for share, one in self.shares])

    def passage_under(self, level: float) -> Finding | None:
        findings = []
        for share, reading in self.shares:
            if finding := reading.passage_under(level * share):
                findings.append(finding.paying(1 / share, self.mark.alpha))
        return _best(findings) if findings else None


def _best(findings: list[Finding]) -> Finding:
    return min(findings, key=lambda finding: finding.p_value)
