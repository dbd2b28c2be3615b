"""Finding the placements again. A detector has only the finished text, so it runs the model over that.

It lacks the prompt, and the text may have been edited, so what it sees only resembles what the writer saw.
`EditedCopies` records that difference for a replay, so that a policy can be trained to live with it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wmlib._plumbing.storage import checksum, load_tensors, save_tensors
from wmlib.models.causal import LanguageModel
from wmlib.placement.replay import Traces
from wmlib.sampling import Sampling
from wmlib.writer import entropy

SPOILED = -1  # the origin of a token whose score is not one that the writer pushed


class Rereading(NamedTuple):
    """What a model offers before each token of B finished texts, when it reads them with no prompt."""

    tokens: Tensor  # (B, T)
    candidates: Tensor  # (B, T, K) the likeliest tokens, as a writer has them by default
    probs: Tensor  # (B, T, K) the model's distribution over them
    chances: Tensor  # (B, T) its probability for the token that is there, among all tokens
    hidden: Tensor  # (B, T, D) its last hidden state
    counted: Tensor  # (B, T) False for the tokens that have no score of their own, and for padding

    @property
    def entropy(self) -> Tensor:
        """The entropy (B, T) of each step, in nats."""
        return entropy(self.probs)


type Weigher = Callable[[Rereading], Tensor]  # how strongly (B, T) each token was likely marked, from 0 to 1


@torch.no_grad()
def reread(lm: LanguageModel, tokens: Tensor, counted: Tensor) -> Rereading:
    """One pass of a model over one text, as a batch of one.

    Args:
        lm: The model that wrote it, or another with its tokenizer.
        tokens: Its token ids (T,): at least one, and no more than the model can take.
        counted: True (T,) for each token whose score counts.
    """
    # Each token is predicted from those before it. The first may have none, but its step is never marked.
    opening = torch.tensor(lm.opening) if lm.opening else tokens[:1]
    inputs = torch.cat([opening, tokens[:-1]])[None].to(lm.model.device)
    hidden = lm.model.base_model(input_ids=inputs, use_cache=False)[0][:, -len(tokens) :]  # (1, T, D)
    logits = lm.model.get_output_embeddings()(hidden)[0, :, : lm.tokenizer.size]  # (T, V)
    candidates, probs = Sampling().truncate(logits)
    chances = logits.float().softmax(-1).gather(1, tokens[:, None].to(logits.device))[:, 0].cpu()
    return Rereading(tokens[None], candidates[None], probs[None], chances[None], hidden.cpu(), counted[None])


def origins(original: Sequence[int], edited: Sequence[int], context: int) -> Tensor:
    """For each token of an edited text, the step that wrote it after the same context, or else `SPOILED`.

    Args:
        original: The token ids as they were written.
        edited: The token ids after the edits.
        context: How many tokens before a token key its score.

    >>> origins([10, 11, 12, 13, 14, 15], [10, 11, 13, 14, 15], context=1).tolist()
    [-1, 1, -1, 4, 5]
    """
    steps = torch.full((len(edited),), SPOILED)
    for was, now, size in Levenshtein.opcodes(original, edited).as_matching_blocks():
        if size > context:
            steps[now + context : now + size] = torch.arange(was + context, was + size)
    return steps


def has_new_context(tokens: Sequence[int], context: int) -> Tensor:
    """Whether each token (T,) follows a run of `context` tokens that no earlier one followed."""
    firsts: dict[tuple[int, ...], int] = {}
    for step in range(context, len(tokens)):
        firsts.setdefault(tuple(tokens[step - context : step]), step)
    is_first = torch.zeros(len(tokens), dtype=torch.bool)
    is_first[list(firsts.values())] = True
    return is_first


@dataclass(frozen=True, repr=False)
class EditedCopies:
    """An edited copy of each of N traces, as a detector would reread it. The shorter are padded."""

    reading: Rereading  # (N, T', ...)
    origins: Tensor  # (N, T') the step of the trace that wrote each token, or `SPOILED`

    def __repr__(self) -> str:
        return f"EditedCopies({len(self.origins)} texts, {checksum({'origins': self.origins})})"

    def __getitem__(self, texts: Tensor | slice) -> EditedCopies:
        """The copies of some of the `texts`."""
        return EditedCopies(Rereading(*(part[texts] for part in self.reading)), self.origins[texts])

    @classmethod
    def of(
        cls, lm: LanguageModel, traces: Traces, edit: Callable[[list[str]], Sequence[str]], context: int = 2
    ) -> EditedCopies:
        """Edit the text of each trace, and reread it.

        Args:
            lm: The model that made the traces.
            traces: The replay.
            edit: An attack, such as `delete_words`. `list` changes nothing, and only takes the prompt away.
            context: How many tokens before a token key its score.
        """
        originals = traces.tokens.tolist()
        texts = edit([lm.tokenizer.decode(tokens) for tokens in originals])
        copies = lm.tokenizer.encode(list(texts))
        readings = [reread(lm, torch.tensor(copy), has_new_context(copy, context)) for copy in copies]
        padded = (pad_sequence([part[0] for part in parts], batch_first=True) for parts in zip(*readings))
        steps = [origins(original, copy, context) for original, copy in zip(originals, copies)]
        return cls(Rereading(*padded), pad_sequence(steps, batch_first=True, padding_value=SPOILED))

    def save(self, path: str | Path) -> None:
        """Store the copies in a safetensors file at `path`."""
        save_tensors(path, "edited copies", self.reading._asdict() | {"origins": self.origins}, {})

    @classmethod
    def load(cls, path: str | Path) -> EditedCopies:
        """The copies that `save` stored at `path`."""
        tensors, _ = load_tensors(path, "edited copies")
        steps = tensors.pop("origins")
        return cls(Rereading(**tensors), steps)
