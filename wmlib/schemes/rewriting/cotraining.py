"""Training the two paraphrasers and their classifier, in three stages.

1. The divergence start pushes the two heads apart, which makes a code.
2. The classifier is fitted to that code.
3. All three train together: the classifier as before, and the heads by PPO, with its verdict as their reward.
"""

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

__all__ = ["Cotraining", "cotrain", "jensen_shannon", "law", "paraphrasers_loss", "write"]

START_KL_WEIGHT = 0.2  # towards the frozen model, in the first stage
CLIP = 0.2  # PPO's
LEAST_Q = 1e-12  # keeps the logarithm of a probability finite


@dataclass(frozen=True)
class Cotraining:
    """The settings of `cotrain`."""

    steps: tuple[int, int, int] = (30, 30, 440)  # in each stage
    sentences: int = 96  # in a batch
    samples: int = 2  # of each sentence: their mean reward is its baseline, so no critic is needed
    rate: float = 0.03  # the learning rate at the start. It falls to 0
    divergence_weight: float = 1.0  # on Jensen-Shannon, in the first stage
    similarity_weight: float = 0.1  # on the edits' losses, against a reward from -1 to 1 for the bit
    kl_weight: float = 0.02  # towards the frozen model, in the third stage
    decay: float = 1e-5  # on the classifier, so that a word which training never meets ends with no score
    perturb: float = 0.0  # the share of a sentence's words deleted or replaced before the classifier reads it

    def stage(self, done: int) -> int:
        """The stage, from 1 to 3, that a run is in when `done` steps are behind it."""
        start, fit, _ = self.steps
        if done < start:
            return 1
        if done < start + fit:
            return 2
        return 3


class Offer(NamedTuple):
    """What the frozen model offered at N steps."""

    candidates: Tensor  # (N, K) token ids
    p: Tensor  # (N, K) its distribution over them
    hidden: Tensor  # (N, D) its last hidden state


class Drafts(NamedTuple):
    """A batch of B sentences as written, and the N steps at which there was a choice."""

    tokens: list[Tensor]  # (B,) those that the classifier reads
    losses: Tensor  # (B,) of meaning
    rows: Tensor  # (N,) the sentence of each step
    choices: Tensor  # (N,) the candidate that was written, among the K
    log_probs: Tensor  # (N,) of those choices, when they were made
    offer: Offer  # what there was to choose from


def jensen_shannon(a: Tensor, b: Tensor) -> Tensor:
    """(KL(a || m) + KL(b || m)) / 2 for m = (a + b) / 2: 0 if they are equal, and ln 2 if they share nothing.

    Args:
        a: (..., K) distributions over the last axis.
        b: (..., K) others.
    """
    return (kl_divergence(a, (a + b) / 2) + kl_divergence(b, (a + b) / 2)) / 2


def read(paraphraser: Paraphraser, texts: list[str]) -> list[Tensor]:
    """The tokens that the classifier reads in each of these `texts`: those that the `paraphraser` steers."""
    encoded = paraphraser.tokenizer.encode(texts)
    return [paraphraser.steered(torch.tensor(ids, dtype=torch.long)) for ids in encoded]


def law(styles: Styles, embeddings: Tensor, offer: Offer, bits: Tensor) -> Tensor:
    """A head's distribution q (N, K) at each step: q(v) is proportional to p(v) exp(e_v . nudge + bias_v).

    Args:
        styles: The two heads.
        embeddings: (V, D) the frozen model's output layer, whose rows are the e_v.
        offer: What that model offered at N steps.
        bits: (N,) the head for each step, 0 or 1.
    """
    shift = project(embeddings, offer.candidates, styles.nudge(offer.hidden, bits))
    return (offer.p.log() + shift + styles.bias[bits[:, None], offer.candidates]).softmax(-1)


def _log_probs(q: Tensor, choices: Tensor) -> Tensor:
    """ln q (N,) of each step's choice (N,), from its distribution (N, K)."""
    return q.gather(1, choices[:, None])[:, 0].log()


@torch.no_grad()
def write(styles: Styles, paraphraser: Paraphraser, sentences: list[str], bits: Tensor) -> Drafts:
    """Rewrite each sentence in the style of its bit, and keep what PPO needs.

    Args:
        styles: The two heads.
        paraphraser: The frozen model under them.
        sentences: B originals.
        bits: (B,) the style for each, 0 or 1.
    """
    steps = []

    def steer(writer: Writer) -> None:
        rows = torch.tensor(writer.numbers)
        while not writer.done:
            offer = Offer(writer.candidates, writer.probs, writer.hidden)
            has_choice = writer.alive & (writer.probs.amax(1) < 1)
            q = law(styles, paraphraser.lm.embeddings, offer, bits[rows])
            choices = writer.write(q)
            columns = (rows, choices, _log_probs(q, choices), *offer)
            steps.append([column[has_choice] for column in columns])

    drafts = paraphraser.drafts(sentences, steer)
    if not steps:
        raise ValueError("the paraphraser found nothing to reword in a whole batch: train on English prose")
    tokens = read(paraphraser, [apply(sentence, edits) for sentence, edits in zip(sentences, drafts)])
    losses = torch.tensor([sum(edit.loss for edit in edits) for edits in drafts], dtype=torch.float32)
    rows, choices, log_probs, candidates, p, hidden = (torch.cat(column) for column in zip(*steps))
    return Drafts(tokens, losses, rows, choices, log_probs, Offer(candidates, p, hidden))


