"""The paper's detector: find the placements again, and correlate them with the keyed scores.

With n marks of equal gain among T tokens, a blind sum's z grows as n / sqrt(T), since every unmarked token adds
noise. A sum over the marked tokens alone grows as sqrt(n). So only an aware detector lets a mark be sparse.

The weights come from the text and a model, never from the scores. So for any one text they are constants, and
the p-value is valid however wrong they are. Wrong weights cost only power.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib._plumbing.checks import check_number
from wmlib._plumbing.progress import progress
from wmlib.keys import Key
from wmlib.models.causal import LanguageModel, shared_model
from wmlib.models.tokenizer import GPT2
from wmlib.placement.carriers import Carrier
from wmlib.placement.features import PAPER_LENGTH
from wmlib.placement.mdp import Placement
from wmlib.placement.rereading import Weigher, reread
from wmlib.results import Detection
from wmlib.schemes.reading import LEAST_SPARE, Finding, Reading, SumReading, Tested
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

    def weights(self, tokens: Tensor, counted: NDArray) -> NDArray:
        """How much each token's score (T,) weighs. The key has no part in this.

        Args:
            tokens: One text's ids (T,).
            counted: Whether each score counts (T,), from `scores`.
        """
        if self.blind_share == 1 or not counted.any():
            return np.zeros(len(tokens))
        lm = self.model if isinstance(self.model, LanguageModel) else shared_model(self.model)
        self._check_tokenizer_of(lm)

        # A long text is read in equal parts, each as if it stood alone.
        count = math.ceil(len(tokens) / min(PAPER_LENGTH, lm.max_tokens or PAPER_LENGTH))
        parts = zip(tokens.tensor_split(count), torch.from_numpy(counted).tensor_split(count))
        weighed = [self.weigh(reread(lm, *part)) for part in progress(parts, total=count, desc="rereading")]
        weights = torch.cat(weighed, 1)[0].double().numpy()
        if weights.shape != counted.shape or not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("weigh must give each token one weight, which is finite and not negative")
        return weights * counted

    def test(self, tokens: Tensor) -> Tested:
        scores, counted = self.scores(tokens)
        return self.test_both(scores, counted, self.weights(tokens, counted))

    def test_both(self, scores: NDArray, counted: NDArray, weights: NDArray) -> Tested:
        """The p-value and the z of whichever test is surer, once each has paid for its share of alpha.

        Args:
            scores: One text's scores (T,), from `scores`.
            counted: Whether each counts (T,), likewise.
            weights: From `weights`. To try many keys on a text, find these once.
        """
        null = self.carrier.null
        results = []
        for share, chosen in [(self.blind_share, counted), (1 - self.blind_share, weights)]:
            if share > 0:
                p_value, z = null.weighted_test(scores, chosen)
                results.append((p_value / share, z))
        p_value, z = min(results)
        return min(p_value, 1.0), int(counted.sum()), z

    def readings(self, texts: list[Tensor]) -> list[Reading]:
        """Readings that keep each token's score and weight, so that a search need not run the model again."""
        if not self._keeps_test_of(AwareWatermark):
            return super().readings(texts)
        return [self._reading(tokens) for tokens in progress(texts, desc="detecting", unit="text")]

    def _reading(self, tokens: Tensor) -> Reading:
        """One text's reading. Its weighted search rounds each weight to 0 or 1, so that windows are plain sums."""
        scores, counted = self.scores(tokens)
        weights = self.weights(tokens, counted)
        whole = self._judged(self.test_both(scores, counted, weights))
        placed = weights > weights.max(initial=0) / 2
        searches = [
            (share, SumReading(self, tokens, whole, False, scores, chosen, self.carrier.null, self.context))
            for share, chosen in [(self.blind_share, counted), (1 - self.blind_share, placed)]
            if share > 0
        ]
        return SharedReading(self, tokens, whole, settled=False, searches=searches)

    def read_back(self, texts: list[str]) -> list[Detection]:
        """The verdicts on `texts` that were just written. One that passes the blind test spares the model."""
        hits = []
        for text, tokens in zip(texts, self.encode(texts)):
            scores, counted = self.scores(tokens)
            blind = self._judged(self.test_both(scores, counted, np.zeros(len(tokens)))).hit
            is_clear = blind.p_value <= self.alpha * (1 - LEAST_SPARE)
            hits.append(blind if is_clear else self.detect(text)[0])
        return hits


@dataclass(frozen=True)
class SharedReading(Reading):
    """A reading with several searches for passages, which share alpha."""

    searches: list[tuple[float, SumReading]]  # each with its share

    def likeliest(self) -> Finding:
        findings = [search.likeliest().paying(1 / share, self.mark.alpha) for share, search in self.searches]
        return min(findings, key=lambda finding: finding.p_value)

    def passage_under(self, level: float) -> Finding | None:
        findings = []
        for share, search in self.searches:
            if finding := search.passage_under(level * share):
                findings.append(finding.paying(1 / share, self.mark.alpha))
        return min(findings, key=lambda finding: finding.p_value, default=None)
