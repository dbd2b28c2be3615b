"""One fair comparison of any schemes: the same prompts, random numbers, attacks and measurements for all."""

import inspect
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from wmlib._plumbing.checks import as_strings, check_count
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import checksum
from wmlib.corpora import Corpus
from wmlib.evaluation.attacks import share_changed
from wmlib.evaluation.cache import Cache
from wmlib.evaluation.metrics import right_bits
from wmlib.keys import Key
from wmlib.models.causal import LanguageModel
from wmlib.results import Generation
from wmlib.sampling import Sampling, encode_prompts, generate
from wmlib.schemes.base import Scheme, quietly
from wmlib.schemes.multibit.base import Messenger

type Attack = Callable[..., Sequence[str]]  # attack(texts), with seed= and mark= too if it takes those
type Metric = Callable[..., Mapping[str, Sequence[float]]]  # metric(texts), with twins too if it takes that
type Similarity = Callable[[list[str], list[str]], Sequence[float]]


@dataclass
class _Batch:
    """Some prompts, and everything that is done to them whatever the scheme."""

    lm: LanguageModel
    weights: str
    ids: list[str]
    prompts: list[str]
    seed: int
    sampling: Sampling
    cache: Cache

    def generate(self, mark: Scheme | None) -> list[Generation]:
        write = partial(mark.generate if mark else generate, self.lm, self.prompts, seed=self.seed)
        if isinstance(mark, Messenger):
            draw = random.Random(self.seed).getrandbits
            write = partial(write, message=[draw(mark.bits) for _ in self.prompts])
        inputs = (self.weights, mark, self.prompts, self.seed, self.sampling)
        with quietly():
            return self.cache.generations(inputs, lambda: write(**asdict(self.sampling)))

    @cached_property
    def unmarked(self) -> list[Generation]:
        return self.generate(None)

    def describe(self, texts: list[Generation], metrics: Sequence[Metric]) -> pd.DataFrame:
        def measure(metric: Metric, *given: list[Generation]) -> dict[str, list[float]]:
            return {name: [*map(float, values)] for name, values in metric(*given).items()}

        table = pd.DataFrame([{"tokens": len(t.tokens), "kl": t.kl, "density": t.density} for t in texts])
        for metric in metrics:
            given = [texts, self.unmarked] if "twins" in inspect.signature(metric).parameters else [texts]
            inputs = (self.weights, metric, [vars(text) for group in given for text in group])
            table = table.assign(**self.cache.value(inputs, partial(measure, metric, *given)))
        return table.assign(id=self.ids)

    def attack(self, attack: Attack, texts: list[str], mark: Scheme) -> list[str]:
        taken = inspect.signature(attack).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values())
        options: dict[str, Any] = {"seed": self.seed} if "seed" in taken or takes_any else {}
        options |= {"mark": mark} if "mark" in taken else {}
        edited = self.cache.value(
            (attack, texts, options), lambda: as_strings("attacked", attack(texts, **options))
        )
        if len(edited) != len(texts):
            raise ValueError(
                f"an attack must return one string for each of its {len(texts)} texts, not {len(edited)}"
            )
        return [*map(str, edited)]  # plain, as from the cache, so that later digests agree too

    def detect(self, mark: Scheme, texts: list[str], sent: list[Any], search: bool) -> pd.DataFrame:
        detect = partial(mark.detect, texts) if search else partial(mark.detect, texts, search=False)
        hits = self.cache.value((mark, texts, search), lambda: [hit.as_dict() for hit in detect()])
        return verdicts(mark, hits, sent)


def _distinct(ids: list[str]) -> list[str]:
    """The ids, with a number after each repeat: a text finds its twin by its id.

    >>> _distinct(["7", "8", "7"])
    ['7', '8', '7 (2)']
    """
    taken, met, distinct = set(ids), Counter[str](), []
    for id_ in ids:
        met[id_] += 1
        while met[id_] > 1 and f"{id_} ({met[id_]})" in taken:
            met[id_] += 1
        distinct.append(id_ if met[id_] == 1 else f"{id_} ({met[id_]})")
    return distinct


