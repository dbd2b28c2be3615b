"""Marking text inside transformers' own `generate`, or a pipeline.

A scheme is a loop that asks a writer for each step, and `generate` is a loop that calls a processor at each step.
To let both be, the scheme's loop runs in a thread, and the two take strict turns.
"""

import sys
import traceback
import warnings
import weakref
from collections.abc import Iterable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor
from transformers.generation.configuration_utils import BaseWatermarkingConfig

from wmlib._plumbing.checks import check_count
from wmlib.models.tokenizer import Tokenizer, load_tokenizer
from wmlib.schemes.base import Scheme
from wmlib.schemes.multibit.base import Message
from wmlib.schemes.multibit.embedding import MessageScheme
from wmlib.schemes.rewriting.base import Rewriter
from wmlib.writer import Writer, random_seeds

MOST_SPARE = 1.1  # logits for each token: a model may pad its vocabulary


class _FedWriter(Writer):
    """Takes its logits, and each token that was drawn, from `inbox`, and puts the marked logits in `outbox`."""

    def __init__(self, logits: Tensor, length: int, inbox: SimpleQueue, outbox: SimpleQueue) -> None:
        super().__init__(random_seeds(len(logits)), length, end_tokens=[], keep_steps=False)
        self.logits, self.inbox, self.outbox = logits, inbox, outbox
        self.advance()

    def advance(self) -> None:
        top, candidates = self.logits.topk(int(self.logits.isfinite().sum(1).max()))
        self.candidates = candidates.cpu()
        self.probs = top.float().softmax(-1).cpu()
        self.hidden = top[:, :0].cpu()

    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        raise ValueError("the hidden carrier reaches into the model, and needs the scheme's own generate")

    def draw(self, q: Tensor) -> Tensor:
        marked = torch.full_like(self.logits, -torch.inf)
        self.outbox.put(marked.scatter(1, self.candidates.to(marked.device), q.log().to(marked)))
        tokens, self.logits = self.inbox.get()  # when `generate` is over this is None, which ends the thread
        return (self.candidates == tokens[:, None]).int().argmax(1, keepdim=True)


def _mark(mark: Scheme, length: int, inbox: SimpleQueue, outbox: SimpleQueue) -> None:
    try:
        logits = inbox.get()[1]
        while True:  # a text that runs past its planned length starts a new plan
            mark.embed(writer := _FedWriter(logits, length, inbox, outbox))
            logits = writer.logits
    except Exception as error:
        outbox.put(error)


class WatermarkProcessor(LogitsProcessor):
    """For one call of `generate`. It must come after temperature and truncation, where `Watermarking` puts it."""

    def __init__(self, config: Watermarking) -> None:
        self.config = config
        self.seen: Tensor | None = None
        self.inbox, self.outbox = SimpleQueue[Any](), SimpleQueue[Any]()
        weakref.finalize(self, self.inbox.put, None)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self.seen is None:
            mark = self.config.mark
            mark = (
                mark.carrying(self.config.message, len(scores)) if isinstance(mark, MessageScheme) else mark
            )
            Thread(
                target=_mark, args=(mark, self.config.new_tokens, self.inbox, self.outbox), daemon=True
            ).start()
        elif not torch.equal(input_ids[:, :-1], self.seen):
            raise ValueError(
                "a watermark needs each text to grow one token at a time, which beam search and speculative "
                "decoding do not allow: generate with one beam, and with no assistant_model or "
                "prompt_lookup_num_tokens"
            )
        self.seen = input_ids
        self.inbox.put((input_ids[:, -1].cpu(), scores))
        if isinstance(marked := self.outbox.get(), Exception):
            raise marked
        return marked


class Watermarking(BaseWatermarkingConfig):
    """Pass it as `watermarking_config=`, with `do_sample=True`. Policies with feedback plan for `new_tokens`."""

    def __init__(
        self, mark: Scheme, new_tokens: int, *, message: Message | Iterable[Message] | None = None
    ) -> None:
        check_count("new_tokens", new_tokens)
        if isinstance(mark, Rewriter):
            raise ValueError(f"{mark.name} marks finished text: use its rewrite")
        if isinstance(mark, MessageScheme) == (message is None):
            raise ValueError(f"{mark.name} {'needs a' if message is None else 'carries no'} message")
        self.mark, self.new_tokens, self.message = mark, new_tokens, message

    def __deepcopy__(self, memo: dict) -> Watermarking:
        return self  # `generate` copies its settings, and this has no state

    def to_dict(self) -> None:
        """A saved generation config holds no watermark, because it must not hold the key."""
        if any(frame.f_code.co_name == "to_json_file" for frame, _ in traceback.walk_stack(None)):
            warnings.warn(
                "the saved generation config leaves the watermark out, so that it holds no key. Save the "
                "scheme too, and set watermarking_config again after loading",
                stacklevel=2,
            )

    def __repr__(self) -> str:
        return f"Watermarking({self.mark!r})"

    def validate(self) -> None:
        """Everything was checked when it was made."""

    def construct_processor(self, vocab_size: int, device: Any = None) -> WatermarkProcessor:
        # transformers hands over only a size. The model and its settings are among its caller's variables.
        caller = sys._getframe(1).f_locals
        settings: Any = caller.get("generation_config")
        if getattr(settings, "do_sample", False) and (settings.top_k == 1 or settings.top_p == 0):
            raise ValueError("top_k=1 or top_p=0 leaves no choice to mark: sample among more tokens")
        if not _reads(self.mark.tokenizer, getattr(caller.get("self"), "name_or_path", ""), vocab_size):
            raise ValueError(
                f"this scheme reads text with the tokenizer of {self.mark.tokenizer.name}, which is not this "
                "model's: make the scheme with tokenizer= the model's name"
            )
        return WatermarkProcessor(self)


def _reads(tokenizer: Tokenizer, model: str, logits: int) -> bool:
    """Whether a tokenizer is that of the named model. For one that comes with none, only their sizes can tell."""
    with suppress(ValueError):
        if model and (own := load_tokenizer(model)).size > logits / 2:
            return tokenizer.agrees_with(own)
    return tokenizer.size <= logits <= MOST_SPARE * tokenizer.size
