"""Wang et al.'s Balance-Marking: favour half of the probability under a proxy model, not half of the tokens.

The message and the context pick one of A buckets, each with its own order of the vocabulary. A token is
favoured if those before it hold less than half of the proxy's mass, so a plausible token always is.
"""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count
from wmlib.models.causal import LanguageModel, shared_model
from wmlib.placement.carriers import FULL, Tilt
from wmlib.schemes.multibit.enumeration import Enumeration, Scorer
from wmlib.stats import SMALLEST_P
from wmlib.writer import Writer

LISTED = (
    256  # of the proxy's likeliest tokens. The mass of the rest counts as spread evenly through the order
)


def load_proxy(name: str) -> LanguageModel:
    """In float32 on every machine, so that a text's verdict does not depend on where it is read."""
    return shared_model(name, dtype=torch.float32)


@torch.no_grad()
def propose(proxy: LanguageModel, windows: Tensor) -> tuple[Tensor, Tensor]:
    """The proxy's likeliest tokens (N, LISTED) after each window (N, width), and their probabilities."""
    logits = proxy.model(windows.to(proxy.model.device), use_cache=False, logits_to_keep=1).logits
    probs, tokens = logits[:, -1].float().softmax(-1).topk(LISTED)
    return tokens.cpu(), probs.cpu()


@lru_cache(maxsize=128)
def _proposals(proxy: str, windows: tuple[tuple[int, ...], ...]) -> tuple[Tensor, Tensor]:
    """`propose`, remembered: it is nearly all of the decoder's work, and does not depend on the key."""
    return propose(load_proxy(proxy), torch.tensor(windows))


def favoured(orders: Tensor, tokens: Tensor, listed: Tensor, probs: Tensor) -> Tensor:
    """Whether each token (..., K) has under half of the mass before it, in the order that a seed (..., 1) gives."""
    place, others = keys.uniforms(orders, tokens).float(), keys.uniforms(orders, listed).float()
    before = ((others[..., None, :] < place[..., None]) * probs[..., None, :]).sum(-1)
    return before + (1 - probs.sum(-1, keepdim=True)) * place < 0.5


class Balance(Enumeration):
    """The proxy reads the last `window` tokens, never the prompt, and must share the writer's tokenizer."""

    label, once_per_context, needs = "ctwl-balance", True, "the tokenizer and the proxy model"

    def __init__(self, key: Any, *, delta: float, buckets: int, window: int, proxy: str, **rest: Any) -> None:
        super().__init__(key, **rest)
        check_count("buckets", buckets, 2, 1024)
        check_count("window", window, 1, 64)
        if load_proxy(proxy).tokenizer.fingerprint != self.tokenizer.fingerprint:
            raise ValueError(
                f"the proxy {proxy} does not share the tokenizer of {self.tokenizer.name}: set proxy="
            )
        self.tilt, self.buckets, self.window, self.proxy = Tilt(delta), buckets, window, proxy

    def windows(self, tokens: Tensor) -> Tensor:
        """What the proxy reads (..., T + 1, window) before each token (..., T). Line breaks fill the start."""
        blank = self.tokenizer.encode(["\n"])[0][-1]
        return F.pad(tokens, (self.window, 0), value=blank).unfold(-1, self.window, 1)

    def orders(self, seeds: Tensor, buckets: Tensor) -> Tensor:
        return keys.mix(seeds, -2 - buckets)  # counting down, clear of the entries that pick the buckets

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        proposals = propose(load_proxy(self.proxy), self.windows(writer.context(writer.step))[:, -1])
        orders = self.orders(seeds, keys.entries(seeds, symbols) % self.buckets)
        return self.tilt.reweight(writer.probs, favoured(orders, writer.candidates, *proposals), FULL)

    def table(self, tokens: Tensor) -> tuple[Tensor, NDArray]:
        """The seed of each token that counts (N,), and whether each bucket favours it (N, A)."""
        (index, seeds, _), parts = self.scored(tokens), [np.zeros((0, self.buckets), bool)]
        windows = self.windows(tokens)
        for start in range(0, len(index), 64):
            rows = index[start : start + 64]
            listed, probs = _proposals(self.proxy, tuple(map(tuple, windows[rows].tolist())))
            orders = self.orders(seeds[start : start + 64, None], torch.arange(self.buckets))[..., None]
            hits = favoured(orders, tokens[rows, None, None], listed[:, None], probs[:, None])
            parts.append(hits[..., 0].numpy())
        return seeds, np.concatenate(parts)

    def scorer(self, tokens: Tensor) -> tuple[Scorer, Callable[[float], tuple[float, float]], int]:
        seeds, table = self.table(tokens)
        bucket_of = np.arange(2**16) % self.buckets
        rates = table @ np.bincount(bucket_of) / 2**16  # a likely token is favoured in most buckets

        def scorer(start: int, count: int) -> NDArray:
            totals = np.zeros(count, np.min_scalar_type(len(table)))
            for seed, row in zip(seeds.tolist(), table):
                totals += row.take(keys.stretch(seed, start, count) % self.buckets)
            return totals

        def law(total: float) -> tuple[float, float]:
            """Any message but the one embedded falls in random buckets: a sum of coins with these rates."""
            tail = reduce(np.convolve, np.stack([1 - rates, rates], 1), np.ones(1))[int(total) :].sum()
            return max(tail, SMALLEST_P), (total - rates.sum()) / max(rates @ (1 - rates), 1e-9) ** 0.5

        return scorer, law, len(table)
