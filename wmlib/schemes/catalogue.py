"""The built-in schemes, by name. Each function's keywords are that scheme's settings."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wmlib.checks import check_number
from wmlib.keys import Key
from wmlib.placement import recipes
from wmlib.placement.carriers import Carrier, Gumbel, Tilt, Tournament
from wmlib.placement.hidden import Hidden
from wmlib.placement.policy import load_policy
from wmlib.placement.rules import Always, EveryKth
from wmlib.schemes.base import Scheme
from wmlib.schemes.kth import KTH
from wmlib.schemes.zero_bit import Watermark
from wmlib.storage import unstamp
from wmlib.tokenizer import GPT2


def _choose(what: str, name: object, options: dict[str, Any]) -> Any:
    if not isinstance(name, str) or name not in options:
        raise ValueError(f"unknown {what} {name!r}: choose from {', '.join(options)}")
    return options[name]


def guided(
    preset: str = "robust",
    edits: float | None = None,
    worth: float | None = None,
    layer: int | None = None,
    policy: str | None = None,
    context: int = 2,
    **common: Any,
) -> Scheme:
    """A PPO policy decides where and how strongly to mark.

    `robust` (tournament) keeps excerpts detectable after a share `edits` of their tokens is changed.
    `light` (tilt) spends as little as it can, taking a detection to be worth `worth` nats, and keeps no margin.
    `paper` (hidden state of GPT-2 small, nudged at `layer`) is the paper's recipe.
    `policy` is the path of your own weights for that preset.
    """
    own = _choose("preset", preset, {"robust": "edits", "light": "worth", "paper": "layer"})
    for name, value in {"edits": edits, "worth": worth, "layer": layer}.items():
        if value is not None and name != own:
            raise ValueError(f"preset {preset!r} has no setting {name}; its own is {own}")
    network = load_policy(policy or recipes.WEIGHTS / f"{preset}.safetensors")
    common["context"] = context
    if preset == "paper":
        return Watermark(carrier=Hidden.load(recipes.GPT2_HIDDEN, layer), placement=network.sample, **common)
    if preset == "light":
        worth = 40 if worth is None else worth
        check_number("worth", worth, min(recipes.LIGHT_WORTHS), max(recipes.LIGHT_WORTHS))
        return Watermark(carrier=recipes.LIGHT_CARRIER, placement=network.mean, worth=worth, **common)
    edits = 0.1 if edits is None else edits
    check_number("edits", edits, 0, max(recipes.ROBUST_EDITS))  # the range that the policy was trained on
    return Watermark(
        carrier=recipes.ROBUST_CARRIER,
        placement=network.mean,
        edits=edits,
        worth=recipes.robust_worth(edits),
        **common,
    )


def greenlist(delta: float = 2.0, gamma: float = 0.25, context: int = 2, **common: Any) -> Scheme:
    """Kirchenbauer et al.: add `delta` to the logits of a keyed share `gamma` of the tokens, at every step."""
    return Watermark(carrier=Tilt(delta, gamma), placement=Always(), context=context, **common)


def fixed(
    k: int = 5, strength: float = 1.0, carrier: str = "tilt", context: int = 2, **common: Any
) -> Scheme:
    """The paper's baseline: mark every `k`-th token at one strength. With k=1, any carrier at constant strength."""
    carriers: dict[str, Callable[[], Carrier]] = {
        "tilt": lambda: Tilt(delta=6.0),
        "tournament": Tournament,
        "gumbel": Gumbel,
        "hidden": lambda: Hidden.load(recipes.GPT2_HIDDEN),
    }
    chosen = _choose("carrier", carrier, carriers)()
    return Watermark(carrier=chosen, placement=EveryKth(k, strength), context=context, **common)


def synthid(layers: int = 30, strength: float = 1.0, context: int = 4, **common: Any) -> Scheme:
    """SynthID-Text's tournament sampler with its mean-score detector, on our keyed scores."""
    return Watermark(carrier=Tournament(layers), placement=Always(strength), context=context, **common)


def gumbel(strength: float = 1.0, context: int = 2, **common: Any) -> Scheme:
    """Aaronson's Gumbel-max sampling, keyed by context."""
    return Watermark(carrier=Gumbel(), placement=Always(strength), context=context, **common)


def kth(key_length: int = 1024, strength: float = 1.0, **common: Any) -> Scheme:
    """Kuditipudi et al.: Gumbel-max sampling keyed by position, and detected by alignment."""
    return KTH(key_length=key_length, strength=strength, **common)


SCHEMES = {make.__name__: make for make in (guided, greenlist, fixed, synthid, gumbel, kth)}


def scheme(
    name: str,
    key: str | bytes | int | Key | None = None,
    *,
    tokenizer: Any = GPT2,
    alpha: float = 0.001,
    **settings: Any,
) -> Scheme:
    """A built-in scheme under your secret `key`.

    `tokenizer` is that of the model which writes: a Hub name, a folder or `lm.tokenizer`.
    `alpha` is the share of unmarked texts that the detector may flag.
    """
    make = _choose("scheme", name, SCHEMES)
    defaults = {n: p.default for n, p in inspect.signature(make).parameters.items() if n != "common"}
    for setting in settings:
        _choose(f"{name} setting", setting, defaults)
    made = make(**settings, key=Key(key), tokenizer=tokenizer, alpha=alpha)
    made.name, made.settings = name, defaults | settings
    return made


def load_scheme(
    path: str | Path, key: str | bytes | int | Key | None = None, *, tokenizer: Any = None
) -> Scheme:
    """The scheme that `Scheme.save` described. Pass `tokenizer` if it is no longer where it was."""
    info = unstamp("settings", Path(path).read_bytes(), path)
    if missing := {"scheme", "settings", "alpha", "tokenizer", "fingerprint"} - info.keys():
        raise ValueError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}")
    tokenizer = info["tokenizer"] if tokenizer is None else tokenizer
    made = scheme(info["scheme"], key, tokenizer=tokenizer, alpha=info["alpha"], **info["settings"])
    if made.tokenizer.fingerprint != info["fingerprint"]:
        raise ValueError(
            f"{path} was saved for the tokenizer of {info['tokenizer']} (fingerprint {info['fingerprint']}), "
            f"but {made.tokenizer.name} has fingerprint {made.tokenizer.fingerprint}"
        )
    return made
