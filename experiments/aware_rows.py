"""One batch of an aware watermark's rows: written, judged, edited and read, with each step cached."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import wmlib
from experiments import store
from experiments.traces import DELETED, NEWS_LENGTH
from wmlib.corpora import Corpus
from wmlib.evaluation.attacks import delete_words
from wmlib.evaluation.cache import Cache
from wmlib.evaluation.placements import Placements
from wmlib.evaluation.quality import StepwiseOverlap, variety
from wmlib.models.causal import shared_model
from wmlib.models.tokenizer import load_tokenizer
from wmlib.writer import surprise_rise

ALPHA, EDITED = 0.01, f"delete {DELETED:.0%}"


@dataclass(frozen=True)
class Entrant:
    """A row of a table. Its scheme is made only if needed, since training or tuning it takes minutes."""

    name: str
    model: str  # that writes
    make: Callable[[], tuple[wmlib.AwareWatermark, str]]  # the scheme, and its settings in words
    inputs: object  # what the scheme follows from. After an edit to an experiment's own code, clear the cache


def read(mark: wmlib.AwareWatermark, texts: list[str]) -> list[dict[str, float]]:
    """Each text's verdict, each of the two tests behind it, and its verdict under a wrong key of its own."""
    rows = []
    for text, tokens in zip(texts, mark.encode(texts)):
        expected = mark.expectation(tokens)
        wrong = mark.with_key(f"marked nothing: {text}")
        row = {"p_value": mark.reading(tokens, expected).whole.p_value}
        row["p_wrong_key"] = wrong.reading(tokens, expected).whole.p_value
        for name, reading in {"aware": mark.weighted(expected), "blind": mark.blind(tokens)}.items():
            row[f"p_{name}"], row[f"z_{name}"] = reading.whole.p_value, reading.whole.hit.score
        rows.append(row)
    (hit,) = mark.detect(texts[0], search=False)
    assert np.isclose(hit.p_value, rows[0]["p_value"], rtol=1e-3, atol=0), "these are not detect's verdicts"
    return rows


def own_rise(texts: list[wmlib.Generation]) -> dict[str, list[float]]:
    """The rise in each text's mean surprise by the writer's own lights, which is what the reward charges."""
    steps = [text.steps for text in texts if text.steps]
    return {"own_rise": [float(surprise_rise(each.q, each.p).mean()) for each in steps]}


def batch_rows(entrant: Entrant, corpus: Corpus, number: int, judged: int) -> pd.DataFrame:
    """One batch, under a key of its own, untouched and edited. The judge reads its first `judged` texts."""

    def mark() -> wmlib.AwareWatermark:
        return entrant.make()[0].with_key(f"evaluation key {number}")

    def step(name: str, compute: Callable[[], Any]) -> Any:
        shelf = Cache(store.CACHE / "paper")
        inputs = (name, entrant.inputs, NEWS_LENGTH, entrant.name, corpus.prompts, number, NEWS_LENGTH)
        return shelf.generations(inputs, compute) if name == "write" else shelf.value(inputs, compute)

    def write() -> list[wmlib.Generation]:
        sampling = {"seed": number, "new_tokens": NEWS_LENGTH, "stop_at_eos": False, "keep_steps": True}
        return wmlib.generate(shared_model(entrant.model), corpus.prompts, embed=mark().embed, **sampling)

    texts = step("write", write)
    about = step("about", lambda: entrant.make()[1])
    ids = [id_[:12] for id_ in corpus.ids]
    costs = pd.DataFrame({"scheme": entrant.name, "about": about, "id": ids, "key": number})
    costs = costs.assign(kl=[text.kl for text in texts], density=[text.density for text in texts])
    tokenizer = load_tokenizer(entrant.model)
    for metric in (own_rise, variety, StepwiseOverlap(tokenizer), Placements(tokenizer)):
        costs = costs.assign(**metric(texts))
    if judged:
        costs = costs.assign(**step(f"judge {judged}", partial(store.judge_first, judged, texts)))

    written = [text.text for text in texts]
    forms = {"none": written, EDITED: list(delete_words(written, DELETED, seed=number))}
    tables = []
    for attack, form in forms.items():
        found = pd.DataFrame(step(f"detect {attack}", lambda form=form: read(mark(), form)))
        tables.append(costs.join(found).assign(attack=attack, marked=True, detected=found.p_value <= ALPHA))
    rows = pd.concat(tables)
    shown = rows.filter(["detected", "z_aware", "z_blind", "density", "kl", "own_rise", "nll_rise"])
    print(about, number, shown.groupby(rows.attack).mean().round(4), flush=True)
    return rows
