"""Training the two paraphrasers and their classifier: a divergence start, a first fit, then PPO for all three."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib._plumbing.checkpoints import Run
from wmlib._plumbing.storage import checksum
from wmlib.placement.ppo import clipped_loss
from wmlib.schemes.rewriting.edits import apply
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.paraphrasers import Styles
from wmlib.writer import Writer, kl_divergence, project, seeded


@dataclass(frozen=True)
class Cotraining:
    # Steps of the divergence start, of the classifier's fit, and of co-training.
    steps: tuple[int, int, int] = (30, 30, 440)
    sentences: int = 96  # in a batch
    samples: int = 2  # of each sentence: their mean reward is its baseline, so no critic is needed
    rate: float = 0.03
    divergence_weight: float = 1.0  # on Jensen-Shannon, in the first stage
    similarity_weight: float = 0.1  # on the edits' losses, against a reward from -1 to 1 for the bit
    kl_weight: float = 0.02  # towards the frozen model
    decay: float = 1e-5  # on the classifier, so that a word which training never meets ends with no score
    perturb: float = 0.0  # the share of a sentence's words deleted or replaced before the classifier reads it


class Offer(NamedTuple):
    """What the frozen model offered at N steps."""

    candidates: Tensor  # (N, K)
    p: Tensor  # (N, K)
    hidden: Tensor  # (N, D)


class Drafts(NamedTuple):
    """A batch of B sentences as written, and the N steps at which there was a choice."""

    tokens: list[Tensor]  # (B,) those that the classifier reads
    losses: Tensor  # (B,) of meaning
    rows: Tensor  # (N,) the sentence of each step
    choices: Tensor  # (N,)
    log_probs: Tensor  # (N,) of those choices, when they were made
    offer: Offer


def jensen_shannon(a: Tensor, b: Tensor) -> Tensor:
    """Between two distributions, over the last axis: 0 if they are equal, and ln 2 if they share nothing."""
    return (kl_divergence(a, (a + b) / 2) + kl_divergence(b, (a + b) / 2)) / 2


def read(paraphraser: Paraphraser, texts: list[str]) -> list[Tensor]:
    """The tokens of each text that the classifier reads."""
    return [
        paraphraser.steered(torch.tensor(ids, dtype=torch.long))
        for ids in paraphraser.tokenizer.encode(texts)
    ]


def law(styles: Styles, embeddings: Tensor, offer: Offer, bits: Tensor) -> Tensor:
    """The distribution (N, K) of the paraphraser of each step's bit (N,)."""
    shift = project(embeddings, offer.candidates, styles.nudge(offer.hidden, bits))
    return (offer.p.log() + shift + styles.bias[bits[:, None], offer.candidates]).softmax(-1)


@torch.no_grad()
def write(styles: Styles, paraphraser: Paraphraser, sentences: list[str], bits: Tensor) -> Drafts:
    """Rewrite each sentence in the style of its bit, and keep what PPO needs."""
    steps = []

    def steer(writer: Writer) -> None:
        rows = torch.tensor(writer.numbers)
        while not writer.done:
            offer = Offer(writer.candidates, writer.probs, writer.hidden)
            free = writer.alive & (writer.probs.amax(1) < 1)
            choices = writer.write(q := law(styles, paraphraser.lm.embeddings, offer, bits[rows]))
            steps.append(
                [part[free] for part in (rows, choices, q.gather(1, choices[:, None])[:, 0].log(), *offer)]
            )

    edits = paraphraser.drafts(sentences, steer)
    if not steps:
        raise ValueError("the paraphraser found nothing to reword in a whole batch: train on English prose")
    losses = [sum(edit.loss for edit in some) for some in edits]
    tokens = read(paraphraser, [*map(apply, sentences, edits)])
    rows, choices, log_probs, *offered = map(torch.cat, zip(*steps))
    return Drafts(tokens, torch.tensor(losses), rows, choices, log_probs, Offer(*offered))


def perturbed(sentences: list[Tensor], share: float) -> list[Tensor]:
    """Each sentence's tokens after some are deleted, and as many are replaced by tokens of the other sentences."""
    pool, draws = torch.cat(sentences), [torch.rand(len(tokens)) for tokens in sentences]
    swapped = (
        torch.where(d < share, pool[torch.randint(len(pool), t.shape)], t) for t, d in zip(sentences, draws)
    )
    return [tokens[draw >= share / 2] for tokens, draw in zip(swapped, draws)]


def paraphrasers_loss(drafts: Drafts, q: Tensor, margins: Tensor, settings: Cotraining) -> Tensor:
    """PPO's loss, given each step's distribution (N, K) and how far the classifier leans to each sentence's bit."""
    reward = (margins.detach().tanh() - settings.similarity_weight * drafts.losses).view(-1, settings.samples)
    advantage = (reward - reward.mean(1, keepdim=True)).flatten()
    log_probs = q.gather(1, drafts.choices[:, None])[:, 0].log()
    return clipped_loss(log_probs, drafts.log_probs, advantage[drafts.rows], clip=0.2)


def cotrain(
    paraphraser: Paraphraser,
    sentences: Sequence[str],
    settings: Cotraining = Cotraining(),  # noqa: B008 (it is frozen)
    *,
    seed: int = 0,
    checkpoint: str | Path | None = None,
) -> tuple[Styles, pd.DataFrame]:
    """Trained styles, and a row for each step. With no steps they are the untrained control."""
    paraphraser.read_ahead(sentences)
    with seeded(seed):
        styles = Styles(*(embeddings := paraphraser.lm.embeddings).shape)
    about = {"seed": seed, "steps": str(settings.steps), "data": checksum({}, repr((paraphraser, sentences)))}
    run = Run(styles, settings.rate, asdict(settings) | about, checkpoint)

    def step(done: int) -> dict[str, float]:
        stage = 1 + (done >= settings.steps[0]) + (done >= sum(settings.steps[:2]))
        picked = [sentences[i] for i in torch.randint(len(sentences), (settings.sentences,))]
        bits = torch.randint(2, (len(picked),)).repeat_interleave(settings.samples)
        drafts = write(styles, paraphraser, [one for one in picked for _ in range(settings.samples)], bits)
        margins = styles.classify(perturbed(drafts.tokens, settings.perturb)) * (2 * bits - 1)
        q, other = (
            law(styles, embeddings, drafts.offer, b[drafts.rows]).clamp_min(1e-12) for b in (bits, 1 - bits)
        )
        kl, apart = kl_divergence(q, drafts.offer.p).mean(), jensen_shannon(q, other).mean()
        if stage == 1:
            loss = 0.2 * kl - settings.divergence_weight * apart
        else:  # human sentences should lean neither way, or some keys would flag many of them
            lean = styles.classify(read(paraphraser, picked)).tanh().mean()
            loss = F.softplus(-margins).mean() + lean**2 + settings.decay * styles.scores.square().sum()
        if stage == 3:
            loss = loss + paraphrasers_loss(drafts, q, margins, settings) + settings.kl_weight * kl
        run.descend(loss)
        found = {
            "accuracy": (margins > 0).float(),
            "divergence": apart,
            "kl": kl,
            "loss of meaning": drafts.losses,
        }
        return {"stage": stage} | {name: value.mean().item() for name, value in found.items()}

    history = run.repeat(step, sum(settings.steps), seed)
    return styles.requires_grad_(False), history
