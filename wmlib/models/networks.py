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


@lru_cache(maxsize=6)
def network(kind: str, name: str, dtype: torch.dtype | None = None) -> tuple[Any, Any]:
    """A network, by the name of its transformers `Auto` class and its own name, with its tokenizer."""
    return load_network(kind, name, dtype=dtype), load_tokenizer(name).source


class Remembered[Item: Hashable, Result]:
    """A function from a list of items to their results, which works only on those that it has not met lately."""

    def __init__(self, compute: Callable[[list[Item]], Iterable[Result]], most: int) -> None:
        self.compute, self.most = compute, most
        self.known = OrderedDict[Item, Result]()

    def __call__(self, items: Sequence[Item]) -> list[Result]:
        if new := [item for item in dict.fromkeys(items) if item not in self.known]:
            self.known.update(zip(new, self.compute(new), strict=True))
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
    """`run` over batches of items of like `length`, with the results back in the items' order."""
    order, results = sorted(range(len(items)), key=lambda i: length(items[i])), dict[int, Result]()
    for start in progress(range(0, len(items), size), desc="running a model", unit="batch"):
        rows = order[start : start + size]
        results |= dict(zip(rows, run([items[i] for i in rows]), strict=True))
    return [results[i] for i in range(len(items))]


def embed(texts: Sequence[str], name: str = MINILM) -> Tensor:
    """A unit vector for each text: the mean state of all its tokens, read 256 at a time."""
    model, tokenizer = network("AutoModel", name)

    def run(batch: list[str]) -> list[Tensor]:
        windows = {"max_length": 256, "truncation": True, "return_overflowing_tokens": True}
        encoded = tokenizer(batch, return_tensors="pt", padding=True, **windows).to(model.device)
        owner = encoded.pop("overflow_to_sample_mapping").cpu()
        sums = (model(**encoded)[0].float() * encoded.attention_mask[..., None]).sum(1).cpu()
        return list(F.normalize(sums.new_zeros(len(batch), sums.shape[1]).index_add(0, owner, sums)))

    return torch.stack(in_batches(run, texts, 16))
