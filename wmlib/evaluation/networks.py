"""Whole texts through a pretrained network: translated or summarised, or compared by meaning."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib.models.networks import MINILM, embed, in_batches, network

BATCH_TEXTS = 128  # the most inputs in a batch
BATCH_TOKENS = 12_000  # the most input tokens in a batch, which bounds its memory
ENCODER_ROWS = 16  # inputs that the encoder reads at a time
SHRINK_AT = 0.9  # ended rows leave a batch once no more than this share of it is still going


def _encode(model: Any, tokens: Tensor, mask: Tensor) -> Tensor:
    """The encoder's states (B, T, D), a few rows at a time, so that little of its work is on padding."""
    encoder = model.get_encoder()
    parts = []
    for some_tokens, some_mask in zip(tokens.split(ENCODER_ROWS), mask.split(ENCODER_ROWS)):
        longest = int(some_mask.sum(1).max())
        states = encoder(some_tokens[:, :longest], some_mask[:, :longest])[0]  # (rows, longest, D)
        parts.append(F.pad(states, (0, 0, 0, tokens.shape[1] - longest)))  # (rows, T, D)
    return torch.cat(parts)


def _decode_greedily(model: Any, tokens: Tensor, mask: Tensor, limit: int) -> Tensor:
    """What `model.generate` would write (B, limit), in far less time: a row that has ended leaves the batch."""
    config = model.config
    states = _encode(model, tokens, mask)
    written = tokens.new_full((len(tokens), limit), config.pad_token_id)
    last = tokens.new_full((len(tokens), 1), config.decoder_start_token_id)
    rows = torch.arange(len(tokens)).to(tokens)  # the rows of `written` that are still in the batch
    cache = None
    for step in range(limit):
        output = model(encoder_outputs=(states,), attention_mask=mask, decoder_input_ids=last, cache=cache)
        cache = output.cache
        last = output.logits.argmax(-1)  # (rows, 1)
        written[rows, step] = last[:, 0]
        (going,) = torch.where((written[rows] != config.eos_token_id).all(1))
        if len(going) == 0:
            break
        if len(going) <= SHRINK_AT * len(rows):  # leaving copies the cache, so rows leave in groups
            cache.batch_select_indices(going)
            rows = rows[going]
            states = states[going]
            mask = mask[going]
            last = last[going]
    # A row that waited for its group wrote on past its end.
    ended = (written == config.eos_token_id).cumsum(1) > 0
    return written.masked_fill(ended, config.pad_token_id)


def transform(name: str, inputs: Sequence[str], limit: int | None = None) -> list[str]:
    """What a sequence-to-sequence model makes of each input, by greedy decoding.

    Args:
        name: The model's name or folder.
        inputs: The texts, each with any instruction that the model needs, such as "summarize: ".
        limit: The most tokens to write for each. By default it is 1.5 times the input's own.
    """
    model, tokenizer = network("AutoModelForSeq2SeqLM", name)
    if not inputs:
        return []

    def run(batch: list[list[int]]) -> list[str]:
        padded = tokenizer.pad({"input_ids": batch}, return_tensors="pt").to(model.device)
        limits = [limit or 3 * len(tokens) // 2 for tokens in batch]
        written = _decode_greedily(model, padded.input_ids, padded.attention_mask, max(limits))
        return [tokenizer.decode(row[:most], skip_special_tokens=True) for row, most in zip(written, limits)]

    encoded = tokenizer(list(inputs), truncation=True).input_ids
    longest = max(len(tokens) for tokens in encoded)
    size = min(BATCH_TEXTS, BATCH_TOKENS // longest)
    return in_batches(run, encoded, max(size, 1))


def similarity(texts: Sequence[str], others: Sequence[str], name: str = MINILM) -> list[float]:
    """The cosine between each text's embedding and its partner's: near 1 when they are about the same things.

    Args:
        texts: The first text of each pair.
        others: The second text of each pair.
        name: The model that embeds them.
    """
    if len(texts) != len(others):
        raise ValueError(f"similarity compares texts in pairs, but got {len(texts)} and {len(others)}")
    if not texts:
        return []
    products = embed(texts, name) * embed(others, name)  # (B, D), of unit vectors
    return products.sum(1).tolist()
