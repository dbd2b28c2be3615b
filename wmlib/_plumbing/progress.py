"""One kind of progress bar: it appears only for slow work, only to a person, and leaves nothing behind."""

from typing import Any

from tqdm.auto import tqdm

DELAY = 2  # seconds of work before a bar appears


def progress(*args: Any, **options: Any) -> Any:
    """A tqdm bar, in a notebook or a terminal but never in a log file.

    Args:
        *args: For tqdm, such as what to iterate over.
        **options: For tqdm. `delay` and `leave` are overruled, since transformers passes its own.
    """
    options["delay"] = DELAY
    options["leave"] = False
    if not options.get("disable"):
        options["disable"] = None  # which tqdm takes to mean: only if the output is no terminal
    return tqdm(*args, **options)
