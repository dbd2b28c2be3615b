"""Rewards. Any function from an `Episode` to a reward for each step (B, T) is one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib.placement.features import LONG, surviving_share
from wmlib.placement.mdp import Episode
from wmlib.results import kept
from wmlib.writer import random_seeds

type Reward = Callable[[Episode], Tensor]


def perplexity_change(episode: Episode) -> Tensor:
    """The paper's Delta PPL (B, T), read as E_q[-ln p] - E_p[-ln p]. Unlike KL, it can be negative."""
    steps = kept(episode.steps)
    return torch.xlogy(steps.p - steps.q, steps.p.clamp_min(1e-38)).sum(-1)


def semantic_shift(episode: Episode, embeddings: Tensor) -> Tensor:
    """The paper's Delta Semantic (B, T), read as 1 - cos(E_q e, E_p e) for token embeddings e (V, D)."""
    steps, table = kept(episode.steps), embeddings.float().cpu()
    before, after = (
        F.embedding_bag(steps.candidates.flatten(0, 1), table, per_sample_weights=d.flatten(0, 1), mode="sum")
        for d in (steps.p, steps.q)
    )
    return 1 - F.cosine_similarity(before, after).view_as(episode.kl)


def confidence(p_value: Tensor, alpha: Tensor | float) -> Tensor:
    """Detection confidence, smooth in the p-value: 0 at p = 1, 1/2 at alpha, 3/4 at alpha squared."""
    return (1 - 0.5 ** (p_value.log() / torch.as_tensor(alpha).log())).float()


def at_end(delayed: Tensor, length: int) -> Tensor:
    """Pay each episode's `delayed` reward (B,) at the last of its steps."""
    return F.pad(delayed[:, None], (length - 1, 0))


def spread(delayed: Tensor, placed: Tensor, decay: float = 1.0) -> Tensor:
    """Share `delayed` (B,) among the marked steps (B, T) in proportion to their eligibility traces.

    A mark's trace fades by `decay` at each later step. An episode with no mark is paid at its end.
    """
    length = placed.shape[1]
    age = torch.arange(length - 1, -1, -1)
    shares = torch.where(placed > 0, age * math.log(max(decay, 1e-30)), -torch.inf).softmax(1)
    return torch.where(placed.any(1, keepdim=True), delayed[:, None] * shares, at_end(delayed, length))


@dataclass(frozen=True)
class DualReward:
    """The paper's reward: -0.6 Delta PPL - 0.4 Delta Semantic at once, 0.95 confidence - 0.3 density later."""

    embeddings: Tensor = field(repr=False)
    perplexity_weight: float = 0.6
    semantic_weight: float = 0.4
    detection_weight: float = 0.95  # the paper's gamma, which it also uses for the discount
    density_weight: float = 0.3
    trace_decay: float = 1.0
    delayed_scale: float = 1.0  # the paper gives no units: at 1, the summed costs dwarf the delayed part

    def immediate(self, episode: Episode) -> Tensor:
        semantic = self.semantic_weight * semantic_shift(episode, self.embeddings)
        return -self.perplexity_weight * perplexity_change(episode) - semantic

    def delayed(self, episode: Episode) -> Tensor:
        detection = self.detection_weight * confidence(episode.p_value, episode.goals.alpha)
        return self.delayed_scale * (detection - self.density_weight * episode.placed.mean(1))

    def __call__(self, episode: Episode) -> Tensor:
        return self.immediate(episode) + spread(self.delayed(episode), episode.placed, self.trace_decay)


def edited_scores(episode: Episode, edits: Tensor, draws: int) -> Tensor:
    """The scores (draws, B, T) after each token is replaced with probability `edits` (B,).

    An edit spoils its own score and those of the tokens whose context it is in. A spoiled score is one that
    knows nothing of the key.
    """
    carrier, context, shape = episode.carrier, episode.context, (draws, *episode.scores.shape)
    edited = (torch.rand(shape) < edits[:, None]).float()
    spoiled = F.max_pool1d(F.pad(edited, (context, 0)), context + 1, stride=1) > 0
    chance = carrier.score(carrier.draw(random_seeds(int(spoiled.sum())), torch.tensor(0)))
    return episode.scores.expand(shape).masked_scatter(spoiled, chance.float())


@dataclass(frozen=True)
class DetectionReward:
    """Detection after simulated edits, less KL / worth. A miss earns -1 and a detection 0.

    The detector reads the whole text. With a `window`, it also reads a random excerpt of that many tokens
    and, now and then, a text that ended before filling one. KL is then charged by the excerpt, and the longer
    the text, the more a miss of the whole costs.
    Each reading is scored as its last token is written.
    """

    window: int | None = None
    early_endings: float = 0.0  # the share of readings that are of a text cut short
    shortfall: float = (
        0.0  # a charge for each standard deviation by which a miss falls short, against giving up
    )
    draws: int = 8  # sets of simulated edits to average over

    def readings(self, episode: Episode, tokens: int) -> tuple[Tensor, Tensor]:
        """For the reading of up to `tokens` that ends at each step (B, T): its chance of a miss, and its charge."""

        def summed(values: Tensor) -> Tensor:
            sums = values.cumsum(-1)
            return sums - F.pad(sums, (tokens, 0))[..., :-tokens]

        surviving = surviving_share(episode.goals.edits, episode.context, tokens, self.window)
        scores = edited_scores(episode, 1 - surviving ** (1 / (episode.context + 1)), self.draws)
        count = summed(episode.counted.long())
        short = (episode.goals.thresholds.gather(1, count) - summed(scores * episode.counted)).clamp_min(0)
        missed = (short > 0).float().mean(0)
        spread_of_sum = episode.carrier.null.std * count.clamp_min(1).sqrt()
        return missed, missed + self.shortfall * short.mean(0) / spread_of_sum

    def __call__(self, episode: Episode) -> Tensor:
        length = episode.kl.shape[1]
        window = min(self.window or length, length)
        charge = at_end(self.readings(episode, length)[1][:, -1], length)
        if self.window:
            missed, excerpts = self.readings(episode, window)
            full = torch.arange(1, length + 1) >= window
            charge = (charge * min(length / window, LONG) ** 2 + excerpts * full / full.sum()) / 2
            charge = torch.lerp(charge, missed * ~full / window, self.early_endings)
        return -charge - episode.kl * (window / length) / episode.goals.worth[:, None]
