"""The built-in schemes, by name. Each function's keywords are that scheme's settings."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wmlib._plumbing.checks import check_number
from wmlib._plumbing.storage import unstamp
from wmlib.keys import Key
from wmlib.models.masked import DISTILROBERTA
from wmlib.models.tokenizer import GPT2
from wmlib.placement import recipes
from wmlib.placement.carriers import Carrier, Gumbel, Tilt, Tournament
from wmlib.placement.hidden import Hidden
from wmlib.placement.policy import load_policy
from wmlib.placement.rules import Always, EveryKth
from wmlib.schemes.base import Scheme
from wmlib.schemes.kth import KTH
from wmlib.schemes.multibit.assignment import MPAC, Cohen
from wmlib.schemes.multibit.balance import Balance
from wmlib.schemes.multibit.enumeration import CyclicShift, Vanilla
from wmlib.schemes.multibit.segments import Segments
from wmlib.schemes.multibit.trellis import Trellis
from wmlib.schemes.rewriting.pairs import Substitution, listed_pairs, mutual_pairs
from wmlib.schemes.rewriting.paraphraser import SMOL, Paraphraser
from wmlib.schemes.rewriting.paraphrasers import TwoParaphrasers
from wmlib.schemes.rewriting.remark import RemarkVoter
from wmlib.schemes.rewriting.votes import VoteScheme
from wmlib.schemes.rewriting.waterfall import Waterfall
from wmlib.schemes.settings import Missing, anchored, descendants, found, rebuilt
from wmlib.schemes.zero_bit import Watermark


class PolicyError(ValueError):
    """A policy does not suit the preset's carrier."""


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
    if preset == "paper":
        common |= {"carrier": Hidden.load(recipes.GPT2_HIDDEN, layer), "placement": network.sample}
    elif preset == "light":
        worth = 40 if worth is None else worth
        check_number("worth", worth, min(recipes.LIGHT_WORTHS), max(recipes.LIGHT_WORTHS))
        common |= {"carrier": recipes.LIGHT_CARRIER, "placement": network.mean, "worth": worth}
    else:
        edits = 0.1 if edits is None else edits
        check_number("edits", edits, 0, max(recipes.ROBUST_EDITS))  # the range that the policy was trained on
        goal = {"edits": edits, "worth": recipes.robust_worth(edits)}
        common |= {"carrier": recipes.ROBUST_CARRIER, "placement": network.mean, **goal}
    if network.carrier not in (None, common["carrier"].kind):
        raise PolicyError(
            f"{policy} was trained for {network.carrier}, and preset {preset!r} marks with "
            f"{common['carrier'].kind}: choose its preset, or pass its carrier and load_policy(path).mean "
            "to wmlib.Watermark"
        )
    return Watermark(context=context, **common)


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


def ctwl_vanilla(bits: int = 16, delta: float = 4.0, context: int = 1, **common: Any) -> Scheme:
    """Wang et al.: the message picks a random half of the tokens to favour. The decoder tries every message."""
    return Vanilla(bits=bits, delta=delta, context=context, **common)


def ctwl_balance(
    bits: int = 16,
    delta: float = 4.0,
    buckets: int = 100,
    window: int = 10,
    proxy: str = "distilbert/distilgpt2",
    context: int = 2,
    **common: Any,
) -> Scheme:
    """The same with half of the probability, as a `proxy` model sees it from the last `window` tokens."""
    return Balance(
        bits=bits, delta=delta, buckets=buckets, window=window, proxy=proxy, context=context, **common
    )


def cyclic_shift(
    bits: int = 16,
    form: str = "greenlist",
    delta: float = 4.0,
    gamma: float = 0.25,
    context: int = 4,
    **common: Any,
) -> Scheme:
    """Fernandez et al.: the message shifts one secret vector, which drives a "greenlist" or "gumbel" sampler."""
    return CyclicShift(bits=bits, form=form, delta=delta, gamma=gamma, context=context, **common)


def mpac(
    bits: int = 16, delta: float = 4.0, gamma: float = 0.25, radix: int = 4, context: int = 1, **common: Any
) -> Scheme:
    """Yoo, Ahn and Kwak: each token votes on one digit of the message, in base `radix`."""
    return MPAC(bits=bits, delta=delta, gamma=gamma, radix=radix, context=context, **common)


def cohen(bits: int = 16, delta: float = 4.0, gamma: float = 0.25, context: int = 1, **common: Any) -> Scheme:
    """After Cohen, Hoover and Schoenbach: each token is marked under one of two keys that belong to one bit."""
    return Cohen(bits=bits, delta=delta, gamma=gamma, context=context, **common)


def segments(
    bits: int = 20,
    delta: float = 6.0,
    gamma: float = 0.5,
    balanced: bool = True,
    code: bool = True,
    soft: bool = True,
    context: int = 1,
    **common: Any,
) -> Scheme:
    """Qu et al.: Reed-Solomon symbols in balanced shares of the tokens. Their own decoder is `soft=False`."""
    switches = {"balanced": balanced, "code": code, "soft": soft}
    return Segments(bits=bits, delta=delta, gamma=gamma, context=context, **switches, **common)


def trellis(bits: int = 64, window: int = 15, context: int = 2, **common: Any) -> Scheme:
    """A convolutional code on unbiased sampling. Each extra bit of `window` doubles the time to decode."""
    return Trellis(bits=bits, window=window, context=context, **common)


def waterfall(
    bits: int = 8,
    kappa: float = 6.0,
    tries: int = 16,
    context: int = 2,
    model: str = SMOL,
    leash: bool = True,
    **common: Any,
) -> Scheme:
    """Lau et al.: an instruction `model` paraphrases while a keyed sinusoid of height `kappa` tilts its logits."""
    paraphraser = Paraphraser(model, leash)
    return Waterfall(bits=bits, kappa=kappa, tries=tries, context=context, paraphraser=paraphraser, **common)


