"""The writer that a real model feeds."""

from typing import TYPE_CHECKING, Any

import torch
from rapidfuzz.distance import Prefix
from torch import Tensor

from wmlib.models.causal import LanguageModel
from wmlib.writer import Writer, project
lazy from wmlib.models._speedups import allows_gaps

if TYPE_CHECKING:
    from wmlib.sampling import Sampling

PREFILL_TOKENS = 2048  # prompt tokens in one forward pass, which bounds the activations' memory


def _shared_opening(prompts: list[tuple[int, ...]]) -> int:
    """How many tokens all these prompts start with. Each keeps its last token to itself, to be continued."""
    return min(Prefix.similarity(prompts[0], prompt[:-1]) for prompt in prompts)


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
        forbidden = sorted({*lm.tokenizer.special, *lm.end_tokens} - {*ends})
        self._forbidden = torch.tensor(forbidden, dtype=torch.long, device=lm.model.device)
        self._head = lm.model.get_output_embeddings()
        self._read_prompts(prompts)

    def _read_prompts(self, prompts: list[list[int]]) -> None:
        """Read an opening that all prompts share only once, and likewise each prompt that is repeated."""
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
        width = max(map(len, distinct))
        self.cache, self._seen = self.lm.new_cache(width + self.length), 0
        shared = _shared_opening(list(distinct)) if allows_gaps(self.lm.model, self.cache) else 0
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
        if self.going <= 0.85 * len(self._rows):  # leaving copies the cache, so ended rows leave in groups
            (going,) = torch.where(self.alive[self._rows])
            self._keep(going)
            self._rows = self._rows[going]
            self._source.zero_()[self._rows] = torch.arange(len(going))
        self._read(self.tokens[:, self.step - 1 : self.step].index_select(0, self._rows))
        self._offer()

    def _offer(self) -> None:
        offered = (*self.sampling.truncate(self._logits), self._hidden)
        self.candidates, self.probs, self.hidden = (part.index_select(0, self._source) for part in offered)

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
        with torch.inference_mode():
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

    @torch.inference_mode()
    def _forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Run the model on the newest `tokens`. Returns the next logits (B, V) and last hidden state (B, D)."""
        mask, hidden = self._mask[:, : self._seen], []
        with self._head.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0][:, -1])):
            logits = self.lm.model(
                input_ids=tokens.to(self._mask.device),
                attention_mask=mask,
                position_ids=(mask.cumsum(1) - 1).clamp_min(0)[:, -tokens.shape[1] :],
                cache=self.cache,
                use_cache=True,
                logits_to_keep=1,
            ).logits[:, -1, : self.lm.tokenizer.size]
        return logits.index_fill_(1, self._forbidden, -torch.inf), hidden[0].to("cpu", copy=True)
