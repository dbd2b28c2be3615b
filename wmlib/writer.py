"""A batch of texts being written, one token at a time. All sampling, marked or not, goes through here.

At each step a `Writer` offers p, the model's distribution over a few candidate tokens. It is handed back q,
the distribution to sample instead, and notes what the change cost. A watermark is a loop around it:

    while not writer.done:
        q = ...  # made from writer.probs, writer.candidates and the key
        writer.write(q)

The loop never meets the model, so it runs just as well on a recording of one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count
from wmlib.keys import mix, uniforms
from wmlib.results import Steps

__all__ = [
    "Writer",
    "entropy",
    "kl_divergence",
    "project",
    "random_seeds",
    "seed_or_fresh",
    "seeded",
    "surprise_rise",
]

LARGEST_SEED = 2**63 - 1  # the most that an int64 holds
TINY_PROBABILITY = 1e-38  # about the smallest normal float32
SUM_TOLERANCE = 1e-3  # how far from 1 rounding may leave the sum of a distribution


class Writer(ABC):
    """Offers the model's distribution `probs` over `candidates`, and samples whatever it is handed back.

    A subclass says where the offers come from, in `advance` and `logit_shift`, and makes the first offer in
    its `__init__`. Everything here is on the CPU, wherever the model is.

    Args:
        seeds: One sampling seed for each row (B,). They have nothing to do with the key.
        length: The most tokens to write in a row, T.
        end_tokens: The ids that end a row.
        keep_steps: Whether to keep each step's distributions, for `steps`.
    """

    # The offer for the step that is now due.
    candidates: Tensor  # (B, K) token ids, likeliest first
    probs: Tensor  # (B, K) after temperature and truncation; may hold zeros
    hidden: Tensor  # (B, D) the model's last hidden state

    replayed: Tensor | None = None  # (B,) in a replay, the recording that each row follows

    def __init__(self, seeds: Tensor, length: int, end_tokens: list[int], keep_steps: bool) -> None:
        rows = len(seeds)
        self.seeds = seeds
        self.length = length
        self.step = 0  # how many steps have been taken
        self.numbers = list(range(rows))  # which of the caller's prompts each row continues

        # What has been written. A row that has ended is still sampled, but nothing after its end counts.
        self.tokens = torch.zeros(rows, length, dtype=torch.long)  # (B, T)
        self.kl = torch.zeros(rows, length)  # (B, T) the nats spent at each step
        self.strengths = torch.zeros(rows, length)  # (B, T) how hard each step was marked
        self.alive = torch.ones(rows, dtype=torch.bool)  # (B,) False once a row has ended
        self.lengths = torch.zeros(rows, dtype=torch.long)  # (B,) tokens so far, less the end token

        self._end_tokens = torch.tensor(end_tokens, dtype=torch.long)
        self._step_seeds = mix(seeds[:, None], torch.arange(length))  # (B, T)
        self._keep_steps = keep_steps
        self._kept_steps: list[Steps] = []

    @property
    def going(self) -> int:
        """How many rows have not ended."""
        return int(self.alive.count_nonzero())

    @property
    def done(self) -> bool:
        """Whether every row has ended or is full."""
        return self.step == self.length or self.going == 0

    def context(self, width: int) -> Tensor:
        """The last tokens (B, width) of each row, from which to seed this step's scores.

        The prompt is never context, because a detector does not have it.

        Args:
            width: How many tokens, which must be no more than `step`.
        """
        return self.tokens[:, self.step - width : self.step]

    def write(self, q: Tensor, strength: Tensor | float = 0.0) -> Tensor:
        """Sample each row's next token from q, note its cost KL(q || p), and move to the next step.

        Args:
            q: A distribution (B, K) over `candidates`. `probs` itself leaves the step unmarked.
            strength: How hard the step was marked: one number, or (B,). It is only noted, in `strengths`.

        Returns:
            Each token's index (B,) among the K candidates.
        """
        self._check_distribution(q)
        choice = self.draw(q)  # (B, 1)
        token = self.candidates.gather(1, choice)[:, 0]  # (B,)
        self.tokens[:, self.step] = token

        # `alive` is a mask here. A row pays for the step that draws its end token, and for none after it.
        self.kl[:, self.step] = kl_divergence(q, self.probs) * self.alive
        self.strengths[:, self.step] = strength * self.alive
        self.alive = self.alive & ~torch.isin(token, self._end_tokens)
        self.lengths += self.alive

        if self._keep_steps:
            self._keep_step(q)
        self.step += 1
        self.settle()
        if not self.done:
            self.advance()
        return choice[:, 0]

    def draw(self, q: Tensor) -> Tensor:
        """Sample from q, by a race that candidate k wins with probability q_k.

            choice = argmax_k q_k / delay_k, where delay_k = -ln u_k is exponential with mean 1

        Each u_k depends on the row's seed, the step and the token alone. So two runs with one seed share
        their random numbers, however their prompts are batched and whichever of them is marked.

        Args:
            q: A distribution (B, K) over `candidates`.

        Returns:
            Each winner's index (B, 1) among the K candidates.
        """
        u = uniforms(self._step_seeds[:, self.step, None], self.candidates)  # (B, K)
        delays = -u.log()
        return (q / delays).argmax(-1, keepdim=True)

    def end_at(self, tokens: list[int]) -> None:
        """Let more tokens end a row.

        Args:
            tokens: Their ids.
        """
        self._end_tokens = torch.tensor([*self._end_tokens.tolist(), *tokens])

    def steps(self) -> Steps | None:
        """Every step so far (B, T, ...), or None if none was kept."""
        if not self._kept_steps:
            return None
        by_field = zip(*self._kept_steps)  # every step's candidates, then every step's p, and so on
        return Steps(*(torch.stack(field, dim=1) for field in by_field))

    @abstractmethod
    def advance(self) -> None:
        """Set `candidates`, `probs` and `hidden` for the step that is now due."""

    @abstractmethod
    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        """How ln `probs` (B, K) would move, up to a constant, if a hidden state were nudged at this step alone.

        Args:
            nudge: What to add (B, D) to the hidden state.
            layer: How many of the model's blocks come before the nudge. None is the last hidden state.
        """

    def settle(self) -> None:  # noqa: B027 (most writers have nothing to do)
        """Called after each token is written, so that a subclass may end rows by clearing them in `alive`."""

    def _check_distribution(self, q: Tensor) -> None:
        """Refuse a q from which `draw` would quietly sample nonsense."""
        worst_sum = (q.sum(-1) - 1).abs().max()
        is_distribution = q.min() >= 0 and worst_sum < SUM_TOLERANCE  # a NaN fails both
        if not is_distribution:
            raise ValueError(
                f"at step {self.step}, q is not a distribution: a row is NaN, negative or unnormalised"
            )

    def _keep_step(self, q: Tensor) -> None:
        """Keep this step's offer, with the token that the same random numbers would have drawn from p."""
        unmarked = self.candidates.gather(1, self.draw(self.probs))[:, 0]  # (B,)
        self._kept_steps.append(Steps(self.candidates, self.probs, q, unmarked, self.hidden))


