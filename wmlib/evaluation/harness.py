"""One fair comparison of any schemes: the same prompts, random numbers, attacks and measurements for all.

`compare` cuts the prompts into batches, and takes each batch through the steps in `batches`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from wmlib._plumbing.checks import as_strings, check_count
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import checksum
from wmlib.corpora.sources import Corpus
from wmlib.evaluation._saved import SavedBatch
from wmlib.evaluation.batches import Attack, FittedAttack, Metric, Similarity, describe_batch
from wmlib.evaluation.cache import Cache
from wmlib.evaluation.metrics import right_bits
from wmlib.keys import Key
from wmlib.models.causal import LanguageModel
from wmlib.sampling import Sampling, as_prompts, encode_prompts
from wmlib.schemes.base import Scheme
from wmlib.schemes.multibit.base import Messenger

SEEDS_PER_RUN = 2**31  # each `seed` has this many batch seeds to itself, so two runs share no random numbers
LABELS = ["scheme", "attack", "marked", "id", "key"]  # the first columns, which say what a row is about


def verdicts(mark: Scheme, hits: list[dict[str, Any]], sent: list[Any]) -> pd.DataFrame:
    """The detector's columns and, for a scheme with a message, how each message compares with the one sent.

    Args:
        mark: The scheme that read the texts.
        hits: The fields of each text's `Detection`, as `read_batch` gives them.
        sent: The message that each text was written to carry. A zero-bit scheme ignores it.

    Returns:
        A row for each text. With a message, `bit_accuracy` is that of the best guess, `trusted` is whether the
        detector gave a `message`, and `wrong` is whether it gave one that was not sent.
    """
    table = pd.DataFrame(hits)
    if not isinstance(mark, Messenger):
        return table
    guesses = [hit["best_guess"] for hit in hits]
    messages = [hit["message"] for hit in hits]
    return table.assign(
        # As objects, because beside a None pandas would make floats of them, which round a long message.
        best_guess=pd.Series(guesses, dtype=object),
        message=pd.Series(messages, dtype=object),
        sent=pd.Series(sent, dtype=object),
        bits=mark.bits,
        bit_accuracy=right_bits(sent, guesses, mark.bits),
        wrong=[message is not None and message != truth for message, truth in zip(messages, sent)],
        trusted=[message is not None for message in messages],
    )


def compare(
    lm: LanguageModel,
    schemes: Mapping[str, Scheme],
    corpus: Corpus | Sequence[str],
    attacks: Mapping[str, Attack | FittedAttack] | None = None,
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

    A scheme that carries a message gets a random one for each text, and its rows say how much of that came back.

    Args:
        lm: The model that writes.
        schemes: The schemes, by the names that their rows get.
        corpus: The prompts, as a `Corpus` or as strings or chats.
        attacks: The attacks, by name. Untouched texts always get rows too, under the name "none".
        metrics: Functions that add columns about the texts as written.
        similarity: A function of the original and the attacked texts, which adds the column `similarity`.
        keys: Keys that the batches take in turn, in place of the schemes' own. The column `key` is the index.
        controls: Whether each scheme also tests each text's unmarked twin, written from the same random
            numbers, in rows where `marked` is False.
        search: Passed to `detect`.
        seed: Decides the texts, the messages and the attacks. Batch n, from 0, has the seed `seed * 2**31 + n`.
        cache: The folder where each step's work is saved, so that a repeated or killed run picks up where it
            was. None saves nothing.
        **sampling: Fields of `Sampling`, such as `new_tokens`.
    """
    check_count("seed", seed, 0, SEEDS_PER_RUN)
    if isinstance(keys, str | bytes | int | Key):
        keys = [keys]  # one key, never one for each letter
    if callable(metrics):
        metrics = [metrics]
    attacks = attacks or {}
    corpus = _with_distinct_ids(lm, corpus)
    if not corpus.prompts or not schemes or "none" in attacks:
        raise ValueError(
            'compare needs a prompt and a scheme, and keeps the attack name "none" for untouched text'
        )
    sampling.setdefault("keep_steps", bool(metrics))
    settings = Sampling.of(lm, sampling)
    _check_prompts(lm, corpus.prompts, attacks, settings.new_tokens)

    weights = "" if cache is None else _checksum_of_weights(lm)
    first_seed = seed * SEEDS_PER_RUN
    observed_seed = first_seed + SEEDS_PER_RUN - 1  # for what a fitted attack sees: no batch gets this far
    key_count = max(len(keys), 1)
    parts = _split(corpus, settings.batch_size, key_count)
    protocol = _Protocol(metrics, similarity, controls, search)

    tables = []
    attacks_against: dict[tuple[str, int], dict[str, Attack]] = {}  # by scheme and key, to fit only once
    with progress(total=len(parts) * len(schemes), desc="comparing", unit="batch") as bar:
        for number, part in enumerate(parts):
            batch = SavedBatch(lm, weights, settings, Cache(cache), part.prompts, first_seed + number)
            key = number % key_count
            for name, scheme in schemes.items():
                mark = scheme.with_key(keys[key]) if keys else scheme
                if (name, key) not in attacks_against:
                    attacks_against[name, key] = batch.against(mark, attacks, observed_seed)
                for rows in protocol.run(batch, mark, attacks_against[name, key]):
                    tables.append(rows.assign(scheme=name, id=part.ids, key=key))
                bar.update()

    table = pd.concat(tables, ignore_index=True).assign(corpus=corpus.name)
    results = table.columns.drop([*LABELS, "text"])
    return table[[*LABELS, *results, "text"]]


