"""Placement as a Markov decision process: at each token, choose a strength.

The paper's action (section 3.1) is a pair: whether to place a mark, and its strength. Here it is one number,
and strength 0 places no mark. A `Placement` turns a `State` into that number, an `Environment` writes the
token, and a reward reads the finished `Episode`.
"""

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
from wmlib.writer import Writer, entropy


@dataclass(frozen=True)
class Goal:
    """What a placement with feedback works towards.

    Training varies it, so that users can choose it later.
    """

    alpha: float = 0.001  # the detector's false-positive rate
    edits: float = 0.0  # the share of tokens that may be edited before the detector sees the text
    worth: float = 100.0  # the most nats that a detection is worth

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 0, 1, ends=False)
        check_number("edits", self.edits, 0, 0.9)
        check_number("worth", self.worth, 0, ends=False)


@dataclass(frozen=True)
class Goals:
    """One `Goal` for each text of a batch, as tensors."""

    alpha: Tensor  # (B,) each text's `Goal.alpha`
    edits: Tensor  # (B,) its `Goal.edits`
    worth: Tensor  # (B,) its `Goal.worth`
    thresholds: Tensor  # (B, T + 1) the least significant total for each number of scored tokens

    @classmethod
    def of(cls, goals: Sequence[Goal], null: Null, length: int) -> Goals:
        """Stack the goals, and find the thresholds that go with them.

        Args:
            goals: One for each text.
            null: The law of a token's score in unmarked text.
            length: T, the most tokens that can be scored.
        """
        alpha, edits, worth = torch.tensor([[goal.alpha, goal.edits, goal.worth] for goal in goals]).T
        least_totals = np.stack([thresholds(null, length, goal.alpha) for goal in goals])
        return cls(alpha, edits, worth, torch.from_numpy(least_totals).float())


@dataclass(frozen=True)
class State:
    """What a placement may look at before step t.

    It is never shown this step's scores, unless the environment peeks.
    """

    step: int  # t, the number of tokens written
    length: int  # T, the number asked for
    probs: Tensor  # (B, K) the model's distribution
    hidden: Tensor  # (B, D) the model's last hidden state
    fresh: Tensor  # (B,) True if the context is complete and new to this text
    markable: Tensor  # (B,) False where the action will be ignored
    strengths: Tensor  # (B, t) the actions so far
    totals: Tensor  # (B, t + 1) the detector's sum after 0, 1, ..., t tokens
    counts: Tensor  # (B, t + 1) how many tokens are in each of those sums
    goals: Goals  # what each text works towards
    null: Null  # the law of a token's score in unmarked text
    context: int  # tokens in a context
    memory: dict[str, Any]  # a placement's own notes, kept for one batch of episodes
    scores: Tensor | None = None  # (B, K) the candidates' scores, when peeking
    before: Tensor | None = None  # (B, context) the tokens that key this step, once there are so many

    @property
    def entropy(self) -> Tensor:
        """The entropy -sum p ln p of the model's distribution (B,), in nats."""
        return entropy(self.probs)


type Placement = Callable[[State], Tensor | float]  # a strength in [0, 1] for each text (B,), or one for all


@dataclass(frozen=True)
class Episode:
    """A finished batch of episodes: all that a reward needs."""

    strengths: Tensor  # (B, T) 0 where no mark was placed
    kl: Tensor  # (B, T) nats spent at each step
    scores: Tensor  # (B, T) the score of each token written
    counted: Tensor  # (B, T) True where the detector counts that score
    goals: Goals  # what each text worked towards
    carrier: Carrier  # what pushed the tokens, and scored them
    context: int  # tokens in a context
    steps: Steps | None  # (B, T, ...) if the writer kept them
    replayed: Tensor | None = None  # (B,) in a replay, which trace each episode followed

    @property
    def placed(self) -> Tensor:
        """The paper's w (B, T): 1 where a mark was placed, else 0."""
        return (self.strengths > 0).float()

    @cached_property
    def p_value(self) -> Tensor:
        """The chance (B,) that the counted scores would sum to this much or more without the key.

        This is the blind test, which sums the scores of marked and unmarked tokens alike.
        """
        total = (self.scores * self.counted).sum(1)
        count = self.counted.sum(1)
        return torch.from_numpy(self.carrier.null.p_value(total.numpy(), count.numpy()))

    @property
    def detected(self) -> Tensor:
        """1 for each text (B,) whose p-value is at most its goal's alpha, else 0."""
        return (self.p_value <= self.goals.alpha).float()


