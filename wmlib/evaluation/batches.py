"""What `compare` does to one batch of prompts, step by step: write, attack, read, measure and describe.

Each step is a plain function that saves nothing, so a lesson can show it, or assemble a comparison of its own.
"""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from wmlib._plumbing.checks import as_strings
from wmlib.evaluation.attacks import share_changed
from wmlib.models.causal import LanguageModel
from wmlib.results import Generation
from wmlib.sampling import generate
from wmlib.schemes.base import Scheme, quietly
from wmlib.schemes.multibit.base import Messenger

type Attack = Callable[..., Sequence[str]]  # attack(texts), with seed= and mark= too if it takes those
type Metric = Callable[..., Mapping[str, Sequence[float]]]  # metric(texts), with twins too if it takes that
type Similarity = Callable[[list[str], list[str]], Sequence[float]]  # similarity(originals, edited)


@dataclass(frozen=True)
class FittedAttack:
    """An attack that first learns from marked texts, and is given neither the key nor the detector.

    For each scheme and key, `compare` continues `prompts` with marked text and calls `fit` on those texts. The
    attack that comes back is run like any other, except that it is never passed `mark`.
    """

    prompts: Sequence[str]  # what the attacker asks the marked model; none may be a prompt of the corpus
    fit: Callable[[list[str]], Attack]  # from a marked text for each prompt, in order, to a new attack


def write_batch(
    lm: LanguageModel, mark: Scheme | None, prompts: Sequence[str], *, seed: int = 0, **sampling: Any
) -> list[Generation]:
    """Continue each prompt, with a random message for each text if the scheme carries one.

    Args:
        lm: The model that writes.
        mark: The scheme, or None for the unmarked twins of the texts that the same seed gives.
        prompts: The texts to continue.
        seed: Decides the sampler's random numbers, and the messages.
        **sampling: Fields of `Sampling`, such as `new_tokens`.
    """
    if mark is None:
        return generate(lm, prompts, seed=seed, **sampling)
    with quietly():  # a text that comes out unmarked is a result, which its row will show
        if isinstance(mark, Messenger):
            rng = random.Random(seed)
            messages = [rng.getrandbits(mark.bits) for _ in prompts]
            return mark.generate(lm, prompts, seed=seed, message=messages, **sampling)
        return mark.generate(lm, prompts, seed=seed, **sampling)


def attack_options(attack: Attack, seed: int, mark: Scheme | None) -> dict[str, Any]:
    """The keywords that an attack is called with, as its signature asks.

    Args:
        attack: A function from a list of strings to as many strings.
        seed: Passed if the attack has a parameter `seed`, or takes any keyword.
        mark: Passed only if the attack has a parameter `mark`, because it holds the key. None is never passed.
    """
    parameters = inspect.signature(attack).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    options: dict[str, Any] = {}
    if "seed" in parameters or takes_any:
        options["seed"] = seed
    if "mark" in parameters and mark is not None:
        options["mark"] = mark
    return options


def attack_batch(attack: Attack, texts: list[str], *, seed: int = 0, mark: Scheme | None = None) -> list[str]:
    """Edit each text with an attack.

    Args:
        attack: A function from a list of strings to as many strings.
        texts: The marked texts, without their prompts.
        seed: For an attack that takes one.
        mark: The scheme with its key, for an attack that has a parameter `mark`.
    """
    options = attack_options(attack, seed, mark)
    edited = as_strings("attacked", attack(texts, **options))
    if len(edited) != len(texts):
        raise ValueError(
            f"an attack must return one string for each of its {len(texts)} texts, not {len(edited)}"
        )
    return [str(text) for text in edited]  # plain, as from the cache, so that later digests agree too


def read_batch(mark: Scheme, texts: list[str], *, search: bool = True) -> list[dict[str, Any]]:
    """Put each text to the detector, and return the fields of its `Detection`, which `verdicts` takes.

    Args:
        mark: The scheme whose detector reads.
        texts: The texts, marked or not, without their prompts.
        search: False tests each whole text as it stands, and looks no further.
    """
    # A scheme may override `detect` with a method that has no such keyword.
    hits = mark.detect(texts) if search else mark.detect(texts, search=False)
    return [hit.as_dict() for hit in hits]


def takes_twins(metric: Metric) -> bool:
    """Whether `metric` compares each text with its unmarked twin, which it says by a parameter `twins`."""
    return "twins" in inspect.signature(metric).parameters


def measure_batch(
    metric: Metric, written: list[Generation], twins: list[Generation] | None = None
) -> dict[str, list[float]]:
    """A metric's columns, each with a number for each text.

    Args:
        metric: A function from a list of generations to a dictionary of lists.
        written: The texts as written. A metric that reads their steps needs `keep_steps=True`.
        twins: Their unmarked twins, for a metric that has a parameter `twins`.
    """
    columns = metric(written, twins) if takes_twins(metric) else metric(written)
    return {name: [float(value) for value in values] for name, values in columns.items()}


def describe_batch(
    written: list[Generation],
    edited: list[str],
    found: pd.DataFrame,
    measured: Mapping[str, Sequence[float]] | None = None,
) -> pd.DataFrame:
    """A row for each text: what writing it cost, how much an attack changed, and what the detector found.

    Args:
        written: The texts as written, from `write_batch`.
        edited: The strings that the detector read: those of `written`, or what `attack_batch` made of them.
        found: The detector's columns, from `verdicts`.
        measured: More columns about the texts as written, from `measure_batch`.
    """
    costs = [{"tokens": len(text.tokens), "kl": text.kl, "density": text.density} for text in written]
    changed = [share_changed(before.text, after) for before, after in zip(written, edited, strict=True)]
    rows = pd.DataFrame(costs).assign(**(measured or {}))
    return rows.assign(changed=changed, **found, text=edited)
