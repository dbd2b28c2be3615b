"""Marking by paraphrase: draft each passage a few times, then keep the edits that help the mark most.

A scheme brings two functions. `steer` pushes the paraphraser towards the mark as it writes, and `merit` says how
well a finished wording carries it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import batched, groupby
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib._plumbing.checks import check_count
from wmlib.schemes.rewriting.edits import Edit, allowed, apply, choose
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.steps import Document
from wmlib.schemes.rewriting.verbatim import Spans
from wmlib.writer import Writer

GROUP = 2000  # passages that are read ahead at a time
MOST_TRIES = 64


class Passage(NamedTuple):
    """One passage on its way to being marked."""

    original: str  # its wording before marking
    message: int  # that its document is to carry
    number: int  # in its document, from 0
    before: Tensor  # the steered tokens of the document so far, as marked
    verbatim: Spans = ()  # what it must keep


type SteerPassages = Callable[[Writer, list[Passage]], None]
type Merit = Callable[[Passage, str], float]


def contexts(writer: Writer, passages: list[Passage], width: int) -> Tensor:
    """The tokens (B, width) before each row's next, which may reach back into the passage before.

    Args:
        writer: Part of the way through B drafts.
        passages: The passage of each.
        width: How many tokens. At the start of a document, zeros stand in for those that are missing.
    """
    padded = [F.pad(passage.before[-width:], (width, 0)) for passage in passages]
    before = torch.stack([tokens[-width:] for tokens in padded])  # (B, width)
    written = writer.tokens[:, : writer.step]
    return torch.cat([before, written], 1)[:, -width:]


@dataclass(frozen=True)
class Paraphrasing:
    """A search among a paraphraser's drafts for the wording that carries a mark best."""

    paraphraser: Paraphraser  # writes the drafts
    tries: int  # drafts of each passage. 1 is marking without search
    care: float = 1.0  # the merit that a unit of similarity is worth

    def __post_init__(self) -> None:
        check_count("tries", self.tries, 1, MOST_TRIES)

    def reword(self, documents: list[Document], steer: SteerPassages, merit: Merit) -> list[list[str]]:
        """A marked version of each passage of each document.

        A passage is scored after the marked ones before it. So the first passages of all the documents are
        marked together, then all the second ones, and so on.

        Args:
            documents: The texts to mark.
            steer: Runs a writer to its end, given the passage that each row is a draft of.
            merit: How well a wording would carry the mark in a passage's place, in about standard deviations
                of one token's score.
        """
        marked: list[list[str]] = [[] for _ in documents]
        before = [torch.zeros(0, dtype=torch.long) for _ in documents]
        for group in batched(_in_turn(documents), GROUP, strict=False):
            self.paraphraser.read_ahead([documents[owner].passages[number] for number, owner in group])
            for number, turn in groupby(group, key=lambda place: place.number):
                owners = [place.owner for place in turn]
                passages = [_passage(documents[owner], number, before[owner]) for owner in owners]
                for owner, text in zip(owners, self._mark(passages, steer, merit)):
                    marked[owner].append(text)
                    before[owner] = torch.cat([before[owner], self.paraphraser.steered_in(text)])
        return marked

    def _mark(self, passages: list[Passage], steer: SteerPassages, merit: Merit) -> list[str]:
        """A marked wording of each passage: its one draft, or the best edits of several."""
        marked = []
        for passage, edits in zip(passages, self._drafted_edits(passages, steer)):
            if self.tries == 1:
                marked.append(apply(passage.original, edits))
            else:
                marked.append(choose(passage.original, edits, partial(merit, passage), self.care))
        return marked

    def _drafted_edits(self, passages: list[Passage], steer: SteerPassages) -> list[list[Edit]]:
        """For each passage, all the allowed edits that its drafts make."""
        originals = [passage.original for passage in passages]
        verbatim = [passage.verbatim for passage in passages]
        permitted = allowed(originals, verbatim, [self.paraphraser.offers(one) for one in originals])
        sources = [draft // self.tries for draft in range(len(passages) * self.tries)]  # each draft's passage

        def steer_drafts(writer: Writer) -> None:
            steer(writer, [passages[sources[draft]] for draft in writer.numbers])

        drafts = self.paraphraser.drafts(
            [originals[source] for source in sources], steer_drafts, [permitted[source] for source in sources]
        )
        pooled = [sorted({*draft for draft in own}) for own in batched(drafts, self.tries, strict=True)]
        if self.paraphraser.leash:
            return pooled
        return allowed(originals, verbatim, pooled)  # off the leash, no edit could be checked beforehand


class _Place(NamedTuple):
    """Where a passage is."""

    number: int  # in its document
    owner: int  # the number of that document


def _in_turn(documents: list[Document]) -> list[_Place]:
    """The first passage of every document, then the second, and so on."""
    places = []
    for owner, document in enumerate(documents):
        places += [_Place(number, owner) for number in range(len(document.passages))]
    return sorted(places)


def _passage(document: Document, number: int, before: Tensor) -> Passage:
    """One of a document's passages, after the steered tokens `before` it."""
    return Passage(document.passages[number], document.message, number, before, document.verbatim[number])
