"""Generating text from a live model. The order is always: temperature, truncation, watermark."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wmlib._plumbing.checks import as_strings, check_count, check_length, check_number
from wmlib._plumbing.progress import progress
from wmlib.keys import mix
from wmlib.live import LiveWriter
from wmlib.models.causal import LanguageModel
from wmlib.results import Generation, Steps
from wmlib.writer import Writer, seed_or_fresh, seeded

BATCH_TOKENS = 36_000  # prompt and new tokens in one batch, which bounds the cache's memory
LONGEST_TOKEN = 256  # characters


@dataclass(frozen=True)
class Sampling:
    """How to sample. Each field is a keyword of `generate`."""

    new_tokens: int = 200
    temperature: float = 1.0  # 0 is greedy decoding, which leaves no room for a mark
    top_k: int | None = 50  # None keeps the whole vocabulary, and is much slower
    top_p: float = 1.0
    stop_at_eos: bool = True  # False forbids the end token, so that every text has `new_tokens`
    batch_size: int = 64
    keep_steps: bool = False  # store each step's distributions in `Generation.steps`

    def __post_init__(self) -> None:
        check_count("new_tokens", self.new_tokens)
        check_count("batch_size", self.batch_size)
        check_number("temperature", self.temperature, 0)
        check_number("top_p", self.top_p, 0, 1)
        if self.top_k is not None:
            check_count("top_k", self.top_k)

    @classmethod
    def of(cls, lm: LanguageModel, keywords: dict[str, Any]) -> Sampling:
        """The settings of a call to `generate`, whose likeliest slips are those of a transformers user."""
        if not isinstance(lm, LanguageModel):
            raise TypeError(
                f"the model must come from wmlib.load_model(name), and not be a {type(lm).__name__}"
            )
        if unknown := keywords.keys() - cls.__annotations__:
            raise TypeError(
                f"unknown keyword {min(unknown)!r}: choose from seed, {', '.join(cls.__annotations__)}"
            )
        return cls(**keywords)

    def truncate(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The candidates (B, K), likeliest first, and their distribution (B, K), from logits (B, V)."""
        k = 1 if self.temperature == 0 else min(self.top_k or logits.shape[-1], logits.shape[-1])
        top, candidates = logits.topk(k)
        probs = (top.float().cpu() / (self.temperature or 1)).softmax(-1)
        if self.top_p < 1:
            probs[:, 1:] *= probs.cumsum(-1)[:, :-1] < self.top_p
            probs /= probs.sum(-1, keepdim=True)
        return candidates.cpu(), probs


def encode_prompts(lm: LanguageModel, prompts: list[str], new_tokens: int) -> list[list[int]]:
    """Token ids for each prompt, all checked before any work starts. An empty prompt starts a new document."""
    if lm.max_tokens:
        check_length(prompts, LONGEST_TOKEN * lm.max_tokens)  # spares tokenising what cannot fit
    encoded = lm.tokenizer.encode(prompts, as_prompt=True)
    for index, tokens in enumerate(encoded):
        if not tokens:
            start = lm.model.generation_config.bos_token_id
            if start is None:
                raise ValueError(f"prompt {index} is empty, and {lm.name} has no start token to use instead")
            tokens.append(start)
        if lm.max_tokens and len(tokens) + new_tokens > lm.max_tokens:
            raise ValueError(
                f"prompt {index} is too long: its {len(tokens)} tokens and {new_tokens} new ones exceed the "
                f"{lm.max_tokens} that {lm.name} can take. Shorten the prompt or lower new_tokens"
            )
    return encoded


def _batches(prompts: list[list[int]], sampling: Sampling) -> Iterator[list[int]]:
    """Indices of prompts, grouped by length so that little is padding."""
    order, start = sorted(range(len(prompts)), key=lambda i: -len(prompts[i])), 0
    while start < len(order):
        fitting = BATCH_TOKENS // (len(prompts[order[start]]) + sampling.new_tokens)
        size = max(1, min(sampling.batch_size, fitting))
        yield order[start : start + size]
        start += size


def _generation(writer: LiveWriter, steps: Steps | None, row: int, prompt: str) -> Generation:
    n = int(writer.lengths[row])
    tokens = writer.tokens[row, :n].tolist()
    return Generation(
        text=writer.lm.tokenizer.decode(tokens),
        kl=float(writer.kl[row].sum()),
        prompt=prompt,
        tokens=tokens,
        strengths=writer.strengths[row, :n].tolist(),
        steps=steps and Steps(*(part[row, :n] for part in steps)),
    )


def leave_unmarked(writer: Writer) -> None:
    while not writer.done:
        writer.write(writer.probs)


def generate(
    lm: LanguageModel,
    prompts: str | Iterable[str],
    *,
    seed: int | None = None,
    embed: Callable[[Writer], object] = leave_unmarked,
    **sampling: Any,
) -> list[Generation]:
    """Continue each prompt: unmarked, unless `embed` runs the writer otherwise.

    The same seed gives the same texts, and None gives fresh ones. For other keywords, see `Sampling`.
    """
    settings, prompts, seed = Sampling.of(lm, sampling), as_strings("prompts", prompts), seed_or_fresh(seed)
    encoded = encode_prompts(lm, prompts, settings.new_tokens)
    finished: dict[int, Generation] = {}
    with progress(total=len(prompts), desc="generating", unit="text") as bar:
        for rows in _batches(encoded, settings):
            seeds = mix(torch.tensor(seed), torch.tensor(rows))
            with seeded(seed, rows[0]):
                writer = LiveWriter(lm, [encoded[i] for i in rows], seeds, settings)
                writer.numbers = rows
                embed(writer)
            steps = writer.steps()
            finished |= {i: _generation(writer, steps, row, prompts[i]) for row, i in enumerate(rows)}
            del writer  # frees its cache before the next is built
            bar.update(len(rows))
    return [finished[i] for i in range(len(prompts))]
