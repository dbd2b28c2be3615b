"""Generating text from a live model. The order is always: temperature, truncation, watermark.

`generate` makes a `LiveWriter` for each batch of prompts, and hands it to a loop that runs it to its end.
That loop is all that differs between unmarked text and each scheme's.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wmlib._plumbing.checks import as_strings, check_count, check_length, check_number
from wmlib._plumbing.progress import progress
from wmlib.keys import mix
from wmlib.models.batch import CachedBatch
from wmlib.models.causal import LanguageModel, check_model
from wmlib.results import Generation, Steps
from wmlib.writer import Writer, project, seed_or_fresh, seeded

__all__ = ["LiveWriter", "Sampling", "as_prompts", "encode_prompts", "generate", "leave_unmarked"]

BATCH_TOKENS = 36_000  # prompt and new tokens in one batch, which bounds the cache's memory
LONGEST_TOKEN = 256  # characters

type Chat = Sequence[Mapping[str, str]]  # messages, each with a "role" and a "content"
type Prompts = str | Chat | Iterable[str | Chat]


@dataclass(frozen=True)
class Sampling:
    """How to sample. Each field is a keyword of `generate`."""

    new_tokens: int = 200  # the most tokens to add to a prompt
    temperature: float = 1.0  # divides the logits; 0 is greedy decoding, which leaves no room for a mark
    top_k: int | None = 50  # keep this many of the likeliest tokens; None keeps all, and is much slower
    top_p: float = 1.0  # of those, keep the fewest whose probabilities add up to this
    stop_at_eos: bool = True  # False forbids the end token, so that every text has `new_tokens`
    batch_size: int = 64  # the most texts to write at once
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
        """The settings of a call to `generate`, checked for the slips that a transformers user would make.

        Args:
            lm: What was passed as the model.
            keywords: What was passed as settings.
        """
        check_model(lm)
        known = cls.__annotations__.keys()
        if unknown := keywords.keys() - known:
            raise TypeError(f"unknown keyword {min(unknown)!r}: choose from seed, {', '.join(known)}")
        return cls(**keywords)

    def scale(self, logits: Tensor) -> Tensor:
        """Divide by the temperature, unless it is 0, when there is only one candidate anyway.

        Args:
            logits: Logits of any shape, or a shift in them.
        """
        return logits / (self.temperature or 1)

    def truncate(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Turn the model's logits into p, the distribution that unmarked text is sampled from.

            p = softmax(the top_k logits / temperature), cut down to top_p and normalised again

        Args:
            logits: The model's logits (B, V), on any device.

        Returns:
            The candidates (B, K), likeliest first, and p (B, K), which is 0 for those that `top_p` cuts.
        """
        top_logits, candidates = logits.topk(self._candidate_count(logits.shape[-1]))  # (B, K)
        probs = self.scale(top_logits.float().cpu()).softmax(-1)
        if self.top_p < 1:
            # The likeliest always stays. Each other stays if those before it fall short of top_p.
            mass_before = probs.cumsum(-1)[:, :-1]  # (B, K - 1)
            probs[:, 1:] *= mass_before < self.top_p
            probs /= probs.sum(-1, keepdim=True)
        return candidates.cpu(), probs

    def _candidate_count(self, vocabulary_size: int) -> int:
        """K, the number of candidates at each step."""
        if self.temperature == 0:
            return 1
        if self.top_k is None:
            return vocabulary_size
        return min(self.top_k, vocabulary_size)


class LiveWriter(Writer):
    """A writer whose offers come from a model, which reads each token as it is written.

    Args:
        lm: The model.
        prompts: Each row's prompt, as token ids from `encode_prompts`.
        seeds: One sampling seed for each row (B,).
        sampling: How to sample.
    """

    def __init__(
        self, lm: LanguageModel, prompts: list[list[int]], seeds: Tensor, sampling: Sampling
    ) -> None:
        end_tokens = lm.end_tokens if sampling.stop_at_eos else []
        super().__init__(seeds, sampling.new_tokens, end_tokens, sampling.keep_steps)
        self.lm = lm
        self.sampling = sampling
        # A control token leaves no trace in the string that a detector reads, so it may only end a text.
        control_tokens = {*lm.tokenizer.special, *lm.end_tokens}
        forbidden = sorted(control_tokens - set(end_tokens))
        self._batch = CachedBatch(lm, prompts, sampling.new_tokens, forbidden)
        self._offer()

    def advance(self) -> None:
        self._batch.append(self.tokens[:, self.step - 1], self.alive)
        self._offer()

    def _offer(self) -> None:
        """Make the step's offer from the model's logits for the next token."""
        candidates, probs = self.sampling.truncate(self._batch.logits)
        # The model stops working on rows that have ended, but an offer has a line for every row.
        self.candidates = self._batch.for_all_rows(candidates)
        self.probs = self._batch.for_all_rows(probs)
        self.hidden = self._batch.for_all_rows(self._batch.hidden)

    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        if nudge.shape[1] != self.hidden.shape[1]:
            raise ValueError(f"this hidden carrier was learned for another model than {self.lm.name}")
        if layer is None:  # the logits are linear in the last hidden state, so the model need not run again
            shift = project(self.lm.embeddings, self.candidates, nudge)
        else:
            shift = self._batch.logit_shift(self.candidates, nudge, layer)
        return self.sampling.scale(shift)


def leave_unmarked(writer: Writer) -> None:
    """The loop that marks nothing: it hands back q = p at every step.

    Args:
        writer: The batch to write.
    """
    while not writer.done:
        writer.write(writer.probs)


