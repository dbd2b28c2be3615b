"""Fitting our cache and attention into a transformers model. None of it changes the model's distribution."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.activations import NewGELUActivation
from transformers.cache_utils import DynamicCache, DynamicLayer

from wmlib.models._attention import KeyValueCache, attend

# The names under which transformers files two kinds of attention.
STOCK_ATTENTION = "sdpa"
QUICK_ATTENTION = "wmlib"


class QuickLayer(KeyValueCache, DynamicLayer):
    """Our buffers, with all else that transformers asks of a cache's layer."""


def cache_for(model: Any, room: int | None) -> Any:
    """The cache that a model asks for, with a `KeyValueCache` in each plain layer if the model can use one.

    Args:
        model: A transformers causal model.
        room: The most tokens that a row will hold, or None for a stock cache that grows as needed.
    """
    if room is None:
        return DynamicCache()
    cache = DynamicCache(config=model.config)
    if model.config._attn_implementation == QUICK_ATTENTION:
        cache.layers = [QuickLayer(room) if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


def allows_gaps(model: Any, cache: Any) -> bool:
    """Whether padding may lie inside a prompt. A sliding window or a recurrent layer would count it.

    Args:
        model: A transformers causal model.
        cache: Its cache, whose layers show what kinds it has.
    """
    all_plain = all(type(layer) in (DynamicLayer, QuickLayer) for layer in cache.layers)
    return all_plain and model._supports_attention_backend


def use_quick_attention(model: Any) -> None:
    """Route a model's one-token steps through `attend`, if its attention is the standard one.

    Args:
        model: A transformers causal model, which is changed in place.
    """
    if model.config._attn_implementation == STOCK_ATTENTION and model._supports_attention_backend:
        AttentionInterface.register(QUICK_ATTENTION, _model_attention)
        AttentionMaskInterface.register(QUICK_ATTENTION, AttentionMaskInterface()[STOCK_ATTENTION])
        model.set_attn_implementation(QUICK_ATTENTION)


def _model_attention(
    module: Any, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Attention as transformers calls it, with queries (B, heads, n, width): by `attend` wherever that can."""
    keys_are_ours = keys.stride(2) == 1 and keys.stride(3) > 1  # a `KeyValueCache` has time last in memory
    is_plain = options.get("position_bias") is None and (mask is None or mask.dtype == torch.bool)
    is_decoding_on_cpu = query.shape[2] == 1 and query.is_cpu and not query.requires_grad
    if keys_are_ours and is_plain and is_decoding_on_cpu:
        scale = options.get("scaling") or query.shape[3] ** -0.5
        visible = None if mask is None else mask[:, :, 0]  # (B, 1, T)
        attended = attend(query[:, :, 0], keys, values, visible, scale)  # (B, heads, width)
        return attended[:, None], None
    if keys_are_ours:
        keys = keys.contiguous()  # the layout that the stock kernel is built for
    return AttentionInterface()[STOCK_ATTENTION](module, query, keys, values, mask, **options)


def prepare_gpt2(model: Any) -> None:
    """Make GPT-2 fit for bfloat16, and quicker, leaving its distribution as it is.

    Args:
        model: A transformers GPT-2, which is changed in place.
    """
    # Its logits lie near -100, where bfloat16 counts in steps of 0.5. Subtracting the mean output embedding
    # shifts them all alike, to near 0. The input embeddings must stay as they are, so the two are untied.
    head = model.get_output_embeddings()
    embeddings = head.weight.detach()
    head.weight = nn.Parameter(embeddings - embeddings.mean(0))
    model.config.tie_word_embeddings = False

    # Its activation is spelled out in eight operations, and torch has the same built in.
    for block in model.transformer.h:
        if isinstance(block.mlp.act, NewGELUActivation):
            block.mlp.act = nn.GELU("tanh")
