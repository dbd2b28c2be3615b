"""Fitting our cache and attention into a transformers model. None of it changes the model's distribution."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.activations import NewGELUActivation
from transformers.cache_utils import DynamicCache, DynamicLayer

from wmlib.models._attention import KeyValueCache, attend


class QuickLayer(KeyValueCache, DynamicLayer):
    """Our buffers, with all else that transformers asks of a cache's layer."""


def new_cache(model: Any, room: int | None) -> Any:
    """The cache that a model asks for, with a `KeyValueCache` in each plain layer if the model can use one."""
    if room is None:
        return DynamicCache()
    cache = DynamicCache(config=model.config)
    if model.config._attn_implementation == "wmlib":
        cache.layers = [QuickLayer(room) if type(old) is DynamicLayer else old for old in cache.layers]
    return cache


def allows_gaps(model: Any, cache: Any) -> bool:
    """Whether padding may lie inside a prompt. A sliding window or a recurrent layer would count it."""
    plain = all(type(layer) in (DynamicLayer, QuickLayer) for layer in cache.layers)
    return plain and model._supports_attention_backend


def _model_attention(
    module: Any, query: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    buffered = keys.stride(2) == 1 and keys.stride(3) > 1
    plain = options.get("position_bias") is None and (mask is None or mask.dtype == torch.bool)
    if buffered and plain and query.shape[2] == 1 and query.is_cpu and not query.requires_grad:
        scale = options.get("scaling") or query.shape[3] ** -0.5
        visible = None if mask is None else mask[:, :, 0]
        return attend(query[:, :, 0], keys, values, visible, scale)[:, None], None
    keys = keys.contiguous() if buffered else keys
    return AttentionInterface()["sdpa"](module, query, keys, values, mask, **options)


def use_quick_attention(model: Any) -> None:
    """Route a transformers model's one-token steps through `attend`, if its attention is the standard one."""
    if model.config._attn_implementation == "sdpa" and model._supports_attention_backend:
        AttentionInterface.register("wmlib", _model_attention)
        AttentionMaskInterface.register("wmlib", AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation("wmlib")


def prepare_gpt2(model: Any) -> None:
    """Two changes that leave GPT-2's distribution as it is.

    Its logits lie near -100, where bfloat16 counts in steps of 0.5. Subtracting the mean output embedding
    shifts them all alike, to near 0. And its activation, spelled out in eight operations, is built into torch.
    """
    head = model.get_output_embeddings()
    head.weight = nn.Parameter(head.weight.detach() - head.weight.detach().mean(0))
    model.config.tie_word_embeddings = False
    for block in model.transformer.h:
        if isinstance(block.mlp.act, NewGELUActivation):
            block.mlp.act = nn.GELU("tanh")
