"""One reading of a text's tokens: the test of the whole, and the search for marked passages in it.

Each test is one more chance of a false alarm, so a finding that is the best of several *pays* for the others: its
p-value is multiplied by its cost, which is 1 over its share of alpha (Bonferroni).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

from numpy.typing import NDArray
from torch import Tensor

from wmlib.models.tokenizer import Tokenizer
from wmlib.results import Detection
from wmlib.schemes.search import SHORTEST, best_window, climb, sharpen
from wmlib.stats import Null

type Tested = tuple[float, int, float]  # a p-value, the number of tokens scored, and a statistic

# The test of the whole text keeps all of alpha that it can use. It leaves the searches a share between these.
LEAST_SPARE = 1e-4
MOST_SPARE = 0.5
WITHIN_REACH = 100  # times the p-value that a passage needs: a second look will not gain more than this


class Reader(Protocol):
    """As much of a `Scheme` as a reading needs."""

    alpha: float
    passage_tokens: int
    tokenizer: Tokenizer

    def encode(self, texts: list[str]) -> list[Tensor]: ...

    def test_many(self, texts: list[Tensor]) -> Iterable[Tested]: ...

    def readings(self, texts: list[Tensor]) -> list[Reading]: ...

    def best_readings(self, texts: list[Tensor]) -> list[Reading]: ...


class Finding(NamedTuple):
    """The result of one test."""

    p_value: float  # that some mark is there. The hit's own is 1 if a rival message overrules a claim
    hit: Detection
    run: tuple[int, int] | None = None  # the tokens that it is about, if not all

    @classmethod
    def of(cls, tested: Tested, alpha: float) -> Finding:
        """A test's result, as the `Detection` that users get: the text is detected if p <= `alpha`."""
        p_value, n_scored, score = tested
        hit = Detection(float(p_value), bool(p_value <= alpha), int(n_scored), float(score))
        return cls(hit.p_value, hit)

    def paying(self, cost: float, alpha: float) -> Finding:
        """The same as one of `cost` tries, judged again at `alpha`."""
        return Finding(self.p_value * cost, self.hit.paying(cost, alpha), self.run)


class Passage(NamedTuple):
    """A marked run of tokens, from `start` up to `end`."""

    start: int
    end: int
    hit: Detection


@dataclass(frozen=True)
class Reading:
    """One form of a text, and what a scheme makes of the whole of it. This serves any scheme."""

    mark: Reader
    tokens: Tensor  # (T,)
    whole: Finding  # the test of all the tokens
    settled: bool  # whether no search could add to that

    @property
    def spare(self) -> float:
        """The share of alpha that is left for searches."""
        return LEAST_SPARE

    @property
    def is_long(self) -> bool:
        """Whether a marked passage could be drowned by the rest."""
        return len(self.tokens) > 2 * self.mark.passage_tokens

    def part(self, start: int, end: int) -> Reading:
        """The tokens from `start` up to `end`, as a text of their own."""
        return self.mark.readings([self.tokens[start:end]])[0]

    def probe(self, start: int, end: int) -> tuple[float, float]:
        """The p-value and the score of that `part`, which may be quicker to find than all of its reading."""
        ((p_value, _, score),) = self.mark.test_many([self.tokens[start:end]])
        return p_value, score

    def likeliest(self) -> Finding:
        """The likeliest passage, with a p-value that pays for the search."""
        cost, start, end = climb(len(self.tokens), self.probe, self.mark.passage_tokens)
        finding = self.part(start, end).whole.paying(cost, self.mark.alpha)
        return finding._replace(run=(start, end))

    def passage_under(self, level: float) -> Finding | None:
        """`likeliest`, with leave to give up if its p-value will not be under `level`."""
        return self.likeliest()

    def passages(self, first: Finding) -> list[Passage]:
        """Every marked passage, in order: the `first` found, and then the likeliest on each side of each."""
        found: list[Passage] = []
        # Each stretch of the text that is still to be looked at, with the likeliest passage in it.
        waiting = [(0, len(self.tokens), first)]
        while waiting:
            low, high, finding = waiting.pop()
            if not (finding.hit.detected and finding.run):
                continue
            start = low + finding.run[0]
            end = low + finding.run[1]
            found += self._unmixed(Passage(start, end, finding.hit))
            for side in [(low, start), (end, high)]:
                if side[1] - side[0] >= SHORTEST:
                    waiting.append((*side, self.part(*side).likeliest()))
        return self._joined(sorted(found, key=lambda passage: passage.start))

    def _unmixed(self, passage: Passage) -> list[Passage]:
        """The passages in each half of one that holds two messages."""
        can_be_halved = passage.end - passage.start >= 2 * self.mark.passage_tokens
        if not (passage.hit.mixed and can_be_halved):
            return [passage]
        middle = (passage.start + passage.end) // 2
        inside = []
        for low, high in [(passage.start, middle), (middle, passage.end)]:
            half = self.part(low, high)
            for start, end, hit in half.passages(half.likeliest()):
                inside.append(Passage(low + start, low + end, hit))
        return inside or [passage]

    def _joined(self, passages: list[Passage]) -> list[Passage]:
        """Neighbours with one message are one passage, which has the verdict of its surest part."""
        joined = passages[:1]
        for passage in passages[1:]:
            last = joined[-1]
            if passage.start - last.end < SHORTEST and self._agree(last, passage):
                joined[-1] = Passage(last.start, passage.end, surest([last.hit, passage.hit]))
            else:
                joined.append(passage)
        return joined

    def _agree(self, first: Passage, second: Passage) -> bool:
        """Whether two neighbours have one message."""
        if first.hit.best_guess == second.hit.best_guess:
            return True
        named = [passage.hit for passage in (first, second) if passage.hit.message is not None]
        if len(named) != 1:
            return False
        # The other is a scrap too short to read. It agrees if it makes its neighbour's message surer.
        together = self.part(first.start, second.end).whole.hit
        return together.message == named[0].message and together.score > named[0].score


