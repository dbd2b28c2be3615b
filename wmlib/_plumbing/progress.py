"""One kind of progress bar: it appears only for slow work, only to a person, and leaves nothing behind."""

import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Self

from tqdm.auto import tqdm

DELAY = 2  # seconds of work before a bar appears
REDRAW = 1  # seconds between its updates


def bar(*args: Any, **options: Any) -> Any:
    """A tqdm bar, in a notebook or a terminal but never in a log file.

    Args:
        *args: For tqdm, such as what to iterate over.
        **options: For tqdm. `leave` is overruled, since transformers passes its own.
    """
    if not options.get("disable"):
        options["disable"] = None  # which tqdm takes to mean: only if the output is no terminal
    return tqdm(*args, **options | {"leave": False, "mininterval": REDRAW})


class progress[Item = None]:  # in lower case, as it is used like a function
    """Iterate over this, or call `update` inside a `with` block. A `bar` is made once the work proves slow.

    tqdm's own delay only hides a bar. In a notebook each hidden one still sends twenty messages, and a cell that
    sends thousands can overflow the queue that carries its outputs.

    Args:
        items: What to iterate over.
        **options: For `bar`.
    """

    def __init__(self, items: Iterable[Item] = (), **options: Any) -> None:
        self._items = items
        self._options = {"total": len(items) if isinstance(items, Sized) else None} | options
        self._due = time.monotonic() + DELAY
        self._done = 0
        self._bar: Any = None

    def update(self, steps: int = 1) -> None:
        """Note that some more `steps` are done."""
        self._done += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif time.monotonic() >= self._due and self._done != self._options["total"]:
            self._bar = bar(initial=self._done, **self._options)

    def __iter__(self) -> Iterator[Item]:
        with self:
            for item in self._items:
                yield item
                self.update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
