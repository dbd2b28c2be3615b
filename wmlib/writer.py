"""A batch of texts being written, one token at a time. All sampling, marked or not, goes through here."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from wmlib._plumbing.checks import check_count
from wmlib.keys import mix, uniforms
from wmlib.results import Steps


@contextmanager
def seeded(seed: int | None, part: int = 0) -> Iterator[None]:
    """Give torch's CPU generator its own stream for this seed and part, and restore the caller's afterwards."""
    if seed is None:
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(mix(torch.tensor(seed), torch.tensor(part))))
        yield


def random_seeds(*shape: int) -> Tensor:
    """Fresh 63-bit seeds, from torch's generator."""
    return torch.randint(2**63 - 1, shape)


def seed_or_fresh(seed: int | None) -> int:
    """The caller's seed, checked, or a new one for None."""
    seed = int(random_seeds()) if seed is None else seed
    check_count("seed", seed, 0, 2**63 - 1)
    return seed


def kl_divergence(q: Tensor, p: Tensor) -> Tensor:
    """KL(q || p) in nats, over the last axis."""
    return torch.xlogy(q, q / p.clamp_min(1e-38)).sum(-1).clamp_min(0)


def project(embeddings: Tensor, candidates: Tensor, hidden: Tensor) -> Tensor:
    """The logits (B, K) that a last hidden state (B, D) gives the candidates."""
    rows = torch.nn.functional.embedding(candidates.to(embeddings.device), embeddings)  # (B, K, D)
    return (rows @ hidden.to(rows)[..., None])[..., 0].float().cpu()


class Writer(ABC):
    """Offers the model's distribution `probs` over `candidates`, and samples whatever it is handed back.

    A watermark is a loop around it: `while not writer.done: writer.write(q)`, with q made from `probs`.
    Everything here is on the CPU, wherever the model is.
    """

    candidates: Tensor  # (B, K) token ids, likeliest first
    probs: Tensor  # (B, K) after temperature and truncation; may hold zeros
    hidden: Tensor  # (B, D) the model's last hidden state

    def __init__(self, seeds: Tensor, length: int, end_tokens: list[int], keep_steps: bool) -> None:
        self.seeds, self.length, self.step = seeds, length, 0
        self.numbers = list(range(len(seeds)))  # which of the caller's prompts each row continues
        self.tokens = torch.zeros(len(seeds), length, dtype=torch.long)
        self.kl = torch.zeros(len(seeds), length)
        self.strengths = torch.zeros(len(seeds), length)
        self.alive = torch.ones(len(seeds), dtype=torch.bool)  # False once a row has ended
        self.lengths = torch.zeros(len(seeds), dtype=torch.long)  # tokens so far, less the end token
        self._end_tokens = torch.tensor(end_tokens, dtype=torch.long)
        self._step_seeds = mix(seeds[:, None], torch.arange(length))  # (B, T)
        self._kept: list[Steps] | None = [] if keep_steps else None

    @abstractmethod
    def advance(self) -> None:
        """Set `candidates`, `probs` and `hidden` for the step that is now due."""

    @abstractmethod
    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        """How ln `probs` (B, K) would move, up to a constant, if `nudge` (B, D) joined a hidden state.

        The nudge is added to the output of block `layer`, or to the last hidden state for None. It lasts for
        this step alone.
        """

    def settle(self) -> None:  # noqa: B027 (most writers have nothing to do)
        """Called after each token is written. It may end rows, by clearing them in `alive`."""

    def end_at(self, tokens: list[int]) -> None:
        """Let these tokens end a row too."""
        self._end_tokens = torch.tensor([*self._end_tokens.tolist(), *tokens])

    @property
    def going(self) -> int:
        """How many rows have not ended."""
        return int(self.alive.count_nonzero())

    @property
    def done(self) -> bool:
        return self.step == self.length or not self.going

    def context(self, width: int) -> Tensor:
        """The last `width` tokens (B, width). The prompt is never context: a detector does not have it."""
        return self.tokens[:, self.step - width : self.step]

    def draw(self, q: Tensor) -> Tensor:
        """A sample (B, 1) from q (B, K), as an index among the K.

        It is a race between the candidates, with noise that depends on seed, step and token alone.
        So two runs with one seed share their random numbers, however their prompts are batched.
        """
        delays = -uniforms(self._step_seeds[:, self.step, None], self.candidates).log()
        return (q / delays).argmax(-1, keepdim=True)

    def write(self, q: Tensor, strength: Tensor | float = 0.0) -> Tensor:
        """Sample each row's next token from q (B, K), note its cost, and return its index among the K."""
        if not (q.min() >= 0 and (q.sum(-1) - 1).abs().max() < 1e-3):
            raise ValueError(
                f"at step {self.step}, q is not a distribution: a row is NaN, negative or unnormalised"
            )
        choice = self.draw(q)
        self.tokens[:, self.step] = token = self.candidates.gather(1, choice)[:, 0]
        self.kl[:, self.step] = kl_divergence(q, self.probs) * self.alive
        self.strengths[:, self.step] = strength * self.alive
        self.alive = self.alive & ~torch.isin(token, self._end_tokens)
        self.lengths += self.alive
        if self._kept is not None:
            unmarked = self.candidates.gather(1, self.draw(self.probs))[:, 0]
            self._kept.append(Steps(self.candidates, self.probs, q, unmarked, self.hidden))
        self.step += 1
        self.settle()
        if not self.done:
            self.advance()
        return choice[:, 0]

    def steps(self) -> Steps | None:
        """Every step so far (B, T, ...), if they were kept."""
        return Steps(*(torch.stack(part, 1) for part in zip(*self._kept))) if self._kept else None