@dataclass(frozen=True)
class SumReading(Reading):
    """For a test that sums its tokens' scores, so that every window can be tried at once."""

    scores: NDArray  # (T,)
    counted: NDArray  # (T,) True where the score is in the sum
    null: Null  # the law of a score in unmarked text
    context: int  # tokens that key each score

    @property
    def spare(self) -> float:
        return _unused_share(self.null, self.whole.hit.n_scored, self.mark.alpha)

    def likeliest(self) -> Finding:
        return self._finding(*best_window(self.scores, self.counted, self.null))

    def passage_under(self, level: float) -> Finding | None:
        p_value, start, end = best_window(self.scores, self.counted, self.null)
        if p_value >= min(WITHIN_REACH * level, 1):
            return None
        counted = self.counted[start:end]
        unpaid = float(self.null.p_value(self.scores[start:end] @ counted, counted.sum()))
        cost = p_value / unpaid
        # Read as a text of its own, the window gets back the tokens whose contexts came earlier in the text.
        alone = self.part(max(start - self.context, 0), end).whole
        return self._finding(min(alone.p_value * cost, 1), start, end)

    def _finding(self, p_value: float, start: int, end: int) -> Finding:
        """A window's finding, with its edges moved to where the mark seems to begin and end."""
        z = self.null.z(self.scores, 1) * self.counted  # (T,)
        first, last = sharpen(z, start, end)
        n_scored = int(self.counted[first:last].sum())
        score = float(z[first:last].sum()) / max(n_scored, 1) ** 0.5
        hit = Detection(p_value, p_value <= self.mark.alpha, n_scored, score)
        # The first marked token's context was written with it.
        return Finding(p_value, hit, (max(first - self.context, 0), last))


@lru_cache(maxsize=4096)
def _unused_share(null: Null, n_scored: int, alpha: float) -> float:
    """A count is a whole number, so its test cannot use all of alpha: the least significant one has a smaller p."""
    used = float(null.p_value(null.threshold(n_scored, alpha), n_scored)) / alpha
    unused = 0.999 * (1 - used)  # a little less, so that rounding cannot cost the whole text its verdict
    return min(max(unused, LEAST_SPARE), MOST_SPARE)


def surest[Hit: Detection](hits: list[Hit]) -> Hit:
    """The one of `hits` with the least p-value, among those with a trusted message if there are any."""
    return min(hits, key=lambda hit: (hit.message is None, hit.p_value))
