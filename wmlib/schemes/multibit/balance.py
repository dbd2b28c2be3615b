"""Wang et al.'s Balance-Marking: favour half of the probability under a proxy model, not half of the tokens.

The message and the context pick one of A buckets, each with its own order of the vocabulary. A token is
favoured if those before it hold less than half of the proxy's mass, so a plausible token always is.
"""

from functools import lru_cache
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
from wmlib.results import Detection
from wmlib.schemes.multibit import enumeration
from wmlib.schemes.multibit.base import Decoding
from wmlib.schemes.multibit.embedding import ENTRY_VALUES, MessageScheme
from wmlib.stats import SMALLEST_P
from wmlib.writer import Writer

LISTED = 256  # of the proxy's likeliest tokens. The rest of its mass counts as spread evenly through an order
BATCH = 64  # tokens that the decoder puts to the proxy at a time
LEAST_VARIANCE = 1e-9  # keeps z finite for a text that leaves nothing to chance


def load_proxy(name: str) -> LanguageModel:
    """The proxy model, in float32 on every machine so that a verdict does not depend on where a text is read.

    Args:
        name: A Hub name or a folder.
    """
    return shared_model(name, dtype=torch.float32)


@torch.no_grad()
def propose(proxy: LanguageModel, windows: Tensor) -> tuple[Tensor, Tensor]:
    """The proxy's likeliest next tokens (N, LISTED), and their probabilities (N, LISTED).

    Args:
        proxy: The model to ask.
        windows: (N, window) The token ids that it reads.
    """
    output = proxy.model(windows.to(proxy.model.device), use_cache=False, logits_to_keep=1)
    logits = output.logits[:, -1].float()  # (N, V)
    probs, tokens = logits.softmax(-1).topk(LISTED)
    return tokens.cpu(), probs.cpu()


@lru_cache(maxsize=128)
def _proposals(proxy: str, windows: tuple[tuple[int, ...], ...]) -> tuple[Tensor, Tensor]:
    """`propose`, remembered: it is nearly all of the decoder's work, and does not depend on the key."""
    return propose(load_proxy(proxy), torch.tensor(windows))


def favoured(orders: Tensor, tokens: Tensor, listed: Tensor, probs: Tensor) -> Tensor:
    """Whether each token (..., K) has under half of the proxy's mass before it, in a keyed order.

    An order gives each token v a place u(v) between 0 and 1. The mass before v is

        sum of p(w) over the listed w with u(w) < u(v),  plus  (1 - the listed mass) u(v).

    Args:
        orders: (..., 1) The seed of each order.
        tokens: (..., K) The tokens to judge.
        listed: (..., LISTED) The proxy's likeliest tokens.
        probs: (..., LISTED) Their probabilities p.
    """
    places = keys.uniforms(orders, tokens).float()  # (..., K)
    listed_places = keys.uniforms(orders, listed).float()  # (..., LISTED)
    is_before = listed_places[..., None, :] < places[..., None]  # (..., K, LISTED)
    listed_before = (is_before * probs[..., None, :]).sum(-1)  # (..., K)
    unlisted_before = (1 - probs.sum(-1, keepdim=True)) * places
    return listed_before + unlisted_before < 0.5


def coins_tail(rates: NDArray, heads: float) -> float:
    """The chance that independent coins give some number of heads or more.

    Args:
        rates: (N,) Each coin's chance of heads.
        heads: That number.

    >>> coins_tail(np.array([0.5, 0.75]), 1)  # 1 - 0.5 * 0.25
    0.875
    """
    law = np.ones(1)  # of the number of heads so far
    for coin in np.stack([1 - rates, rates], 1):
        law = np.convolve(law, coin)
    return max(float(law[int(heads) :].sum()), SMALLEST_P)