def verdicts(mark: Scheme, hits: list[dict[str, Any]], sent: list[Any]) -> pd.DataFrame:
    """The columns that come from the detector, and for a scheme with messages how they compare with those sent."""
    table = pd.DataFrame(hits)
    if not isinstance(mark, Messenger):
        return table
    read = {name: [hit[name] for hit in hits] for name in ("best_guess", "message")} | {"sent": sent}
    whole = {name: pd.Series(numbers, dtype=object) for name, numbers in read.items()}  # floats would round
    return table.assign(
        **whole,
        bits=mark.bits,
        bit_accuracy=right_bits(sent, read["best_guess"], mark.bits),
        wrong=[b not in (None, a) for a, b in zip(sent, read["message"])],
        trusted=[message is not None for message in read["message"]],
    )


def compare(
    lm: LanguageModel,
    schemes: Mapping[str, Scheme],
    corpus: Corpus | Sequence[str],
    attacks: Mapping[str, Attack] | None = None,
    *,
    metrics: Sequence[Metric] = (),
    similarity: Similarity | None = None,
    keys: Sequence[str] = (),
    controls: bool = True,
    search: bool = True,
    seed: int = 0,
    cache: str | Path | None = ".cache/wmlib",
    **sampling: Any,
) -> pd.DataFrame:
    """Mark, attack and detect, and return a row for each scheme, attack and text.

    Untouched texts have the attack "none". With `controls`, each scheme also tests the unmarked twin of each
    text, written from the same random numbers, in rows where `marked` is False. `metrics` add columns about
    the texts as written, and `similarity` one about what an attack did to them. Given `keys`, the batches
    take them in turn in place of the schemes' own, and `key` is the index of the one used. A scheme that
    carries a message gets a random one for each text, and its rows say how much of that came back.
    `search` is passed to `detect`.

    Work is saved in the folder `cache` batch by batch, so a repeated or killed run picks up where it was.
    For other keywords, such as `new_tokens`, see `Sampling`.
    """
    check_count("seed", seed, 0, 2**31)
    keys = [keys] if isinstance(keys, str | bytes | int | Key) else keys  # one key, never one for each letter
    metrics = [metrics] if callable(metrics) else metrics
    prompts = corpus.prompts if isinstance(corpus, Corpus) else as_strings("corpus", corpus)
    ids = _distinct(corpus.ids) if isinstance(corpus, Corpus) else [str(i) for i in range(len(prompts))]
    if not prompts or not schemes or "none" in (attacks or {}):
        raise ValueError(
            'compare needs a prompt and a scheme, and keeps the attack name "none" for untouched text'
        )
    settings, store = Sampling.of(lm, {"keep_steps": bool(metrics)} | sampling), Cache(cache)
    encode_prompts(lm, prompts, settings.new_tokens)  # refuses a long prompt now, not an hour from now
    weights = checksum({name: weight.cpu() for name, weight in lm.model.named_parameters()}) if cache else ""

    def tables(batch: _Batch, mark: Scheme) -> Iterator[pd.DataFrame]:
        written = batch.generate(mark)
        for marked in (True, False)[: 1 + controls]:
            texts = written if marked else batch.unmarked
            table, strings = batch.describe(texts, metrics).assign(marked=marked), [t.text for t in texts]
            versions = {"none": strings}
            if marked and attacks:
                versions |= {name: batch.attack(attack, strings, mark) for name, attack in attacks.items()}
            for name, edited in versions.items():
                hits = batch.detect(mark, edited, [text.message for text in written], search)
                rows = table.assign(
                    attack=name, changed=[*map(share_changed, strings, edited)], **hits, text=edited
                )
                if similarity and name != "none":
                    measure = partial(similarity, strings, edited)
                    rows["similarity"] = store.value(measure, lambda: [*map(float, measure())])  # noqa: B023
                yield rows

    size = min(settings.batch_size, -(-len(prompts) // max(len(keys), 1)))  # every key gets a batch
    starts, parts = range(0, len(prompts), size), []
    with progress(total=len(starts) * len(schemes), desc="comparing", unit="batch") as bar:
        for number, start in enumerate(starts):
            rows, key = slice(start, start + size), number % max(len(keys), 1)
            batch = _Batch(lm, weights, ids[rows], prompts[rows], (seed << 31) + number, settings, store)
            for name, mark in schemes.items():
                parts += [
                    t.assign(scheme=name, key=key)
                    for t in tables(batch, mark.with_key(keys[key]) if keys else mark)
                ]
                bar.update()
    table, first = pd.concat(parts, ignore_index=True), ["scheme", "attack", "marked", "id", "key"]
    table["corpus"] = corpus.name if isinstance(corpus, Corpus) else ""
    return table[[*first, *table.columns.drop([*first, "text"]), "text"]]
