"""A key-value cache, and attention for one new token, that are quick on a CPU.

Nothing here changes what is computed. Decoding is limited by memory traffic, and the stock code wastes it
twice: its cache is copied whole at every step, and its attention kernel is built for many queries at once.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

ROOM_MULTIPLE = 32  # so that a row of the key buffer fills whole vector registers


class KeyValueCache:
    """One layer's keys and values (B, heads, T, width), written in place into buffers that are made once.

    Its attributes and methods have the names that transformers uses for a layer of its own caches.

    Args:
        room: The most steps that it will hold.
    """

    key_buffer: Tensor  # (B, heads, room, width)
    value_buffer: Tensor  # (B, heads, room, width)

    def __init__(self, room: int) -> None:
        self.room = math.ceil(room / ROOM_MULTIPLE) * ROOM_MULTIPLE
        # Views of the part of each buffer that is filled.
        self.keys = torch.empty(0, 0, 0, 0)
        self.values = torch.empty(0, 0, 0, 0)
        self.is_initialized = False  # the buffers wait for the first update, which shows their shape

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Add the newest steps, and return the keys and values of all steps so far.

        Args:
            keys: The new keys (B, heads, n, width).
            values: The new values (B, heads, n, width).
        """
        if not self.is_initialized:
            self._make_buffers(keys, values)
        start = self.keys.shape[2]
        end = start + keys.shape[2]
        self.key_buffer[:, :, start:end] = keys
        self.value_buffer[:, :, start:end] = values
        self._show(end)
        return self.keys, self.values

    def reorder_cache(self, rows: Tensor) -> None:
        """Keep only some rows of the batch.

        Args:
            rows: Their indices, in their new order. They may repeat.
        """
        self.key_buffer = self.key_buffer.mT.index_select(0, rows).mT  # so that time stays last in memory
        self.value_buffer = self.value_buffer.index_select(0, rows)
        self._show(self.keys.shape[2])

    def _make_buffers(self, keys: Tensor, values: Tensor) -> None:
        """Make buffers for keys and values like these."""
        # In memory, keys have time as their last axis, so that `attend` reads whole rows of them.
        self.key_buffer = keys.new_zeros(*keys.shape[:2], keys.shape[3], self.room).mT
        self.value_buffer = values.new_empty(*values.shape[:2], self.room, values.shape[3])
        self.is_initialized = True

    def _show(self, steps: int) -> None:
        """Point `keys` and `values` at the first `steps` steps of the buffers."""
        self.keys = self.key_buffer[:, :, :steps]
        self.values = self.value_buffer[:, :, :steps]


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Attention for one query a head, on the CPU.

        softmax(scale * query keys') values

    Args:
        query: The newest token's queries (B, heads, width).
        keys: A `KeyValueCache`'s keys (B, shared heads, T, width). Several heads may share each.
        values: The same cache's values (B, shared heads, T, width).
        mask: True (B, 1, T) where a key may be seen, or None if all may.
        scale: Usually 1 / sqrt(width).

    Returns:
        What each head reads (B, heads, width).
    """
    scores = _weighted_rows(query, keys.mT).float() * scale  # (B, heads, T)
    if mask is not None:
        scores.masked_fill_(~mask, -torch.inf)
    weights = scores.softmax(-1).to(values.dtype)
    return _weighted_rows(weights, values)


def _weighted_rows(weights: Tensor, table: Tensor) -> Tensor:
    """`weights @ table` for weights (B, heads, n) and a buffer's view (B, shared heads, n, m), uncopied."""
    batch, heads, n = weights.shape
    shared_heads = table.shape[1]

    # See the whole buffer behind the view as one long list of rows, filled or not.
    row_length = table.stride(2)
    rows_per_head = table.stride(1) // row_length
    rows = table.as_strided((batch * shared_heads * rows_per_head, row_length), (row_length, 1))

    # Each head wants the first n rows of its shared head. `embedding_bag` sums them where they lie.
    shared_head = torch.arange(batch * heads, dtype=torch.int32) // (heads // shared_heads)  # (B * heads,)
    first_row = shared_head * rows_per_head
    wanted_rows = first_row[:, None] + torch.arange(n, dtype=torch.int32)  # (B * heads, n)
    sums = F.embedding_bag(wanted_rows, rows, per_sample_weights=weights.reshape(-1, n), mode="sum")
    return sums.view(batch, heads, row_length)[..., : table.shape[3]]  # (B, heads, m)
