"""A rewrite as a few edits to its original, each of which can be kept or undone by itself."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

from wmlib.schemes.rewriting.faithful import faithfulness, parts, swaps
from wmlib.schemes.rewriting.meaning import all_sound
from wmlib.schemes.rewriting.verbatim import Spans, keeps

PASSES = 2  # over the offers. The second tries each edit beside the neighbours that the first has kept


class Edit(NamedTuple):
    """New text in place of some of a passage's `parts`."""

    start: int  # the first part that it replaces
    end: int  # the part after the last
    text: str  # what stands there instead
    loss: float = 0.0  # of meaning: 1 less its similarity to what it replaces, and more if it is dubious

    def overlaps(self, other: Edit) -> bool:
        """Whether some part is replaced by both this edit and the `other`."""
        return self.start < other.end and other.start < self.end


def apply(passage: str, edits: Iterable[Edit]) -> str:
    """The passage after some edits. The white space before each stays as it was.

    Args:
        passage: The original.
        edits: In any order. They must not overlap.

    >>> apply("It was very big.", [Edit(2, 4, " huge")])
    'It was huge.'
    """
    edited = parts(passage)
    for edit in sorted(edits, reverse=True):  # from the end, so that no edit moves the parts of the next
        first = edited[edit.start]
        space = first.removesuffix(first.lstrip())
        edited[edit.start : edit.end] = [space + edit.text.lstrip()]
    return "".join(edited)


def allowed(
    passages: Sequence[str], verbatim: Sequence[Spans], offers: Sequence[Iterable[Edit]]
) -> list[list[Edit]]:
    """Of the edits on offer for each passage, those that spare its verbatim spans and swap no word unsoundly.

    Every rewrite is checked in the end. But a scheme that picks among these wastes no passage on one bad edit.

    Args:
        passages: The originals.
        verbatim: What each must keep byte for byte.
        offers: The edits on offer for each. Every one is judged as if it were the only one made.
    """
    sparing = []  # each with the number of its passage
    swapped = []  # the swaps that each of those makes
    for number, (passage, spans, edits) in enumerate(zip(passages, verbatim, offers, strict=True)):
        for edit in sorted(edits):
            edited = apply(passage, [edit])
            if keeps(passage, spans, edited):
                sparing.append((number, edit))
                swapped.append(swaps(passage.strip(), edited.strip()))

    kept: list[list[Edit]] = [[] for _ in passages]
    for number, edit in compress(sparing, all_sound(swapped)):
        kept[number].append(edit)
    return kept


def _toggled(edits: list[Edit], edit: Edit) -> list[Edit]:
    """The edits less `edit` if it is among them, and otherwise with it in place of any that it overlaps."""
    others = [other for other in edits if not edit.overlaps(other)]
    return others if edit in edits else [*others, edit]


def choose(passage: str, offers: Iterable[Edit], merit: Callable[[str], float], care: float) -> str:
    """The passage with those edits that make it worth the most, as far as a greedy search can tell.

        worth(edits) = merit(the edited passage) - care * sum of the edits' losses

    If they are together too many to be faithful, those that help least are undone.

    Args:
        passage: The original.
        offers: The edits to choose from, which may overlap.
        merit: How well a wording of the passage would carry the mark.
        care: The merit that a unit of loss is worth.
    """

    def worth(edits: list[Edit]) -> float:
        return merit(apply(passage, edits)) - care * sum(edit.loss for edit in edits)

    kept: list[Edit] = []
    best = worth(kept)
    ranked = sorted(offers, key=lambda edit: (-worth([edit]), edit))
    for _ in range(PASSES):
        for edit in ranked:
            trial = _toggled(kept, edit)
            trial_worth = worth(trial)
            if trial_worth > best:
                kept = trial
                best = trial_worth

    while kept and not faithfulness([passage], [apply(passage, kept)])[0]:
        one_fewer = [_toggled(kept, edit) for edit in kept]
        kept = max(one_fewer, key=worth)
    return apply(passage, kept)
