"""The built-in schemes, by name. Each function's keywords are that scheme's settings.

A function's `common` keywords are those of every scheme: `key`, `tokenizer` and `alpha`. Where it has a `context`,
that is how many tokens before a token key its score: fewer survive more edits, and are easier to steal.
"""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from wmlib._plumbing.storage import unstamp
from wmlib.keys import Key
from wmlib.models.masked import DISTILROBERTA
from wmlib.models.tokenizer import GPT2
from wmlib.placement import recipes
from wmlib.placement.carriers import Carrier, Gumbel, Tilt, Tournament
from wmlib.placement.hidden import Hidden
from wmlib.placement.policy import load_policy
from wmlib.placement.rules import Always, EveryKth
from wmlib.schemes import presets
from wmlib.schemes.base import Scheme
from wmlib.schemes.kth import KTH
from wmlib.schemes.multibit.balance import Balance
from wmlib.schemes.multibit.cohen import Cohen
from wmlib.schemes.multibit.cyclic_shift import CyclicShift
from wmlib.schemes.multibit.mpac import MPAC
from wmlib.schemes.multibit.segments import Segments
from wmlib.schemes.multibit.trellis import Trellis
from wmlib.schemes.multibit.vanilla import Vanilla
from wmlib.schemes.rewriting.pairs import Substitution, listed_pairs, mutual_pairs
from wmlib.schemes.rewriting.paraphraser import SMOL, Paraphraser
from wmlib.schemes.rewriting.paraphrasers import TwoParaphrasers
from wmlib.schemes.rewriting.remark import RemarkVoter
from wmlib.schemes.rewriting.votes import VoteScheme
from wmlib.schemes.rewriting.waterfall import Waterfall
from wmlib.schemes.settings import Missing, anchored, descendants, rebuilt, relocated
from wmlib.schemes.zero_bit import Watermark

__all__ = [
    "SCHEMES",
    "cohen",
    "ctwl_balance",
    "ctwl_vanilla",
    "cyclic_shift",
    "fixed",
    "greenlist",
    "guided",
    "gumbel",
    "kth",
    "m_bit",
    "mpac",
    "p_nlw",
    "paraphrasers",
    "remark",
    "segments",
    "synthid",
    "trellis",
    "waterfall",
]


def _choose(what: str, name: object, options: dict[str, Any]) -> Any:
    """The option with this name, or an error that lists them all."""
    if not isinstance(name, str) or name not in options:
        raise ValueError(f"unknown {what} {name!r}: choose from {', '.join(options)}")
    return options[name]


# Schemes that say only "marked or not".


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

    Args:
        preset: "robust", "light" or "paper". Each takes one of the next three settings.
        edits: For `robust`, the share of an excerpt's tokens that may change. The default is 0.1.
        worth: For `light`, the most nats that a detection is worth. The default is 40.
        layer: For `paper`, the block of GPT-2 small whose output is nudged. The default is the last.
        policy: The path of your own weights, trained for that preset's carrier.
    """
    own = _choose("preset", preset, presets.OWN_SETTING)
    settings = {"edits": edits, "worth": worth, "layer": layer}
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given:
        if name != own:
            raise ValueError(f"preset {preset!r} has no setting {name}; its own is {own}")

    network = load_policy(policy or recipes.WEIGHTS / f"{preset}.safetensors")
    mark = presets.PRESETS[preset](network, **given, context=context, **common)
    if network.carrier not in (None, mark.carrier.kind):  # a file need not name its carrier
        raise presets.PolicyError(
            f"{policy} was trained for {network.carrier}, and preset {preset!r} marks with "
            f"{mark.carrier.kind}: choose its preset, or pass its carrier and load_policy(path).mean "
            "to wmlib.Watermark"
        )
    return mark


def greenlist(delta: float = 2.0, gamma: float = 0.25, context: int = 2, **common: Any) -> Scheme:
    """Kirchenbauer et al.: add `delta` to the logits of a keyed share `gamma` of the tokens, at every step."""
    return Watermark(carrier=Tilt(delta, gamma), placement=Always(), context=context, **common)


def fixed(
    k: int = 5, strength: float = 1.0, carrier: str = "tilt", context: int = 2, **common: Any
) -> Scheme:
    """The paper's baseline: mark every `k`-th token at one `strength`. With k=1, any carrier at constant strength.

    The `carrier` is "tilt", "tournament", "gumbel" or "hidden".
    """
    carriers: dict[str, Callable[[], Carrier]] = {
        "tilt": lambda: Tilt(delta=6.0),
        "tournament": Tournament,
        "gumbel": Gumbel,
        "hidden": lambda: Hidden.load(recipes.GPT2_HIDDEN),
    }
    make_carrier = _choose("carrier", carrier, carriers)
    return Watermark(carrier=make_carrier(), placement=EveryKth(k, strength), context=context, **common)


def synthid(layers: int = 30, strength: float = 1.0, context: int = 4, **common: Any) -> Scheme:
    """SynthID-Text's tournament of `layers` rounds, at one `strength`, with its mean-score detector."""
    return Watermark(carrier=Tournament(layers), placement=Always(strength), context=context, **common)


