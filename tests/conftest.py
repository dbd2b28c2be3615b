import gc
from functools import cache, wraps

import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

import wmlib
from wmlib.models import causal as models
from wmlib.models.tokenizer import GPT2, load_tokenizer
from wmlib.placement.replay import Traces
from wmlib.writer import seeded

gc.set_threshold(200_000)  # with torch and transformers loaded, each collection is slow


def save_tiny(config, folder):
    with seeded(0):
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    load_tokenizer().source.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A random GPT-2 with more logits than tokens, and no pad token."""
    config = GPT2Config(
        vocab_size=50304, n_embd=32, n_layer=2, n_head=2, n_positions=256, initializer_range=0.2
    )
    return save_tiny(config, tmp_path_factory.mktemp("tiny-gpt2"))


@pytest.fixture(scope="session")
def llama_folder(tmp_path_factory):
    """A random Llama with grouped attention heads, and a pad id of 0."""
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
    ids = {"pad_token_id": 0, "bos_token_id": 50256, "eos_token_id": 50256}
    config = LlamaConfig(vocab_size=50257, num_key_value_heads=2, initializer_range=0.2, **sizes, **ids)
    return save_tiny(config, tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return wmlib.load_model(tiny_folder, device="cpu", dtype=torch.float32)


@pytest.fixture(scope="session")
def llama(llama_folder):
    return wmlib.load_model(llama_folder, device="cpu", dtype=torch.float32)


@pytest.fixture(scope="session", autouse=True)
def gpt2_is_loaded_once():
    """The commands and the docs' examples each load it, which would take longer than their work."""
    load = cache(models.load_model)

    @wraps(models.load_model)
    def load_model(name=GPT2, **options):
        if name != GPT2:
            return models.load_model(name, **options)
        return load(**{"dtype": models.best_dtype(models.best_device())} | options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wmlib, "load_model", load_model)
        yield


@pytest.fixture(scope="session")
def gpt2():
    return wmlib.load_model(GPT2)


@pytest.fixture(scope="session")
def prompts():
    return wmlib.load_corpus("news").prompts


@pytest.fixture(scope="session")
def flat_traces():
    """Texts with no repeats, in which every step offers 64 equally likely tokens."""
    tokens = torch.arange(32 * 64).view(32, 64)
    candidates = torch.arange(64).expand(32, 64, 64)
    return Traces(
        tokens, candidates, torch.full((32, 64, 64), 1 / 64), torch.zeros(32, 64, 0), torch.zeros(0, 0)
    )
