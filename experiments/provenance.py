"""Provenance: fine-tune distilgpt2 on marked texts, and test what it writes. About 5 minutes."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

import wmlib
from experiments import store
from experiments.excerpts import STORE, add_corpus, excerpts, read_ahead
from wmlib.models._packing import cpu_has_bfloat16
from wmlib.models.causal import LanguageModel
from wmlib.writer import seeded

SETTINGS = {
    "model": "distilbert/distilgpt2",
    "texts": 20,
    "epochs": [0, 3, 6, 12],
    "rate": 3e-4,
    "message": 7,
    "seed": 0,
}


def fine_tuned(texts: list[str]) -> Iterator[LanguageModel]:
    """The model after each number of epochs."""
    lm = wmlib.load_model(SETTINGS["model"], dtype=torch.float32)
    rows = [torch.tensor(ids, device=lm.model.device) for ids in lm.tokenizer.encode(texts)]
    optimizer = torch.optim.Adam(lm.blocks.parameters(), SETTINGS["rate"], fused=True)
    lm.model.requires_grad_(False), lm.blocks.requires_grad_(True)
    for epoch in range(SETTINGS["epochs"][-1] + 1):
        if epoch in SETTINGS["epochs"]:
            yield lm
        for batch in torch.randperm(len(rows)).split(4) if epoch < SETTINGS["epochs"][-1] else ():
            labels = pad_sequence([rows[i] for i in batch], batch_first=True, padding_value=-100)
            with torch.autocast("cpu", enabled=cpu_has_bfloat16()):
                loss = lm.model(labels.clamp_min(0), labels=labels).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def outputs(texts: list[str], prompts: list[str]) -> list[list[str]]:
    with seeded(SETTINGS["seed"]):
        written = (
            wmlib.generate(lm, prompts, new_tokens=100, temperature=0.7, seed=0) for lm in fine_tuned(texts)
        )
        return [[one.text for one in some] for some in written]


if __name__ == "__main__":
    args = add_corpus(store.options(__doc__, corpus=False)).parse_args()
    originals, rows = [*excerpts(args.corpus, SETTINGS["texts"]).values()], []
    mark = wmlib.scheme("waterfall", store.KEYS[0], context=1)  # a model repeats two words sooner than three
    read_ahead(mark.paraphraser, originals)
    marked = [one.text for one in mark.attempt(originals, message=SETTINGS["message"], seed=0)]
    prompts = [" ".join(text.split()[:6]) for text in originals]  # unmarked, and never scored
    for name, texts in {"marked text": marked, "the originals": originals}.items():
        written = STORE.value((SETTINGS, texts, prompts), partial(outputs, texts, prompts))
        for (epochs, some), key in product(zip(SETTINGS["epochs"], written), store.KEYS[:2]):
            (hit,) = mark.with_key(key).detect("\n\n".join(some), message=SETTINGS["message"])
            found = {"p_value": hit.p_value, "score": hit.score, "n_scored": hit.n_scored}
            rows.append({"trained_on": name, "epochs": epochs, "right_id": key == store.KEYS[0], **found})
    print(table := pd.DataFrame(rows))
    store.save(args, "provenance", table, schemes={"waterfall": mark}, **SETTINGS)
