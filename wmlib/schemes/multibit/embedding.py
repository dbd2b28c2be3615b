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

from wmlib.models.causal import LanguageModel
from wmlib.results import Detection, Generation
from wmlib.sampling import Prompts, as_prompts
from wmlib.schemes.aided import AidedReading
from wmlib.schemes.base import Scheme
from wmlib.schemes.expectation import Expectation
from wmlib.schemes.multibit.base import Message, Messenger
from wmlib.schemes.reading import Reading
from wmlib.writer import Writer

ENTRY_VALUES = 2**16  # that an entry of a keyed vector can take: see `keys.entries`


def as_uniforms(entries: Tensor) -> Tensor:
    """Entries of keyed vectors as numbers strictly between 0 and 1: u = (entry + 1/2) / 2^16.

    Args:
        entries: Whole numbers from `keys.entries`, in any shape.
    """
    return (entries + 0.5) / ENTRY_VALUES


class MessageScheme(Messenger):
    """Subclass this, with `spell`, `push` and `decode`, and it works wherever a built-in scheme does.

    Its arguments are those of `Messenger`.
    """

    messages: Sequence[int] = ()  # one for each prompt, in the copy that `carrying` makes
    expected: Expectation | None = None  # of the one text that the copy which `aided` makes is to decode
    # A token that a model gave more than this would most likely have been written anyway, so it is mostly noise.
    surest_read = 0.7

    @abstractmethod
    def spell(self, message: int) -> list[int]:
        """The message as `symbols` numbers.

        Args:
            message: A number from 0 to 2^bits - 1.
        """

    @abstractmethod
    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """The marked distribution q (B, K) for the writer's step.

        Args:
            writer: Offers the step's `candidates` (B, K) and their `probs` (B, K).
            seeds: (B, 1) The seed of each row's context.
            symbols: (B, 1) The value of the symbol that each row's next token carries.
        """

    def embed(self, writer: Writer) -> None:
        """Run the `writer` to its end, pushing each token towards the symbol that its context picks."""
        if not self.messages:
            raise ValueError("this scheme carries a message: mark with generate(..., message=...)")
        messages = [self.messages[number] for number in writer.numbers]
        spelled = torch.tensor([self.spell(message) for message in messages])  # (B, symbols)
        used_seeds = torch.zeros(len(spelled), 0, dtype=torch.long)  # (B, marked steps so far)
        while not writer.done:
            if writer.step < self.context:  # a detector has no prompt, so these tokens have no context
                writer.write(writer.probs)
                continue
            contexts = writer.context(self.context)  # (B, context)
            seeds = self.key.seeds(contexts, self.label)[:, None]  # (B, 1)
            symbols = spelled.gather(1, self.place(contexts)[:, None])  # (B, 1)
            q = self.push(writer, seeds, symbols)
            if self.once_per_context:
                is_fresh = (used_seeds != seeds).all(1)  # (B,)
                used_seeds = torch.cat([used_seeds, seeds], 1)
                writer.write(torch.where(is_fresh[:, None], q, writer.probs), strength=is_fresh.float())
            else:
                writer.write(q, strength=1.0)

    def aided(self, text: Expectation) -> Reading:
        """Decode a `text` in a copy of the scheme that knows what a model expected of it."""
        seeing = copy.copy(self)
        seeing.expected = text
        is_foregone = text.own_probs > self.surest_read
        seeing.ignored = is_foregone if self.ignored is None else is_foregone | self.ignored
        (reading,) = seeing.readings([text.tokens])
        return AidedReading(self, text.tokens, reading.whole, reading.settled, text, self.aided)

    def pooled(self, texts: list[Tensor]) -> Detection:
        """The decoder's verdict on the token ids of all the `texts` together."""
        return self._read_joined(texts, self.context)

    def carrying(self, message: Any, count: int) -> Self:
        """A copy whose `embed` writes this message, or these, into `count` texts.

        Args:
            message: One message for all the texts, or a list with one for each.
            count: How many texts there are.
        """
        other = copy.copy(self)
        other.messages = self.numbers(message, count)
        return other

    def generate(
        self,
        lm: LanguageModel,
        prompts: Prompts,
        *,
        message: Message | Iterable[Message] | None = None,
        seed: int | None = None,
        **sampling: Any,
    ) -> list[Generation]:
        """Continue each prompt with text that carries `message`.

        Each text is then read back, and one that does not give up its message says why in its `problem`.

        Args:
            lm: The model that writes.
            prompts: One prompt or several.
            message: One message for all the prompts, or a list with one for each. It is required.
            seed: Makes the sampling repeatable. It is not the key.
            **sampling: Such as `new_tokens`: see `Sampling`.
        """
        prompts = as_prompts(lm, prompts)
        carrying = self.carrying(message, len(prompts))
        texts = Scheme.generate(carrying, lm, prompts, seed=seed, **sampling)
        return [replace(text, message=sent) for text, sent in zip(texts, carrying.messages)]

    def read_back(self, texts: list[str]) -> list[Detection]:
        """The verdicts on `texts` just written: `detected` if a search names the message that each was given."""
        hits = self.detect(texts)
        return [replace(hit, detected=hit.message == sent) for hit, sent in zip(hits, self.messages)]
