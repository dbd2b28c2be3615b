"""A masked language model of RoBERTa's family, as a source of words that could stand in for others."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib.models.networks import in_batches, network
from wmlib.models.tokenizer import Tokenizer, load_tokenizer

ROBERTA = "FacebookAI/roberta-base"
DISTILROBERTA = "distilbert/distilroberta-base"
SPACE = "Ġ"  # how these tokenizers spell the space before a word
_WHOLE_WORD = regex.compile(SPACE + "[a-z]{2,}")

# The CPU's matrix library keeps memory for each shape that it has met, so sizes are rounded up to these.
TOKEN_MULTIPLE = 8
SLOT_MULTIPLE = 16


@lru_cache(maxsize=2)
def whole_words(tokenizer: Tokenizer) -> dict[str, int]:
    """The words in lower case that are one token, each with its place in the order of the alphabet.

    Args:
        tokenizer: One of RoBERTa's family.
    """
    tokens = sorted(token for token in tokenizer.source.get_vocab() if _WHOLE_WORD.fullmatch(token))
    return {token.removeprefix(SPACE): place for place, token in enumerate(tokens)}


class _Question(NamedTuple):
    """A passage, and where in it the model is to guess."""

    text: str
    characters: list[int]  # the index of each slot's last character


class MaskedModel:
    """A masked model that chooses among its W `whole_words`, and knows each by its place among them.

    Args:
        name: Its name on the Hub, or its folder.
        dtype: The precision of its weights, or None for the quickest.
    """

    def __init__(self, name: str, dtype: torch.dtype | None = None) -> None:
        self.places = whole_words(load_tokenizer(name))
        if not self.places:
            raise ValueError(f"{name} is not a masked model of RoBERTa's family, such as {ROBERTA!r}")
        self.model, self.tokenizer = network("AutoModelForMaskedLM", name, dtype)
        self.words = list(self.places)  # the word at each place
        tokens = [SPACE + word for word in self.words]
        self.ids = torch.tensor(self.tokenizer.convert_tokens_to_ids(tokens))  # (W,) each word's token id

    @cached_property
    def vectors(self) -> Tensor:
        """A unit vector (W, D) for each word, near those of words like it."""
        embeddings = self.model.get_input_embeddings().weight.detach().float().cpu()  # (V, D)
        table = embeddings[self.ids]  # (W, D)
        return F.normalize(table - table.mean(0))  # what all words share says nothing of their likeness

    def laws(
        self, passages: Sequence[Sequence[str]], slots: Sequence[Sequence[int]], size: int = 16
    ) -> list[Tensor]:
        """How likely the model finds each word at chosen parts of each passage.

        A part that is the mask token is guessed from its context. Any other is in view, and the model's next
        best guesses are then words much like it.

        Args:
            passages: Each passage, as parts that join to make its text.
            slots: For each passage, the indices of the parts to guess.
            size: How many passages to read at once.

        Returns:
            For each passage, log-probabilities (slots, W).
        """
        questions = []
        for parts, chosen in zip(passages, slots):
            ends = list(accumulate(len(part) for part in parts))
            questions.append(_Question("".join(parts), [ends[slot] - 1 for slot in chosen]))
        return in_batches(self._answer, questions, size, length=lambda question: len(question.text))

    def _answer(self, questions: list[_Question]) -> list[Tensor]:
        """`laws` for one batch."""
        texts = [question.text for question in questions]
        encoded = self.tokenizer(texts, padding=True, pad_to_multiple_of=TOKEN_MULTIPLE, return_tensors="pt")
        encoded = encoded.to(self.model.device)
        states = self.model.base_model(**encoded)[0]  # (B, T, D)

        # The head is costly, so it is run only at the slots, N in all.
        states_by_passage = []
        for row, question in enumerate(questions):
            positions = [encoded.char_to_token(row, character) for character in question.characters]
            states_by_passage.append(states[row][positions])
        slot_states = torch.cat(states_by_passage)  # (N, D)
        count = len(slot_states)
        padded = F.pad(slot_states, (0, 0, 0, -count % SLOT_MULTIPLE))
        logits = self.model.lm_head(padded)[:count].cpu()  # (N, V)

        log_probs = logits[:, self.ids].float().log_softmax(-1)  # (N, W)
        return list(log_probs.split([len(question.characters) for question in questions]))


@lru_cache(maxsize=2)
def masked_model(name: str, dtype: torch.dtype | None = None) -> MaskedModel:
    """A `MaskedModel`, with one copy for all who name it.

    Args:
        name: Its name on the Hub, or its folder.
        dtype: The precision of its weights, or None for the quickest.
    """
    return MaskedModel(name, dtype)
