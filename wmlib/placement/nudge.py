"""Training the hidden carrier's nudge for the steps that a placement marks, and for the cost that users see.

`learn_hidden` buys the most score for a nat of KL, at every step alike. But a random push moves probability, on
average, from likely tokens to the many unlikely ones, and that drift is what raises perplexity. A nudge that moves
common tokens more than rare ones drifts less. Gradient descent on a replay finds one.
"""

from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import load_tensors, save_tensors
from wmlib.keys import Key
from wmlib.placement.hidden import CODE_SIZE, Hidden, unit_rows
from wmlib.placement.mdp import Environment, Placement
from wmlib.placement.replay import ReplayWriter, Traces
from wmlib.writer import TINY_PROBABILITY, seeded, surprise_rise

# Perplexity alone could be lowered by making the text blander, so KL is charged too, at this rate.
KL_PRICE = 0.3
BATCH_SIZE = 256  # marked steps in each gradient step
CODES = 2  # drawn for each of them, and each is tried with both signs, which cancels most of the noise
STEP_SIZE = 0.03  # Adam's first, as a share of the projection's typical entry


class Marks(NamedTuple):
    """M steps that a placement marked."""

    candidates: Tensor  # (M, K)
    probs: Tensor  # (M, K)
    strengths: Tensor  # (M,)

    def sample(self, size: int) -> Marks:
        """So many of them, at random."""
        rows = torch.randint(len(self.strengths), (size,))
        return Marks(*(part[rows] for part in self))


class Effect(NamedTuple):
    """What a mark does, on average over steps and keys."""

    gain: Tensor  # the rise in the written token's score
    perplexity: Tensor  # the rise in its surprise, in nats
    kl: Tensor

    @property
    def cost(self) -> Tensor:
        """Both costs, as one number."""
        return self.perplexity + KL_PRICE * self.kl


def effect(projection: Tensor, marks: Marks, embeddings: Tensor, codebook: Tensor) -> Effect:
    """The effect of nudging the last hidden state by strength * A u, as a smooth function of A.

    Args:
        projection: A (D, 64).
        marks: Where, and how strongly.
        embeddings: The model's output embeddings (V, D).
        codebook: A unit row for each token (V, 64).
    """
    codes = torch.randn(len(marks.strengths), CODE_SIZE, CODES)
    codes = torch.cat([codes, -codes], -1)  # (M, 64, U)
    tokens, places = marks.candidates.unique(return_inverse=True)  # most candidates recur
    responses = F.embedding(places, embeddings[tokens] @ projection)  # (M, K, 64)
    shifts = marks.strengths[:, None, None] * (responses @ codes)  # (M, K, U) in the logits
    scores = codebook[marks.candidates] @ codes  # (M, K, U)

    p = marks.probs[:, None]  # (M, 1, K)
    log_p = p.clamp_min(TINY_PROBABILITY).log()
    log_q = (log_p + shifts.mT).log_softmax(-1)  # (M, U, K)
    q = log_q.exp()
    return Effect(
        gain=((q - p) * scores.mT).sum(-1).mean(),
        perplexity=surprise_rise(q, p).mean(),
        kl=(q * (log_q - log_p)).sum(-1).mean(),
    )


def marks_of(placement: Placement, carrier: Hidden, traces: Traces) -> Marks:
    """The steps that a `placement` marks in one replay of each of the `traces`, with this `carrier`."""
    texts, length = traces.tokens.shape
    writer = ReplayWriter(traces, torch.arange(texts), length)
    strengths = Environment(writer, carrier, Key("tuning the nudge")).run(placement).strengths
    placed = strengths > 0
    if not placed.any():
        raise ValueError("this placement marks no step of these traces, so there is nothing to tune for")
    return Marks(traces.candidates[placed], traces.probs[placed], strengths[placed])


def tune_nudge(
    carrier: Hidden, traces: Traces, placement: Placement, *, steps: int = 300, seed: int = 0
) -> Hidden:
    """The carrier, with its last layer's projection trained to give the most score for the least cost.

    The codebook stays as it is, so the same detector reads both.

    Args:
        carrier: Where to start, such as what `learn_hidden` gave.
        traces: A replay of the carrier's model, recorded with `hidden=True`.
        placement: Chooses the steps and the strengths to tune for.
        steps: Of gradient descent.
        seed: Fixes the steps and the codes that are drawn.
    """
    embeddings = traces.embeddings.float()
    codebook = unit_rows(carrier.codes)
    projection = carrier.projections[-1].float().clone()
    optimizer = torch.optim.Adam([projection], lr=STEP_SIZE * float(projection.std()))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with seeded(seed):
        marks = marks_of(placement, carrier, traces)
        before = effect(projection, marks.sample(8 * BATCH_SIZE), embeddings, codebook)
        projection.requires_grad_()
        for _ in progress(range(steps), desc="tuning the nudge"):
            now = effect(projection, marks.sample(BATCH_SIZE), embeddings, codebook)
            # Cost grows as the square of gain, so with the half, merely scaling A gains nothing at the start.
            loss = now.cost / before.cost / 2 - now.gain / before.gain
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        projection = projection.detach()
        after = effect(projection, marks.sample(8 * BATCH_SIZE), embeddings, codebook)
    return carrier.with_last(projection * (before.kl / after.kl).sqrt())  # a strength spends what it did


def save_nudge(carrier: Hidden, path: str | Path, **notes: Any) -> None:
    """Store what `tune_nudge` changed, which is a small part of a carrier.

    Args:
        carrier: The tuned carrier.
        path: The safetensors file to write.
        **notes: How it was tuned, as values that JSON can hold.
    """
    save_tensors(path, "nudge", {"projection": carrier.projections[-1].clone()}, {"notes": notes})


def load_nudge(carrier: Hidden, path: str | Path) -> Hidden:
    """The `carrier` that was tuned, with the nudge that `save_nudge` stored at `path`."""
    tensors, _ = load_tensors(path, "nudge")
    return carrier.with_last(tensors["projection"])