def perturbed(sentences: list[Tensor], share: float) -> list[Tensor]:
    """Sentences after some tokens are deleted, and as many are replaced by tokens from anywhere in the batch.

    Args:
        sentences: The tokens of each.
        share: The chance that a token is deleted or replaced.
    """
    pool = torch.cat(sentences)
    draws = [torch.rand(len(tokens)) for tokens in sentences]
    damaged = []
    for tokens, draw in zip(sentences, draws):
        strangers = pool[torch.randint(len(pool), tokens.shape)]
        replaced = torch.where(draw < share, strangers, tokens)
        damaged.append(replaced[draw >= share / 2])
    return damaged


def classifier_loss(styles: Styles, margins: Tensor, human: list[Tensor], settings: Cotraining) -> Tensor:
    """The cross-entropy on the drafts, plus (mean tanh(log-odds) of human sentences)^2, plus the decay.

    Args:
        styles: Holds the classifier.
        margins: (B,) its log-odds for each draft's own bit.
        human: The tokens of unmarked sentences. They should lean neither way, or some keys would flag many.
        settings: Gives the `decay`.
    """
    lean = styles.classify(human).tanh().mean()
    return F.softplus(-margins).mean() + lean**2 + settings.decay * styles.scores.square().sum()


def paraphrasers_loss(drafts: Drafts, q: Tensor, margins: Tensor, settings: Cotraining) -> Tensor:
    """PPO's clipped loss, for reward = tanh(margin) - similarity_weight * loss of meaning.

    Every step of a draft has one advantage: its reward, less the mean reward of the drafts of the same sentence.

    Args:
        drafts: B drafts, with the `samples` of each sentence side by side.
        q: (N, K) the heads' distribution now, at each of their steps.
        margins: (B,) the classifier's log-odds for each draft's own bit.
        settings: Gives the weight, and the number of `samples`.
    """
    rewards = margins.detach().tanh() - settings.similarity_weight * drafts.losses
    by_sentence = rewards.view(-1, settings.samples)  # (sentences, samples)
    advantages = (by_sentence - by_sentence.mean(1, keepdim=True)).flatten()  # (B,)
    return clipped_loss(_log_probs(q, drafts.choices), drafts.log_probs, advantages[drafts.rows], clip=CLIP)


def _play(
    styles: Styles, paraphraser: Paraphraser, sentences: list[str], stage: int, settings: Cotraining
) -> tuple[Tensor, dict[str, float]]:
    """Write a random bit into each sentence, and read it back. Returns the stage's loss, and figures to log."""
    bits = torch.randint(2, (len(sentences),)).repeat_interleave(settings.samples)  # (B,)
    repeated = [sentence for sentence in sentences for _ in range(settings.samples)]
    drafts = write(styles, paraphraser, repeated, bits)
    margins = styles.classify(perturbed(drafts.tokens, settings.perturb)) * (2 * bits - 1)

    embeddings = paraphraser.lm.embeddings
    heads = bits[drafts.rows]  # (N,)
    q = law(styles, embeddings, drafts.offer, heads).clamp_min(LEAST_Q)
    other_q = law(styles, embeddings, drafts.offer, 1 - heads).clamp_min(LEAST_Q)
    kl = kl_divergence(q, drafts.offer.p).mean()
    divergence = jensen_shannon(q, other_q).mean()

    if stage == 1:
        loss = START_KL_WEIGHT * kl - settings.divergence_weight * divergence
    else:
        loss = classifier_loss(styles, margins, read(paraphraser, sentences), settings)
    if stage == 3:
        loss = loss + paraphrasers_loss(drafts, q, margins, settings) + settings.kl_weight * kl
    return loss, {
        "stage": stage,
        "accuracy": (margins > 0).float().mean().item(),
        "divergence": divergence.item(),
        "kl": kl.item(),
        "loss of meaning": drafts.losses.mean().item(),
    }


def cotrain(
    paraphraser: Paraphraser,
    sentences: Sequence[str],
    settings: Cotraining = Cotraining(),  # noqa: B008 (it is frozen)
    *,
    seed: int = 0,
    checkpoint: str | Path | None = None,
) -> tuple[Styles, pd.DataFrame]:
    """Train two heads for a paraphraser, and the classifier that tells them apart.

    Args:
        paraphraser: The model, which stays frozen.
        sentences: Human text to train on, as passages.
        settings: With no `steps` the result is the untrained control.
        seed: The same seed gives the same weights.
        checkpoint: A file to save the run in as it goes, and to resume from if it exists.

    Returns:
        The styles, and a row for each step.
    """
    paraphraser.read_ahead(sentences)
    with seeded(seed):
        styles = Styles(*paraphraser.lm.embeddings.shape)
    about = asdict(settings)
    about["steps"] = str(settings.steps)  # a tuple would come back from the checkpoint as a list
    about["seed"] = seed
    about["data"] = checksum({}, repr((paraphraser, sentences)))
    run = Run(styles, settings.rate, about, checkpoint)

    def step(done: int) -> dict[str, float]:
        picked = [sentences[i] for i in torch.randint(len(sentences), (settings.sentences,))]
        loss, figures = _play(styles, paraphraser, picked, settings.stage(done), settings)
        run.descend(loss)
        return figures

    history = run.repeat(step, sum(settings.steps), seed)
    return styles.requires_grad_(False), history
