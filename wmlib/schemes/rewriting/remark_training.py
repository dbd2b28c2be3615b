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
from wmlib.schemes.rewriting.remark import BITS, Block, Remark
from wmlib.writer import seeded


@dataclass(frozen=True)
class RemarkTraining:
    steps: int = 3000
    batch: int = 64
    rate: float = 0.01
    semantic_weight: float = 0.01  # on the lost prior of the chosen words, against the loss on a bit
    decay: float = 0.1  # so that a word which training never meets ends with no vector, and adds no noise
    edits: float = (
        0.1  # the share of words deleted or replaced, in the copy that the extractor must also read
    )


def edited(vectors: Tensor, share: float) -> Tensor:
    """A block's word vectors (B, S, D) after some are deleted, and as many are replaced by words from elsewhere."""
    draw = torch.rand(*vectors.shape[:2], 1)
    return torch.where(draw < share / 2, 0, torch.where(draw < share, vectors.roll(1, 0).detach(), vectors))


def _bit_losses(logits: Tensor, bits: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, bits, reduction="none").mean(0)


def losses(network: Remark, vectors: Tensor, prior: Tensor, tau: float, edits: float) -> dict[str, Tensor]:
    """One batch, under fresh messages: choices with vectors (B, S, K, D) and priors (B, S, K).

    The message loss leans on the worst bits. Under a plain mean, training gives up a bit or two to serve the rest.
    """
    bits = torch.randint(2, (len(prior), BITS)).float()
    scores = network.scores(vectors, prior, bits)
    chosen = F.gumbel_softmax(scores, tau, hard=True)  # one word going forward, and a blend going back
    written = (chosen[..., None] * vectors).sum(2)
    clean, attacked = network.extract(written), network.extract(edited(written, edits))
    return {
        "message": (0.7 * _bit_losses(clean, bits) + 0.3 * _bit_losses(attacked, bits)).norm(4) / BITS**0.25,
        "semantic": -(scores.softmax(-1) * prior.nan_to_num(neginf=0)).sum((1, 2)).mean(),
        "accuracy": ((clean > 0) == bits).float().mean(),
        "changed": (1 - chosen[..., 0]).sum(1).mean(),
    }


def train_remark(
    blocks: Sequence[Block],
    vocabulary: int,
    settings: RemarkTraining = RemarkTraining(),  # noqa: B008 (it is frozen)
    *,
    seed: int = 0,
    checkpoint: str | Path | None = None,
) -> tuple[Remark, pd.DataFrame]:
    """A network for `vocabulary` words, and a row for each step. With `steps=0` it is the untrained control."""
    words = pad_sequence([block.words for block in blocks], batch_first=True)
    prior = pad_sequence([block.prior for block in blocks], batch_first=True, padding_value=-torch.inf)
    prior[..., 0] = 0
    with seeded(seed):
        network = Remark(vocabulary)
    run = Run(
        network, settings.rate, asdict(settings) | {"seed": seed, "data": checksum({"": words})}, checkpoint
    )

    def step(done: int) -> dict[str, float]:
        rows, along = torch.randint(len(words), (settings.batch,)), done / settings.steps
        found = losses(network, network.vectors(words[rows]), prior[rows], 1 - 0.7 * along, settings.edits)
        costs = settings.semantic_weight * found["semantic"] + settings.decay * network.table.square().mean()
        run.descend(found["message"] + along * costs)  # a code must form before it can pay
        return {name: value.item() for name, value in found.items()}

    history = run.repeat(step, settings.steps, seed)
    return network.requires_grad_(False), history
