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
from wmlib.schemes.rewriting.base import Rewriter, RewritingScheme
from wmlib.writer import Writer, random_seeds

MOST_SPARE = 1.1  # logits for each token: a model may pad its vocabulary


class _FedWriter(Writer):
    """Takes its logits, and each token that was drawn, from `inbox`, and puts the marked logits in `outbox`."""

    def __init__(self, logits: Tensor, length: int, inbox: SimpleQueue, outbox: SimpleQueue) -> None:
        super().__init__(random_seeds(len(logits)), length, end_tokens=[], keep_steps=False)
        self.logits = logits  # (B, V), minus infinity where transformers has truncated
        self.inbox = inbox
        self.outbox = outbox
        self.advance()

    def advance(self) -> None:
        most_candidates = int(self.logits.isfinite().sum(1).max())
        top, candidates = self.logits.topk(most_candidates)  # (B, K)
        self.candidates = candidates.cpu()
        self.probs = top.float().softmax(-1).cpu()
        self.hidden = top[:, :0].cpu()  # a processor is shown no hidden state

    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        raise ValueError("the hidden carrier reaches into the model, and needs the scheme's own generate")

    def draw(self, q: Tensor) -> Tensor:
        """Let transformers sample from q, and wait to hear what it drew."""
        marked = torch.full_like(self.logits, -torch.inf)  # (B, V)
        marked.scatter_(1, self.candidates.to(marked.device), q.log().to(marked))
        self.outbox.put(marked)
        tokens, self.logits = self.inbox.get()  # when `generate` is over this is None, which ends the thread
        return (self.candidates == tokens[:, None]).int().argmax(1, keepdim=True)


def _mark(mark: Scheme, length: int, inbox: SimpleQueue, outbox: SimpleQueue) -> None:
    """The scheme's side of the turns. An error is handed over, to be raised in the caller's thread."""
    try:
        _, logits = inbox.get()
        while True:  # a text that runs past its planned length starts a new plan
            writer = _FedWriter(logits, length, inbox, outbox)
            mark.embed(writer)
            logits = writer.logits
    except Exception as error:
        outbox.put(error)


class WatermarkProcessor(LogitsProcessor):
    """For one call of `generate`. It must come after temperature and truncation, where `Watermarking` puts it."""

    def __init__(self, config: Watermarking) -> None:
        self.config = config
        self.seen: Tensor | None = None  # the token ids at the step before
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.outbox: SimpleQueue[Any] = SimpleQueue()
        weakref.finalize(self, self.inbox.put, None)  # nothing else tells the thread that `generate` is over

    def _start(self, batch_size: int) -> None:
        mark = self.config.mark
        if isinstance(mark, MessageScheme):
            mark = mark.carrying(self.config.message, batch_size)
        arguments = (mark, self.config.new_tokens, self.inbox, self.outbox)
        Thread(target=_mark, args=arguments, daemon=True).start()

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """The marked logits (B, V), from the tokens so far (B, T) and the truncated logits `scores` (B, V)."""
        if self.seen is None:
            self._start(len(scores))
        elif not torch.equal(input_ids[:, :-1], self.seen):
            raise ValueError(
                "a watermark needs each text to grow one token at a time, which beam search and speculative "
                "decoding do not allow: generate with one beam, and with no assistant_model or "
                "prompt_lookup_num_tokens"
            )
        self.seen = input_ids
        self.inbox.put((input_ids[:, -1].cpu(), scores))
        marked = self.outbox.get()
        if isinstance(marked, Exception):
            raise marked
        return marked


class Watermarking(BaseWatermarkingConfig):
    """A scheme for transformers' own `generate`: pass it as `watermarking_config=`, with `do_sample=True`.

    Args:
        mark: Any scheme that marks as a model writes.
        new_tokens: The length that a policy with feedback plans for.
        message: For a scheme that carries one: one for all texts, or a list with one for each.
    """

    def __init__(
        self, mark: Scheme, new_tokens: int, *, message: Message | Iterable[Message] | None = None
    ) -> None:
        check_count("new_tokens", new_tokens)
        if isinstance(mark, Rewriter | RewritingScheme):
            raise ValueError(f"{mark.name} marks finished text: use its rewrite")
        if isinstance(mark, MessageScheme) and message is None:
            raise ValueError(f"{mark.name} needs a message")
        if not isinstance(mark, MessageScheme) and message is not None:
            raise ValueError(f"{mark.name} carries no message")
        self.mark = mark
        self.new_tokens = new_tokens
        self.message = message

    def __deepcopy__(self, memo: dict) -> Watermarking:
        return self  # `generate` copies its settings, and this has no state

    def to_dict(self) -> None:
        """A saved generation config holds no watermark, because it must not hold the key."""
        # transformers calls this at every `generate` too, where nothing is lost.
        is_being_saved = any(
            frame.f_code.co_name == "to_json_file" for frame, _ in traceback.walk_stack(None)
        )
        if is_being_saved:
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
        """Called by transformers once for each `generate`, with the number of logits as `vocab_size`."""
        # transformers hands over only a size. The model and its settings are among its caller's variables.
        caller = sys._getframe(1).f_locals
        settings: Any = caller.get("generation_config")
        if getattr(settings, "do_sample", False) and (settings.top_k == 1 or settings.top_p == 0):
            raise ValueError("top_k=1 or top_p=0 leaves no choice to mark: sample among more tokens")
        model_name = getattr(caller.get("self"), "name_or_path", "")
        if not _reads(self.mark.tokenizer, model_name, vocab_size):
            raise ValueError(
                f"this scheme reads text with the tokenizer of {self.mark.tokenizer.name}, which is not this "
                "model's: make the scheme with tokenizer= the model's name"
            )
        return WatermarkProcessor(self)


def _reads(tokenizer: Tokenizer, model: str, logits: int) -> bool:
    """Whether a tokenizer is that of the named model. For one that comes with none, only their sizes can tell."""
    if model:
        with suppress(ValueError):
            own = load_tokenizer(model)
            if own.size > logits / 2:  # for a folder without one, transformers makes a nearly empty tokenizer
                return tokenizer.agrees_with(own)
    return tokenizer.size <= logits <= MOST_SPARE * tokenizer.size
