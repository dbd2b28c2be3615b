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

RESOLUTION = 200  # a setting is found to one part in this many of its range
REPLAYED_TEXTS = 64


def solve(spent: Callable[[float], float], kl: float, between: tuple[float, float] = (0.0, 1.0)) -> float:
    """The setting x at which `spent(x)` is `kl`.

    Args:
        spent: From a setting to the nats that a text then costs.
        kl: The cost to meet, in nats a text.
        between: The two ends of the search. One must spend at most `kl`, and the other at least that.

    >>> round(solve(lambda strength: 100 * strength**2, 25), 2)
    0.5
    """
    check_number("kl", kl, 0, ends=False)
    spent = cache(spent)  # the search asks about the two ends again
    least, most = sorted(spent(end) for end in between)
    if not least <= kl <= most:
        raise ValueError(
            f"settings between {between} spend {least:.3g} to {most:.3g} nats a text, never {kl:g}"
        )

    def gap(setting: float) -> float:
        # KL grows about as the square of a strength, so its root is nearly a straight line to search along.
        return spent(setting) ** 0.5 - kl**0.5

    start, end = between
    return brentq(gap, start, end, xtol=abs(end - start) / RESOLUTION)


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
    """The setting x at which `make(x)` spends `kl` nats a text, found by generating about six times.

    Args:
        make: From a setting, such as a green list's delta, to a scheme.
        lm: The model that writes.
        prompts: What it continues. Use other prompts and keys than those of the comparison that follows.
        kl: The mean cost to meet, in nats a text.
        between: The two ends of the search.
        seed: The same for every setting tried, so that the cost changes smoothly.
        **sampling: Fields of `Sampling`, such as `new_tokens`.
    """

    def spent(setting: float) -> float:
        with quietly():  # a weak setting leaves no mark, and that is no fault here
            texts = make(setting).generate(lm, prompts, seed=seed, **sampling)
        return float(np.mean([text.kl for text in texts]))

    return solve(spent, kl, between)


def replayed_kl(mark: Scheme, traces: Traces, new_tokens: int) -> float:
    """The nats a text that a scheme spends on a replay. To `solve` for this needs no model, and is far quicker.

    Args:
        mark: The scheme.
        traces: Recorded texts, of which the same 64 are drawn at every call.
        new_tokens: The steps of each text to replay.
    """
    with seeded(0):
        writer = traces.writer(REPLAYED_TEXTS, new_tokens)
        mark.embed(writer)
    per_text = writer.kl.sum(1)  # (B,)
    return float(per_text.mean())
