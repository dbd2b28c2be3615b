"""The replay traces that every shipped policy is trained on. They are recorded once, in about 3 minutes."""

from pathlib import Path

import wmlib
from experiments.store import CACHE
from wmlib.models.tokenizer import GPT2
from wmlib.placement.replay import Traces, record

TRAINING, VALIDATION, LENGTH = 192, 64, 512


def starter_prompts() -> list[str]:
    """News, dialogue and story prompts in turn."""
    corpora = [wmlib.load_corpus(name).prompts for name in ("news", "dialogue", "stories")]
    return [prompt for three in zip(*corpora) for prompt in three]


def starter_traces(texts: int, model: str = GPT2) -> Traces:
    path = CACHE / f"traces-{Path(model).name}-{texts}.safetensors"
    if not path.exists():
        record(wmlib.load_model(model), starter_prompts()[:texts], LENGTH, hidden=True).save(path)
    return Traces.load(path)


def training_traces(model: str = GPT2) -> tuple[Traces, Traces]:
    """Traces to train on, and others to validate on."""
    traces = starter_traces(TRAINING + VALIDATION, model)
    return traces[:TRAINING], traces[TRAINING:]
