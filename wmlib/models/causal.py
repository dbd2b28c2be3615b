"""Loading a causal language model onto the best device, at the quickest precision that it does well.

transformers takes seconds to import and most detectors never need it, so it is imported lazily.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
lazy import transformers
lazy from transformers.utils import logging

from wmlib._plumbing.progress import DELAY, bar
from wmlib.models._packing import cpu_has_bfloat16, pack_linear_layers
from wmlib.models.tokenizer import GPT2, Tokenizer, from_pretrained, load_tokenizer
lazy from wmlib.models._speedups import cache_for, prepare_gpt2, use_quick_attention

CAUSAL = "AutoModelForCausalLM"
NEUTRAL_REQUEST = "Tell me about it."


@dataclass(frozen=True, repr=False)
class LanguageModel:
    """A transformers causal language model with its tokenizer."""

    model: Any  # the transformers network
    tokenizer: Tokenizer  # the one that it was trained with

    def __repr__(self) -> str:
        return f"LanguageModel({self.name!r}, {self.model.device}, {self.model.dtype})"

    @property
    def name(self) -> str:
        """The Hub name or the folder that it was loaded from."""
        return self.model.name_or_path

    @property
    def max_tokens(self) -> int | None:
        """The most tokens, prompt included, that the model can take, or None if it names no limit."""
        return getattr(self.model.config, "max_position_embeddings", None)

    @property
    def end_tokens(self) -> list[int]:
        """Ids that end a text."""
        ids = self.model.generation_config.eos_token_id
        if ids is None:
            return []
        if isinstance(ids, int):
            return [ids]
        return list(ids)

    @cached_property
    def opening(self) -> list[int]:
        """What the model reads in place of a prompt that is not known: a neutral request, or its start token."""
        if self.tokenizer.has_chat_template:
            return self.tokenizer.encode([self.tokenizer.chat(NEUTRAL_REQUEST)], as_prompt=True)[0]
        start = self.model.generation_config.bos_token_id
        return [] if start is None else [start]

    @property
    def embeddings(self) -> Tensor:
        """The output embeddings (V, D): a token's logit is its row times the last hidden state."""
        weight = self.model.get_output_embeddings().weight.detach()
        return weight[: self.tokenizer.size]  # a model may have more rows than there are tokens

    @property
    def blocks(self) -> nn.ModuleList:
        """The transformer's blocks, in order."""
        # Each family of models has its own name for them, so they are known by their number.
        depth = self.model.config.num_hidden_layers
        lists = (module for module in self.model.modules() if isinstance(module, nn.ModuleList))
        return next(modules for modules in lists if len(modules) == depth)

    def new_cache(self, room: int | None = None) -> Any:
        """An empty key-value cache.

        Args:
            room: The most tokens that a row will hold. A cache that knows this is quicker.
        """
        return cache_for(self.model, room)


def check_model(lm: object) -> None:
    """Refuse an `lm` that is not a `LanguageModel`, such as transformers' own network."""
    if not isinstance(lm, LanguageModel):
        raise TypeError(f"the model must come from wmlib.load_model(name), and not be a {type(lm).__name__}")


def load_model(
    name: str | Path = GPT2, *, device: str | torch.device | None = None, dtype: torch.dtype | None = None
) -> LanguageModel:
    """Load any causal language model, by Hub name or folder.

    Args:
        name: Its name on the Hugging Face Hub, or its folder. Its weights must be safetensors.
        device: Where to run it. By default, on an accelerator if there is one.
        dtype: The precision of its weights. By default, bfloat16 where the hardware has it, else float32.
    """
    model = load_network(CAUSAL, name, device, dtype)
    return LanguageModel(model, load_tokenizer(name))


@lru_cache(maxsize=2)
def shared_model(
    name: str | Path = GPT2, *, device: str | torch.device | None = None, dtype: torch.dtype | None = None
) -> LanguageModel:
    """`load_model`, but with one copy for all the judges, proxies and paraphrasers that name the same model.

    Args:
        name: As for `load_model`.
        device: As for `load_model`.
        dtype: As for `load_model`.
    """
    return load_model(name, device=device, dtype=dtype)


def load_network(
    kind: str, name: str | Path, device: str | torch.device | None = None, dtype: torch.dtype | None = None
) -> Any:
    """Load a transformers network of any kind, ready for quick inference.

    Args:
        kind: The name of its transformers `Auto` class, such as "AutoModelForMaskedLM".
        name: Its name on the Hub, or its folder. Its weights must be safetensors.
        device: Where to run it, or None for `best_device`.
        dtype: The precision of its weights, or None for `best_dtype`.
    """
    device = best_device() if device is None else torch.device(device)
    model = _read_network(kind, name)
    if model.config.model_type == "gpt2":
        prepare_gpt2(model)
    dtype = dtype or best_dtype(device)
    for parameter in model.parameters():  # buffers, such as rotary frequencies, keep their precision
        parameter.data = parameter.data.to(dtype)
    if device.type == "cpu":
        pack_linear_layers(model)
        if kind == CAUSAL:
            use_quick_attention(model)
    return model.to(device).eval()


def best_device() -> torch.device:
    """This machine's accelerator, or else its CPU."""
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it, else float32.

    Args:
        device: Where the network is to run.
    """
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    if device.type == "cpu" and cpu_has_bfloat16():
        return torch.bfloat16
    return torch.float32


def _read_network(kind: str, name: str | Path) -> Any:
    """A network just as it was stored. transformers would fill in missing weights at random, so that is refused."""
    with _quiet_transformers():
        auto_class = getattr(transformers, kind)
        model, report = from_pretrained(
            auto_class, str(name), dtype="auto", use_safetensors=True, output_loading_info=True
        )
    if missing := report["missing_keys"]:
        raise ValueError(f"{name} is not a whole {type(model).__name__}: it lacks the weights {min(missing)}")
    return model


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Give transformers wmlib's progress bars, and hide its warnings about spare weights, which do no harm."""
    previous_hook = logging.set_tqdm_hook(lambda _, args, options: bar(*args, **options | {"delay": DELAY}))
    previous_verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_tqdm_hook(previous_hook)
        logging.set_verbosity(previous_verbosity)