def generate(
    lm: LanguageModel,
    prompts: Prompts,
    *,
    seed: int | None = None,
    embed: Callable[[Writer], object] = leave_unmarked,
    **sampling: Any,
) -> list[Generation]:
    """Continue each prompt: unmarked, unless `embed` runs the writer otherwise.

    Args:
        lm: The model, from `load_model`.
        prompts: One prompt, or several. Each is a string, or for a chat model a list of messages.
        seed: The same seed gives the same texts, and None gives fresh ones.
        embed: The loop that runs each batch's writer to its end, such as a scheme's `embed`.
        **sampling: Any fields of `Sampling`, such as `new_tokens`.

    Returns:
        One `Generation` for each prompt, in the prompts' order.
    """
    settings = Sampling.of(lm, sampling)
    prompts = as_prompts(lm, prompts)
    seed = seed_or_fresh(seed)
    encoded = encode_prompts(lm, prompts, settings.new_tokens)

    finished: dict[int, Generation] = {}
    with progress(total=len(prompts), desc="generating", unit="text") as bar:
        for numbers in _batches(encoded, settings):
            # A row's seed depends on its prompt's place in the list, and not on which batch it falls in.
            row_seeds = mix(torch.tensor(seed), torch.tensor(numbers))  # (B,)
            with seeded(seed, numbers[0]):  # for any random numbers that `embed` takes from torch
                writer = LiveWriter(lm, [encoded[number] for number in numbers], row_seeds, settings)
                writer.numbers = numbers
                embed(writer)
            written = _generations(writer, [prompts[number] for number in numbers])
            finished.update(zip(numbers, written))
            del writer  # frees its cache before the next is built
            bar.update(len(numbers))
    return [finished[number] for number in range(len(prompts))]


def as_prompts(lm: LanguageModel, prompts: Prompts, name: str = "prompts") -> list[str]:
    """Each prompt as the string that the model continues. A chat is put into the model's template.

    Args:
        lm: The model.
        prompts: One string or one list of messages, or several of either.
        name: What the user calls them.
    """
    given: Any = list(prompts) if isinstance(prompts, Iterator) else prompts
    if isinstance(given, list | tuple):
        if given and isinstance(given[0], Mapping):  # messages, and so one chat
            given = [given]
        given = [_as_prompt(lm, prompt, f"{name}[{number}]") for number, prompt in enumerate(given)]
    return as_strings(name, given)


def _as_prompt(lm: LanguageModel, prompt: Any, name: str) -> Any:
    """A chat as a string. Anything else is left as it is."""
    if not isinstance(prompt, list | tuple):
        return prompt

    def is_message(item: object) -> bool:
        return isinstance(item, Mapping) and all(
            isinstance(item.get(key), str) for key in ("role", "content")
        )

    if not prompt or not all(map(is_message, prompt)):
        raise TypeError(
            f'{name} must be a string, or a list of messages such as {{"role": "user", "content": "Hi"}}'
        )
    check_model(lm)
    return lm.tokenizer.prompt_for(prompt)


def encode_prompts(lm: LanguageModel, prompts: list[str], new_tokens: int) -> list[list[int]]:
    """Token ids for each prompt, all checked before any work starts.

    Args:
        lm: The model that is to continue them.
        prompts: The prompts. An empty one starts a new document.
        new_tokens: How many more tokens must fit after each.
    """
    if lm.max_tokens:
        check_length(prompts, LONGEST_TOKEN * lm.max_tokens)  # spares tokenising what cannot fit
    encoded = lm.tokenizer.encode(prompts, as_prompt=True)
    for index, tokens in enumerate(encoded):
        if not tokens:
            start_token = lm.model.generation_config.bos_token_id
            if start_token is None:
                raise ValueError(f"prompt {index} is empty, and {lm.name} has no start token to use instead")
            tokens.append(start_token)
        if lm.max_tokens and len(tokens) + new_tokens > lm.max_tokens:
            raise ValueError(
                f"prompt {index} is too long: its {len(tokens)} tokens and {new_tokens} new ones exceed the "
                f"{lm.max_tokens} that {lm.name} can take. Shorten the prompt or lower new_tokens"
            )
    return encoded


def _batches(prompts: list[list[int]], sampling: Sampling) -> Iterator[list[int]]:
    """The prompts' indices in batches, grouped by length so that little is padding."""
    longest_first = sorted(range(len(prompts)), key=lambda number: -len(prompts[number]))
    start = 0
    while start < len(longest_first):
        longest_prompt = prompts[longest_first[start]]
        rows_that_fit = BATCH_TOKENS // (len(longest_prompt) + sampling.new_tokens)
        size = max(1, min(sampling.batch_size, rows_that_fit))
        yield longest_first[start : start + size]
        start += size


def _generations(writer: LiveWriter, prompts: list[str]) -> list[Generation]:
    """What a finished writer wrote after each row's prompt, cut off where that row ended."""
    batch_steps = writer.steps()
    generations = []
    for row, prompt in enumerate(prompts):
        length = int(writer.lengths[row])
        tokens = writer.tokens[row, :length].tolist()
        steps = None
        if batch_steps is not None:
            steps = Steps(*(field[row, :length] for field in batch_steps))
        generation = Generation(
            text=writer.lm.tokenizer.decode(tokens),
            kl=float(writer.kl[row].sum()),
            prompt=prompt,
            tokens=tokens,
            strengths=writer.strengths[row, :length].tolist(),
            steps=steps,
        )
        generations.append(generation)
    return generations
