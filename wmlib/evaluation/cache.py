"""Results on disk, each filed under a digest of everything that it depends on."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from wmlib._plumbing.digests import digest
from wmlib._plumbing.storage import load_tensors, save_tensors
from wmlib.results import Generation, Steps

KIND = "cached result"  # the label inside each file

type Stored = tuple[dict[str, Tensor], Any]  # named tensors, and a value that JSON can hold


class Cache:
    """A folder of results.

    The digest covers the inputs' values and all the code that they reach, wmlib's too. A key enters only
    that digest.

    Args:
        folder: Where the results are kept. With None, everything is computed afresh.
    """

    def __init__(self, folder: str | Path | None) -> None:
        self.folder = folder

    def fetch(self, inputs: Any, compute: Callable[[], Stored]) -> Stored:
        """The result filed under `inputs`, which is computed and filed first if there is none.

        Args:
            inputs: Everything that the result depends on.
            compute: Gives the result: named tensors, and a value that JSON can hold.
        """
        if self.folder is None:
            return compute()
        path = Path(self.folder) / f"{digest(inputs)}.safetensors"
        try:
            tensors, info = load_tensors(path, KIND)
            return tensors, info["value"]
        except FileNotFoundError, ValueError:  # missing or damaged
            tensors, value = compute()
            save_tensors(path, KIND, tensors, {"value": value})
            return tensors, value

    def value(self, inputs: Any, compute: Callable[[], Any]) -> Any:
        """`fetch` for a result with no tensors.

        Args:
            inputs: Everything that the result depends on.
            compute: Gives a value that JSON can hold.
        """
        _, value = self.fetch(inputs, lambda: ({}, compute()))
        return value

    def generations(self, inputs: Any, compute: Callable[[], list[Generation]]) -> list[Generation]:
        """`fetch` for generations, which come back without the hidden states in their steps.

        Args:
            inputs: Everything that the generations depend on.
            compute: Gives the generations.
        """
        tensors, records = self.fetch(inputs, lambda: _pack(compute()))
        return _unpack(tensors, records)


def _pack(texts: list[Generation]) -> Stored:
    """The texts' steps as tensors with names such as "0/p", and a record of each text's other fields."""
    tensors = {}
    records = []
    for index, text in enumerate(texts):
        records.append(vars(replace(text, steps=None)))
        if text.steps is not None:
            steps = text.steps._replace(hidden=text.steps.hidden[:, :0])  # (T, 0): they are large
            for name, tensor in steps._asdict().items():
                tensors[f"{index}/{name}"] = tensor.clone()  # safetensors refuses views of one batch
    return tensors, records


def _unpack(tensors: dict[str, Tensor], records: list[dict[str, Any]]) -> list[Generation]:
    """The inverse of `_pack`."""
    texts = []
    for index, record in enumerate(records):
        text = Generation(**record)
        if tensors:
            steps = Steps(*(tensors[f"{index}/{name}"] for name in Steps._fields))
            text = replace(text, steps=steps)
        texts.append(text)
    return texts