def gumbel(strength: float = 1.0, context: int = 2, **common: Any) -> Scheme:
    """Aaronson's Gumbel-max sampling, keyed by context. A step takes the keyed winner with chance `strength`."""
    return Watermark(carrier=Gumbel(), placement=Always(strength), context=context, **common)


def kth(key_length: int = 1024, strength: float = 1.0, **common: Any) -> Scheme:
    """Kuditipudi et al.: the same, keyed by position in a cycle of `key_length`, and detected by alignment."""
    return KTH(key_length=key_length, strength=strength, **common)


# Schemes that write a message of `bits` bits. Where one has a `delta` and a `gamma`, it adds delta to the logits
# of a share gamma of the tokens.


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
    """The same with half of the probability, as a `proxy` model sees it from the last `window` tokens.

    The message picks one of `buckets` orders of the vocabulary.
    """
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
    """Fernandez et al.: the message shifts one secret vector, which drives a "greenlist" or "gumbel" `form`."""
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
    """Qu et al.: Reed-Solomon symbols in balanced shares of the tokens. Their own decoder is `soft=False`.

    `balanced` and `code` turn off the balancing and the Reed-Solomon code.
    """
    return Segments(
        bits=bits,
        delta=delta,
        gamma=gamma,
        balanced=balanced,
        code=code,
        soft=soft,
        context=context,
        **common,
    )


def trellis(bits: int = 64, window: int = 15, context: int = 2, **common: Any) -> Scheme:
    """A convolutional code on unbiased sampling. Each extra bit of `window` doubles the time to decode."""
    return Trellis(bits=bits, window=window, context=context, **common)


# Schemes that reword a text to carry a message. Where one has `tries`, it drafts that many versions of a passage.


def waterfall(
    bits: int = 8,
    kappa: float = 6.0,
    tries: int = 16,
    context: int = 2,
    model: str = SMOL,
    leash: bool = True,
    **common: Any,
) -> Scheme:
    """Lau et al.: an instruction `model` paraphrases while a keyed sinusoid of height `kappa` tilts its logits.

    On its `leash`, the model may only swap ordinary words.
    """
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
    """A built-in scheme under your secret key.

    Args:
        name: One of `SCHEMES`, such as "guided".
        key: A non-empty string, bytes or an integer. There is no default.
        tokenizer: That of the model which writes: a Hub name, a folder or `lm.tokenizer`. A scheme that rewrites
            text has a model of its own, and always uses that one's.
        alpha: The share of unmarked texts that the detector may flag.
        **settings: The keywords of the function in this module that has the scheme's name.
    """
    secret = Key.of(key)  # first, for if there is none then `name` may be the key, which no error may show
    if _is_a_name(key) and not _is_a_name(name):
        raise ValueError("give the scheme's name first, and then the key")
    make = _choose("scheme", name, SCHEMES)
    parameters = inspect.signature(make).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters if parameter.name != "common"}
    for setting in settings:
        _choose(f"{name} setting", setting, defaults)

    settings = anchored(settings)
    made = make(**settings, key=secret, tokenizer=tokenizer, alpha=alpha)
    made.name = name
    made.settings = defaults | settings  # all of them, so that a saved scheme outlasts a change of default
    return made


def _is_a_name(value: object) -> bool:
    return isinstance(value, str) and value in SCHEMES


def load_scheme(
    path: str | Path, key: str | bytes | int | Key | None = None, *, tokenizer: Any = None, **parts: Any
) -> Scheme:
    """The scheme that `Scheme.save` described. A class of your own must be defined first.

    Args:
        path: The settings file.
        key: The secret, which the file does not hold.
        tokenizer: The tokenizer, if it is no longer where it was.
        **parts: Each argument of your own class that is code, such as `placement=`, which no file holds.
    """
    secret = Key.of(key)
    if not Path(path).is_file() and isinstance(key, str) and Path(key).is_file():
        raise ValueError("give the path of the settings first, and then the key")
    info = unstamp("settings", Path(path).read_bytes(), path)
    if missing := {"scheme", "settings", "alpha", "tokenizer", "fingerprint"} - info.keys():
        raise ValueError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}")

    settings = relocated(path, info["settings"] | {"tokenizer": info["tokenizer"]}, info.get("beside", {}))
    if tokenizer is not None:
        settings["tokenizer"] = tokenizer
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
    """A blind test needs no policy, so one that is lost or unfit stops only the marking."""
    try:
        return scheme(name, key, **settings)
    except (FileNotFoundError, presets.PolicyError) as error:
        if not settings.get("policy"):
            raise
        policy = settings.pop("policy")
        made: Any = scheme(name, key, **settings)
        made.placement = Missing(str(error))
        made.settings["policy"] = policy
        return made


def _own_scheme(name: str, arguments: dict[str, Any], given: dict[str, Any]) -> Scheme:
    """A reader's class, called with its saved arguments, and with those `given` for what no file holds."""
    classes = {one.__qualname__: one for one in descendants(Scheme)}
    if name not in classes:
        raise ValueError(f"these settings are for a class {name}: define or import it before you load them")
    positional = [rebuilt(argument, given) for argument in arguments["positional"]]
    named = {label: rebuilt(argument, given) for label, argument in arguments["named"].items()}
    return classes[name](*positional, **named)
