"""The default `guided` against a constant: clean, after deletion, and in excerpts. About 16 minutes on one core."""

from collections.abc import Iterable
from functools import partial

import pandas as pd

import wmlib
from experiments import store
from wmlib.evaluation.attacks import delete_words
from wmlib.models.tokenizer import GPT2, load_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# (model, scheme, tokens, texts). A number is the tournament's constant strength.
ARMS = [
    (GPT2, "robust", 128, 300),
    (GPT2, 0.48, 128, 200),
    (GPT2, "robust", 487, 100),
    (GPT2, 0.48, 487, 50),
    (SMOL, "robust", 128, 64),
    (SMOL, "robust", 487, 16),
]


def excerpt(texts: Iterable[str], *, model: str, part: slice, seed: int) -> list[str]:
    tokenizer = load_tokenizer(model)
    return [tokenizer.decode(tokens[part]) for tokens in tokenizer.encode(list(texts))]


def make(name: str | float, model: str) -> wmlib.Scheme:
    if isinstance(name, float):
        return wmlib.scheme("fixed", store.KEYS[0], k=1, carrier="tournament", strength=name, tokenizer=model)
    return wmlib.scheme("guided", store.KEYS[0], tokenizer=model)


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    models, tables, schemes = {name: wmlib.load_model(name) for name in (GPT2, SMOL)}, [], {}
    for model, name, length, texts in ARMS:
        attacks = {f"delete {rate:.0%}": partial(delete_words, rate=rate) for rate in (0.1, 0.35)}
        if length == 487:
            attacks["first 128"] = partial(excerpt, model=model, part=slice(128))
            attacks["last 128"] = partial(excerpt, model=model, part=slice(-128, None))
        label = f"constant {name}" if isinstance(name, float) else name
        schemes[label] = mark = make(name, model)
        keys = store.KEYS[: max(texts // 50, 1)]  # a batch of fewer texts would be slow
        corpus = store.prompts(args, texts)
        table = store.run(
            models[model], {label: mark}, corpus, attacks, keys=keys, new_tokens=length, batch_size=75
        )
        tables.append(table.assign(model=model, length=length))
        found = table.groupby("attack").detected.mean().round(3).to_dict()
        print(f"{model} {label} at {length}: {table.kl.mean():.1f} nats, {found}", flush=True)

    # Every default untouched: the model may end a text early.
    default = {"robust, free length": make("robust", GPT2)}
    table = store.run(
        models[GPT2],
        default,
        store.prompts(args, 64),
        new_tokens=128,
        stop_at_eos=True,
        seed=1,
        keys=store.KEYS[:1],
    )
    tables.append(table.assign(model=GPT2, length=128))
    store.save(
        args, "robust", pd.concat(tables), schemes=schemes, weights=("robust",), models=list(models.values())
    )
