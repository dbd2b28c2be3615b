"""Setting any scheme's strength to a given cost, so that schemes can be compared fairly."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.optimize import brentq

from wmlib._plumbing.checks import check_number
from wmlib.models.causal import LanguageModel
from wmlib.placement.replay import Traces
from wmlib.schemes.base import Scheme, quietly
from wmlib.writer import seeded


def solve(spent: Callable[[float], float], kl: float, between: tuple[float, float] = (0.0, 1.0)) -> float:
    """The setting x, `between` two ends, at which `spent(x)` is `kl` nats.

    >>> round(solve(lambda strength: 100 * strength**2, 25), 2)
    0.5
    """
    check_number("kl", kl, 0, ends=False)
    spent = cache(spent)
    low, high = sorted(map(spent, between))
    if not low <= kl <= high:
        raise ValueError(
            f"settings between {between} spend {low:.3g} to {high:.3g} nats a text, never {kl:g}"
        )
    # KL grows about as the square of a strength, so its root is nearly a straight line to search along.
    return brentq(lambda x: spent(x) ** 0.5 - kl**0.5, *between, xtol=abs(between[1] - between[0]) / 200)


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

    def spent(setting: float) -> float:
        with quietly():
            return float(np.mean([t.kl for t in make(setting).generate(lm, prompts, seed=seed, **sampling)]))

    return solve(spent, kl, between)


def replayed_kl(mark: Scheme, traces: Traces, new_tokens: int) -> float:
    """The nats a text that `mark` spends on a replay. To `solve` for this needs no model, and is far quicker."""
    with seeded(0):
        mark.embed(writer := traces.writer(64, new_tokens))
    return float(writer.kl.sum(1).mean())
