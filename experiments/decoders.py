"""Each multi-bit decoder on human text: its false positives, and its time and memory by bits. About 6 minutes."""

import statistics
import time
import tracemalloc

import pandas as pd

import wmlib
from experiments import store
from wmlib.corpora import python_docs

TEXTS, TOKENS = 1000, 200
NULLS = {  # the settings, and the tokens of each text that are read
    "ctwl-vanilla": ({"name": "ctwl-vanilla", "bits": 12}, TOKENS),
    "ctwl-balance": ({"name": "ctwl-balance", "bits": 12, "window": 2}, 30),
    "cyclic-shift": ({"name": "cyclic-shift", "bits": 12}, TOKENS),
    "cyclic-shift, Gumbel": ({"name": "cyclic-shift", "bits": 12, "form": "gumbel"}, TOKENS),
    "mpac": ({"name": "mpac", "bits": 20}, TOKENS),
    "cohen": ({"name": "cohen", "bits": 20}, TOKENS),
    "segments": ({"name": "segments", "bits": 20}, TOKENS),
    "trellis": ({"name": "trellis", "bits": 64}, TOKENS),
}
TIMED = dict.fromkeys(["cyclic-shift", "ctwl-vanilla"], (8, 12, 16, 20, 24))
TIMED |= dict.fromkeys(["mpac", "cohen", "segments"], (8, 12, 16, 20, 24, 32, 64))
TIMED["trellis"] = (8, 12, 16, 20, 24, 32, 64, 96, 128)


def cost(mark: wmlib.Scheme, texts: list[str]) -> dict[str, float]:
    tracemalloc.start()
    mark.detect(texts[0])  # also warms up
    megabytes, seconds = tracemalloc.get_traced_memory()[1] / 1e6, []
    tracemalloc.stop()
    for text in texts[1:]:
        start = time.perf_counter()
        mark.detect(text)
        seconds.append(time.perf_counter() - start)
    return {"seconds": statistics.median(seconds), "megabytes": megabytes}


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    tokenizer = wmlib.scheme("mpac", "unused").tokenizer
    (pool,) = tokenizer.encode([" ".join(store.prompts(args, 10_000).texts or python_docs())])
    human, rows = [pool[start : start + TOKENS] for start in range(0, len(pool) - TOKENS, TOKENS)][:TEXTS], []
    for name, sizes in TIMED.items():
        for bits in sizes:
            texts = [*map(tokenizer.decode, human[: 2 if name in list(TIMED)[:2] and bits > 20 else 6])]
            rows.append(
                {"scheme": name, "bits": bits, **cost(wmlib.scheme(name, store.KEYS[0], bits=bits), texts)}
            )
    store.save(args, "decoding_time", pd.DataFrame(rows), tokens=TOKENS)

    schemes, rows = {label: wmlib.scheme(key=store.KEYS[0], **NULLS[label][0]) for label in NULLS}, []
    for label, mark in schemes.items():
        for number, tokens in enumerate(
            human
        ):  # a fresh key for every text, so that the tests are independent
            (hit,) = mark.with_key(f"null key {number}").detect(tokenizer.decode(tokens[: NULLS[label][1]]))
            rows.append(
                {
                    "scheme": label,
                    "bits": mark.bits,
                    "p_value": hit.p_value,
                    "trusted": hit.message is not None,
                }
            )
    store.save(args, "message_false_positives", pd.DataFrame(rows), schemes=schemes, nulls=NULLS)
