"""The language model, its tokenizer, and the small networks that schemes and metrics call on."""

lazy from wmlib.models.causal import LanguageModel, load_model, shared_model
lazy from wmlib.models.masked import masked_model
lazy from wmlib.models.networks import embed, network
lazy from wmlib.models.tokenizer import GPT2, Tokenizer, load_tokenizer

__all__ = [
    "GPT2",
    "LanguageModel",
    "Tokenizer",
    "embed",
    "load_model",
    "load_tokenizer",
    "masked_model",
    "network",
    "shared_model",
]
