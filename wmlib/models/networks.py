"""The small pretrained networks that schemes, attacks and metrics call on: loaded once, fed in tidy batches."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib._plumbing.progress import progress
from wmlib.models.causal import load_network
from wmlib.models.tokenizer import load_tokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WINDOW_TOKENS = 256  # the most that `embed` shows its network at once
EMBED_BATCH_SIZE = 16


@lru_cache(maxsize=6)
def network(kind: str, name: str, dtype: torch.dtype | None = None) -> tuple[Any, Any]:
    """A transformers network and its transformers tokenizer, with one copy for all who name them.

    Args:
        kind: The name of its transformers `Auto` class, such as "AutoModel".
        name: Its name on the Hub, or its folder.
        dtype: The precision of its weights, or None for the quickest.
    """
    return load_network(kind, name, dtype=dtype), load_tokenizer(name).source


class Remembered[Item: Hashable, Result]:
    """A function from a list of items to their results, which works only on items that it does not remember.

    Args:
        compute: Gives one result for each of a list of distinct items.
        most: How many results to remember. Those that were computed first are forgotten first.
    """

    def __init__(self, compute: Callable[[list[Item]], Iterable[Result]], most: int) -> None:
        self.compute = compute
        self.most = most
        self.known = OrderedDict[Item, Result]()

    def __call__(self, items: Sequence[Item]) -> list[Result]:
        new_items = [item for item in dict.fromkeys(items) if item not in self.known]
        if new_items:
            self.known.update(zip(new_items, self.compute(new_items), strict=True))
        results = [self.known[item] for item in items]
        while len(self.known) > self.most:
            self.known.popitem(last=False)
        return results


@torch.no_grad()
def in_batches[Item, Result](
    run: Callable[[list[Item]], Sequence[Result]],
    items: Sequence[Item],
    size: int = 64,
    length: Callable[[Any], int] = len,
) -> list[Result]:
    """Run a network over items in batches of like length, so that little is padding.

    Args:
        run: Gives one result for each item of a batch. It runs without gradients.
        items: All the items.
        size: The most items in a batch.
        length: Measures an item.

    Returns:
        The results, in the items' own order.
    """
    shortest_first = sorted(range(len(items)), key=lambda index: length(items[index]))
    results: dict[int, Result] = {}
    for start in progress(range(0, len(items), size), desc="running a model", unit="batch"):
        indices = shortest_first[start : start + size]
        batch = [items[index] for index in indices]
        results.update(zip(indices, run(batch), strict=True))
    return [results[index] for index in range(len(items))]


def embed(texts: Sequence[str], name: str = MINILM) -> Tensor:
    """A unit vector for each text, along the mean state of all its tokens.

    A long text is read in windows of 256 tokens, so none of it is left out.

    Args:
        texts: At least one text.
        name: The Hub name or folder of a sentence encoder.

    Returns:
        The vectors (texts, D), on the CPU.
    """
    model, tokenizer = network("AutoModel", name)

    def embed_batch(batch: list[str]) -> list[Tensor]:
        windows = tokenizer(
            batch,
            return_tensors="pt",
            padding=True,
            max_length=WINDOW_TOKENS,
            truncation=True,
            return_overflowing_tokens=True,
        ).to(model.device)
        text_of_window = windows.pop("overflow_to_sample_mapping").cpu()  # (windows,)
        states = model(**windows)[0].float()  # (windows, T, D)
        window_sums = (states * windows.attention_mask[..., None]).sum(1).cpu()  # (windows, D)
        text_sums = window_sums.new_zeros(len(batch), window_sums.shape[1])  # (B, D)
        text_sums.index_add_(0, text_of_window, window_sums)
        return list(F.normalize(text_sums))

    return torch.stack(in_batches(embed_batch, texts, EMBED_BATCH_SIZE))
