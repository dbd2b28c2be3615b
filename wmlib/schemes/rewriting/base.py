"""What schemes that reword a text share: cutting it into passages, keeping it faithful, and reading it back."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

from wmlib.checks import as_strings, check_length
from wmlib.models import LanguageModel
from wmlib.results import Generation, Rewrite
from wmlib.sampling import generate
from wmlib.schemes.base import NoMarkWarning, Scheme
from wmlib.schemes.multibit.base import Message, Messenger
from wmlib.schemes.rewriting.faithful import faithfulness
from wmlib.splitting import passages
from wmlib.writer import Writer, seed_or_fresh, seeded

MAX_CHARACTERS = 1_000_000  # in one text to rewrite
BOM = "\ufeff"


class Document(NamedTuple):
    """One text to mark."""

    passages: list[str]  # each with the white space before it
    message: int  # 0 for a scheme that carries none


class Rewriter(Scheme):
    """Subclass this, with `reword` and `test`, for a scheme that marks existing text."""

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

        A passage that cannot be reworded faithfully stays as it was, and so does all white space between
        passages. Each text is then read back, and one that fails says why in its `problem`.
        """
        texts = as_strings("texts", texts)
        check_length(texts, MAX_CHARACTERS)
        sent, seed = self._to_send(message, len(texts)), seed_or_fresh(seed)
        documents = [Document(passages(text.removeprefix(BOM)), n or 0) for text, n in zip(texts, sent)]
        with seeded(seed):
            drafts = self.reword(documents)
        results = [_assemble(*each) for each in zip(texts, documents, drafts, strict=True)]
        verdicts = [self._read_back(result.text, number) for result, number in zip(results, sent)]
        if results and not any(found for found, _ in verdicts):
            warnings.warn(
                f"no text came out marked. The first: {verdicts[0][1]}", NoMarkWarning, stacklevel=2
            )
        return [replace(r, message=n, problem=why) for r, n, (_, why) in zip(results, sent, verdicts)]

    def _to_send(self, message: Any, count: int) -> list[Any]:
        """Each text's message as a number, or None if this scheme carries none."""
        if isinstance(self, Messenger):
            return self.numbers(message, count)
        if message is not None:
            raise ValueError(f"{self.name} carries no message: use a scheme that does, such as 'waterfall'")
        return [None] * count

    def _read_back(self, text: str, sent: int | None) -> tuple[bool, str | None]:
        """Whether the mark is there, and what falls short, if anything does."""
        (hit,) = self.detect(text, message=sent) if isinstance(self, Messenger) else self.detect(text)
        if not hit.detected:
            cause = hit.problem or "too few of its words could be changed faithfully"
            return False, f"this text does not carry its mark (p = {hit.p_value:.2g}): {cause}"
        if sent is not None and self.detect(text)[0].message != sent:
            return (
                True,
                "detect(message=...) verifies this text's message, but reading it blind needs more text",
            )
        return True, None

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
    changed = [i for i, (a, b) in enumerate(zip(old, draft, strict=True)) if a.strip() != b.strip()]
    cosines = faithfulness([old[i] for i in changed], [draft[i] for i in changed])
    for i in compress(changed, cosines):
        new[i] = old[i].replace(old[i].strip(), draft[i].strip())
    text = original.replace("".join(old), "".join(new), 1)
    similarities = [cosine for cosine in cosines if cosine]
    return Rewrite(text, len(old), len(old) - len(similarities), original=original, similarities=similarities)
