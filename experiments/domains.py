"""The `paper` preset on the paper's other two kinds of text, at their mean lengths. About 10 minutes."""

import pandas as pd

import wmlib
from experiments import paper, store

SETTINGS = {"lengths": {"dialogue": 156, "stories": 487}, "texts": 20, "judged": 10, "alpha": paper.ALPHA}

if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    for domain in SETTINGS["lengths"]:
        parser.add_argument(
            f"--{domain}", default=domain, help="a file or hub:NAME, in place of the starter set"
        )
    args = parser.parse_args()
    tables, corpora = [], {}
    for number, (domain, length) in enumerate(SETTINGS["lengths"].items()):
        corpus = wmlib.load_corpus(vars(args)[domain], limit=SETTINGS["texts"])
        rows = paper.batch_rows(paper.POLICY, corpus, number, length, SETTINGS["judged"])
        tables.append(rows.assign(domain=domain))
        corpora[domain] = corpus.name
    store.save(args, "domains", pd.concat(tables), weights=store.PAPER_WEIGHTS, corpora=corpora, **SETTINGS)
