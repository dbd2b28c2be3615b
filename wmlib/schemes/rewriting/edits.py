"""A rewrite as a few edits to its original, each of which can be kept or undone by itself."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from wmlib.schemes.rewriting.faithful import faithfulness, parts, swaps
from wmlib.schemes.rewriting.meaning import sound
from wmlib.schemes.rewriting.verbatim import Spans, keeps


class Edit(NamedTuple):
    """`text` in place of the `parts` of a passage from `start` up to `end`."""

    start: int
    end: int
    text: str
    loss: float = 0.0  # of meaning: 1 less its similarity to what it replaces

    def overlaps(self, other: Edit) -> bool:
        return self.start < other.end and other.start < self.end


def apply(passage: str, edits: Iterable[Edit]) -> str:
    """The passage after edits that do not overlap. The white space before each stays as it was.

    >>> apply("It was very big.", [Edit(2, 4, " huge")])
    'It was huge.'
    """
    edited = parts(passage)
    for edit in sorted(edits, reverse=True):
        first = edited[edit.start]
        edited[edit.start : edit.end] = [first.removesuffix(first.lstrip()) + edit.text.lstrip()]
    return "".join(edited)


def allowed(
    passages: Sequence[str], verbatim: Sequence[Spans], offers: Sequence[Iterable[Edit]]
) -> list[list[Edit]]:
    """Of the edits on offer for each passage, those that spare its `verbatim` spans and swap no word unsoundly.

    Every rewrite is checked in the end. But a scheme that picks among these wastes no passage on one bad edit.
    """
    sparing = [
        (number, edit)
        for number, (passage, spans, edits) in enumerate(zip(passages, verbatim, offers, strict=True))
        for edit in sorted(edits)
        if keeps(passage, spans, apply(passage, [edit]))
    ]
    swapped = [
        ((number, edit), swap)
        for number, edit in sparing
        for swap in swaps(passages[number].strip(), apply(passages[number], [edit]).strip())
    ]
    unsound = {offer for (offer, _), fine in zip(swapped, sound([swap for _, swap in swapped])) if not fine}
    kept = [list[Edit]() for _ in passages]
    for number, edit in sparing:
        if (number, edit) not in unsound:
            kept[number].append(edit)
    return kept


def choose(passage: str, offers: Iterable[Edit], merit: Callable[[str], float], care: float) -> str:
    """The passage with the edits that raise its `merit` by more than `care` times their loss, found greedily.

    If they are together too many to be faithful, those that help least are undone.
    """

    def worth(edits: list[Edit]) -> float:
        return merit(apply(passage, edits)) - care * sum(edit.loss for edit in edits)

    kept, best = list[Edit](), worth([])
    ranked = sorted(offers, key=lambda edit: (-worth([edit]), edit))
    for edit in 2 * ranked:  # the second time, each is tried beside its neighbours
        trial = [other for other in kept if not edit.overlaps(other)] + [edit] * (edit not in kept)
        if (value := worth(trial)) > best:
            kept, best = trial, value
    while kept and not faithfulness([passage], [apply(passage, kept)])[0]:
        kept = max(([other for other in kept if other != edit] for edit in kept), key=worth)
    return apply(passage, kept)
