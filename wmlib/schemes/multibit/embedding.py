"""The one loop that writes a message into a model's text.

A scheme spells its message as a row of symbols. A token's context picks one of them, and the token is pushed
towards keyed values that depend on that symbol. The schemes differ in the spelling, the push and the decoder.
"""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from wmlib._plumbing.checks import as_strings
from wmlib.models.causal import LanguageModel
from wmlib.results import Detection, Generation
from wmlib.schemes.base import Scheme
from wmlib.schemes.multibit.base import Message, Messenger
from wmlib.writer import Writer


class MessageScheme(Messenger):
    """Subclass this, with `spell`, `push` and `decode`, and it works wherever a built-in scheme does."""

    messages: Sequence[int] = ()  # one for each prompt, in the copy that `carrying` makes

    @abstractmethod
    def spell(self, message: int) -> list[int]:
        """The message as `symbols` numbers."""

    @abstractmethod
    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """q (B, K) for the writer's step, given each row's seed (B, 1) and the symbol (B, 1) that it carries."""

    def embed(self, writer: Writer) -> None:
        if not self.messages:
            raise ValueError("this scheme carries a message: mark with generate(..., message=...)")
        spelled = torch.tensor([self.spell(self.messages[number]) for number in writer.numbers])
        used = torch.zeros(len(spelled), 0, dtype=torch.long)
        while not writer.done:
            if writer.step < self.context:
                writer.write(writer.probs)
                continue
            contexts = writer.context(self.context)
            seeds = self.key.seeds(contexts, self.label)[:, None]
            q = self.push(writer, seeds, spelled.gather(1, self.place(contexts)[:, None]))
            skip = (used == seeds).any(1, keepdim=True) & self.once_per_context
            writer.write(torch.where(skip, writer.probs, q), 1.0 - skip[:, 0].float())
            used = torch.cat([used, seeds], 1)

    def carrying(self, message: Any, count: int) -> Self:
        """A copy whose `embed` writes this message, or these, into `count` texts."""
        other = copy.copy(self)
        other.messages = self.numbers(message, count)
        return other

    def generate(
        self,
        lm: LanguageModel,
        prompts: str | Iterable[str],
        *,
        message: Message | Iterable[Message] | None = None,
        seed: int | None = None,
        **sampling: Any,
    ) -> list[Generation]:
        """Continue each prompt with text that carries `message`: one for all, or a list with one for each.

        Each text is then read back, and one that does not give up its message says why in its `problem`.
        """
        prompts = as_strings("prompts", prompts)
        carrying = self.carrying(message, len(prompts))
        texts = Scheme.generate(carrying, lm, prompts, seed=seed, **sampling)
        return [replace(text, message=sent) for text, sent in zip(texts, carrying.messages)]

    def read_back(self, texts: list[str]) -> list[Detection]:
        hits = zip(self.detect(texts), self.messages)
        return [replace(hit, detected=hit.message == sent) for hit, sent in hits]
