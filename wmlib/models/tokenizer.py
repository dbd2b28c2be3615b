"""Strings to token ids and back: all that most detectors know of a model."""

import hashlib
import json
import re
from functools import cached_property, lru_cache
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import tokenizers
lazy from huggingface_hub import try_to_load_from_cache
lazy from transformers import AutoTokenizer

GPT2 = "openai-community/gpt2"
# About 5,000 characters, ending between two words. A long text takes half the time and memory in such parts.
_PART = re.compile(r".{5000,}?[a-z](?= [a-z])|.+", re.DOTALL)


class Tokenizer:
    """A private copy of a Hugging Face tokenizer that never pads or truncates, whoever else uses it."""

    def __init__(self, name: str, source: Any = None) -> None:
        self.name = name
        if source is not None:
            self.source = source
        # The default never changes, so once it is on disk it needs neither transformers nor the network.
        stored = source is None and name == GPT2 and try_to_load_from_cache(name, "tokenizer.json")
        if isinstance(stored, str):
            self._backend = tokenizers.Tokenizer.from_file(stored)
        else:
            self._backend = tokenizers.Tokenizer.from_str(self.source.backend_tokenizer.to_str())
        self._backend.no_padding()
        self._backend.no_truncation()

    @cached_property
    def source(self) -> Any:
        """The transformers tokenizer."""
        return from_pretrained(AutoTokenizer, self.name)

    def __repr__(self) -> str:
        return f"Tokenizer({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return load_tokenizer, (self.name,), {"fingerprint": self.fingerprint}  # all that a cache key needs

    @cached_property
    def size(self) -> int:
        return self._backend.get_vocab_size()

    @cached_property
    def special(self) -> list[int]:
        """Ids of control tokens, which leave no trace in a string."""
        return [i for i, token in self._backend.get_added_tokens_decoder().items() if token.special]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the vocabulary: equal for two tokenizers that give every token the same id."""
        vocabulary = json.dumps(self._backend.get_vocab(), sort_keys=True)
        return hashlib.sha256(vocabulary.encode()).hexdigest()[:16]

    def agrees_with(self, other: Tokenizer) -> bool:
        """Whether the two give the same ids, but for tokens that one has added, such as for padding."""
        if self.fingerprint == other.fingerprint:
            return True
        fewer, more = sorted((one._backend.get_vocab() for one in (self, other)), key=len)
        return fewer.items() <= more.items()

    def encode(self, texts: list[str], *, as_prompt: bool = False) -> list[list[int]]:
        """Token ids. Only a prompt gets the start token that its model may expect."""
        whole = [text.encode(errors="replace").decode() for text in texts]  # half an emoji becomes "?"
        if not as_prompt and max(map(len, whole), default=0) > 10_000 and self._cuts_cleanly:
            return [[*chain(*self._ids(_PART.findall(text), False))] for text in whole]
        return self._ids(whole, as_prompt)

    def _ids(self, texts: list[str], as_prompt: bool) -> list[list[int]]:
        return [one.ids for one in self._backend.encode_batch_fast(texts, add_special_tokens=as_prompt)]

    @cached_property
    def _cuts_cleanly(self) -> bool:
        """Whether, as in GPT-2, no token spans the space between two words, so that a text can be read in parts."""
        splitter, added = self._backend.pre_tokenizer, self._backend.get_added_tokens_decoder().values()
        by_word = isinstance(splitter, tokenizers.pre_tokenizers.ByteLevel) and splitter.use_regex
        return (
            by_word and not self._backend.normalizer and not any(" " in t.content or t.rstrip for t in added)
        )

    def chat(self, *turns: str) -> str:
        """A chat model's prompt for its reply to these turns, which alternate from the user's."""
        messages = [
            {"role": role, "content": turn} for role, turn in zip(cycle(["user", "assistant"]), turns)
        ]
        return self.source.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    def decode(self, tokens: list[int]) -> str:
        return self._backend.decode(tokens, skip_special_tokens=True)

    def pieces(self, tokens: list[int]) -> list[str]:
        """The text that each token adds. A character split over several tokens goes with the last of them."""
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=False)
        return [stream.step(self._backend, token) or "" for token in tokens]


def from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """Load from the Hub or a folder, with one error for every way in which a name can be wrong."""
    try:
        return loader.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"cannot load {name!r}: expected a model's Hub name, such as {GPT2!r}, or its "
            f"folder. The cause: {str(error).strip().splitlines()[0]}"
        ) from error


_named_tokenizer = lru_cache(maxsize=8)(Tokenizer)


def load_tokenizer(source: Any = GPT2) -> Tokenizer:
    """A tokenizer from a Hub name, a folder or a transformers tokenizer."""
    if isinstance(source, Tokenizer):
        return source
    is_name = isinstance(source, str | Path)
    name = str(source) if is_name else source.name_or_path
    if name and Path(name).is_dir():  # so that it means the same after a change of folder
        name = str(Path(name).absolute())
    return _named_tokenizer(name) if is_name else Tokenizer(name, source)
