"""How a text is read: whole and as it stands, then passage by passage, and as it was before it was reformatted.

Each reading is one more chance of a false alarm, so together they share alpha. The whole text keeps all that its
test can use, and so nothing that it finds is lost by looking further. The others split what is spare.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from numpy.typing import NDArray
from torch import Tensor

from wmlib.results import MIXED, Detection
from wmlib.schemes.search import SHORTEST, Span, best_window, climb, sharpen
from wmlib.stats import Null
from wmlib.text.reformatting import Reformatting, offsets, suspected, undone

if TYPE_CHECKING:
    from wmlib.schemes.base import Scheme

LEAST_SPARE, MOST_SPARE = 1e-4, 0.5  # of alpha
WITHIN_REACH = 100  # times the p-value that a passage needs: a second look will not gain more than this


class Finding(NamedTuple):
    """The result of one reading."""

    p_value: float  # that some mark is there. The hit's own is 1 if a rival message overrules a claim
    hit: Detection
    run: tuple[int, int] | None = None  # the tokens that it is about, if not all

    def paying(self, cost: float, alpha: float) -> Finding:
        """The same, as one of `cost` tries."""
        return Finding(self.p_value * cost, self.hit.paying(cost, alpha), self.run)


class Passage(NamedTuple):
    """A marked run of tokens."""

    start: int
    end: int
    hit: Detection


@dataclass(frozen=True)
class Reading:
    """One form of a text, and what a scheme makes of the whole of it. This serves any scheme."""

    mark: Scheme
    tokens: Tensor
    whole: Finding
    settled: bool  # whether no other reading could add to that

    @property
    def spare(self) -> float:
        """The share of alpha that is left for other readings."""
        return LEAST_SPARE

    @property
    def is_long(self) -> bool:
        """Whether a marked passage could be drowned by the rest."""
        return len(self.tokens) > 2 * self.mark.passage_tokens

    def part(self, start: int, end: int) -> Reading:
        """Some of the tokens, as a text of their own."""
        return self.mark.readings([self.tokens[start:end]])[0]

    def likeliest(self) -> Finding:
        """The likeliest passage, with a p-value that pays for the search."""

        def test(start: int, end: int) -> tuple[float, float]:
            ((p_value, _, score),) = self.mark.test_many([self.tokens[start:end]])
            return p_value, score

        cost, start, end = climb(len(self.tokens), test, self.mark.passage_tokens)
        return self.part(start, end).whole.paying(cost, self.mark.alpha)._replace(run=(start, end))

    def passage_under(self, level: float) -> Finding | None:
        """`likeliest`, with leave to give up if its p-value will not be under `level`."""
        return self.likeliest()

    def passages(self, first: Finding) -> list[Passage]:
        """Every marked passage, in order: the `first` found, and then the likeliest on each side of each."""
        found, waiting = list[Passage](), [(0, len(self.tokens), first)]
        while waiting:
            low, high, finding = waiting.pop()
            if finding.hit.detected and finding.run:
                start, end = (low + edge for edge in finding.run)
                found += self._unmixed(Passage(start, end, finding.hit))
                sides = [(a, b) for a, b in [(low, start), (end, high)] if b - a >= SHORTEST]
                waiting += [(a, b, self.part(a, b).likeliest()) for a, b in sides]
        return self._joined(sorted(found, key=attrgetter("start")))

    def _joined(self, passages: list[Passage]) -> list[Passage]:
        """Neighbours with one message are one passage, which has the verdict of its surest part."""
        joined = passages[:1]
        for passage in passages[1:]:
            last = joined[-1]
            if passage.start - last.end < SHORTEST and self._agree(last, passage):
                joined[-1] = Passage(last.start, passage.end, _surest([last.hit, passage.hit]))
            else:
                joined.append(passage)
        return joined

    def _agree(self, first: Passage, second: Passage) -> bool:
        """Whether two neighbours have one message. A scrap that is too short to read may add to the other's."""
        named = [one.hit for one in (first, second) if one.hit.message is not None]
        if len(named) != 1 or first.hit.best_guess == second.hit.best_guess:
            return first.hit.best_guess == second.hit.best_guess
        both = self.part(first.start, second.end).whole.hit
        return both.message == named[0].message and both.score > named[0].score

    def _unmixed(self, passage: Passage) -> list[Passage]:
        """The passages in each half of one that holds two messages."""
        if not passage.hit.mixed or passage.end - passage.start < 2 * self.mark.passage_tokens:
            return [passage]
        middle, inside = (passage.start + passage.end) // 2, []
        for low, high in [(passage.start, middle), (middle, passage.end)]:
            half = self.part(low, high)
            inside += [Passage(low + a, low + b, hit) for a, b, hit in half.passages(half.likeliest())]
        return inside or [passage]


