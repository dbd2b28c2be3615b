"""Rewards: any function from an `Episode` to a reward for each step (B, T) is one.

`DualReward` is the paper's (section 3.1), for a blind detector; `credit.py` has it for an aware one.
`DetectionReward` is ours, and trains `light` and `robust`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib.placement.features import LONG, surviving_share
from wmlib.placement.mdp import Episode
from wmlib.results import kept
from wmlib.writer import random_seeds, surprise_rise

type Reward = Callable[[Episode], Tensor]


def perplexity_change(episode: Episode) -> Tensor:
    """The paper's Delta PPL (B, T), which it leaves undefined, read as E_q[-ln p] - E_p[-ln p].

    Unlike KL, it can be negative: a push towards likelier tokens lowers it.

    Args:
        episode: Episodes whose steps were kept.
    """
    steps = kept(episode.steps)
    return surprise_rise(steps.q, steps.p)


def semantic_shift(episode: Episode, embeddings: Tensor) -> Tensor:
    """The paper's Delta Semantic (B, T), which it leaves undefined, read as 1 - cos(E_q e, E_p e).

    Args:
        episode: Episodes whose steps were kept.
        embeddings: Each token's embedding e (V, D).
    """
    steps = kept(episode.steps)
    table = embeddings.float().cpu()
    candidates = steps.candidates.flatten(0, 1)  # (B T, K)

    def expected_embedding(probs: Tensor) -> Tensor:
        # A weighted sum of rows (B T, D), which never holds all (B T, K, D) of them in memory.
        return F.embedding_bag(candidates, table, per_sample_weights=probs.flatten(0, 1), mode="sum")

    similarity = F.cosine_similarity(expected_embedding(steps.p), expected_embedding(steps.q))
    return 1 - similarity.view_as(episode.kl)


def confidence(p_value: Tensor, alpha: Tensor | float) -> Tensor:
    """The paper's detection confidence, which it leaves undefined, read as 1 - 2^(-ln p / ln alpha).

    It is smooth in the p-value: 0 at p = 1, 1/2 at alpha, and 3/4 at alpha squared.

    Args:
        p_value: Each text's p-value (B,).
        alpha: The detector's false-positive rate: one for each text, or one for all.
    """
    evidence = p_value.log() / torch.as_tensor(alpha).log()  # 1 at the threshold
    return (1 - 0.5**evidence).float()


def at_end(delayed: Tensor, length: int) -> Tensor:
    """Rewards (B, T) that pay each episode at its last step, and nothing before.

    Args:
        delayed: What each episode earned (B,).
        length: T, its number of steps.

    >>> at_end(torch.tensor([5.0]), 3)
    tensor([[0., 0., 5.]])
    """
    return F.pad(delayed[:, None], (length - 1, 0))


def spread(delayed: Tensor, placed: Tensor, decay: float = 1.0) -> Tensor:
    """Rewards (B, T) that share each episode's pay among its marks, by their eligibility traces.

    A mark at step t gets a share proportional to decay^(T - 1 - t). The paper (section 3.1) names such traces,
    and gives no decay. An episode with no mark is paid at its end.

    Args:
        delayed: What each episode earned (B,).
        placed: 1 where a mark was placed, else 0 (B, T).
        decay: What remains of a mark's trace after each later step. 1 shares evenly.

    >>> spread(torch.tensor([6.0]), torch.tensor([[1.0, 0.0, 1.0]]))
    tensor([[3., 0., 3.]])
    """
    length = placed.shape[1]
    age = torch.arange(length - 1, -1, -1)  # (T,) steps until the end
    # In logarithms, since decay^age underflows in a long episode.
    log_traces = age * math.log(max(decay, 1e-30))
    shares = torch.where(placed > 0, log_traces, -torch.inf).softmax(1)  # (B, T)
    has_marks = placed.any(1, keepdim=True)
    return torch.where(has_marks, delayed[:, None] * shares, at_end(delayed, length))


@dataclass(frozen=True)
class DualReward:
    """The paper's reward (section 3.1): a cost in quality at each step, and a prize for detection at the end.

        r_immediate = -0.6 Delta PPL - 0.4 Delta Semantic
        r_delayed = 0.95 confidence - 0.3 density

    The delayed part is `spread` over the marked steps.
    """

    embeddings: Tensor = field(repr=False)  # (V, D) the model's, for Delta Semantic
    perplexity_weight: float = 0.6  # the paper's alpha
    semantic_weight: float = 0.4  # its beta
    detection_weight: float = 0.95  # its gamma, which it also uses for the discount
    density_weight: float = 0.3  # its zeta
    trace_decay: float = 1.0  # the `decay` of `spread`
    delayed_scale: float = 1.0  # the paper gives no units: at 1, the summed costs dwarf the delayed part

    def immediate(self, episode: Episode) -> Tensor:
        """r_immediate (B, T) at each step of `episode`."""
        perplexity_cost = self.perplexity_weight * perplexity_change(episode)
        semantic_cost = self.semantic_weight * semantic_shift(episode, self.embeddings)
        return -perplexity_cost - semantic_cost

    def delayed(self, episode: Episode) -> Tensor:
        """r_delayed (B,) for each text of `episode`, times `delayed_scale`."""
        return self._pay(confidence(episode.p_value, episode.goals.alpha), episode.placed.mean(1))

    def _pay(self, certainty: Tensor, density: Tensor | float) -> Tensor:
        """The delayed reward for so much of the detector's confidence, at so much density."""
        return self.delayed_scale * (self.detection_weight * certainty - self.density_weight * density)

    def __call__(self, episode: Episode) -> Tensor:
        """Both parts (B, T) at each step of `episode`."""
        return self.immediate(episode) + spread(self.delayed(episode), episode.placed, self.trace_decay)


