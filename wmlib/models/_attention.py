"""A key-value cache, and attention for one new token, that are quick on a CPU.

Nothing here changes what is computed. Decoding is limited by memory traffic, and the stock code wastes it
twice: its cache is copied whole at every step, and its attention kernel is built for many queries at once.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class KeyValueCache:
    """One layer's keys and values (B, heads, T, width), written in place into buffers for `room` steps."""

    def __init__(self, room: int) -> None:
        self.room = -(-room // 32) * 32  # whole vector registers
        self.keys = self.values = torch.empty(0, 0, 0, 0)
        self.is_initialized = False

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start = self.keys.shape[2]
        end = start + keys.shape[2]
        if not self.is_initialized:
            self.is_initialized = True
            # Keys are stored with time as the last axis, so that `attend` reads whole rows of them.
            self.key_buffer = keys.new_zeros(*keys.shape[:2], keys.shape[3], self.room).mT
            self.value_buffer = values.new_empty(*values.shape[:2], self.room, values.shape[3])
        self.key_buffer[:, :, start:end], self.value_buffer[:, :, start:end] = keys, values
        self.keys, self.values = self.key_buffer[:, :, :end], self.value_buffer[:, :, :end]
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        end = self.keys.shape[2]
        self.key_buffer = self.key_buffer.mT.index_select(0, rows).mT
        self.value_buffer = self.value_buffer.index_select(0, rows)
        self.keys, self.values = self.key_buffer[:, :, :end], self.value_buffer[:, :, :end]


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