@dataclass(frozen=True)
class SumReading(Reading):
    """For a test that sums its tokens' scores, so that every window can be tried at once."""

    scores: NDArray
    counted: NDArray
    null: Null
    context: int

    @property
    def spare(self) -> float:
        return _spare(self.null, self.whole.hit.n_scored, self.mark.alpha)

    def likeliest(self) -> Finding:
        return self._finding(*best_window(self.scores, self.counted, self.null))

    def passage_under(self, level: float) -> Finding | None:
        """Read as a text of its own, the window gets back the tokens whose contexts came earlier in the text."""
        p_value, start, end = best_window(self.scores, self.counted, self.null)
        if p_value >= min(WITHIN_REACH * level, 1):
            return None
        counted = self.counted[start:end]
        cost = p_value / float(self.null.p_value(self.scores[start:end] @ counted, counted.sum()))
        alone = self.part(max(start - self.context, 0), end).whole
        return self._finding(min(alone.p_value * cost, 1), start, end)

    def _finding(self, p_value: float, start: int, end: int) -> Finding:
        z = self.null.z(self.scores, 1) * self.counted
        first, last = sharpen(z, start, end)
        n = int(self.counted[first:last].sum())
        hit = Detection(p_value, p_value <= self.mark.alpha, n, float(z[first:last].sum()) / max(n, 1) ** 0.5)
        return Finding(p_value, hit, (max(first - self.context, 0), last))


@lru_cache(maxsize=4096)
def _spare(null: Null, n: int, alpha: float) -> float:
    """A count is a whole number, so its test cannot use all of alpha: the least significant one has a smaller p."""
    used = float(null.p_value(null.threshold(n, alpha), n)) / alpha
    return min(max(0.999 * (1 - used), LEAST_SPARE), MOST_SPARE)


def _surest[Hit: Detection](hits: list[Hit]) -> Hit:
    return min(hits, key=lambda hit: (hit.message is None, hit.p_value))


def _original(text: str, reformattings: list[Reformatting], mark: Scheme) -> Reading:
    return mark.readings(mark.encode([undone(text, reformattings, mark.tokenizer)]))[0]


def _placed(text: str, form: Reading, runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return offsets(text, form.mark.tokenizer.pieces(form.tokens.tolist()), runs)


def _names(reformattings: list[Reformatting]) -> str:
    return ", ".join(reformatting.name for reformatting in reformattings)


def verdict(text: str, plain: Reading) -> Detection:
    """The best of all readings of a text, given the `plain` one."""
    alpha, reformattings = plain.mark.alpha, suspected(text)
    others = plain.is_long + bool(reformattings) * (1 + plain.is_long)
    if not others:
        return plain.whole.hit
    best, form, cost = plain.whole.paying(1 / (1 - plain.spare), alpha), plain, others / plain.spare

    def consider(finding: Finding | None, source: Reading) -> None:
        nonlocal best, form
        if finding and finding.p_value * cost < best.p_value:
            best, form = finding.paying(cost, alpha), source

    if plain.is_long and not plain.settled:
        consider(plain.passage_under(min(best.p_value, alpha) / cost), plain)
    if reformattings and not (form.settled or (best.hit.detected and best.hit.confidence is None)):
        original = _original(text, reformattings, plain.mark)
        consider(original.whole, original)
        if plain.is_long and not original.settled:
            consider(original.passage_under(min(best.p_value, alpha) / cost), original)

    if not best.hit.detected:
        return best.hit
    hit = best.hit if form is plain else replace(best.hit, undone=_names(reformattings))
    if not best.run:
        return hit
    if hit.message is not None and len({one.hit.message for one in form.passages(best)} - {None}) > 1:
        hit = replace(hit, message=None, mixed=True, problem=MIXED)
    ((start, end),) = _placed(text, form, [best.run])
    return replace(hit, start=start, end=end)


def located(text: str, plain: Reading) -> Span:
    """A search of a text for marked passages, given its `plain` reading."""
    alpha, reformattings = plain.mark.alpha, suspected(text)
    form, best, how = plain, plain.likeliest(), None
    if reformattings:
        original = _original(text, reformattings, plain.mark)
        best, other = (
            best.paying(1 / (1 - LEAST_SPARE), alpha),
            original.likeliest().paying(1 / LEAST_SPARE, alpha),
        )
        if other.p_value < best.p_value:
            form, best, how = original, other, _names(reformattings)
    passages = form.passages(best) or [Passage(*best.run or (0, 0), best.hit)]
    edges = _placed(text, form, [(passage.start, passage.end) for passage in passages])
    spans = [
        Span(**vars(replace(passage.hit, start=start, end=end, undone=how)))
        for passage, (start, end) in zip(passages, edges)
    ]
    return replace(_surest(spans), passages=tuple(span for span in spans if span.detected))