class Environment:
    """A batch of episodes over any writer, live or replayed: read `state`, call `step`, until `done`.

    It scores each token as it is written, just as the detector will, so that a placement can have feedback.

    Args:
        writer: Offers the model's distributions, and samples the tokens. It must not have written any yet.
        carrier: Pushes a token, and scores it.
        key: The secret behind the scores.
        context: How many of the tokens before a token seed its score.
        goal: What the placement works towards: one for all texts, or one for each.
        peek: Show the candidates' scores in the state, which biases even an unbiased carrier.
    """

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
        self.writer = writer
        self.carrier = carrier
        self.key = key
        self.context = context
        self.peek = peek

        batch, length = writer.tokens.shape
        goals = [goal] * batch if isinstance(goal, Goal) else goal
        self.goals = Goals.of(goals, carrier.null, length)
        self.scores = torch.zeros(batch, length)
        self.totals = torch.zeros(batch, length + 1)
        self.counts = torch.zeros(batch, length + 1, dtype=torch.long)
        self._seeds = torch.zeros(batch, length, dtype=torch.long)  # of each step's context
        self._evidence = torch.zeros(batch, length, dtype=torch.long)  # each token's `evidence_id`
        self._g: Tensor  # (B, K, ...) the keyed values of this step's candidates, which `_observe` draws
        self._memory: dict[str, Any] = {}
        self.state = self._observe()

    @property
    def done(self) -> bool:
        """Whether every text has ended."""
        return self.writer.done

    def step(self, strength: Tensor | float) -> None:
        """Write one token in each text, add it to the detector's running sum, and move `state` on.

        Args:
            strength: How hard to push, from 0 to 1: one for each text (B,), or one for all.
                It is taken as 0 where `state.markable` is False.
        """
        writer = self.writer
        t = writer.step
        markable = self.state.markable
        strength = torch.as_tensor(strength, dtype=torch.float32).detach() * markable
        weakest, strongest = strength.aminmax()
        if strength.shape != markable.shape or not 0 <= float(weakest) <= float(strongest) <= 1:
            raise ValueError(f"at step {t}, the placement must give one strength from 0 to 1 for each text")

        seeds = self._seeds[:, t]
        q = writer.probs
        if float(strongest) > 0:  # a push can cost a second pass through the model
            q = self.carrier.push(writer, seeds, self._g, strength[:, None])
        choice = writer.write(q, strength)  # (B,) an index among the K candidates

        chosen_g = self._g[torch.arange(len(choice)), choice]
        self.scores[:, t] = self.carrier.score(chosen_g)
        self._evidence[:, t] = evidence_id(self.carrier, seeds, writer.tokens[:, t])
        # A text that has just ended is no longer alive: its end token never reaches the detector.
        counted = markable & writer.alive & self._is_new(self._evidence, t)
        self.totals[:, t + 1] = self.totals[:, t] + self.scores[:, t] * counted
        self.counts[:, t + 1] = self.counts[:, t] + counted
        if not self.done:
            self.state = self._observe()

    @torch.no_grad()
    def run(self, placement: Placement) -> Episode:
        """Play to the end.

        Args:
            placement: Chooses the strengths at each step.
        """
        while not self.done:
            self.step(placement(self.state))
        return Episode(
            strengths=self.writer.strengths,
            kl=self.writer.kl,
            scores=self.scores,
            counted=self.counts.diff() > 0,
            goals=self.goals,
            carrier=self.carrier,
            context=self.context,
            steps=self.writer.steps(),
            replayed=self.writer.replayed,
        )

    def _observe(self) -> State:
        """Draw the candidates' keyed values for the step that is due, and describe that step without them."""
        writer = self.writer
        t = writer.step
        has_context = t >= self.context
        before = writer.context(self.context) if has_context else None
        if before is not None:
            self._seeds[:, t] = self.key.seeds(before)
        self._g = self.carrier.draw(self._seeds[:, t, None], writer.candidates)  # (B, K, ...)
        scorable = writer.alive & has_context
        fresh = scorable & self._is_new(self._seeds, t)
        return State(
            step=t,
            length=writer.length,
            probs=writer.probs,
            hidden=writer.hidden,
            fresh=fresh,
            markable=fresh if self.carrier.once_per_context else scorable,
            strengths=writer.strengths[:, :t],
            totals=self.totals[:, : t + 1],
            counts=self.counts[:, : t + 1],
            goals=self.goals,
            null=self.carrier.null,
            context=self.context,
            memory=self._memory,
            scores=self.carrier.score(self._g) if self.peek else None,
            before=before,
        )

    def _is_new(self, history: Tensor, t: int) -> Tensor:
        """Whether each row of `history` (B, T) differs at step t from all earlier steps that had a context."""
        rows = history.numpy()  # this runs twice a token, and NumPy is quicker on arrays so small
        earlier = rows[:, self.context : t]
        return torch.from_numpy((earlier != rows[:, t, None]).all(1))
