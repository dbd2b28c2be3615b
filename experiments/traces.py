"""The replay traces that every shipped policy is trained on. They are recorded once, in about 3 minutes."""

from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import wmlib
from experiments.store import CACHE, digest
from wmlib.evaluation.attacks import delete_words
from wmlib.models.causal import shared_model
from wmlib.models.tokenizer import GPT2
from wmlib.placement.replay import Traces, record
from wmlib.placement.rereading import EditedCopies

TRAINING, VALIDATION, LENGTH = 192, 64, 512
PAPER_TRAINING, PAPER_HELD_OUT, NEWS_LENGTH = 128, 32, 312  # the `paper` preset's replay
DELETED = 0.22  # the share of words that its edited copies lose


class Replay(NamedTuple):
    traces: Traces
    copies: EditedCopies


def starter_prompts() -> list[str]:
    """News, dialogue and story prompts in turn."""
    corpora = [wmlib.load_corpus(name).prompts for name in ("news", "dialogue", "stories")]
    return [prompt for three in zip(*corpora) for prompt in three]


def starter_traces(texts: int, model: str = GPT2, length: int | None = None) -> Traces:
    length = length or LENGTH
    path = CACHE / f"traces-{Path(model).name}-{texts}-{length}.safetensors"
    if not path.exists():
        record(shared_model(model), starter_prompts()[:texts], length, hidden=True).save(path)
    return Traces.load(path)


def training_traces(model: str = GPT2) -> tuple[Traces, Traces]:
    """Traces to train on, and others to validate on."""
    traces = starter_traces(TRAINING + VALIDATION, model)
    return traces[:TRAINING], traces[TRAINING:]


def edited_copies(traces: Traces, deleted: float, model: str = GPT2) -> EditedCopies:
    """A model's rereading of each of its traces, once a share of its words has been deleted."""
    path = CACHE / f"copies-{digest(traces, deleted)}.safetensors"
    if not path.exists():
        EditedCopies.of(shared_model(model), traces, partial(delete_words, rate=deleted, seed=1)).save(path)
    return EditedCopies.load(path)


@cache
def paper_replays() -> tuple[Replay, Replay]:
    """The replay that `paper` is trained on, and a held-out one on which every arm's settings are chosen."""
    traces = starter_traces(PAPER_TRAINING + PAPER_HELD_OUT, length=NEWS_LENGTH)
    copies = edited_copies(traces, DELETED)
    training, held_out = slice(PAPER_TRAINING), slice(PAPER_TRAINING, None)
    return Replay(traces[training], copies[training]), Replay(traces[held_out], copies[held_out])
