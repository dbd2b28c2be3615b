"""Placement as a Markov decision process: at each token, choose a strength. Strength 0 places no mark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count, check_number
from wmlib.keys import Key
from wmlib.placement.carriers import Carrier, evidence_id
from wmlib.results import Steps
from wmlib.stats import Null, thresholds
from wmlib.writer import Writer


@dataclass(frozen=True)
class Goal:
    """What a placement with feedback works towards. Training varies it, so that users can choose it later."""

    alpha: float = 0.001  # the detector's false-positive rate
    edits: float = 0.0  # the share of tokens that may be edited before the detector sees the text
    worth: float = 100.0  # the most nats that a detection is worth

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 0, 1, ends=False)
        check_number("edits", self.edits, 0, 0.9)
        check_number("worth", self.worth, 0, ends=False)


@dataclass(frozen=True)
class Goals:
    """One goal for each text of a batch, as tensors."""

    alpha: Tensor  # (B,)
    edits: Tensor  # (B,)
    worth: Tensor  # (B,)
    thresholds: Tensor  # (B, T + 1) the least significant total for each number of scored tokens

    @classmethod
    def of(cls, goals: Sequence[Goal], null: Null, length: int) -> Goals:
        alpha, edits, worth = torch.tensor([[g.alpha, g.edits, g.worth] for g in goals]).T
        bars = np.stack([thresholds(null, length, goal.alpha) for goal in goals])
        return cls(alpha, edits, worth, torch.from_numpy(bars).float())


@dataclass(frozen=True)
class State:
    """What a placement may look at. It is never shown this step's scores, unless the environment peeks."""

    step: int  # t, the number of tokens written
    length: int  # T, the number asked for
    probs: Tensor  # (B, K) the model's distribution
    hidden: Tensor  # (B, D) the model's last hidden state
    fresh: Tensor  # (B,) True if the context is complete and new to this text
    markable: Tensor  # (B,) False where the action will be ignored
    strengths: Tensor  # (B, t) the actions so far
    totals: Tensor  # (B, t + 1) the detector's sum after 0, 1, ..., t tokens
    counts: Tensor  # (B, t + 1) how many tokens are in each of those sums
    goals: Goals
    null: Null
    context: int  # tokens in a context
    memory: dict[str, Any]  # a placement's own notes, kept for one batch of episodes
    scores: Tensor | None = None  # (B, K) the candidates' scores, when peeking

    @property
    def entropy(self) -> Tensor:
        return torch.special.entr(self.probs).sum(-1)


type Placement = Callable[[State], Tensor | float]  # a strength in [0, 1] for each text (B,), or one for all


@dataclass(frozen=True)
class Episode:
    """A finished batch of episodes: all that a reward needs."""

    strengths: Tensor  # (B, T) 0 where no mark was placed
    kl: Tensor  # (B, T) nats spent at each step
    scores: Tensor  # (B, T) the score of each token written
    counted: Tensor  # (B, T) True where the detector counts that score
    goals: Goals
    carrier: Carrier
    context: int
    steps: Steps | None  # (B, T, ...) if the writer kept them

    @property
    def placed(self) -> Tensor:
        return (self.strengths > 0).float()

    @cached_property
    def p_value(self) -> Tensor:
        total, n = (self.scores * self.counted).sum(1), self.counted.sum(1)
        return torch.from_numpy(self.carrier.null.p_value(total.numpy(), n.numpy()))

    @property
    def detected(self) -> Tensor:
        return (self.p_value <= self.goals.alpha).float()


class Environment:
    """A batch of episodes over any writer, live or replayed: read `state`, call `step`, until `done`."""

    def __init__(
        self,
        writer: Writer,
        carrier: Carrier,
        key: Key,
        *,
        context: int = 2,
        goal: Goal | Sequence[Goal] = Goal(),  # noqa: B008 (it is frozen)
        peek: bool = False,
    ) -> None:
        check_count("context", context)
        self.writer, self.carrier, self.key, self.context, self.peek = writer, carrier, key, context, peek
        batch, length = writer.tokens.shape
        self.goals = Goals.of([goal] * batch if isinstance(goal, Goal) else goal, carrier.null, length)
        self.scores = torch.zeros(batch, length)
        self.totals = torch.zeros(batch, length + 1)
        self.counts = torch.zeros(batch, length + 1, dtype=torch.long)
        self._seeds = torch.zeros(batch, length, dtype=torch.long)
        self._evidence = torch.zeros(batch, length, dtype=torch.long)
        self._memory: dict[str, Any] = {}
        self.state = self._observe()

    @property
    def done(self) -> bool:
        return self.writer.done

    def _is_new(self, history: Tensor, t: int) -> Tensor:
        """Whether each row's entry at step t differs from all its earlier ones."""
        rows = history.numpy()
        return torch.from_numpy((rows[:, self.context : t] != rows[:, t, None]).all(1))

    def _observe(self) -> State:
        writer, t = self.writer, self.writer.step
        markable = writer.alive & (t >= self.context)
        if t >= self.context:
            self._seeds[:, t] = self.key.seeds(writer.context(self.context))
        self._g = self.carrier.draw(self._seeds[:, t, None], writer.candidates)
        fresh = markable & self._is_new(self._seeds, t)
        return State(
            step=t,
            length=writer.length,
            probs=writer.probs,
            hidden=writer.hidden,
            fresh=fresh,
            markable=fresh if self.carrier.once_per_context else markable,
            strengths=writer.strengths[:, :t],
            totals=self.totals[:, : t + 1],
            counts=self.counts[:, : t + 1],
            goals=self.goals,
            null=self.carrier.null,
            context=self.context,
            memory=self._memory,
            scores=self.carrier.score(self._g) if self.peek else None,
        )

    def step(self, strength: Tensor | float) -> None:
        """Write one token in each row, pushed this hard, and keep the detector's running sum."""
        writer, t, markable = self.writer, self.writer.step, self.state.markable
        strength = torch.as_tensor(strength, dtype=torch.float32).detach() * markable
        least, most = map(float, strength.aminmax())
        if strength.shape != markable.shape or not 0 <= least <= most <= 1:
            raise ValueError(f"at step {t}, the placement must give one strength from 0 to 1 for each text")
        seeds, g = self._seeds[:, t], self._g
        q = self.carrier.push(writer, seeds, g, strength[:, None]) if most else writer.probs
        choice = writer.write(q, strength)

        self.scores[:, t] = self.carrier.score(g[torch.arange(len(g)), choice])
        self._evidence[:, t] = evidence_id(self.carrier, seeds, writer.tokens[:, t])
        counted = markable & writer.alive & self._is_new(self._evidence, t)
        self.totals[:, t + 1] = self.totals[:, t] + self.scores[:, t] * counted
        self.counts[:, t + 1] = self.counts[:, t] + counted
        if not self.done:
            self.state = self._observe()

    @torch.no_grad()
    def run(self, placement: Placement) -> Episode:
        """Play to the end."""
        while not self.done:
            self.step(placement(self.state))
        writer, counted = self.writer, self.counts.diff() > 0
        return Episode(
            writer.strengths,
            writer.kl,
            self.scores,
            counted,
            self.goals,
            self.carrier,
            self.context,
            writer.steps(),
        )
