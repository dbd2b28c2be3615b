"""The three presets of `guided`. Each is a carrier, a policy that was trained for it, and a goal."""

from collections.abc import Callable
from typing import NamedTuple

from wmlib._plumbing.checks import check_number
from wmlib.placement import recipes
from wmlib.placement.carriers import Carrier
from wmlib.placement.hidden import Hidden
from wmlib.placement.mdp import Goal, Placement
from wmlib.placement.policy import Policy

OWN_SETTING = {"robust": "edits", "light": "worth", "paper": "layer"}


class PolicyError(ValueError):
    """A policy does not suit the preset's carrier."""


class Parts(NamedTuple):
    """What a preset hands to `Watermark`."""

    carrier: Carrier
    placement: Placement
    edits: float = Goal.edits
    worth: float = Goal.worth


def robust(policy: Policy, edits: float = 0.1) -> Parts:
    """An unbiased tournament, whose `policy` keeps excerpts detectable when a share `edits` of tokens changes."""
    check_number("edits", edits, 0, max(recipes.ROBUST_EDITS))  # the range that the policy was trained on
    return Parts(recipes.ROBUST_CARRIER, policy.mean, edits, recipes.robust_worth(edits))


def light(policy: Policy, worth: float = 40) -> Parts:
    """A tilt, whose `policy` spends as little as it can, taking a detection to be worth `worth` nats."""
    check_number("worth", worth, min(recipes.LIGHT_WORTHS), max(recipes.LIGHT_WORTHS))
    return Parts(recipes.LIGHT_CARRIER, policy.mean, worth=worth)


def paper(policy: Policy, layer: int | None = None) -> Parts:
    """A nudge to GPT-2 small's hidden state at `layer`, or at the last, where the `policy` samples a mark."""
    return Parts(Hidden.load(recipes.GPT2_HIDDEN, layer), policy.sample)


PRESETS: dict[str, Callable[..., Parts]] = {"robust": robust, "light": light, "paper": paper}
