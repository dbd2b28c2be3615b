"""Exercises that check themselves, and never stop Run All."""

from collections.abc import Callable
from typing import Any

import torch


class _NotAttempted(Exception):
    """The reader's answer is still the stub."""


def check(answer: Callable[..., Any]) -> Callable[[Callable[..., None]], str]:
    """A decorator that runs a test on the reader's `answer` at once, and prints how it went.

    The test gets the answer as its argument. Its name is then bound to "passed", "failed" or "not attempted".

    Args:
        answer: The reader's function. If it still returns `...`, it has not been attempted.

    >>> @check(lambda x: 2 * x)
    ... def outcome(square):
    ...     assert square(3) == 9, "3 squared is 9"
    ✗ Not yet: 3 squared is 9
    >>> outcome
    'failed'
    """

    def attempt(*args: Any, **options: Any) -> Any:
        result = answer(*args, **options)
        if result is ...:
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
            return "failed"
        except Exception as error:
            print(f"✗ Your answer raised {type(error).__name__}: {error}")
            return "failed"
        print("✓ Correct.")
        return "passed"

    return run


def close(got: Any, expected: Any, tolerance: float = 1e-3) -> bool:
    """Whether two numbers, lists or tensors have the same shape and nearly the same values.

    Args:
        got: The reader's result.
        expected: The right one.
        tolerance: The largest absolute difference that any two values may have.

    >>> close([1, 2], [1, 2.0005]), close([1, 2], [1, 2.1]), close([1, 1], 1)
    (True, False, False)
    """
    got = torch.as_tensor(got, dtype=torch.float64).detach()
    expected = torch.as_tensor(expected, dtype=torch.float64).detach()
    if got.shape != expected.shape:
        return False
    return bool(((got - expected).abs() <= tolerance).all())
