"""Count which tokens come before the scored ones in GPT-2's text, for the balanced assignment of `segments`.

Texts marked by `segments` can be read only with the table that marked them, so the shipped one never changes.
"""

import json
from collections import Counter
from pathlib import Path

from experiments import store
from experiments.traces import starter_traces
from wmlib.models.tokenizer import load_tokenizer

LISTED, LENGTH = 1000, 256

if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    parser.add_argument("--out", type=Path, required=True)
    args, tokenizer = parser.parse_args(), load_tokenizer()
    texts = starter_traces(96).tokens.reshape(-1, LENGTH).tolist()
    counts = Counter(
        before for text in texts for before, _ in sorted(set(zip(text, text[1:])))
    )  # repeats go unscored
    pieces = {
        tokenizer.decode([token]): round(1e6 * n / counts.total()) for token, n in counts.most_common(LISTED)
    }
    args.out.write_text(json.dumps({p: n for p, n in pieces.items() if p.isascii()}) + "\n")