def edited_scores(episode: Episode, edits: Tensor, draws: int) -> Tensor:
    """The scores (draws, B, T) that a detector would see after tokens are replaced at random.

    An edit spoils its own score and those of the tokens whose context it is in. A spoiled score is one that
    knows nothing of the key.

    Args:
        episode: The texts before the edits.
        edits: The chance that each token of a text is replaced (B,).
        draws: How many independent sets of edits to make.
    """
    carrier = episode.carrier
    context = episode.context
    shape = (draws, *episode.scores.shape)
    edited = (torch.rand(shape) < edits[:, None]).float()
    # A running maximum over each token and the `context` tokens before it.
    spoiled = F.max_pool1d(F.pad(edited, (context, 0)), context + 1, stride=1) > 0
    # Under a random seed, any token's score follows the null.
    unrelated_seeds = random_seeds(int(spoiled.sum()))
    by_chance = carrier.score(carrier.draw(unrelated_seeds, torch.tensor(0)))
    return episode.scores.expand(shape).masked_scatter(spoiled, by_chance.float())


def _moving_sum(values: Tensor, width: int) -> Tensor:
    """At each step of `values` (..., T), the sum of the last `width` of them, or of all if there are fewer."""
    sums = values.cumsum(-1)
    earlier_sums = F.pad(sums, (width, 0))[..., :-width]
    return sums - earlier_sums


@dataclass(frozen=True)
class DetectionReward:
    """Detection after simulated edits, less KL / worth: a miss earns -1, and a detection 0.

    The detector reads the whole text. With a `window`, it also reads a random excerpt of that many tokens
    and, now and then, a text that ended before filling one. KL is then charged by the excerpt, and the longer
    the text, the more a miss of the whole costs. Each reading is charged as its last token is written.
    """

    window: int | None = None  # tokens in an excerpt; None reads the whole text alone
    early_endings: float = 0.0  # the share of readings that are of a text cut short
    shortfall: float = 0.0  # charged for each standard deviation that a miss falls short, against giving up
    draws: int = 8  # sets of simulated edits to average over

    def readings(self, episode: Episode, tokens: int) -> tuple[Tensor, Tensor]:
        """How the reading that ends at each step fares after edits.

        Args:
            episode: The texts.
            tokens: The reading's length. One that ends sooner than that starts at the first token.

        Returns:
            Its chance of a miss (B, T), and its charge (B, T): that chance plus the charge for `shortfall`.
        """
        surviving = surviving_share(episode.goals.edits, episode.context, tokens, self.window)
        edits = 1 - surviving ** (1 / (episode.context + 1))  # the rate of edits that leaves that share
        scores = edited_scores(episode, edits, self.draws)

        count = _moving_sum(episode.counted.long(), tokens)  # (B, T)
        total = _moving_sum(scores * episode.counted, tokens)  # (draws, B, T)
        threshold = episode.goals.thresholds.gather(1, count)
        short_by = (threshold - total).clamp_min(0)
        missed = (short_by > 0).float().mean(0)  # (B, T)
        std_of_total = episode.carrier.null.std * count.clamp_min(1).sqrt()
        return missed, missed + self.shortfall * short_by.mean(0) / std_of_total

    def __call__(self, episode: Episode) -> Tensor:
        """The reward (B, T) at each step of `episode`."""
        length = episode.kl.shape[1]
        window = min(self.window or length, length)
        _, charges = self.readings(episode, length)
        charge = at_end(charges[:, -1], length)  # for the whole text
        if self.window:
            charge = self._with_excerpts(episode, charge, window)
        kl_cost = episode.kl * (window / length) / episode.goals.worth[:, None]
        return -charge - kl_cost

    def _with_excerpts(self, episode: Episode, whole_charge: Tensor, window: int) -> Tensor:
        """The whole text's charge (B, T), mixed with those for excerpts and for early endings."""
        length = episode.kl.shape[1]
        missed, charges = self.readings(episode, window)
        is_full = torch.arange(1, length + 1) >= window  # (T,) True where a whole excerpt ends
        excerpt_charge = charges * is_full / is_full.sum()  # each excerpt is as likely as any other
        early_charge = missed * ~is_full / window
        whole_weight = min(length / window, LONG) ** 2
        usual_charge = (whole_charge * whole_weight + excerpt_charge) / 2
        return torch.lerp(usual_charge, early_charge, self.early_endings)
