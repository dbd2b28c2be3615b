"""Generating text from a live model. The order is always: temperature, truncation, watermark."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import torch
from torch import Tensor

from wmlib.attention import allows_gaps, new_cache
from wmlib.checks import as_strings, check_count, check_number
from wmlib.keys import mix
from wmlib.models import LanguageModel
from wmlib.progress import progress
from wmlib.results import Generation, Steps
from wmlib.writer import Writer, project, random_seeds, seeded

BATCH_TOKENS = 36_000  # prompt and new tokens in one batch, which bounds the cache's memory
PREFILL_TOKENS = 2048  # prompt tokens in one forward pass, which bounds the activations'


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

    def truncate(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The candidates (B, K), likeliest first, and their distribution (B, K), from logits (B, V)."""
        k = 1 if self.temperature == 0 else min(self.top_k or logits.shape[-1], logits.shape[-1])
        top, candidates = logits.topk(k)
        probs = (top.float().cpu() / (self.temperature or 1)).softmax(-1)
        if self.top_p < 1:
            probs[:, 1:] *= probs.cumsum(-1)[:, :-1] < self.top_p
            probs /= probs.sum(-1, keepdim=True)
        return candidates.cpu(), probs


class LiveWriter(Writer):
    """A writer whose distributions come from a model, through a key-value cache."""

    _logits: Tensor
    _hidden: Tensor
    _last_token: Tensor

    def __init__(
        self, lm: LanguageModel, prompts: list[list[int]], seeds: Tensor, sampling: Sampling
    ) -> None:
        ends = lm.end_tokens if sampling.stop_at_eos else []
        super().__init__(seeds, sampling.new_tokens, ends, sampling.keep_steps)
        self.lm, self.sampling = lm, sampling
        self._forbidden = sorted({*lm.tokenizer.special, *lm.end_tokens} - {*ends})
        self._read_prompts(prompts)

    def _read_prompts(self, prompts: list[list[int]]) -> None:
        """Read an opening that all prompts share only once, and likewise each prompt that is repeated."""
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
        width = max(map(len, distinct))
        self.cache, self._seen = new_cache(self.lm.model, width + self.length), 0
        shared = (
            len(commonprefix([p[:-1] for p in distinct])) if allows_gaps(self.lm.model, self.cache) else 0
        )
        gaps = torch.tensor([[width - len(prompt)] for prompt in distinct])  # the padding follows the opening
        columns = torch.arange(width + self.length)
        mask = ((columns < shared) | (columns >= shared + gaps)).long().to(self.lm.model.device)
        tokens = torch.tensor([[*p[:shared], *[0] * (width - len(p)), *p[shared:]] for p in distinct])
        self._mask = mask[:1]
        if shared:
            self._read(tokens[:1, :shared])
            self._keep(torch.zeros(len(distinct), dtype=torch.long))
        self._mask = mask
        self._read(tokens[:, shared:])
        if len(distinct) < len(prompts):
            self._keep(torch.tensor([distinct[tuple(prompt)] for prompt in prompts]))
        self._rows = torch.arange(len(prompts))  # those that the model is still working on
        self._source = self._rows.clone()  # for each of the writer's rows, one of the model's
        self._offer()

    def _keep(self, rows: Tensor) -> None:
        """Make the model's batch these of its rows, which may repeat."""
        self.cache.reorder_cache(rows)
        self._mask, self._logits, self._hidden, self._last_token = (
            part[rows] for part in (self._mask, self._logits, self._hidden, self._last_token)
        )

    def advance(self) -> None:
        (going,) = torch.where(self.alive[self._rows])
        if len(going) <= 0.85 * len(self._rows):  # leaving copies the cache, so ended rows leave in groups
            self._keep(going)
            self._rows = self._rows[going]
            self._source.zero_()[self._rows] = torch.arange(len(going))
        self._read(self.tokens[self._rows, self.step - 1, None])
        self._offer()

    def _offer(self) -> None:
        offered = (*self.sampling.truncate(self._logits), self._hidden)
        self.candidates, self.probs, self.hidden = (part[self._source] for part in offered)

    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        temperature = self.sampling.temperature or 1
        if nudge.shape[1] != self.hidden.shape[1]:
            raise ValueError(f"this hidden carrier was learned for another model than {self.lm.name}")
        if layer is None:
            return project(self.lm.embeddings, self.candidates, nudge) / temperature

        def add_nudge(_: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return inputs[0] + nudge[self._rows, None].to(inputs[0]), *inputs[1:]

        # Read the last token again with the nudge, then put its clean keys and values back.
        clean = [(part.keys[:, :, -1:].clone(), part.values[:, :, -1:].clone()) for part in self.cache.layers]
        self.cache.crop(-1)
        with self.lm.blocks[layer].register_forward_pre_hook(add_nudge):
            logits, _ = self._forward(self._last_token)
        self.cache.crop(-1)
        for part, (keys, values) in zip(self.cache.layers, clean):
            part.update(keys, values)
        index = self.candidates[self._rows].to(logits.device)
        shift = logits.gather(1, index).float() - self._logits.gather(1, index).float()
        return shift.nan_to_num().cpu()[self._source] / temperature  # a forbidden token gives inf - inf

    def _read(self, tokens: Tensor) -> None:
        for chunk in tokens.split(max(1, PREFILL_TOKENS // len(tokens)), dim=1):
            self._seen += chunk.shape[1]
            self._logits, self._hidden = self._forward(chunk)
        self._last_token = tokens[:, -1:]

    @torch.no_grad()
    def _forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Run the model on the newest `tokens`. Returns the next logits (B, V) and last hidden state (B, D)."""
        head, hidden = self.lm.model.get_output_embeddings(), []
        mask = self._mask[:, : self._seen]
        with head.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0][:, -1])):
            logits = self.lm.model(
                input_ids=tokens.to(self._mask.device),
                attention_mask=mask,
                position_ids=(mask.cumsum(1) - 1).clamp_min(0)[:, -tokens.shape[1] :],
                cache=self.cache,
                use_cache=True,
                logits_to_keep=1,
            ).logits[:, -1, : self.lm.tokenizer.size]
        logits[:, self._forbidden] = -torch.inf
        return logits, hidden[0].to("cpu", copy=True)


def encode_prompts(lm: LanguageModel, prompts: list[str], new_tokens: int) -> list[list[int]]:
    """Token ids for each prompt, all checked before any work starts. An empty prompt starts a new document."""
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
    settings, prompts = Sampling(**sampling), as_strings("prompts", prompts)
    if seed is None:
        seed = int(random_seeds())
    check_count("seed", seed, 0, 2**63 - 1)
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
