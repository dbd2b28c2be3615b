"""Finding 150 marked tokens among 2,000 human ones, and the search's false positives. About 4 minutes."""

import numpy as np
import pandas as pd

import wmlib
from experiments import store
from wmlib.corpora import python_docs

SPAN, HUMAN, TEXTS, NULL_KEYS = 150, 2000, 200, 10

if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    lm, corpus = wmlib.load_model(), store.prompts(args, 10_000)
    mark, rng, rows = wmlib.scheme("guided", store.KEYS[0]), np.random.default_rng(0), []
    marked = store.run(lm, {"guided": mark}, corpus[:TEXTS], new_tokens=SPAN, batch_size=50)
    (pool,) = lm.tokenizer.encode([" ".join(corpus[TEXTS:].texts or python_docs())])
    for number, text in enumerate(marked.itertuples()):
        at, cut = number * HUMAN % (len(pool) - HUMAN), int(rng.integers(HUMAN + 1))
        before, after = map(lm.tokenizer.decode, (pool[at : at + cut], pool[at + cut : at + HUMAN]))
        keyed, document = mark.with_key(store.KEYS[text.key]), before + text.text + after
        (span,), (whole,) = keyed.locate(document), keyed.detect(document)
        edges = sorted([span.start, span.end, len(before), len(before + text.text)])
        shared = max(0, min(span.end, len(before + text.text)) - max(span.start, len(before)))
        found = {"p_value": span.p_value, "p_whole": whole.p_value, "overlap": shared / (edges[3] - edges[0])}
        rows.append({"id": text.id[:12], "marked": True, **found})
        for key in range(NULL_KEYS):  # a fresh key for every test, so that the tests are independent
            (span,) = mark.with_key(f"null key {number} {key}").locate(before + after)
            rows.append({"id": text.id[:12], "marked": False, "p_value": span.p_value})
    settings = {"model": lm, "span": SPAN, "human": HUMAN}
    store.save(args, "spans", pd.DataFrame(rows), schemes={"guided": mark}, weights=("robust",), **settings)
