"""The zero-bit watermark: any carrier, any placement, and a detector that needs to know only the carrier."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib._plumbing.checks import check_count
from wmlib.keys import Key
from wmlib.models.tokenizer import GPT2
from wmlib.placement.carriers import Carrier, evidence_id
from wmlib.placement.mdp import Environment, Goal, Placement
from wmlib.schemes.base import Scheme
from wmlib.schemes.reading import Finding, Reading, SumReading
from wmlib.stats import Null
from wmlib.writer import Writer

PART = 2**14  # tokens scored at a time, which bounds the memory that a long text takes


@dataclass(frozen=True)
class Evidence:
    """One text, token by token, as the detector sees it."""

    pieces: list[str]  # the text of each token
    scores: NDArray
    counted: NDArray  # False for the first tokens, which lack a context, and for repeats
    null: Null
    alpha: float

    def running(self) -> tuple[NDArray, NDArray]:
        """After each token, the score so far and its threshold, in standard deviations above chance."""
        n = self.counted.cumsum()
        threshold = np.where(n > 0, self.null.z(self.null.threshold(n, self.alpha), n), np.nan)
        return self.null.z((self.scores * self.counted).cumsum(), n), threshold


class Watermark(Scheme):
    """Marks text with `carrier` wherever `placement` says, and detects it by the sum of the tokens' scores.

    `edits` and `worth` complete the `Goal` that a placement with feedback works towards.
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
        tokenizer: Any = GPT2,
        alpha: float = 0.001,
    ) -> None:
        super().__init__(key, tokenizer=tokenizer, alpha=alpha)
        check_count("context", context, 1, 32)
        if carrier.vocabulary not in (None, self.tokenizer.fingerprint):
            raise ValueError(f"this carrier was learned for another model than {self.tokenizer.name}")
        self.carrier, self.placement, self.context = carrier, placement, context
        self.goal, self.needs = Goal(alpha, edits, worth), carrier.needs

    def embed(self, writer: Writer) -> None:
        Environment(writer, self.carrier, self.key, context=self.context, goal=self.goal).run(self.placement)

    def scores(self, tokens: Tensor, owners: NDArray | None = None) -> tuple[NDArray, NDArray]:
        """Each token's score (T,), and whether it counts (T,). `owners` (T,) parts texts laid end to end."""
        owners, width = np.zeros(len(tokens), int) if owners is None else owners, self.context
        scores, counted = np.zeros(len(tokens)), np.zeros(len(tokens), dtype=bool)
        if len(tokens) > width:
            seeds, scored = self.key.seeds(tokens[:-1].unfold(0, width, 1)), tokens[width:]
            for start in range(0, len(seeds), PART):
                g = self.carrier.draw(seeds[start : start + PART], scored[start : start + PART])
                scores[width + start : width + start + PART] = self.carrier.score(g)
            # A token counts if its context lies in its own text, and its evidence is new to that text.
            (whole,) = (owners[:-width] == owners[width:]).nonzero()
            ids = evidence_id(self.carrier, seeds, scored).numpy() + owners[width:]
            counted[width + whole[np.unique(ids[whole], return_index=True)[1]]] = True
        return scores, counted

    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        return self._sums([tokens])[0][0]

    def _sums(self, texts: list[Tensor]) -> tuple[list[tuple[float, int, float]], NDArray, NDArray]:
        """Each text's test, and the `scores` of all of them, end to end: far quicker than one by one."""
        owners = np.arange(len(texts)).repeat([text.shape[0] for text in texts])
        (scores, counted), null = self.scores(torch.cat(texts), owners), self.carrier.null
        owners = owners[counted]
        totals, n = np.bincount(owners, scores[counted], len(texts)), np.bincount(owners, None, len(texts))
        return (
            [*zip(null.p_value(totals, n).tolist(), n.tolist(), null.z(totals, n).tolist())],
            scores,
            counted,
        )

    def readings(self, texts: list[Tensor]) -> list[Reading]:
        if not self._keeps_test_of(Watermark):
            return super().readings(texts)
        tested, scores, counted = self._sums(texts)
        rows = [slice(*edges) for edges in pairwise(accumulate((text.shape[0] for text in texts), initial=0))]
        law = self.carrier.null, self.context
        return [
            SumReading(self, tokens, Finding(hit.p_value, hit), False, scores[own], counted[own], *law)
            for tokens, hit, own in zip(texts, self._hits(tested), rows)
        ]

    def evidence(self, text: str) -> Evidence:
        """What each token of `text` adds to the test."""
        (tokens,) = self.encode([text])
        return Evidence(
            self.tokenizer.pieces(tokens.tolist()), *self.scores(tokens), self.carrier.null, self.alpha
        )
