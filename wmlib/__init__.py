"""Watermarking language-model text.

Shapes are written with one legend throughout: B texts in a batch, T steps (tokens), K candidate tokens
at a step, V tokens in the vocabulary, D the width of a hidden state, F features of a state.
"""

# Each name loads on first use, so that `import wmlib` and `wmlib --help` do not wait for torch.
lazy from wmlib import (  # noqa: F401 (not in __all__, or `import *` would hide a notebook's own `display`)
    corpora,
    display,
    evaluation,
    keys,
    models,
    placement,
    results,
    sampling,
    schemes,
    stats,
    text,
    writer,
)
lazy from wmlib.corpora.sources import load_corpus
lazy from wmlib.keys import Key
lazy from wmlib.models.causal import load_model
lazy from wmlib.results import Detection, Generation, Rewrite
lazy from wmlib.sampling import generate
lazy from wmlib.schemes.aware import AwareWatermark
lazy from wmlib.schemes.base import Scheme
lazy from wmlib.schemes.catalogue import load_scheme, scheme
lazy from wmlib.schemes.multibit.embedding import MessageScheme
lazy from wmlib.schemes.processor import Watermarking
lazy from wmlib.schemes.zero_bit import Watermark

__all__ = [
    "AwareWatermark",
    "Detection",
    "Generation",
    "Key",
    "MessageScheme",
    "Rewrite",
    "Scheme",
    "Watermark",
    "Watermarking",
    "generate",
    "load_corpus",
    "load_model",
    "load_scheme",
    "scheme",
]
