"""Training REMARK's encoder and extractor together, through Gumbel-Softmax word choices."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wmlib._plumbing.checkpoints import Run
from wmlib._plumbing.storage import checksum
from wmlib.schemes.rewriting.remark import BITS, Remark
from wmlib.schemes.rewriting.remark_blocks import Block
from wmlib.writer import seeded

CLEAN_WEIGHT = 0.7  # on reading a block as it was written
EDITED_WEIGHT = 0.3  # on reading it after some edits
POWER = (
    4  # of the mean over the bits' losses. Under a plain mean, training gives up a bit or two for the rest
)
COOLING = 0.7  # how far Gumbel-Softmax's temperature falls, from 1, over a run


@dataclass(frozen=True)
class RemarkTraining:
    """The settings of `train_remark`."""

    steps: int = 3000  # of the optimiser
    batch: int = 64  # blocks in each
    rate: float = 0.01  # the learning rate at the start. It falls to 0
    semantic_weight: float = 0.01  # on the lost prior of the chosen words, against the loss on a bit
    decay: float = 0.1  # so that a word which training never meets ends with no vector, and adds no noise
    edits: float = 0.1  # the share of words deleted or replaced, in a copy that the extractor must read too


def edited(vectors: Tensor, share: float) -> Tensor:
    """Blocks after some words are deleted, and as many are replaced by words from another block.

    Args:
        vectors: (B, S, D) those of the words that were written.
        share: The chance that a word is deleted or replaced.
    """
    draw = torch.rand(*vectors.shape[:2], 1)  # (B, S, 1)
    strangers = vectors.roll(1, 0).detach()
    replaced = torch.where(draw < share, strangers, vectors)
    return torch.where(draw < share / 2, 0, replaced)


def _bit_losses(logits: Tensor, bits: Tensor) -> Tensor:
    """The cross-entropy (BITS,) of each bit, as a mean over the batch."""
    return F.binary_cross_entropy_with_logits(logits, bits, reduction="none").mean(0)


def losses(network: Remark, vectors: Tensor, prior: Tensor, tau: float, edits: float) -> dict[str, Tensor]:
    """Write a fresh random message into each block of a batch, and read it back.

    Args:
        network: The encoder and the extractor.
        vectors: (B, S, K, D) those of the choices.
        prior: (B, S, K) their scores with no message.
        tau: Gumbel-Softmax's temperature.
        edits: The share of words that are `edited` before a second reading.

    Returns:
        Two losses: "message", which is (mean over bits of cross-entropy^4)^(1/4), and "semantic", the prior that a
        block is expected to lose. And two measures: the bits' "accuracy", and the words "changed" in a block.
    """
    bits = torch.randint(2, (len(prior), BITS)).float()
    scores = network.scores(vectors, prior, bits)  # (B, S, K)
    chosen = F.gumbel_softmax(scores, tau, hard=True)  # one word going forward, and a blend going back
    written = (chosen[..., None] * vectors).sum(2)  # (B, S, D)
    clean = network.extract(written)  # (B, BITS)
    attacked = network.extract(edited(written, edits))

    by_bit = CLEAN_WEIGHT * _bit_losses(clean, bits) + EDITED_WEIGHT * _bit_losses(attacked, bits)
    message = by_bit.norm(POWER) / BITS ** (1 / POWER)
    expected_prior = (scores.softmax(-1) * prior.nan_to_num(neginf=0)).sum((1, 2))  # (B,)
    is_right = (clean > 0) == bits
    is_changed = 1 - chosen[..., 0]  # (B, S)
    return {
        "message": message,
        "semantic": -expected_prior.mean(),
        "accuracy": is_right.float().mean(),
        "changed": is_changed.sum(1).mean(),
    }


def train_remark(
    blocks: Sequence[Block],
    vocabulary: int,
    settings: RemarkTraining = RemarkTraining(),  # noqa: B008 (it is frozen)
    *,
    seed: int = 0,
    checkpoint: str | Path | None = None,
) -> tuple[Remark, pd.DataFrame]:
    """Train an encoder and an extractor.

        loss = message + (the share of the run that is done) * (semantic_weight * semantic + decay * mean table^2)

    Args:
        blocks: Human text to train on.
        vocabulary: How many words are in the masked model's list.
        settings: With `steps=0` the result is the untrained control.
        seed: The same seed gives the same weights.
        checkpoint: A file to save the run in as it goes, and to resume from if it exists.

    Returns:
        The network, and a row of `losses` for each step.
    """
    words = pad_sequence([block.words for block in blocks], batch_first=True)  # (blocks, S, K)
    prior = pad_sequence([block.prior for block in blocks], batch_first=True, padding_value=-torch.inf)
    prior[..., 0] = 0  # a slot that is all padding still needs a choice
    with seeded(seed):
        network = Remark(vocabulary)
    about = {**asdict(settings), "seed": seed, "data": checksum({"": words})}
    run = Run(network, settings.rate, about, checkpoint)

    def step(done: int) -> dict[str, float]:
        share_done = done / settings.steps
        rows = torch.randint(len(words), (settings.batch,))
        tau = 1 - COOLING * share_done
        found = losses(network, network.vectors(words[rows]), prior[rows], tau, settings.edits)
        costs = settings.semantic_weight * found["semantic"] + settings.decay * network.table.square().mean()
        run.descend(found["message"] + share_done * costs)  # a code must form before it can pay
        return {name: value.item() for name, value in found.items()}

    history = run.repeat(step, settings.steps, seed)
    return network.requires_grad_(False), history