class Balance(MessageScheme):
    """The message picks an order of the vocabulary, whose first half by the proxy's mass is favoured.

    Args:
        key: The secret.
        bits: The size of a message.
        delta: What a favoured token's logit gains.
        buckets: How many orders (A) a context has. Messages share them, which keeps decoding affordable.
        window: How many tokens the proxy reads. It never reads the prompt, which a detector lacks.
        proxy: The Hub name or folder of a model that shares the writer's tokenizer.
        context: How many tokens before a token seed its orders.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    label = "ctwl-balance"
    most_bits = enumeration.MOST_BITS
    once_per_context = True  # a context that recurs picks the same bucket, so its coins are not independent
    needs = "the tokenizer and the proxy model"

    def __init__(
        self,
        key: Any,
        *,
        bits: int,
        delta: float,
        buckets: int,
        window: int,
        proxy: str,
        context: int,
        **common: Any,
    ) -> None:
        super().__init__(key, bits=bits, context=context, **common)
        check_count("buckets", buckets, 2, 1024)
        check_count("window", window, 1, 64)
        if load_proxy(proxy).tokenizer.fingerprint != self.tokenizer.fingerprint:
            raise ValueError(
                f"the proxy {proxy} does not share the tokenizer of {self.tokenizer.name}: set proxy="
            )
        self.tilt = Tilt(delta)
        self.buckets = buckets
        self.window = window
        self.proxy = proxy

    def windows(self, tokens: Tensor) -> Tensor:
        """What the proxy reads (..., T + 1, window) before each token, and after the last.

        Args:
            tokens: (..., T) A text from its start, before which the proxy sees line breaks.
        """
        line_break = self.tokenizer.encode(["\n"])[0][-1]
        padded = F.pad(tokens, (self.window, 0), value=line_break)
        return padded.unfold(-1, self.window, 1)

    def orders(self, seeds: Tensor, buckets: Tensor) -> Tensor:
        """The seed of a bucket's order of the vocabulary.

        Args:
            seeds: The seeds of contexts.
            buckets: Numbers from 0 to A - 1, which broadcast with them.
        """
        return keys.mix(seeds, -2 - buckets)  # counting down, clear of the entries that pick the buckets

    def spell(self, message: int) -> list[int]:
        """One symbol, which is the whole `message`."""
        return [message]

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """Add delta to the logit of each of the `writer`'s candidates that its row's bucket favours."""
        written = writer.context(writer.step)  # (B, T)
        listed, probs = propose(load_proxy(self.proxy), self.windows(written)[:, -1])
        buckets = keys.entries(seeds, symbols) % self.buckets  # (B, 1)
        is_favoured = favoured(self.orders(seeds, buckets), writer.candidates, listed, probs)  # (B, K)
        return self.tilt.reweight(writer.probs, is_favoured, FULL)

    def table(self, tokens: Tensor) -> tuple[Tensor, NDArray]:
        """The seed of each token that counts (N,), and whether each bucket favours it (N, A).

        Args:
            tokens: A text's token ids (T,).
        """
        index, seeds, _ = self.scored(tokens)
        windows = self.windows(tokens)[index]  # (N, window)
        counted = tokens[index]  # (N,)
        table = np.zeros((len(index), self.buckets), bool)
        for start in range(0, len(index), BATCH):
            batch = slice(start, start + BATCH)
            hashable = tuple(tuple(window) for window in windows[batch].tolist())
            listed, probs = _proposals(self.proxy, hashable)  # (BATCH, LISTED)
            orders = self.orders(seeds[batch, None], torch.arange(self.buckets))  # (BATCH, A)
            hits = favoured(orders[..., None], counted[batch, None, None], listed[:, None], probs[:, None])
            table[batch] = hits[..., 0].numpy()
        return seeds, table

    def scorer(self, tokens: Tensor) -> enumeration.Scorer:
        """Score a message by how many tokens its buckets favour.

        Any message but the one embedded falls in random buckets. So its score is a sum of coins, one for each
        token, whose rate is the share of buckets that favour it. For a likely token that is well over a half.

        Args:
            tokens: A text's token ids (T,).
        """
        seeds, table = self.table(tokens)
        entries_per_bucket = np.bincount(np.arange(ENTRY_VALUES) % self.buckets)  # (A,) not quite equal
        rates = table @ entries_per_bucket / ENTRY_VALUES  # (N,)
        variance = max(rates @ (1 - rates), LEAST_VARIANCE)

        def totals(start: int, count: int) -> NDArray:
            sums = np.zeros(count, np.min_scalar_type(len(table)))
            for seed, favours in zip(seeds.tolist(), table):
                sums += favours.take(keys.stretch(seed, start, count) % self.buckets)  # each message's bucket
            return sums

        return enumeration.Scorer(
            totals=totals,
            p_value=lambda total: coins_tail(rates, total),
            z=lambda total: (total - rates.sum()) / variance**0.5,
            n_scored=len(table),
        )

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Try every message on a text's `tokens`, or only the `claim`."""
        return enumeration.decode(self.scorer, tokens, self.bits, claim)

    def totals(self, text: str) -> NDArray:
        """The score of every message (2^bits,).

        Args:
            text: The text to score.
        """
        (tokens,) = self.encode([text])
        return enumeration.every_total(self.scorer(tokens), self.bits)

    def read_back(self, texts: list[str]) -> list[Detection]:
        """The verdicts on `texts` just written, without the cost of a search."""
        return enumeration.read_back(self, texts)
