"""From readings to a verdict on a string: whole, passage by passage, and as it was before it was reformatted.

The readings share alpha. The whole text as it stands keeps all that its test can use, so nothing that it finds is
lost by looking further. The others split what is spare.
"""

from dataclasses import replace

from wmlib.results import MIXED, Detection
from wmlib.schemes.reading import LEAST_SPARE, Finding, Passage, Reader, Reading, surest
from wmlib.schemes.search import Span
from wmlib.text.reformatting import Reformatting, offsets, suspected, undone


def best_verdict(text: str, plain: Reading, reformattings: list[Reformatting]) -> Detection:
    """The best of all readings of a text that is long, or looks reformatted.

    Args:
        text: As it was given.
        plain: The reading of its tokens as they stand.
        reformattings: Those that it is `suspected` of.
    """
    best, form = _best_finding(text, plain, reformattings)
    hit = best.hit
    if not hit.detected:
        return hit
    if form is not plain:
        hit = replace(hit, undone=_names(reformattings))
    if not best.run:
        return hit

    # One passage's message would hide another writer's, elsewhere in the text.
    if hit.message is not None and _has_two_messages(form.passages(best)):
        hit = replace(hit, message=None, mixed=True, problem=MIXED)
    ((start, end),) = _in_characters(text, form, [best.run])
    return replace(hit, start=start, end=end)


def _best_finding(text: str, plain: Reading, reformattings: list[Reformatting]) -> tuple[Finding, Reading]:
    """The finding with the least p-value once each has paid, and the form of the text that it was found in."""
    alpha = plain.mark.alpha
    # The costs depend on the text alone, and never on which searches are then skipped, or p would not be valid.
    forms = 2 if reformattings else 1
    tests_of_each = 2 if plain.is_long else 1  # the whole, and its likeliest passage
    other_tests = forms * tests_of_each - 1
    cost = other_tests / plain.spare

    best = plain.whole.paying(1 / (1 - plain.spare), alpha)
    form = plain

    def consider(finding: Finding | None, source: Reading) -> None:
        nonlocal best, form
        if finding and finding.p_value * cost < best.p_value:
            best = finding.paying(cost, alpha)
            form = source

    def search(source: Reading) -> None:
        if plain.is_long and not source.settled:
            consider(source.passage_under(min(best.p_value, alpha) / cost), source)

    search(plain)
    # With no message to read, a mark that is found cannot be found any better.
    is_done = form.settled or (best.hit.detected and best.hit.confidence is None)
    if reformattings and not is_done:
        original = _original(text, reformattings, plain.mark)
        consider(original.whole, original)
        search(original)
    return best, form


def located(text: str, plain: Reading) -> Span:
    """A search of a `text` for marked passages, given its `plain` reading. Passages get all of alpha."""
    alpha = plain.mark.alpha
    form = plain
    best = plain.likeliest()
    if reformattings := suspected(text):
        original = _original(text, reformattings, plain.mark)
        best = best.paying(1 / (1 - LEAST_SPARE), alpha)
        rival = original.likeliest().paying(1 / LEAST_SPARE, alpha)
        if rival.p_value < best.p_value:
            form = original
            best = rival

    passages = form.passages(best)
    if not passages:  # then the span says where the search came closest
        start, end = best.run or (0, 0)
        passages = [Passage(start, end, best.hit)]
    edges = _in_characters(text, form, [(passage.start, passage.end) for passage in passages])
    how = None if form is plain else _names(reformattings)
    spans = []
    for passage, (start, end) in zip(passages, edges):
        placed = replace(passage.hit, start=start, end=end, undone=how)
        spans.append(Span(**vars(placed)))
    return replace(surest(spans), passages=tuple(span for span in spans if span.detected))


def _original(text: str, reformattings: list[Reformatting], mark: Reader) -> Reading:
    """The reading of a text as it likely was before these reformattings."""
    tokens = mark.encode([undone(text, reformattings, mark.tokenizer)])
    return mark.best_readings(tokens)[0]


def _has_two_messages(passages: list[Passage]) -> bool:
    return len({passage.hit.message for passage in passages} - {None}) > 1


def _in_characters(text: str, form: Reading, runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Where runs of a form's tokens lie in the text as it was given."""
    return offsets(text, form.mark.tokenizer.pieces(form.tokens.tolist()), runs)


def _names(reformattings: list[Reformatting]) -> str:
    return ", ".join(reformatting.name for reformatting in reformattings)