def kl_divergence(q: Tensor, p: Tensor) -> Tensor:
    """How far q lies from p, in nats: the cost of marking one step.

        KL(q || p) = sum_k q_k ln(q_k / p_k)

    Args:
        q: The distribution (..., K) that is sampled.
        p: The model's own distribution (..., K).

    Returns:
        The divergences (...).
    """
    ratio = q / p.clamp_min(TINY_PROBABILITY)  # truncation leaves zeros in both, and 0 / 0 is NaN
    terms = torch.xlogy(q, ratio)  # q ln(ratio), or 0 where q is 0
    return terms.sum(-1).clamp_min(0)  # rounding may leave it just below 0


def entropy(p: Tensor) -> Tensor:
    """-sum p ln p (...), in nats, of distributions `p` (..., K)."""
    return torch.special.entr(p).sum(-1)


def surprise_rise(q: Tensor, p: Tensor) -> Tensor:
    """E_q[-ln p] - E_p[-ln p] (...): what sampling from q adds to a token's surprise, and so to ln perplexity.

    Args:
        q: The distribution (..., K) that is sampled.
        p: The model's own distribution (..., K).
    """
    return torch.xlogy(p - q, p.clamp_min(TINY_PROBABILITY)).sum(-1)


def project(embeddings: Tensor, candidates: Tensor, hidden: Tensor) -> Tensor:
    """The logits (B, K) that a last hidden state gives the candidates.

        logit_k = embeddings[candidate_k] . hidden

    This is linear, so the same function turns a nudge to that state into the shift in the logits.

    Args:
        embeddings: The model's output embeddings (V, D).
        candidates: Token ids (B, K).
        hidden: A last hidden state (B, D), or a nudge to one.
    """
    vectors = torch.nn.functional.embedding(candidates.to(embeddings.device), embeddings)  # (B, K, D)
    logits = vectors @ hidden.to(vectors)[..., None]  # (B, K, 1)
    return logits[..., 0].float().cpu()


@contextmanager
def seeded(seed: int | None, part: int = 0) -> Iterator[None]:
    """Within a `with` block, give torch's CPU generator a stream of its own, then restore the caller's.

    Args:
        seed: Picks the stream. None leaves the generator as it is.
        part: Picks one of that seed's many streams, such as one for each batch.
    """
    if seed is None:
        yield
        return
    stream = mix(torch.tensor(seed), torch.tensor(part))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream))
        yield


def random_seeds(*shape: int) -> Tensor:
    """Fresh 63-bit seeds, from torch's generator.

    Args:
        *shape: The shape of the result. Give none for a single seed.
    """
    return torch.randint(LARGEST_SEED, shape)


def seed_or_fresh(seed: int | None) -> int:
    """The caller's seed, checked, or else a new one.

    Args:
        seed: A whole number of up to 63 bits, or None for a new one.
    """
    if seed is None:
        seed = int(random_seeds())
    check_count("seed", seed, 0, LARGEST_SEED)
    return seed
