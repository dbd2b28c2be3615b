"""One kind of progress bar: it appears only for slow work, only to a person, and leaves nothing behind."""

from typing import Any

from tqdm.auto import tqdm


def progress(*args: Any, **options: Any) -> Any:
    """A tqdm bar, in a notebook or a terminal but never in a log file."""
    return tqdm(*args, **options | {"delay": 2, "leave": False, "disable": options.get("disable") or None})
