"""Where episodes come from: a live model, or a replay of its distributions at a fraction of the cost.

A replay keeps each step's distribution from one unmarked text, and draws fresh scores over it. It ignores
one thing, that a pushed token changes what the model offers next, so results are always measured live.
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
    def writer(self, episodes: int, length: int) -> Writer:
        """A writer for this many texts, picked at random, that keeps its steps."""


@dataclass(frozen=True)
class Live:
    """Episodes in which the model really continues these prompts."""

    lm: LanguageModel
    prompts: list[str] = field(repr=False)

    def writer(self, episodes: int, length: int) -> Writer:
        prompts = as_strings("prompts", self.prompts)
        picked = [prompts[i] for i in torch.randint(len(prompts), (episodes,))]
        sampling = Sampling(length, stop_at_eos=False, keep_steps=True)
        return LiveWriter(self.lm, encode_prompts(self.lm, picked, length), random_seeds(episodes), sampling)


@dataclass(frozen=True, repr=False)
class Traces:
    """What a model offered at each step of N unmarked texts."""

    tokens: Tensor  # (N, T) the tokens that were sampled, which supply the contexts
    candidates: Tensor  # (N, T, K)
    probs: Tensor  # (N, T, K)
    hidden: Tensor  # (N, T, D), with D = 0 unless hidden states were asked for
    embeddings: Tensor  # (V, D) the model's output embeddings, likewise

    def __repr__(self) -> str:
        texts, length = self.tokens.shape
        return f"Traces({texts} texts of {length} tokens, {checksum({'tokens': self.tokens})})"

    def __getitem__(self, texts: slice) -> Traces:
        return Traces(
            self.tokens[texts], self.candidates[texts], self.probs[texts], self.hidden[texts], self.embeddings
        )

    def writer(self, episodes: int, length: int) -> Writer:
        if length > self.tokens.shape[1]:
            raise ValueError(f"episodes of {length} tokens need longer traces than {self!r}")
        return ReplayWriter(self, torch.randint(len(self.tokens), (episodes,)), length)

    def save(self, path: str | Path) -> None:
        save_tensors(path, "traces", vars(self), {})

    @classmethod
    def load(cls, path: str | Path) -> Traces:
        return cls(**load_tensors(path, "traces")[0])


def record(
    lm: LanguageModel, prompts: list[str], length: int, *, seed: int = 0, hidden: bool = False
) -> Traces:
    """Run the model once over each prompt, unmarked, and keep what it offered."""
    texts = generate(lm, prompts, new_tokens=length, stop_at_eos=False, keep_steps=True, seed=seed)
    steps = [kept(text.steps) for text in texts]
    width = None if hidden else 0
    return Traces(
        torch.tensor([text.tokens for text in texts]),
        torch.stack([step.candidates for step in steps]),
        torch.stack([step.p for step in steps]),
        torch.stack([step.hidden[:, :width] for step in steps]),
        lm.embeddings[:, :width].cpu(),
    )


class ReplayWriter(Writer):
    """A writer whose distributions and contexts come from `rows` of the traces, whatever it samples."""

    def __init__(self, traces: Traces, rows: Tensor, length: int) -> None:
        super().__init__(random_seeds(len(rows)), length, end_tokens=[], keep_steps=True)
        self.traces, self.rows = traces, rows
        self.advance()

    def advance(self) -> None:
        self.candidates = self.traces.candidates[:, self.step].index_select(0, self.rows)
        self.probs = self.traces.probs[:, self.step].index_select(0, self.rows)
        self.hidden = self.traces.hidden[:, self.step].index_select(0, self.rows)

    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        if layer is not None or not self.hidden.shape[1]:
            raise ValueError(
                "a replay can nudge only the last layer, and only in traces recorded with hidden=True"
            )
        return project(self.traces.embeddings, self.candidates, nudge)

    def context(self, width: int) -> Tensor:
        return self.traces.tokens[:, self.step - width : self.step].index_select(0, self.rows)
