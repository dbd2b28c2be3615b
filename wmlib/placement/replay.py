"""Where episodes come from: a live model, or a replay of its distributions at a fraction of the cost.

A replay keeps each step's distribution from one unmarked text, and draws fresh scores over it. It ignores
one thing, that a pushed token changes what the model offers next, so results are always measured live.
The paper trains on live episodes (section 3.2).
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from wmlib._plumbing.checks import as_strings
from wmlib._plumbing.storage import checksum, load_tensors, save_tensors
from wmlib.models.causal import LanguageModel
from wmlib.results import kept
from wmlib.sampling import LiveWriter, Sampling, encode_prompts, generate
from wmlib.writer import Writer, project, random_seeds


class Source(Protocol):
    """Anything that a `Task` can draw episodes from, such as `Live` or `Traces`."""

    def writer(self, episodes: int, length: int) -> Writer:
        """A writer for texts picked at random, which keeps its steps.

        Args:
            episodes: B, how many texts.
            length: T, the tokens in each.
        """


@dataclass(frozen=True)
class Live:
    """Episodes in which the model really continues these prompts."""

    lm: LanguageModel  # the model that writes
    prompts: list[str] = field(repr=False)  # each episode picks one at random

    def writer(self, episodes: int, length: int) -> Writer:
        """A writer that continues `episodes` random prompts for `length` tokens, past any end of text."""
        prompts = as_strings("prompts", self.prompts)
        picked = [prompts[i] for i in torch.randint(len(prompts), (episodes,))]
        encoded = encode_prompts(self.lm, picked, length)
        sampling = Sampling(length, stop_at_eos=False, keep_steps=True)
        return LiveWriter(self.lm, encoded, random_seeds(episodes), sampling)


@dataclass(frozen=True, repr=False)
class Traces:
    """What a model offered at each step of N unmarked texts."""

    tokens: Tensor  # (N, T) the tokens that were sampled, which supply the contexts
    candidates: Tensor  # (N, T, K) token ids, likeliest first
    probs: Tensor  # (N, T, K) the model's distribution over them
    hidden: Tensor  # (N, T, D) its last hidden state, with D = 0 unless that was asked for
    embeddings: Tensor  # (V, D) its output embeddings, likewise

    def __repr__(self) -> str:
        texts, length = self.tokens.shape
        return f"Traces({texts} texts of {length} tokens, {checksum({'tokens': self.tokens})})"

    def __getitem__(self, texts: slice) -> Traces:
        """The traces of a slice of the `texts`, such as a part to hold out."""
        return Traces(
            self.tokens[texts], self.candidates[texts], self.probs[texts], self.hidden[texts], self.embeddings
        )

    def writer(self, episodes: int, length: int) -> Writer:
        """A writer that replays the first `length` steps of `episodes` random texts."""
        if length > self.tokens.shape[1]:
            raise ValueError(f"episodes of {length} tokens need longer traces than {self!r}")
        rows = torch.randint(len(self.tokens), (episodes,))
        return ReplayWriter(self, rows, length)

    def save(self, path: str | Path) -> None:
        """Store the traces in a safetensors file at `path`."""
        save_tensors(path, "traces", vars(self), {})

    @classmethod
    def load(cls, path: str | Path) -> Traces:
        """The traces that `save` stored at `path`."""
        tensors, _ = load_tensors(path, "traces")
        return cls(**tensors)


def record(
    lm: LanguageModel, prompts: list[str], length: int, *, seed: int = 0, hidden: bool = False
) -> Traces:
    """Run the model once over each prompt, unmarked, and keep what it offered.

    Args:
        lm: The model.
        prompts: One for each text.
        length: Tokens in each text, and so in the longest episode that can be replayed.
        seed: Fixes the sampling.
        hidden: Keep the hidden states and the embeddings too. The paper's carrier, state and reward need them.
    """
    texts = generate(lm, prompts, new_tokens=length, stop_at_eos=False, keep_steps=True, seed=seed)
    steps = [kept(text.steps) for text in texts]
    width = None if hidden else 0  # as the end of a slice, None keeps every column
    return Traces(
        tokens=torch.tensor([text.tokens for text in texts]),
        candidates=torch.stack([step.candidates for step in steps]),
        probs=torch.stack([step.p for step in steps]),
        hidden=torch.stack([step.hidden[:, :width] for step in steps]),
        embeddings=lm.embeddings[:, :width].cpu(),
    )


class ReplayWriter(Writer):
    """A writer whose distributions and contexts come from traces, whatever it samples.

    Args:
        traces: The recorded texts.
        rows: Which of them each episode replays (B,).
        length: How many steps to replay.
    """

    def __init__(self, traces: Traces, rows: Tensor, length: int) -> None:
        super().__init__(random_seeds(len(rows)), length, end_tokens=[], keep_steps=True)
        self.traces = traces
        self.replayed: Tensor = rows
        self.advance()

    def advance(self) -> None:
        """Offer what the model offered at this step."""
        self.candidates = self.traces.candidates[:, self.step].index_select(0, self.replayed)
        self.probs = self.traces.probs[:, self.step].index_select(0, self.replayed)
        self.hidden = self.traces.hidden[:, self.step].index_select(0, self.replayed)

    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        """How a nudge (B, D) to the last hidden state moves the logits (B, K), which are linear in it.

        Any `layer` but None is refused: the blocks after it would need the model.
        """
        has_hidden = self.hidden.shape[1] > 0
        if layer is not None or not has_hidden:
            raise ValueError(
                "a replay can nudge only the last layer, and only in traces recorded with hidden=True"
            )
        return project(self.traces.embeddings, self.candidates, nudge)

    def context(self, width: int) -> Tensor:
        """The recorded text's last `width` tokens (B, width), so that contexts repeat as they really did."""
        return self.traces.tokens[:, self.step - width : self.step].index_select(0, self.replayed)
