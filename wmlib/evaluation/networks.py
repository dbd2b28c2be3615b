"""Whole texts through a pretrained network: translated or summarised, or compared by meaning."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib.models.networks import MINILM, embed, in_batches, network


def _encode(model: Any, tokens: Tensor, mask: Tensor) -> Tensor:
    """The encoder's states (B, T, D), a few rows at a time, so that little of its work is on padding."""
    parts = [(t[:, :n], m[:, :n]) for t, m in zip(tokens.split(16), mask.split(16)) for n in [m.sum(1).max()]]
    states = [model.get_encoder()(*part)[0] for part in parts]
    return torch.cat([F.pad(part, (0, 0, 0, tokens.shape[1] - part.shape[1])) for part in states])


def _decode_greedily(model: Any, tokens: Tensor, mask: Tensor, limit: int) -> Tensor:
    """What `model.generate` would write, in far less time: a row that has ended leaves the batch."""
    states, cache, rows = _encode(model, tokens, mask), None, torch.arange(len(tokens)).to(tokens)
    written = tokens.new_full((len(tokens), limit), model.config.pad_token_id)
    last = tokens.new_full((len(tokens), 1), model.config.decoder_start_token_id)
    for step in range(limit):
        out = model(encoder_outputs=(states,), attention_mask=mask, decoder_input_ids=last, cache=cache)
        cache, last = out.cache, out.logits.argmax(-1)
        written[rows, step] = last[:, 0]
        (going,) = torch.where((written[rows] != model.config.eos_token_id).all(1))
        if not len(going):
            break
        if len(going) <= 0.9 * len(rows):  # leaving copies the cache, so rows leave in groups
            cache.batch_select_indices(going)
            rows, states, mask, last = rows[going], states[going], mask[going], last[going]
    ended = (written == model.config.eos_token_id).cumsum(1) > 0
    return written.masked_fill(ended, model.config.pad_token_id)


def transform(name: str, inputs: Sequence[str], limit: int | None = None) -> list[str]:
    """What a sequence-to-sequence model makes of each input, in `limit` tokens or 1.5 times its length."""
    model, tokenizer = network("AutoModelForSeq2SeqLM", name)

    def run(batch: list[list[int]]) -> list[str]:
        encoded = tokenizer.pad({"input_ids": batch}, return_tensors="pt").to(model.device)
        limits = [limit or 3 * len(tokens) // 2 for tokens in batch]
        written = _decode_greedily(model, encoded.input_ids, encoded.attention_mask, max(limits))
        return [tokenizer.decode(row[:n], skip_special_tokens=True) for row, n in zip(written, limits)]

    encoded = tokenizer(list(inputs), truncation=True).input_ids if inputs else []
    return in_batches(run, encoded, max(1, min(128, 12_000 // max(map(len, encoded), default=1))))


def similarity(texts: Sequence[str], others: Sequence[str], name: str = MINILM) -> list[float]:
    """The cosine between each text's embedding and its partner's: near 1 when they are about the same things."""
    if len(texts) != len(others):
        raise ValueError(f"similarity compares texts in pairs, but got {len(texts)} and {len(others)}")
    return (embed(texts, name) * embed(others, name)).sum(1).tolist() if texts else []
