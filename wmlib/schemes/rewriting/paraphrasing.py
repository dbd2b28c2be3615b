"""Marking by paraphrase: draft each passage a few times, then keep the edits that help the mark most."""

from abc import abstractmethod
from functools import partial
from itertools import batched, chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib._plumbing.checks import check_count
from wmlib.schemes.rewriting.base import Document, Rewriter
from wmlib.schemes.rewriting.edits import allowed, apply, choose
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.verbatim import Spans
from wmlib.writer import Writer

GROUP = 2000  # passages that are read ahead at a time


class Passage(NamedTuple):
    """One passage on its way to being marked."""

    original: str
    message: int
    number: int  # in its document
    before: Tensor  # the steered tokens of the document so far, as marked
    verbatim: Spans = ()  # what it must keep


def contexts(writer: Writer, passages: list[Passage], width: int) -> Tensor:
    """The `width` tokens before each row's next (B, width), which may reach back into the passage before."""
    before = torch.stack([F.pad(passage.before[-width:], (width, 0))[-width:] for passage in passages])
    return torch.cat([before, writer.tokens[:, : writer.step]], 1)[:, -width:]


class Paraphrasing(Rewriter):
    """Subclass this, with `steer` and `merit`. One draft a passage, `tries=1`, is marking without search."""

    care = 1.0  # the merit that a unit of similarity is worth

    def __init__(self, key: Any, *, paraphraser: Paraphraser, tries: int, **rest: Any) -> None:
        rest["tokenizer"] = paraphraser.model
        super().__init__(key, **rest)
        check_count("tries", tries, 1, 64)
        self.paraphraser, self.tries = paraphraser, tries

    @abstractmethod
    def steer(self, writer: Writer, passages: list[Passage]) -> None:
        """Run the paraphraser's writer, whose rows are drafts of these passages, to its end."""

    @abstractmethod
    def merit(self, passage: Passage, text: str) -> float:
        """How well `text` would carry the mark in that passage's place, in about standard deviations of a token."""

    def steered(self, text: str) -> Tensor:
        """The tokens of a text that can carry the mark."""
        return self.paraphraser.steered(self.encode([text])[0])

    def reword(self, documents: list[Document]) -> list[list[str]]:
        """The first passage of every document, then the second, and so on: each is scored after those before."""
        texts, before = [list[str]() for _ in documents], [self.steered("")] * len(documents)
        turns = sorted((n, i) for i, document in enumerate(documents) for n in range(len(document.passages)))
        for group in (turns[start : start + GROUP] for start in range(0, len(turns), GROUP)):
            self.paraphraser.read_ahead([documents[i].passages[n] for n, i in group])
            for number, turn in groupby(group, itemgetter(0)):
                owners = [i for _, i in turn]
                passages = [
                    Passage(
                        documents[i].passages[number],
                        documents[i].message,
                        number,
                        before[i],
                        documents[i].verbatim[number],
                    )
                    for i in owners
                ]
                for i, text in zip(owners, self._mark(passages)):
                    texts[i].append(text)
                    before[i] = torch.cat([before[i], self.steered(text)])
        return texts

    def _mark(self, passages: list[Passage]) -> list[str]:
        originals, verbatim = [one.original for one in passages], [one.verbatim for one in passages]
        permitted = allowed(originals, verbatim, [*map(self.paraphraser.offers, originals)])
        rows = [number for number in range(len(passages)) for _ in range(self.tries)]
        drafts = self.paraphraser.drafts(
            [originals[row] for row in rows],
            lambda writer: self.steer(writer, [passages[rows[i]] for i in writer.numbers]),
            [permitted[row] for row in rows],
        )
        offers = [sorted(set(chain(*some))) for some in batched(drafts, self.tries, strict=True)]
        if not self.paraphraser.leash:
            offers = allowed(originals, verbatim, offers)
        if self.tries == 1:
            return [apply(passage.original, edits) for passage, edits in zip(passages, offers)]
        return [
            choose(p.original, edits, partial(self.merit, p), self.care) for p, edits in zip(passages, offers)
        ]
