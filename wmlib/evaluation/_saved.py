"""The steps in `batches`, each filed in the cache under everything that its result depends on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from wmlib._plumbing.checks import as_strings
from wmlib.evaluation.batches import (
    Attack,
    FittedAttack,
    Metric,
    Similarity,
    attack_batch,
    attack_options,
    measure_batch,
    read_batch,
    takes_twins,
    write_batch,
)
from wmlib.evaluation.cache import Cache
from wmlib.models.causal import LanguageModel
from wmlib.results import Generation
from wmlib.sampling import Sampling
from wmlib.schemes.base import Scheme


@dataclass
class SavedBatch:
    """Some prompts, and the steps that `compare` takes with them whatever the scheme."""

    lm: LanguageModel
    weights: str  # a checksum of the model's weights, which stands for the model in a digest
    sampling: Sampling
    cache: Cache
    prompts: list[str]
    seed: int

    def write(self, mark: Scheme | None) -> list[Generation]:
        """`write_batch` under `mark`, or unmarked for None."""

        def compute() -> list[Generation]:
            return write_batch(self.lm, mark, self.prompts, seed=self.seed, **asdict(self.sampling))

        return self.cache.generations((self.weights, mark, self.prompts, self.seed, self.sampling), compute)

    @cached_property
    def twins(self) -> list[Generation]:
        """The unmarked texts, which all schemes share. They are written only if something needs them."""
        return self.write(None)

    def attack(self, attack: Attack, texts: list[str], mark: Scheme) -> list[str]:
        """`attack_batch` on `texts`, which carry `mark`."""
        inputs = (attack, texts, attack_options(attack, self.seed, mark))
        return self.cache.value(inputs, lambda: attack_batch(attack, texts, seed=self.seed, mark=mark))

    def read(self, mark: Scheme, texts: list[str], search: bool) -> list[dict[str, Any]]:
        """`read_batch`, with the same arguments."""
        return self.cache.value((mark, texts, search), lambda: read_batch(mark, texts, search=search))

    def measure(self, metrics: Sequence[Metric], written: list[Generation]) -> dict[str, list[float]]:
        """The columns that `metrics` give for `written`. Each is filed apart, so that one can be added later."""
        columns: dict[str, list[float]] = {}
        for metric in metrics:
            columns.update(self._measure(metric, written))
        return columns

    def _measure(self, metric: Metric, written: list[Generation]) -> dict[str, list[float]]:
        """`measure_batch` for one metric."""
        twins = self.twins if takes_twins(metric) else []
        inputs = (self.weights, metric, [vars(text) for text in written + twins])
        return self.cache.value(inputs, lambda: measure_batch(metric, written, twins))

    def similarities(self, similarity: Similarity, originals: list[str], edited: list[str]) -> list[float]:
        """`similarity(originals, edited)`."""

        def compute() -> list[float]:
            return [float(value) for value in similarity(originals, edited)]

        return self.cache.value((similarity, originals, edited), compute)

    def against(
        self, mark: Scheme, attacks: Mapping[str, Attack | FittedAttack], seed: int
    ) -> dict[str, Attack]:
        """`attacks` as ordinary ones: each `FittedAttack` observes texts written under `mark` from `seed`."""
        ordinary: dict[str, Attack] = {}
        for name, attack in attacks.items():
            if isinstance(attack, FittedAttack):
                prompts = as_strings("prompts", attack.prompts)
                sampling = replace(self.sampling, keep_steps=False)  # the attacker sees only text
                queries = replace(self, prompts=prompts, seed=seed, sampling=sampling)
                observed = [text.text for text in queries.write(mark)]
                ordinary[name] = _FittedOnDemand(attack.fit, observed)
            else:
                ordinary[name] = attack
        return ordinary


@dataclass
class _FittedOnDemand:
    """The attack `fit(observed)`. It is fitted when first called, so a run that is all cached never fits."""

    fit: Callable[[list[str]], Attack]
    observed: list[str]

    @cached_property
    def _attack(self) -> Attack:
        return self.fit(self.observed.copy())

    def __call__(self, texts: list[str], seed: int) -> list[str]:
        return attack_batch(self._attack, texts, seed=seed)

    def __getstate__(self) -> object:
        """What a digest sees, which must be the same before and after fitting."""
        return self.fit, self.observed
