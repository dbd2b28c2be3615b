"""The paper's comparison under a blind detector: its policy at two layers, two baselines, and wmlib's default."""

from collections.abc import Callable
from dataclasses import replace

import wmlib
from experiments.store import CACHE, KEYS
from experiments.traces import starter_traces
from wmlib.evaluation.tuning import replayed_kl, solve
from wmlib.placement.carriers import Tilt
from wmlib.placement.hidden import Hidden
from wmlib.placement.policy import Policy, load_policy
from wmlib.placement.recipes import GPT2_HIDDEN
from wmlib.placement.replay import Traces
from wmlib.placement.rules import Always, EveryKth

FPR = 0.01  # at which the paper counts a text as detected
REPLAYED = 48  # starter texts in the replay of GPT-2 small
INNER = "policy, inner layer"
LAST = "policy, last layer"
FIFTH = "every 5th"
GREEN = "green list"
GUIDED = "guided"


def at_equal_kl(make: Callable[[float], wmlib.Scheme], kl: float, traces: Traces, length: int) -> float:
    """The strength at which a scheme spends `kl` nats on a replay, or 1 if even that spends less."""

    def spent(strength: float) -> float:
        return replayed_kl(make(strength).with_key("tuning key"), traces, length)

    return 1.0 if spent(1.0) < kl else round(solve(spent, kl), 2)


def arms(carrier: Hidden, policy: Policy, layer: int, traces: Traces, length: int) -> dict[str, wmlib.Scheme]:
    """The baselines spend the KL of the policy at the last layer, which is also where their carrier does best."""
    learned = wmlib.Watermark(KEYS[0], carrier, policy.sample)
    baselines: dict[str, Callable[[float], wmlib.Scheme]] = {
        FIFTH: lambda strength: wmlib.Watermark(KEYS[0], carrier, EveryKth(5, strength)),
        GREEN: lambda strength: wmlib.Watermark(KEYS[0], Tilt(delta=4.0), Always(strength)),
    }
    kl = replayed_kl(learned.with_key("tuning key"), traces, length)
    return {
        INNER: wmlib.Watermark(KEYS[0], replace(carrier, layer=layer), policy.sample),
        LAST: learned,
        **{name: make(at_equal_kl(make, kl, traces, length)) for name, make in baselines.items()},
        GUIDED: wmlib.scheme("guided", KEYS[0]),
    }


def strengths(schemes: dict[str, wmlib.Scheme]) -> dict[str, str]:
    """What the baselines were tuned to."""
    return {name: repr(vars(schemes[name])["placement"]) for name in (FIFTH, GREEN)}


def small_arms(length: int) -> dict[str, wmlib.Scheme]:
    """For GPT-2 small, once `train_policy paper-blind` has run. Layer 7 of 12 is as deep as 20 of 36."""
    policy = load_policy(CACHE / "paper-blind.safetensors")
    return arms(Hidden.load(GPT2_HIDDEN), policy, 7, starter_traces(REPLAYED), length)