@dataclass(frozen=True)
class _Protocol:
    """What is done with every batch under every scheme. The fields are the arguments of `compare`."""

    metrics: Sequence[Metric]
    similarity: Similarity | None
    controls: bool
    search: bool

    def run(self, batch: SavedBatch, mark: Scheme, attacks: Mapping[str, Attack]) -> Iterator[pd.DataFrame]:
        """The rows of the marked texts, then of each attack on them, then of their unmarked twins."""
        written = batch.write(mark)
        originals = [text.text for text in written]
        sent = [text.message for text in written]
        measured = batch.measure(self.metrics, written)

        def read(texts: list[str]) -> pd.DataFrame:
            return verdicts(mark, batch.read(mark, texts, self.search), sent)

        rows = describe_batch(written, originals, read(originals), measured)
        yield rows.assign(attack="none", marked=True)

        for name, attack in attacks.items():
            edited = batch.attack(attack, originals, mark)
            rows = describe_batch(written, edited, read(edited), measured)
            if self.similarity:
                rows["similarity"] = batch.similarities(self.similarity, originals, edited)
            yield rows.assign(attack=name, marked=True)

        if self.controls:
            unmarked = [twin.text for twin in batch.twins]
            measured = batch.measure(self.metrics, batch.twins)
            rows = describe_batch(batch.twins, unmarked, read(unmarked), measured)
            yield rows.assign(attack="none", marked=False)


def _split(corpus: Corpus, batch_size: int, key_count: int) -> list[Corpus]:
    """The corpus in batches, which are smaller than `batch_size` if that spreads it over more of the keys."""
    size = min(batch_size, math.ceil(len(corpus) / key_count))
    return [corpus[start : start + size] for start in range(0, len(corpus), size)]


def _with_distinct_ids(lm: LanguageModel, corpus: Corpus | Sequence[str]) -> Corpus:
    """The prompts as a `Corpus` in which no id repeats: a text finds its twin by its id."""
    if isinstance(corpus, Corpus):
        return Corpus(corpus.name, _distinct(corpus.ids), corpus.prompts, None)
    prompts = as_prompts(lm, corpus, "corpus")
    return Corpus("", [str(number) for number in range(len(prompts))], prompts, None)


def _distinct(ids: list[str]) -> list[str]:
    """The ids, with a number after each repeat.

    >>> _distinct(["7", "8", "7"])
    ['7', '8', '7 (2)']
    """
    taken = set(ids)
    times_met = Counter[str]()
    distinct = []
    for id_ in ids:
        times_met[id_] += 1
        if times_met[id_] == 1:
            distinct.append(id_)
            continue
        while f"{id_} ({times_met[id_]})" in taken:
            times_met[id_] += 1
        distinct.append(f"{id_} ({times_met[id_]})")
    return distinct


def _check_prompts(
    lm: LanguageModel, prompts: list[str], attacks: Mapping[str, Attack | FittedAttack], new_tokens: int
) -> None:
    """Refuse a prompt that is too long, or that a fitted attack must not see: now, and not an hour from now."""
    encode_prompts(lm, prompts, new_tokens)
    for name, attack in attacks.items():
        if isinstance(attack, FittedAttack):
            queries = as_strings("prompts", attack.prompts)
            if not queries or not set(queries).isdisjoint(prompts):
                raise ValueError(
                    f"the attack {name!r} needs prompts of its own to be fitted on: give it at least one, "
                    "and none from the corpus"
                )
            encode_prompts(lm, queries, new_tokens)


def _checksum_of_weights(lm: LanguageModel) -> str:
    """A short string that changes when any of the model's weights does."""
    return checksum({name: weight.cpu() for name, weight in lm.model.named_parameters()})
