"""The two kinds of scheme that mark a text by rewording it: without a message, and with one.

A scheme only proposes new wordings, and detects. The steps around that, in `steps.py`, are the same for both.
"""

from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import Any

from wmlib._plumbing.checks import as_strings
from wmlib.models.causal import LanguageModel
from wmlib.results import Generation, Rewrite
from wmlib.sampling import Prompts, as_prompts
from wmlib.schemes.base import Scheme
from wmlib.schemes.multibit.base import Message, Messenger
from wmlib.schemes.rewriting.rules import PROSE, Rules
from wmlib.schemes.rewriting.steps import (
    Document,
    generate_and_rewrite,
    read_mark_back,
    read_message_back,
    reword_faithfully,
    warn_if_none_marked,
)
from wmlib.writer import Writer

PASSAGE_TOKENS = 512  # about the fewest that carry a mark: few words can be changed safely
_FINISHED_TEXT_ONLY = "{} marks finished text: use its rewrite or its generate"


class Rewriter(Scheme):
    """Subclass this, with `reword` and `test`, for a scheme that marks existing text with no message."""

    rules: Rules = PROSE  # replace these to mark another kind of text
    passage_tokens = PASSAGE_TOKENS

    @abstractmethod
    def reword(self, documents: list[Document]) -> list[list[str]]:
        """A marked version of each passage of each document. Draw any random numbers from torch.

        Args:
            documents: The texts to mark, cut into passages. A new passage that breaks the `rules` is not used.
        """

    def embed(self, writer: Writer) -> None:
        """Refuse any `writer`: this scheme cannot steer a model as it writes."""
        raise ValueError(_FINISHED_TEXT_ONLY.format(self.name))

    def rewrite(
        self,
        texts: str | Iterable[str],
        *,
        message: Message | Iterable[Message] | None = None,
        seed: int | None = None,
    ) -> list[Rewrite]:
        """Reword each text so that it carries the mark.

        Quotations and code stay as they were, and so does a passage that cannot be reworded faithfully. Each text
        is then read back. One that does not carry its mark is returned unchanged, and says why in its `problem`.

        Args:
            texts: One text, or several.
            message: Must be None. A `RewritingScheme` carries one.
            seed: The same seed gives the same texts. None takes a fresh one.
        """
        results = [self.checked(draft) for draft in self.attempt(texts, message=message, seed=seed)]
        warn_if_none_marked(results)
        return results

    def attempt(
        self,
        texts: str | Iterable[str],
        *,
        message: Message | Iterable[Message] | None = None,
        seed: int | None = None,
    ) -> list[Rewrite]:
        """`rewrite`, with the same arguments, less the reading back: for measuring a mark however faint it is."""
        texts = as_strings("texts", texts)
        if message is not None:
            raise ValueError(f"{self.name} carries no message: use a scheme that does, such as 'waterfall'")
        return reword_faithfully(self.reword, self.rules, texts, [None] * len(texts), seed)

    def checked(self, draft: Rewrite) -> Rewrite:
        """What to hand back for a `draft` from `attempt`: itself if it carries its mark, and else its original."""
        return read_mark_back(self, draft)

    def generate(
        self, lm: LanguageModel, prompts: Prompts, *, seed: int | None = None, **sampling: Any
    ) -> list[Generation]:
        """Continue each prompt unmarked, and `rewrite` the result. Its `kl` is unknown: NaN.

        Args:
            lm: Any model, whatever its tokenizer.
            prompts: One text to continue, or several.
            seed: The same seed gives the same texts. None takes a fresh one.
            **sampling: Fields of `Sampling`, such as `new_tokens`.
        """
        prompts = as_prompts(lm, prompts)
        rewrite = partial(self.rewrite, message=sampling.pop("message", None), seed=seed)
        return generate_and_rewrite(rewrite, lm, prompts, seed, sampling)


class RewritingScheme(Messenger):
    """Subclass this, with `reword` and `decode`, for a scheme that puts a message into existing text."""

    rules: Rules = PROSE  # replace these to mark another kind of text
    passage_tokens = PASSAGE_TOKENS

    @abstractmethod
    def reword(self, documents: list[Document]) -> list[list[str]]:
        """A version of each passage that carries its document's message. Draw any random numbers from torch.

        Args:
            documents: The texts to mark, cut into passages. A new passage that breaks the `rules` is not used.
        """

    def embed(self, writer: Writer) -> None:
        """Refuse any `writer`: this scheme cannot steer a model as it writes."""
        raise ValueError(_FINISHED_TEXT_ONLY.format(self.name))

    def rewrite(
        self,
        texts: str | Iterable[str],
        *,
        message: Message | Iterable[Message] | None = None,
        seed: int | None = None,
    ) -> list[Rewrite]:
        """Reword each text so that it carries a message.

        As in `Rewriter.rewrite`, a text that cannot be marked faithfully is returned unchanged, with a `problem`.
        One whose message can be verified, but not read blind, is returned marked, and has a `problem` too.

        Args:
            texts: One text, or several.
            message: One for all the texts, or a list with one for each.
            seed: The same seed gives the same texts. None takes a fresh one.
        """
        results = [self.checked(draft) for draft in self.attempt(texts, message=message, seed=seed)]
        warn_if_none_marked(results)
        return results

    def attempt(
        self,
        texts: str | Iterable[str],
        *,
        message: Message | Iterable[Message] | None = None,
        seed: int | None = None,
    ) -> list[Rewrite]:
        """`rewrite`, with the same arguments, less the reading back: for measuring a mark however faint it is."""
        texts = as_strings("texts", texts)
        return reword_faithfully(self.reword, self.rules, texts, self.numbers(message, len(texts)), seed)

    def checked(self, draft: Rewrite) -> Rewrite:
        """What to hand back for a `draft` from `attempt`: itself if it carries its message, else its original."""
        return read_message_back(self, draft)

    def generate(
        self, lm: LanguageModel, prompts: Prompts, *, seed: int | None = None, **sampling: Any
    ) -> list[Generation]:
        """Continue each prompt unmarked, and `rewrite` the result to carry a message. Its `kl` is unknown: NaN.

        Args:
            lm: Any model, whatever its tokenizer.
            prompts: One text to continue, or several.
            seed: The same seed gives the same texts. None takes a fresh one.
            **sampling: The `message`, as for `rewrite`, and fields of `Sampling`, such as `new_tokens`.
        """
        prompts = as_prompts(lm, prompts)
        messages = self.numbers(sampling.pop("message", None), len(prompts))  # refuses a bad one at once
        rewrite = partial(self.rewrite, message=messages, seed=seed)
        return generate_and_rewrite(rewrite, lm, prompts, seed, sampling)
