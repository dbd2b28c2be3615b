"""The three presets of `guided`. Each is a carrier, a policy that was trained for it, and a goal."""

from collections.abc import Callable
from typing import Any

from wmlib._plumbing.checks import check_number
from wmlib.placement import recipes
from wmlib.placement.policy import Policy
from wmlib.schemes.aware import AwareWatermark
from wmlib.schemes.zero_bit import Watermark

OWN_SETTING = {"robust": "edits", "light": "worth", "paper": "layer"}


class PolicyError(ValueError):
    """A policy does not suit the preset's carrier."""


def robust(policy: Policy, edits: float = 0.1, **common: Any) -> Watermark:
    """An unbiased tournament, whose `policy` keeps excerpts detectable when a share `edits` of tokens changes."""
    check_number("edits", edits, 0, max(recipes.ROBUST_EDITS))  # the range that the policy was trained on
    worth = recipes.robust_worth(edits)
    return Watermark(
        carrier=recipes.ROBUST_CARRIER, placement=policy.mean, edits=edits, worth=worth, **common
    )


def light(policy: Policy, worth: float = 40, **common: Any) -> Watermark:
    """A tilt, whose `policy` spends as little as it can, taking a detection to be worth `worth` nats."""
    check_number("worth", worth, min(recipes.LIGHT_WORTHS), max(recipes.LIGHT_WORTHS))
    return Watermark(carrier=recipes.LIGHT_CARRIER, placement=policy.mean, worth=worth, **common)


def paper(policy: Policy, layer: int | None = None, **common: Any) -> Watermark:
    """Nudges to GPT-2 small's hidden state at `layer`, or the last, which the `policy` places and finds again."""
    carrier = recipes.paper_carrier(layer)
    if policy.features.feedback:  # its marks follow the scores, so no detector may look for them
        return Watermark(carrier=carrier, placement=policy.sample, **common)
    return AwareWatermark(carrier=carrier, placement=policy.likeliest, weigh=policy.weights, **common)


PRESETS: dict[str, Callable[..., Watermark]] = {"robust": robust, "light": light, "paper": paper}
