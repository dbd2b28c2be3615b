"""A masked language model of RoBERTa's family, as a source of words that could stand in for others."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate

import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib.models.networks import in_batches, network
from wmlib.models.tokenizer import Tokenizer, load_tokenizer

ROBERTA, DISTILROBERTA = "FacebookAI/roberta-base", "distilbert/distilroberta-base"


@lru_cache(maxsize=2)
def whole_words(tokenizer: Tokenizer) -> dict[str, int]:
    """The words in lower case that are one token, each with its place in the order of the alphabet."""
    tokens = sorted(token for token in tokenizer.source.get_vocab() if regex.fullmatch("Ġ[a-z]{2,}", token))
    return {token[1:]: place for place, token in enumerate(tokens)}


class MaskedModel:
    """It knows each of its W `whole_words` by that word's place."""

    def __init__(self, name: str, dtype: torch.dtype | None = None) -> None:
        self.places = whole_words(load_tokenizer(name))
        if not self.places:
            raise ValueError(f"{name} is not a masked model of RoBERTa's family, such as {ROBERTA!r}")
        self.model, self.tokenizer = network("AutoModelForMaskedLM", name, dtype)
        self.words = list(self.places)
        self.ids = torch.tensor(self.tokenizer.convert_tokens_to_ids([f"Ġ{word}" for word in self.words]))

    @cached_property
    def vectors(self) -> Tensor:
        """A unit vector (W, D) for each word, near those of words like it."""
        table = self.model.get_input_embeddings().weight.detach().float().cpu()[self.ids]
        return F.normalize(table - table.mean(0))

    def laws(
        self, passages: Sequence[Sequence[str]], slots: Sequence[Sequence[int]], size: int = 16
    ) -> list[Tensor]:
        """For each passage, given in parts, the log-probabilities (slots, W) of the words at some of those parts.

        A part that is the mask token is guessed from its context. Any other is in view, and the model's next best
        guesses are then words much like it.
        """

        def run(batch: list[str]) -> list[Tensor]:
            encoded = self.tokenizer(batch, padding=True, pad_to_multiple_of=8, return_tensors="pt").to(
                self.model.device
            )
            states = self.model.base_model(**encoded)[0]
            at = [
                [encoded.char_to_token(row, end - 1) for end in ends[text]] for row, text in enumerate(batch)
            ]
            wanted = torch.cat([row[some] for row, some in zip(states, at)])
            # Few distinct shapes, here and above: the CPU's library keeps memory for each that it has met.
            logits = self.model.lm_head(F.pad(wanted, (0, 0, 0, -len(wanted) % 16)))[: len(wanted)].cpu()
            return list(logits[:, self.ids].float().log_softmax(-1).split([*map(len, at)]))

        texts = ["".join(parts) for parts in passages]
        sums = ([*accumulate(map(len, parts))] for parts in passages)
        ends = {text: [sum_[slot] for slot in some] for text, sum_, some in zip(texts, sums, slots)}
        return in_batches(run, texts, size)


masked_model = lru_cache(maxsize=2)(MaskedModel)
