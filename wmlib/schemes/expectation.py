"""What a model expected of a finished text, and the sum that sets each score against it.

A token that had no rival carries no mark, yet its score adds noise to a blind sum. So each step adds

    g(written) - sum_v p(v) g(v)

instead, which is 0 if the model was sure, and largest where the writer had a real choice.

Nothing that a model says depends on the key. So for any one text this is a sum of independent keyed values with
constant weights, and its p-value is valid however wrong the model is. A wrong model costs only power.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.progress import progress
from wmlib.models.causal import LanguageModel
from wmlib.placement.carriers import Carrier
from wmlib.placement.features import PAPER_LENGTH
from wmlib.placement.rereading import Weigher, reread
from wmlib.schemes.reading import Tested
from wmlib.stats import Null

EDIT_CHANCE = 3e-4  # a token that the model finds this unlikely is as likely to be an edit's as the writer's
PART = 2**12  # steps whose candidates are scored at a time, which bounds the memory that a long text takes


@dataclass(frozen=True)
class Expectation:
    """What a model offered before each token of one text."""

    tokens: Tensor  # (T,)
    candidates: Tensor  # (T, K) the likeliest tokens, likeliest first
    probs: Tensor  # (T, K) the model's distribution over them
    chances: Tensor  # (T,) its probability for the token that is there, among all tokens
    strengths: Tensor  # (T,) how strongly each token was likely marked

    def __getitem__(self, steps: slice | Tensor) -> Expectation:
        """The same for some of the `steps`."""
        return Expectation(*(field[steps] for field in vars(self).values()))

    @classmethod
    def joined(cls, texts: list[Expectation]) -> Expectation:
        """Several `texts`, or parts of one, laid end to end."""
        return cls(*(torch.cat(field) for field in zip(*(vars(text).values() for text in texts))))

    @classmethod
    def of(
        cls, lm: LanguageModel, tokens: Tensor, counted: Tensor | None = None, weigh: Weigher | None = None
    ) -> Expectation:
        """Run a model over one text. A long one is read in equal parts, each as if it stood alone.

        Args:
            lm: Any model with the writer's tokenizer.
            tokens: The text's ids (T,).
            counted: For `weigh`: True (T,) for each token whose score counts.
            weigh: Finds the placements again. With None, every token is taken to be marked alike.
        """
        if not len(tokens):
            return cls(tokens, tokens.view(0, 1), torch.zeros(0, 1), torch.zeros(0), torch.zeros(0))
        if counted is None:
            counted = torch.ones(len(tokens), dtype=torch.bool)
        room = lm.max_tokens - max(len(lm.opening) - 1, 0) if lm.max_tokens else PAPER_LENGTH
        count = math.ceil(len(tokens) / min(PAPER_LENGTH, room))
        parts = []
        pieces = zip(tokens.tensor_split(count), counted.tensor_split(count))
        for piece in progress(pieces, total=count, desc="rereading"):
            text = reread(lm, *piece)
            strengths = torch.ones_like(text.chances) if weigh is None else weigh(text)
            if strengths.shape != text.tokens.shape or not (strengths.isfinite() & (strengths >= 0)).all():
                raise ValueError("weigh must give each token one weight, which is finite and not negative")
            fields = text.tokens, text.candidates, text.probs, text.chances, strengths.float()
            parts.append(cls(*(field[0] for field in fields)))
        return cls.joined(parts)

    @property
    def own_probs(self) -> Tensor:
        """The probability (T,) of each token among its step's candidates, or 0 if it is not one of them."""
        return (self.probs * (self.candidates == self.tokens[:, None])).sum(1)

    def intact(self, context: int) -> Tensor:
        """About how likely (T,) each token is to follow the `context` tokens that it was written after.

        An edit leaves a token that the model did not expect, and spoils the scores of the `context` from there on.
        """
        follows = self.chances / (self.chances + EDIT_CHANCE)
        return F.pad(follows, (context, 0), value=1.0).unfold(0, context, 1)[1:].prod(1)

    def contrast(self) -> tuple[Tensor, Tensor]:
        """The tokens (T, 1 + K) in g(written) - sum p g, the written one first, and the factor on each."""
        is_written = self.candidates == self.tokens[:, None]
        tokens = torch.cat([self.tokens[:, None], self.candidates], 1)
        return tokens, torch.cat([1 - self.own_probs[:, None], -self.probs * ~is_written], 1)


class Terms(NamedTuple):
    """A text's statistic, sum w g, with a row for each step."""

    scores: NDArray  # (T, M) g
    weights: NDArray  # (T, M) w
    ids: NDArray  # (T, M) equal where two steps meet the very same keyed value
    counted: NDArray  # (T,) False for the steps that add nothing, whatever the model expected
    null: Null  # the law of one score in unmarked text

    @classmethod
    def of(cls, text: Expectation, carrier: Carrier, seeds: Tensor, counted: Tensor, context: int) -> Terms:
        """The terms of sum strength * intact * (g(written) - sum p g).

        Args:
            text: What a model expected.
            carrier: Scores the tokens.
            seeds: The seed of each step's context (T,).
            counted: True (T,) for the steps that count.
            context: How many tokens before a token key its score.
        """
        tokens, factors = text.contrast()
        factors = factors * (text.strengths * text.intact(context) * counted)[:, None]
        parts = map(carrier.independent_terms, seeds.split(PART), tokens.split(PART), factors.split(PART))
        scores, weights = (torch.cat(field) for field in zip(*parts))
        ids = keys.mix(seeds[:, None], tokens[:, : scores.shape[1]])
        return cls(
            scores.double().numpy(), weights.double().numpy(), ids.numpy(), counted.numpy(), carrier.null
        )

    @property
    def excess(self) -> NDArray:
        """What each step (T,) adds to the sum, over what it would by chance."""
        return (self.weights * (self.scores - self.null.mean)).sum(1)

    @property
    def variance(self) -> NDArray:
        """The variance (T,) of that in unmarked text."""
        return self.null.std**2 * np.square(self.weights).sum(1)

    def between(self, start: int, end: int) -> Terms:
        """The terms of the steps from `start` up to `end`."""
        steps = slice(start, end)
        return Terms(self.scores[steps], self.weights[steps], self.ids[steps], self.counted[steps], self.null)

    def test(self) -> Tested:
        """The sum's p-value, the number of steps in it, and its z."""
        used = self.weights != 0
        # A context that recurs brings the same keyed values again, so each gets the sum of its weights.
        _, firsts, owners = np.unique(self.ids[used], return_index=True, return_inverse=True)
        weights = np.bincount(owners, self.weights[used])
        p_value, z = self.null.weighted_test(self.scores[used][firsts], weights)
        return p_value, int(self.counted.sum()), z
