"""Checks on what users pass in, each with an error that says what to change."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real


def check_number(name: str, value: object, low: float, high: float = math.inf, *, ends: bool = True) -> None:
    """Require a finite number in a range. True and False do not count as numbers.

    Args:
        name: What the user calls the value.
        value: What was passed.
        low: The range's lower end.
        high: Its upper end.
        ends: Whether the two ends themselves are allowed.
    """
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        in_range = low <= number <= high if ends else low < number < high
        if in_range and math.isfinite(number):
            return
    raise ValueError(f"{name} must be a number {_range_in_words(low, high, ends)}, not {value!r}")


def _range_in_words(low: float, high: float, ends: bool) -> str:
    """A range, as it follows "a number" in an error message."""
    if high == math.inf:
        return f"of at least {low:g}" if ends else f"above {low:g}"
    return f"from {low:g} to {high:g}" if ends else f"strictly between {low:g} and {high:g}"


def check_count(name: str, value: object, low: int = 1, high: float = math.inf) -> None:
    """Require a whole number in a range.

    Args:
        name: What the user calls the value.
        value: What was passed.
        low: The least that is allowed.
        high: The most.
    """
    if not isinstance(value, Integral):
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    check_number(name, value, low, high)


def as_strings(name: str, values: str | Iterable[str]) -> list[str]:
    """A list of strings. A lone string is one text, never a sequence of one-letter texts.

    Args:
        name: What the user calls the values.
        values: What was passed.
    """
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
    """Require that no text is too long.

    Args:
        texts: The texts.
        limit: The most characters that one may have.
    """
    longest = max((len(text) for text in texts), default=0)
    if longest > limit:
        raise ValueError(f"a text has {longest:,} characters, past the limit of {limit:,}: split it")
