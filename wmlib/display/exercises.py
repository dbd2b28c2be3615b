"""Exercises that check themselves, and never stop Run All."""

from collections.abc import Callable
from typing import Any

import torch


class _NotAttempted(Exception):
    pass


def check(answer: Callable[..., Any]) -> Callable[[Callable[..., None]], str]:
    """A decorator that runs a test on the reader's `answer` at once, and prints how it went.

    The test gets the answer as its argument. An answer that still returns `...` has not been attempted.
    The test's name is bound to "passed", "failed" or "not attempted".

    >>> @check(lambda x: 2 * x)
    ... def outcome(square):
    ...     assert square(3) == 9, "3 squared is 9"
    ✗ Not yet: 3 squared is 9
    """

    def attempt(*args: Any, **options: Any) -> Any:
        if (result := answer(*args, **options)) is ...:
            raise _NotAttempted
        return result

    def run(test: Callable[..., None]) -> str:
        try:
            test(attempt)
        except _NotAttempted:
            print("○ Not attempted yet. Replace the ... above, then run that cell and this one.")
            return "not attempted"
        except AssertionError as error:
            print(f"✗ Not yet: {error}")
        except Exception as error:
            print(f"✗ Your answer raised {type(error).__name__}: {error}")
        else:
            print("✓ Correct.")
            return "passed"
        return "failed"

    return run


def close(got: Any, expected: Any, tolerance: float = 1e-3) -> bool:
    """Whether two numbers, lists or tensors have the same shape and nearly the same values."""
    a, b = (torch.as_tensor(x, dtype=torch.float64).detach() for x in (got, expected))
    return a.shape == b.shape and bool(((a - b).abs() <= tolerance).all())
