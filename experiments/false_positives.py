"""How often each detector flags human text, under each of 100 keys. About 8 minutes."""

from pathlib import Path

import numpy as np
import pandas as pd

import wmlib
from experiments import store
from wmlib.corpora import python_docs
from wmlib.corpora.records import read_records, read_text
from wmlib.evaluation.cache import Cache

KEYS, CHARACTERS = 100, 1200
# Each detector, and the stride through the texts. `fixed` shares the detector of `greenlist`.
DETECTORS = {
    "robust": ({"name": "guided"}, 1),
    "light": ({"name": "guided", "preset": "light"}, 1),
    "greenlist": ({"name": "greenlist"}, 1),
    "synthid": ({"name": "synthid"}, 1),
    "gumbel": ({"name": "gumbel"}, 5),
    "hidden": ({"name": "fixed", "carrier": "hidden"}, 10),
    "kth": ({"name": "kth"}, 100),
}


def human_texts(files: list[Path]) -> pd.DataFrame:
    """The opening of each text, and its domain: its own field of that name, or else its file's name."""
    if not files:
        return pd.DataFrame({"domain": "python documentation", "text": python_docs()})
    records = (
        (path, r) for path in files for r in read_records(read_text(path), "jsonl", "text", source=path.name)
    )
    return pd.DataFrame(
        [{"domain": r.get("domain", path.stem), "text": r["text"][:CHARACTERS]} for path, r in records]
    )


def p_values(mark: wmlib.Scheme, stride: int, texts: list[str]) -> list[list[float]]:
    """For each key, the p-values of every `stride`-th text, from a start that moves with the key."""
    tokens = mark.encode(texts)  # once, since it does not depend on the key
    keyed = (mark.with_key(f"null key {key}") for key in range(KEYS))
    return [
        [float(each.test(text)[0]) for text in tokens[key % stride :: stride]]
        for key, each in enumerate(keyed)
    ]


if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    parser.add_argument(
        "files", nargs="*", type=Path, help="JSONL with a text field (default: Python's manual)"
    )
    args = parser.parse_args()
    human, tables, schemes, cache = human_texts(args.files), [], {}, Cache(store.CACHE / "wmlib")
    for label, (settings, stride) in DETECTORS.items():
        schemes[label] = mark = wmlib.scheme(key=store.KEYS[0], **settings)
        inputs = (mark, stride, list(human.text))
        for key, p in enumerate(map(np.array, cache.value(inputs, lambda inputs=inputs: p_values(*inputs)))):
            flags = human[key % stride :: stride].assign(texts=1, at_1e2=p <= 0.01, at_1e3=p <= 0.001)
            counts = flags.groupby("domain")[["texts", "at_1e2", "at_1e3"]].sum().reset_index()
            tables.append(counts.assign(scheme=label, key=key))
    files = [path.name for path in args.files]
    store.save(
        args, "false_positives", pd.concat(tables), schemes=schemes, files=files, characters=CHARACTERS
    )
