"""Readings of a text that a model has been run over. A search for passages cuts them up, and runs it no more."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr
from torch import Tensor

from wmlib.schemes.expectation import Expectation, Terms
from wmlib.schemes.reading import Finding, Reader, Reading
from wmlib.schemes.search import Windows, sharpen

SPARE = 0.05  # the share of alpha that is kept for searches, in a text that is long or looks reformatted
LEAST_VARIANCE = 1e-12  # keeps z finite in a window that has no weight


@dataclass(frozen=True)
class WeightedReading(Reading):
    """For a test that is a weighted sum, so that every window can be tried at once."""

    terms: Terms
    context: int  # tokens that key each score

    @classmethod
    def of(cls, mark: Reader, tokens: Tensor, terms: Terms, context: int) -> WeightedReading:
        """The reading by `mark` of a text's `tokens`, whose sum has these `terms`, each keyed by a `context`."""
        return cls(mark, tokens, Finding.of(terms.test(), mark.alpha), False, terms, context)

    @property
    def spare(self) -> float:
        return SPARE

    def part(self, start: int, end: int) -> Reading:
        return self.of(self.mark, self.tokens[start:end], self.terms.between(start, end), self.context)

    def likeliest(self) -> Finding:
        windows = Windows.of(len(self.tokens))
        excess, variance = self.terms.excess, self.terms.variance
        # The normal law picks the window. However it was picked, its exact p-value times its cost is valid.
        z = windows.sums(excess) / np.sqrt(windows.sums(variance).clip(LEAST_VARIANCE))
        best = np.argmin(log_ndtr(-z) + np.log(windows.costs))
        start, end = int(windows.starts[best]), int(windows.ends[best])
        finding = self.part(start, end).whole.paying(float(windows.costs[best]), self.mark.alpha)
        first, last = sharpen(excess, start, end)
        return finding._replace(run=(max(first - self.context, 0), last))


@dataclass(frozen=True)
class AidedReading(Reading):
    """For any other test, which is run again on each window."""

    text: Expectation
    read: Callable[[Expectation], Reading]  # the scheme's `aided`

    @property
    def spare(self) -> float:
        return SPARE

    def part(self, start: int, end: int) -> Reading:
        return self.read(self.text[start:end])

    def probe(self, start: int, end: int) -> tuple[float, float]:
        whole = self.part(start, end).whole
        return whole.p_value, whole.hit.score
