"""How often the `paper` preset flags human text, under each of 100 keys. About 5 minutes.

The weights do not depend on the key, so the model reads each text once.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import wmlib
from experiments import store
from experiments.false_positives import human_texts

SETTINGS = {"keys": 100, "texts_a_domain": 12}

if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    parser.add_argument(
        "files", nargs="*", type=Path, help="JSONL with a text field (default: Python's manual)"
    )
    args = parser.parse_args()
    human = human_texts(args.files).groupby("domain").head(SETTINGS["texts_a_domain"])
    mark: Any = wmlib.scheme("guided", store.KEYS[0], preset="paper")
    mark.detect("A first text, so that every key shares what the detector works out once.")
    keyed = [mark.with_key(f"null key {key}") for key in range(SETTINGS["keys"])]

    tables = []
    for domain, tokens in zip(human.domain, mark.encode(list(human.text))):
        expected = mark.expectation(tokens)
        p = np.array([each.reading(tokens, expected).whole.p_value for each in keyed])
        flags = {"texts": 1, "at_1e2": p <= 0.01, "at_1e3": p <= 0.001}
        tables.append(pd.DataFrame({"domain": domain, "key": range(len(keyed)), **flags}))
    counts = pd.concat(tables).groupby(["key", "domain"]).sum().reset_index().assign(scheme="paper")
    files = [path.name for path in args.files]
    store.save(args, "aware_false_positives", counts, weights=store.PAPER_WEIGHTS, files=files, **SETTINGS)
