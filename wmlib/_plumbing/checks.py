"""Checks on what users pass in, each with an error that says what to change."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real


def check_number(name: str, value: object, low: float, high: float = math.inf, *, ends: bool = True) -> None:
    """Require a finite number from `low` to `high`. With `ends=False`, the two ends are refused too."""
    if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(number := float(value)):  # noqa: SIM102
        if low < number < high or (ends and number in (low, high)):
            return
    if high == math.inf:
        wanted = f"of at least {low:g}" if ends else f"above {low:g}"
    else:
        wanted = f"from {low:g} to {high:g}" if ends else f"strictly between {low:g} and {high:g}"
    raise ValueError(f"{name} must be a number {wanted}, not {value!r}")


def check_count(name: str, value: object, low: int = 1, high: float = math.inf) -> None:
    """Require a whole number from `low` to `high`."""
    if not isinstance(value, Integral):
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    check_number(name, value, low, high)


def as_strings(name: str, values: str | Iterable[str]) -> list[str]:
    """A list of strings. A lone string is one text, never a sequence of one-letter texts."""
    if isinstance(values, Mapping) or hasattr(values, "columns"):  # to iterate would give its headings
        raise TypeError(
            f"{name} is a whole {type(values).__name__}: pass one column of it, such as table['text']"
        )
    strings = [values] if isinstance(values, str | bytes) else list(values)
    for index, value in enumerate(strings):
        if not isinstance(value, str):
            raise TypeError(f"{name}[{index}] is of type {type(value).__name__}, but must be a string")
    return strings


def check_length(texts: list[str], limit: int) -> None:
    """Require that no text has more than `limit` characters."""
    if (longest := max(map(len, texts), default=0)) > limit:
        raise ValueError(f"a text has {longest:,} characters, past the limit of {limit:,}: split it")
