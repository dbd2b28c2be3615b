"""A causal model reading a batch of growing texts, through a key-value cache.

The logits are those of a plain pass over each whole text. All else here is to spare work: the cache, reading
once what several prompts share, and leaving off texts that have ended.

Of the caller's B rows, the model works on R, which is B until some have ended.
"""

import copy
from typing import Any

import torch
from rapidfuzz.distance import Prefix
from torch import Tensor

from wmlib.models.causal import LanguageModel
lazy from wmlib.models._speedups import allows_gaps

PREFILL_TOKENS = 2048  # prompt tokens in one forward pass, which bounds the activations' memory
# Dropping rows copies the cache, so ended rows wait until no more than this share of the R is still going.
DROP_AT_SHARE = 0.85

type Prompt = tuple[int, ...]


class CachedBatch:
    """What a model predicts next for each of a batch of texts, as they grow one token at a time.

    Args:
        lm: The model.
        prompts: The B prompts, as token ids. None may be empty.
        new_tokens: The most tokens that will be appended to each.
        forbidden: Ids whose logit is always minus infinity.
    """

    logits: Tensor  # (R, V) for the next token, on the model's device
    hidden: Tensor  # (R, D) the last hidden state, on the CPU
    _last_tokens: Tensor  # (R, 1) the newest that the model has read
    _mask: Tensor  # (R, columns) 0 at padding and 1 elsewhere, for every column that a text may come to fill

    def __init__(
        self, lm: LanguageModel, prompts: list[list[int]], new_tokens: int, forbidden: list[int]
    ) -> None:
        self.lm = lm
        self._head = lm.model.get_output_embeddings()
        self._forbidden = torch.tensor(forbidden, dtype=torch.long, device=lm.model.device)
        self._columns = max(len(prompt) for prompt in prompts) + new_tokens
        self._columns_read = 0
        self._cache = lm.new_cache(self._columns)
        self._caller_rows = torch.arange(len(prompts))  # (R,) the caller's row for each of the model's
        self._model_rows = torch.arange(len(prompts))  # (B,) the model's row for each of the caller's
        self._read_prompts([tuple(prompt) for prompt in prompts])

    def append(self, tokens: Tensor, alive: Tensor) -> None:
        """Read one more token of each text, and update `logits` and `hidden`.

        Args:
            tokens: Each row's new token (B,).
            alive: A mask (B,) of the rows that have not ended. A row that has ended never resumes.
        """
        if int(alive.count_nonzero()) <= DROP_AT_SHARE * len(self._caller_rows):
            self._drop_ended_rows(alive)
        self._read(tokens[:, None].index_select(0, self._caller_rows))

    def for_all_rows(self, values: Tensor) -> Tensor:
        """Spread values (R, ...) over the caller's rows (B, ...). A row that was dropped repeats the first.

        Args:
            values: Anything on the CPU with a line for each of the model's rows.
        """
        return values.index_select(0, self._model_rows)

    def logit_shift(self, candidates: Tensor, nudge: Tensor, layer: int) -> Tensor:
        """How the candidates' logits (B, K) would move if the newest token's hidden state were nudged.

        Args:
            candidates: Token ids (B, K).
            nudge: What to add (B, D) to the hidden state. Later tokens see no trace of it.
            layer: The block whose input is nudged, counting from 0.
        """
        nudge, candidates = nudge[self._caller_rows], candidates[self._caller_rows]
        (rows,) = torch.where(nudge.any(1))  # a sparse mark touches few, and only they are read again
        shift = torch.zeros(candidates.shape)
        if len(rows):
            nudged = self._reread_last_tokens(rows, nudge[rows], layer)  # (rows, V)
            moves = nudged.float() - self.logits[rows].float()
            shift[rows] = moves.gather(1, candidates[rows].to(moves.device)).cpu()
        return self.for_all_rows(shift.nan_to_num())  # a forbidden token gives inf - inf

    def _read_prompts(self, prompts: list[Prompt]) -> None:
        """Read the prompts, and each that is repeated only once."""
        distinct = list(dict.fromkeys(prompts))
        self._read_distinct_prompts(distinct)
        if len(distinct) < len(prompts):
            row_of = {prompt: row for row, prompt in enumerate(distinct)}
            self._select_rows(torch.tensor([row_of[prompt] for prompt in prompts]))

    def _read_distinct_prompts(self, prompts: list[Prompt]) -> None:
        """Read the opening that the prompts share as one row, copy it to every row, and read the rest."""
        shared = _shared_opening(prompts) if allows_gaps(self.lm.model, self._cache) else 0
        tokens, mask = _padded(prompts, shared, self._columns)
        mask = mask.to(self.lm.model.device)
        if shared:
            self._mask = mask[:1]
            self._read(tokens[:1, :shared])
            self._select_rows(torch.zeros(len(prompts), dtype=torch.long))
        self._mask = mask
        self._read(tokens[:, shared:])

    def _drop_ended_rows(self, alive: Tensor) -> None:
        """Go on with only those of the caller's rows that are alive."""
        (going,) = torch.where(alive[self._caller_rows])
        self._select_rows(going)
        self._caller_rows = self._caller_rows[going]
        self._model_rows.zero_()
        self._model_rows[self._caller_rows] = torch.arange(len(going))

    def _select_rows(self, rows: Tensor) -> None:
        """Make the model's batch these of its rows, which may repeat."""
        self._cache.reorder_cache(rows)
        self._mask = self._mask[rows]
        self._last_tokens = self._last_tokens[rows]
        self.logits = self.logits[rows]
        self.hidden = self.hidden[rows]

    def _read(self, tokens: Tensor) -> None:
        """Add tokens (R, n) to the texts, in as many passes as memory calls for."""
        columns_per_pass = max(1, PREFILL_TOKENS // len(tokens))
        for chunk in tokens.split(columns_per_pass, dim=1):
            self._columns_read += chunk.shape[1]
            self.logits, self.hidden = self._forward(chunk)
        self._last_tokens = tokens[:, -1:]

    def _reread_last_tokens(self, rows: Tensor, nudge: Tensor, layer: int) -> Tensor:
        """The logits of some `rows`, with a `nudge` for each added to a block's input. This batch is unchanged."""

        def add_nudge(block: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            states, *others = inputs
            return states + nudge[:, None].to(states), *others

        trial = copy.copy(self)
        trial._cache = copy.copy(self._cache)
        trial._cache.layers = [copy.copy(cached) for cached in self._cache.layers]
        trial._select_rows(rows)  # which copies their keys and values
        trial._cache.crop(-1)  # forget the last token, to read it again
        with self.lm.blocks[layer].register_forward_pre_hook(add_nudge):
            logits, _ = trial._forward(trial._last_tokens)
        return logits

    @torch.inference_mode()
    def _forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Run the model on the newest tokens (R, n), for the next logits (R, V) and last hidden state (R, D)."""
        mask = self._mask[:, : self._columns_read]
        positions = (mask.cumsum(1) - 1).clamp_min(0)  # padding takes up no position
        head_inputs = []

        def note_hidden_state(head: Any, inputs: tuple[Tensor, ...]) -> None:
            head_inputs.append(inputs[0][:, -1])

        with self._head.register_forward_pre_hook(note_hidden_state):
            output = self.lm.model(
                input_ids=tokens.to(mask.device),
                attention_mask=mask,
                position_ids=positions[:, -tokens.shape[1] :],
                cache=self._cache,
                use_cache=True,
                logits_to_keep=1,
            )
        logits = output.logits[:, -1, : self.lm.tokenizer.size]  # a model may have more logits than tokens
        logits.index_fill_(1, self._forbidden, -torch.inf)
        return logits, head_inputs[0].to("cpu", copy=True)


def _shared_opening(prompts: list[Prompt]) -> int:
    """How many tokens all these prompts start with. Each keeps its last token to itself, to be continued."""
    return min(Prefix.similarity(prompts[0], prompt[:-1]) for prompt in prompts)


def _padded(prompts: list[Prompt], shared: int, columns: int) -> tuple[Tensor, Tensor]:
    """The prompts padded to one width after their `shared` opening, and a mask (R, columns) that is 0 there."""
    width = max(len(prompt) for prompt in prompts)
    rows = []
    mask = torch.ones(len(prompts), columns, dtype=torch.long)
    for row, prompt in enumerate(prompts):
        gap = width - len(prompt)
        padding = (0,) * gap
        rows.append(prompt[:shared] + padding + prompt[shared:])
        mask[row, shared : shared + gap] = 0
    return torch.tensor(rows), mask
