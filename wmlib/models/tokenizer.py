"""Strings to token ids and back: all that most detectors know of a model."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import tokenizers
lazy from huggingface_hub import try_to_load_from_cache
lazy from transformers import AutoTokenizer

GPT2 = "openai-community/gpt2"

# A long text takes half the time and memory if it is read in parts.
LONG_TEXT = 10_000  # characters
_PART = re.compile(r".{5000,}?[a-z](?= [a-z])|.+", re.DOTALL)  # about 5,000, ending between two words


class Tokenizer:
    """A private copy of a Hugging Face tokenizer that never pads or truncates, whoever else uses it.

    Args:
        name: The Hub name or folder of its model.
        source: The transformers tokenizer to copy, if it is already loaded.
    """

    def __init__(self, name: str, source: Any = None) -> None:
        self.name = name
        stored_file = None
        if source is not None:
            self.source = source
        elif name == GPT2:
            # The default never changes, so once it is on disk it needs neither transformers nor the network.
            stored_file = try_to_load_from_cache(name, "tokenizer.json")
        if isinstance(stored_file, str):
            self._backend = tokenizers.Tokenizer.from_file(stored_file)
        else:
            self._backend = tokenizers.Tokenizer.from_str(self.source.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()

    def __repr__(self) -> str:
        return f"Tokenizer({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # The name is enough to load it again. The fingerprint makes a digest of it depend on the vocabulary.
        return load_tokenizer, (self.name,), {"fingerprint": self.fingerprint}

    @cached_property
    def source(self) -> Any:
        """The transformers tokenizer."""
        return from_pretrained(AutoTokenizer, self.name)

    @cached_property
    def size(self) -> int:
        """V, the number of tokens in the vocabulary."""
        return self._backend.get_vocab_size()

    @cached_property
    def special(self) -> list[int]:
        """Ids of control tokens, which leave no trace in a string."""
        added_tokens = self._backend.get_added_tokens_decoder()
        return [token_id for token_id, token in added_tokens.items() if token.special]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the vocabulary: equal for two tokenizers that give every token the same id."""
        vocabulary = json.dumps(self._backend.get_vocab(), sort_keys=True)
        return hashlib.sha256(vocabulary.encode()).hexdigest()[:16]

    def agrees_with(self, other: Tokenizer) -> bool:
        """Whether two tokenizers give the same ids, but for tokens that one has added, such as for padding.

        Args:
            other: The tokenizer to compare with.
        """
        if self.fingerprint == other.fingerprint:
            return True
        smaller, larger = sorted([self._backend.get_vocab(), other._backend.get_vocab()], key=len)
        return smaller.items() <= larger.items()

    def encode(self, texts: list[str], *, as_prompt: bool = False) -> list[list[int]]:
        """The token ids of each text.

        Args:
            texts: The texts.
            as_prompt: Whether to add the start token that the model may expect before a prompt.
        """
        texts = [text.encode(errors="replace").decode() for text in texts]  # half an emoji becomes "?"
        longest = max((len(text) for text in texts), default=0)
        if not as_prompt and longest > LONG_TEXT and self._cuts_cleanly:
            return [self._encode_in_parts(text) for text in texts]
        return self._encode_whole(texts, as_prompt)

    def decode(self, tokens: list[int]) -> str:
        """The text that some tokens spell, less any control tokens.

        Args:
            tokens: Their ids.
        """
        return self._backend.decode(tokens, skip_special_tokens=True)

    def pieces(self, tokens: list[int]) -> list[str]:
        """The text that each token adds. A character split over several tokens goes with the last of them.

        Args:
            tokens: The ids of a text's tokens, in order.
        """
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=False)
        return [stream.step(self._backend, token) or "" for token in tokens]

    @property
    def has_chat_template(self) -> bool:
        """Whether its model was trained to reply to messages."""
        return self.name != GPT2 and bool(self.source.chat_template)  # the default needs no transformers

    def prompt_for(self, messages: Sequence[Mapping[str, str]]) -> str:
        """A chat model's prompt for its reply to some messages.

        Args:
            messages: Each has a "role", such as "user", and a "content".
        """
        if not self.has_chat_template:
            raise ValueError(
                f"{self.name} has no chat template: give it a string to continue, or load a chat model"
            )
        prompt = self.source.apply_chat_template(list(messages), tokenize=False, add_generation_prompt=True)
        # `encode` adds any start token to a prompt, so the template's own would be a second.
        (added,) = self.encode([""], as_prompt=True)
        return prompt.removeprefix("".join(self.pieces(added)))

    def chat(self, *turns: str) -> str:
        """A chat model's prompt for its reply to a conversation.

        Args:
            *turns: What the user and the model said in turn, the user first.
        """
        roles = cycle(["user", "assistant"])
        return self.prompt_for([{"role": role, "content": turn} for role, turn in zip(roles, turns)])

    def _encode_whole(self, texts: list[str], as_prompt: bool) -> list[list[int]]:
        """The ids of each text, read in one piece."""
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=as_prompt)
        return [encoding.ids for encoding in encodings]

    def _encode_in_parts(self, text: str) -> list[int]:
        """The ids of a long text, read a part at a time."""
        ids_by_part = self._encode_whole(_PART.findall(text), as_prompt=False)
        return list(chain.from_iterable(ids_by_part))

    @cached_property
    def _cuts_cleanly(self) -> bool:
        """Whether, as in GPT-2, no token spans the space between two words, so that parts give the same ids."""
        splitter = self._backend.pre_tokenizer
        splits_by_word = isinstance(splitter, tokenizers.pre_tokenizers.ByteLevel) and splitter.use_regex
        added_tokens = self._backend.get_added_tokens_decoder().values()
        one_takes_a_space = any(" " in token.content or token.rstrip for token in added_tokens)
        return splits_by_word and not self._backend.normalizer and not one_takes_a_space


def load_tokenizer(source: Any = GPT2) -> Tokenizer:
    """A `Tokenizer`, with one copy for all who ask for it by the same name.

    Args:
        source: A Hub name, a folder, a transformers tokenizer, or a `Tokenizer`, which is returned as it is.
    """
    if isinstance(source, Tokenizer):
        return source
    if isinstance(source, str | Path):
        return _named_tokenizer(_lasting_name(str(source)))
    return Tokenizer(_lasting_name(source.name_or_path), source)


def from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """Load from the Hub or a folder, with one error for every way in which a name can be wrong.

    Args:
        loader: A transformers class, such as `AutoTokenizer`.
        name: The Hub name or the folder.
        **options: For the loader's own `from_pretrained`.
    """
    try:
        return loader.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ValueError(
            f"cannot load {name!r}: expected a model's Hub name, such as {GPT2!r}, or its "
            f"folder. The cause: {cause}"
        ) from error


@lru_cache(maxsize=8)
def _named_tokenizer(name: str) -> Tokenizer:
    """The one copy of the tokenizer that has this name."""
    return Tokenizer(name)


def _lasting_name(name: str) -> str:
    """A Hub name as it is, or a folder's absolute path, which means the same after a change of folder."""
    if name and Path(name).is_dir():
        return str(Path(name).absolute())
    return name
