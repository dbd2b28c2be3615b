"""Setting any scheme's strength to a given cost, so that schemes can be compared fairly."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import brentq

from wmlib.checks import check_number
from wmlib.models import LanguageModel
from wmlib.schemes.base import NoMarkWarning, Scheme


def tune(
    make: Callable[[float], Scheme],
    lm: LanguageModel,
    prompts: Sequence[str],
    kl: float,
    *,
    between: tuple[float, float] = (0.0, 1.0),
    seed: int = 0,
    **sampling: Any,
) -> float:
    """The setting x, `between` two ends, at which `make(x)` spends `kl` nats a text on these prompts.

    It generates about six times. Use other prompts and keys than those of the comparison that follows.
    """
    check_number("kl", kl, 0, ends=False)

    @cache
    def spent(setting: float) -> float:
        with warnings.catch_warnings(action="ignore", category=NoMarkWarning):
            return float(
                np.mean([text.kl for text in make(setting).generate(lm, prompts, seed=seed, **sampling)])
            )

    low, high = sorted(map(spent, between))
    if not low <= kl <= high:
        raise ValueError(
            f"settings between {between} spend {low:.3g} to {high:.3g} nats a text, never {kl:g}"
        )
    # KL grows about as the square of a strength, so its root is nearly a straight line to search along.
    return brentq(lambda x: spent(x) ** 0.5 - kl**0.5, *between, xtol=abs(between[1] - between[0]) / 200)
