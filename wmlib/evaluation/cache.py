"""Results on disk, each filed under a digest of everything that it depends on."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from wmlib._plumbing.digests import digest
from wmlib._plumbing.storage import load_tensors, save_tensors
from wmlib.results import Generation, Steps


class Cache:
    """A folder of results. With no folder, everything is computed afresh.

    The digest covers the inputs' values and all the code that they reach, wmlib's too. A key enters only
    that digest.
    """

    def __init__(self, folder: str | Path | None) -> None:
        self.folder = folder

    def fetch(self, inputs: Any, compute: Callable[[], tuple[dict[str, Tensor], Any]]) -> tuple[dict, Any]:
        """`compute()`, which must give named tensors and what JSON can hold."""
        if self.folder is None:
            return compute()
        path = Path(self.folder) / f"{digest(inputs)}.safetensors"
        try:
            tensors, info = load_tensors(path, "cached result")
            return tensors, info["value"]
        except FileNotFoundError, ValueError:  # missing or damaged
            tensors, value = compute()
            save_tensors(path, "cached result", tensors, {"value": value})
            return tensors, value

    def value(self, inputs: Any, compute: Callable[[], Any]) -> Any:
        """`compute()`, which must give what JSON can hold."""
        return self.fetch(inputs, lambda: ({}, compute()))[1]

    def generations(self, inputs: Any, compute: Callable[[], list[Generation]]) -> list[Generation]:
        """`compute()`, less the hidden states in its steps."""

        def flatten() -> tuple[dict[str, Tensor], Any]:
            texts, tensors = compute(), dict[str, Tensor]()
            for i, steps in enumerate(text.steps for text in texts):
                parts = steps._replace(hidden=steps.hidden[:, :0]) if steps else ()
                tensors |= {f"{i}/{name}": part.clone() for name, part in zip(Steps._fields, parts)}
            return tensors, [vars(replace(text, steps=None)) for text in texts]

        tensors, texts = self.fetch(inputs, flatten)
        steps = (
            Steps(*(tensors[f"{i}/{n}"] for n in Steps._fields)) if tensors else None
            for i in range(len(texts))
        )
        return [Generation(**text | {"steps": kept}) for text, kept in zip(texts, steps)]
