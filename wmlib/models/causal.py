"""Loading a causal language model onto the best device, at the quickest precision that it does well.

transformers takes seconds to import and most detectors never need it, so it is imported lazily.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
lazy import transformers
lazy from transformers.utils import logging

from wmlib._plumbing.progress import progress
from wmlib.models._packing import cpu_has_bfloat16, pack_linear_layers
from wmlib.models.tokenizer import GPT2, Tokenizer, from_pretrained, load_tokenizer
lazy from wmlib.models import _speedups as speedups

CAUSAL = "AutoModelForCausalLM"


@dataclass(frozen=True, repr=False)
class LanguageModel:
    """A transformers causal language model with its tokenizer."""

    model: Any
    tokenizer: Tokenizer

    def __repr__(self) -> str:
        return f"LanguageModel({self.name!r}, {self.model.device}, {self.model.dtype})"

    @property
    def name(self) -> str:
        return self.model.name_or_path

    @property
    def max_tokens(self) -> int | None:
        """The most tokens, prompt included, that the model can take."""
        return getattr(self.model.config, "max_position_embeddings", None)

    @property
    def end_tokens(self) -> list[int]:
        """Ids that end a text."""
        ids = self.model.generation_config.eos_token_id
        return [] if ids is None else [ids] if isinstance(ids, int) else list(ids)

    @property
    def embeddings(self) -> Tensor:
        """The output embeddings (V, D): a token's logit is its row times the last hidden state."""
        return self.model.get_output_embeddings().weight.detach()[: self.tokenizer.size]

    @property
    def blocks(self) -> nn.ModuleList:
        """The transformer's blocks, in order."""
        depth = self.model.config.num_hidden_layers
        return next(m for m in self.model.modules() if isinstance(m, nn.ModuleList) and len(m) == depth)

    def new_cache(self, room: int | None = None) -> Any:
        """An empty key-value cache. It is quicker if it knows how many steps it needs `room` for."""
        return speedups.new_cache(self.model, room)


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it, else float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bfloat16() else torch.float32


def load_network(
    kind: str, name: str | Path, device: str | torch.device | None = None, dtype: torch.dtype | None = None
) -> Any:
    """A network, by its transformers `Auto` class's name and its own. Its weights must be safetensors."""
    device = best_device() if device is None else torch.device(device)
    previous = logging.set_tqdm_hook(lambda _, args, options: progress(*args, **options))
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # spare weights do no harm, and missing ones are an error below
    try:
        options = {"dtype": "auto", "use_safetensors": True, "output_loading_info": True}
        model, report = from_pretrained(getattr(transformers, kind), str(name), **options)
    finally:
        logging.set_tqdm_hook(previous)
        logging.set_verbosity(verbosity)
    if missing := report["missing_keys"]:
        raise ValueError(f"{name} is not a whole {type(model).__name__}: it lacks the weights {min(missing)}")
    if model.config.model_type == "gpt2":
        speedups.prepare_gpt2(model)
    dtype = dtype or best_dtype(device)
    for parameter in model.parameters():  # buffers, such as rotary frequencies, keep their precision
        parameter.data = parameter.data.to(dtype)
    if device.type == "cpu":
        pack_linear_layers(model)
    if device.type == "cpu" and kind == CAUSAL:
        speedups.use_quick_attention(model)
    return model.to(device).eval()


def load_model(
    name: str | Path = GPT2, *, device: str | torch.device | None = None, dtype: torch.dtype | None = None
) -> LanguageModel:
    """Load any causal language model, by Hub name or folder."""
    return LanguageModel(load_network(CAUSAL, name, device, dtype), load_tokenizer(name))


# For judges, proxies and paraphrasers, which are named in settings.
shared_model = lru_cache(maxsize=2)(load_model)