def m_bit(bits: int = 8, model: str = DISTILROBERTA, **common: Any) -> Scheme:
    """After Yoo et al.: fixed words fix some slots, and the choice between two fillers of a slot is a bit."""
    return VoteScheme(voter=Substitution(listed_pairs, model), bits=bits, **common)


def p_nlw(bits: int = 8, model: str = DISTILROBERTA, **common: Any) -> Scheme:
    """After Qiang et al.: the choice between two words that are each other's best substitute is a bit."""
    return VoteScheme(voter=Substitution(mutual_pairs, model), bits=bits, **common)


def remark(bits: int = 8, tries: int = 256, weights: str | None = None, **common: Any) -> Scheme:
    """Zhang et al.: a trained encoder picks words, and an extractor reads them. `weights` is a path to your own."""
    shipped = recipes.WEIGHTS / "remark.safetensors"
    return VoteScheme(voter=RemarkVoter(weights or shipped, tries), bits=bits, **common)


def paraphrasers(
    bits: int = 4, tries: int = 32, advt: bool = False, weights: str | None = None, **common: Any
) -> Scheme:
    """Xu et al.: one of two trained styles for each sentence. `advt` picks the pair trained on perturbed text."""
    shipped = recipes.WEIGHTS / f"paraphrasers{'-advt' if advt else ''}.safetensors"
    return VoteScheme(voter=TwoParaphrasers(weights or shipped, tries), bits=bits, **common)


def _by_name(*makers: Callable[..., Scheme]) -> dict[str, Callable[..., Scheme]]:
    return {make.__name__.replace("_", "-"): make for make in makers}


ZERO_BIT = _by_name(guided, greenlist, fixed, synthid, gumbel, kth)
MULTI_BIT = _by_name(ctwl_vanilla, ctwl_balance, cyclic_shift, mpac, cohen, segments, trellis)
REWRITING = _by_name(waterfall, m_bit, p_nlw, remark, paraphrasers)
SCHEMES = ZERO_BIT | MULTI_BIT | REWRITING


def scheme(
    name: str,
    key: str | bytes | int | Key | None = None,
    *,
    tokenizer: Any = GPT2,
    alpha: float = 0.001,
    **settings: Any,
) -> Scheme:
    """A built-in scheme under your secret `key`.

    `tokenizer` is that of the model which writes: a Hub name, a folder or `lm.tokenizer`. A scheme that rewrites
    text has a model of its own, and always uses that one's.
    `alpha` is the share of unmarked texts that the detector may flag.
    """
    secret = Key(key)  # first, for if there is none then `name` may be the key, which no error may show
    if isinstance(key, str) and key in SCHEMES and not (isinstance(name, str) and name in SCHEMES):
        raise ValueError("give the scheme's name first, and then the key")
    make = _choose("scheme", name, SCHEMES)
    defaults = {n: p.default for n, p in inspect.signature(make).parameters.items() if n != "common"}
    for setting in settings:
        _choose(f"{name} setting", setting, defaults)
    settings = anchored(settings)
    made = make(**settings, key=secret, tokenizer=tokenizer, alpha=alpha)
    made.name, made.settings = name, defaults | settings
    return made


def load_scheme(
    path: str | Path, key: str | bytes | int | Key | None = None, *, tokenizer: Any = None, **parts: Any
) -> Scheme:
    """The scheme that `Scheme.save` described. Pass `tokenizer` if it is no longer where it was.

    A class of your own must be defined first, and any argument of it that is code is passed again, by name.
    """
    secret = Key(key)
    if not Path(path).is_file() and isinstance(key, str) and Path(key).is_file():
        raise ValueError("give the path of the settings first, and then the key")
    info = unstamp("settings", Path(path).read_bytes(), path)
    if missing := {"scheme", "settings", "alpha", "tokenizer", "fingerprint"} - info.keys():
        raise ValueError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}")
    settings = found(info["settings"] | {"tokenizer": info["tokenizer"]}, info.get("beside", {}), path)
    settings |= {} if tokenizer is None else {"tokenizer": tokenizer}
    if "arguments" in info:
        made = _own_scheme(info["scheme"], info["arguments"], parts | settings | {"key": key})
        made.alpha = info["alpha"]
    else:
        made = _built_in(info["scheme"], secret, settings | parts | {"alpha": info["alpha"]})
    if made.tokenizer.fingerprint != info["fingerprint"]:
        raise ValueError(
            f"{path} was saved for the tokenizer of {info['tokenizer']} (fingerprint {info['fingerprint']}), "
            f"but {made.tokenizer.name} has fingerprint {made.tokenizer.fingerprint}"
        )
    return made


def _built_in(name: str, key: Key, settings: dict[str, Any]) -> Scheme:
    """A detector needs no policy, so one that is lost or unfit stops only the marking."""
    try:
        return scheme(name, key, **settings)
    except (FileNotFoundError, PolicyError) as error:
        if not settings.get("policy"):
            raise
        policy = settings.pop("policy")
        made: Any = scheme(name, key, **settings)
        made.placement, made.settings["policy"] = Missing(str(error)), policy
        return made


def _own_scheme(name: str, arguments: dict[str, Any], given: dict[str, Any]) -> Scheme:
    classes = {one.__qualname__: one for one in descendants(Scheme)}  # type: ignore[type-abstract]
    if name not in classes:
        raise ValueError(f"these settings are for a class {name}: define or import it before you load them")
    positional = [rebuilt(argument, given) for argument in arguments["positional"]]
    named = {label: rebuilt(argument, given) for label, argument in arguments["named"].items()}
    return classes[name](*positional, **named)
