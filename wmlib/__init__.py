"""Watermarking language-model text.

Shapes are written with one legend throughout: B texts in a batch, T steps (tokens), K candidate tokens
at a step, V tokens in the vocabulary, D the width of a hidden state, F features of a state.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wmlib.corpora import load_corpus as load_corpus
    from wmlib.keys import Key as Key
    from wmlib.models import load_model as load_model
    from wmlib.results import Detection as Detection
    from wmlib.results import Generation as Generation
    from wmlib.results import Rewrite as Rewrite
    from wmlib.sampling import generate as generate
    from wmlib.schemes.base import Scheme as Scheme
    from wmlib.schemes.catalogue import load_scheme as load_scheme
    from wmlib.schemes.catalogue import scheme as scheme
    from wmlib.schemes.multibit.embedding import MessageScheme as MessageScheme
    from wmlib.schemes.processor import Watermarking as Watermarking
    from wmlib.schemes.zero_bit import Watermark as Watermark

# Names load on first use, so that `import wmlib` and `wmlib --help` do not wait for torch.
_HOMES = {
    "Detection": "results",
    "Generation": "results",
    "Key": "keys",
    "MessageScheme": "schemes.multibit.embedding",
    "Rewrite": "results",
    "Scheme": "schemes.base",
    "Watermark": "schemes.zero_bit",
    "Watermarking": "schemes.processor",
    "generate": "sampling",
    "load_corpus": "corpora",
    "load_model": "models",
    "load_scheme": "schemes.catalogue",
    "scheme": "schemes.catalogue",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wmlib' has no attribute {name!r}")
    return getattr(import_module(f"wmlib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
