"""What schemes that reword a text share: cutting it into passages, keeping it faithful, and reading it back."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

from wmlib._plumbing.checks import as_strings, check_length
from wmlib.models.causal import LanguageModel
from wmlib.results import Generation, Rewrite
from wmlib.sampling import generate
from wmlib.schemes.base import NoMarkWarning, Scheme
from wmlib.schemes.multibit.base import Message, Messenger
from wmlib.schemes.rewriting.faithful import faithfulness
from wmlib.schemes.rewriting.verbatim import Spans, keeps, verbatim
from wmlib.text.splitting import passages
from wmlib.writer import Writer, seed_or_fresh, seeded

MAX_CHARACTERS = 1_000_000  # in one text to rewrite
BOM = "\ufeff"


class Document(NamedTuple):
    """One text to mark."""

    passages: list[str]  # each with the white space before it
    message: int  # 0 for a scheme that carries none
    verbatim: list[Spans]  # what each passage must keep: quotations, code and the like

    @classmethod
    def of(cls, text: str, message: int | None) -> Document:
        cut = passages(text.removeprefix(BOM))
        return cls(cut, message or 0, verbatim(cut))


class Rewriter(Scheme):
    """Subclass this, with `reword` and `test`, for a scheme that marks existing text."""

    passage_tokens = 512

    @abstractmethod
    def reword(self, documents: list[Document]) -> list[list[str]]:
        """A marked version of each passage of each document. Draw any random numbers from torch."""

    def embed(self, writer: Writer) -> None:
        raise ValueError(f"{self.name} marks finished text: use its rewrite or its generate")

    def rewrite(
        self,
        texts: str | Iterable[str],
        *,
        message: Message | Iterable[Message] | None = None,
        seed: int | None = None,
    ) -> list[Rewrite]:
        """Reword each text so that it carries the mark, and `message`: one for all, or a list with one for each.

        Quotations and code stay as they were, and so does a passage that cannot be reworded faithfully. Each text
        is then read back. One that does not carry its mark is returned unchanged, and says why in its `problem`.
        """
        results = [*map(self.checked, self.attempt(texts, message=message, seed=seed))]
        if results and all(one.problem and one.text == one.original for one in results):
            warnings.warn(
                f"no text came out marked. The first: {results[0].problem}", NoMarkWarning, stacklevel=2
            )
        return results

    def attempt(
        self,
        texts: str | Iterable[str],
        *,
        message: Message | Iterable[Message] | None = None,
        seed: int | None = None,
    ) -> list[Rewrite]:
        """`rewrite` without the reading back, for measuring: each text is reworded, however faint its mark."""
        texts = as_strings("texts", texts)
        check_length(texts, MAX_CHARACTERS)
        sent, seed = self._to_send(message, len(texts)), seed_or_fresh(seed)
        documents = [*map(Document.of, texts, sent)]
        with seeded(seed):
            drafts = self.reword(documents)
        return [
            replace(_assemble(text, document, draft), message=number)
            for text, document, draft, number in zip(texts, documents, drafts, sent, strict=True)
        ]

    def _to_send(self, message: Any, count: int) -> list[Any]:
        """Each text's message as a number, or None if this scheme carries none."""
        if isinstance(self, Messenger):
            return self.numbers(message, count)
        if message is not None:
            raise ValueError(f"{self.name} carries no message: use a scheme that does, such as 'waterfall'")
        return [None] * count

    def checked(self, draft: Rewrite) -> Rewrite:
        """What to hand back for an `attempt`: itself if it carries its mark, and else its original."""
        if cause := self._shortfall(draft):
            problem = f"this text is unchanged, and does not carry its mark: {cause}"
            return replace(
                draft, text=draft.original, unchanged=draft.passages, similarities=[], problem=problem
            )
        if draft.message is not None and self.detect(draft.text)[0].message != draft.message:
            problem = "detect(message=...) verifies this text's message, but reading it blind needs more text"
            return replace(draft, problem=problem)
        return draft

    def _shortfall(self, draft: Rewrite) -> str | None:
        """Why a draft does not count as marked, if it does not."""
        claims: dict[str, Any] = {} if draft.message is None else {"message": draft.message}
        (hit,) = self.detect(draft.text, **claims)
        if not hit.detected:
            return hit.problem or f"too few of its words could be changed faithfully (p = {hit.p_value:.2g})"
        if isinstance(self, Messenger) and draft.message is not None:
            # A mark that would confirm someone else's message too is worse than none.
            near_misses = [draft.message ^ 1 << bit for bit in range(self.bits)]
            if any(hit.detected for hit in self.detect([draft.text] * self.bits, message=near_misses)):
                return "too few of its words could be changed faithfully to fix every bit of the message"
        return None

    def generate(
        self, lm: LanguageModel, prompts: str | Iterable[str], *, seed: int | None = None, **sampling: Any
    ) -> list[Generation]:
        """Continue each prompt unmarked, with any model, and `rewrite` the result. Its `kl` is unknown: NaN."""
        prompts, message = as_strings("prompts", prompts), sampling.pop("message", None)
        if isinstance(self, Messenger):
            message = self.numbers(message, len(prompts))  # refuses a bad one before the work
        plain = [text.text for text in generate(lm, prompts, seed=seed, **sampling)]
        return [
            Generation(
                r.text, math.nan, r.problem, prompt, lm.tokenizer.encode([r.text])[0], message=r.message
            )
            for prompt, r in zip(prompts, self.rewrite(plain, message=message, seed=seed))
        ]


class RewritingScheme(Rewriter, Messenger):
    """A rewriter with a message. Subclass this, with `reword` and `decode`."""


def _assemble(original: str, document: Document, draft: list[str]) -> Rewrite:
    """The original, with those of the draft's passages that are faithful."""
    old, new = document.passages, list(document.passages)
    spaced = [a.replace(a.strip(), b.strip()) for a, b in zip(old, draft, strict=True)]  # as the original was
    changed = [
        i for i, one in enumerate(spaced) if one != old[i] and keeps(old[i], document.verbatim[i], one)
    ]
    cosines = faithfulness([old[i] for i in changed], [spaced[i] for i in changed])
    for i in compress(changed, cosines):
        new[i] = spaced[i]
    text = original.replace("".join(old), "".join(new), 1)
    similarities = [cosine for cosine in cosines if cosine]
    return Rewrite(text, len(old), len(old) - len(similarities), original=original, similarities=similarities)
