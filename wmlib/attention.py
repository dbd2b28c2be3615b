"""A key-value cache, and attention for one new token, that are quick on a CPU.

Nothing here changes what is computed. Decoding is limited by memory traffic, and the stock code wastes it
twice: its cache is copied whole at every step, and its attention kernel is built for many queries at once.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.cache_utils import DynamicCache, DynamicLayer


class KeyValueCache(DynamicLayer):
    """One layer's keys and values (B, heads, T, width), written in place into buffers for `room` steps."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self.room = -(-room // 32) * 32  # whole vector registers

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + keys.shape[2]
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            # Keys are stored with time as the last axis, so that `attend` reads whole rows of them.
            self.key_buffer = keys.new_zeros(*keys.shape[:2], keys.shape[3], self.room).mT
            self.value_buffer = values.new_empty(*values.shape[:2], self.room, values.shape[3])
        self.key_buffer[:, :, start:end], self.value_buffer[:, :, start:end] = keys, values
        self.keys, self.values = self.key_buffer[:, :, :end], self.value_buffer[:, :, :end]
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        end = self.get_seq_length()
        self.key_buffer = self.key_buffer.mT.index_select(0, rows).mT
        self.value_buffer = self.value_buffer.index_select(0, rows)
        self.keys, self.values = self.key_buffer[:, :, :end], self.value_buffer[:, :, :end]


def new_cache(model: Any, room: int) -> Any:
    """The cache that a model asks for, with a `KeyValueCache` in each plain layer if the model can use one."""
    cache = DynamicCache(config=model.config)
    if model.config._attn_implementation == "wmlib":
        cache.layers = [KeyValueCache(room) if type(old) is DynamicLayer else old for old in cache.layers]
    return cache


def allows_gaps(model: Any, cache: Any) -> bool:
    """Whether padding may lie inside a prompt. A sliding window or a recurrent layer would count it."""
    plain = all(type(layer) in (DynamicLayer, KeyValueCache) for layer in cache.layers)
    return plain and model._supports_attention_backend


def _weighted_rows(weights: Tensor, table: Tensor) -> Tensor:
    """`weights @ table` for weights (B, heads, n) and a buffer's view (B, shared heads, n, m), uncopied."""
    (batch, heads, n), shared, row = weights.shape, table.shape[1], table.stride(2)
    rows_per_head = table.stride(1) // row
    rows = table.as_strided((batch * shared * rows_per_head, row), (row, 1))
    first = torch.arange(batch * heads, dtype=torch.int32) // (heads // shared) * rows_per_head
    index = first[:, None] + torch.arange(n, dtype=torch.int32)
    summed = F.embedding_bag(index, rows, per_sample_weights=weights.reshape(-1, n), mode="sum")
    return summed.view(batch, heads, row)[..., : table.shape[3]]


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """softmax(scale q K') V for one query a head (B, heads, width), over a `KeyValueCache` on the CPU.

    `mask` (B, 1, T) is True where a key may be seen.
    """
    scores = _weighted_rows(query, keys.mT).float() * scale  # (B, heads, T)
    if mask is not None:
        scores = scores.masked_fill_(~mask, -torch.inf)
    return _weighted_rows(scores.softmax(-1).to(values.dtype), values)


def _model_attention(
    module: Any, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    buffered = keys.stride(2) == 1 and keys.stride(3) > 1
    plain = options.get("position_bias") is None and (mask is None or mask.dtype == torch.bool)
    if buffered and plain and query.shape[2] == 1 and query.is_cpu and not query.requires_grad:
        scale = options.get("scaling") or query.shape[3] ** -0.5
        return attend(query[:, :, 0], keys, values, None if mask is None else mask[:, :, 0], scale)[
            :, None
        ], None
    keys = keys.contiguous() if buffered else keys
    return AttentionInterface()["sdpa"](module, query, keys, values, mask, **options)


def use_quick_attention(model: Any) -> None:
    """Route a transformers model's one-token steps through `attend`, if its attention is the standard one."""
    if model.config._attn_implementation == "sdpa" and model._supports_attention_backend:
        AttentionInterface.register("wmlib", _model_attention)
        AttentionMaskInterface.register("wmlib", AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation("wmlib")
