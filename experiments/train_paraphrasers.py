"""Train `paraphrasers` on a corpus of human text. About 11 minutes on one core. After a kill, it goes on.

For a larger backbone on a GPU, which writes freely:
--model HuggingFaceTB/SmolLM2-1.7B-Instruct --no-leash --out FILE
"""

from dataclasses import asdict, replace
from pathlib import Path

from experiments import store
from experiments.excerpts import add_corpus, excerpts, read_ahead
from wmlib._plumbing.storage import save_network
from wmlib.placement.recipes import WEIGHTS
from wmlib.schemes.rewriting.cotraining import Cotraining, cotrain
from wmlib.schemes.rewriting.leash import MOST_DOUBT
from wmlib.schemes.rewriting.paraphraser import SMOL, Paraphraser
from wmlib.text.splitting import passages

SETTINGS = {
    "training": Cotraining(),
    "perturb": 0.3,
    "texts": 300,
    "paraphraser": Paraphraser(daring=MOST_DOUBT),
    "seed": 0,
}

if __name__ == "__main__":
    parser = add_corpus(store.options(__doc__, corpus=False))
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--no-leash", dest="leash", action="store_false")
    parser.add_argument("--texts", type=int, default=SETTINGS["texts"])
    parser.add_argument("--advt", action="store_true", help="let the classifier train on perturbed sentences")
    parser.add_argument("--out", type=Path, required=True, help="a file for the weights")
    args = parser.parse_args()
    texts = [*excerpts(args.corpus, args.texts).values()]
    paraphraser = Paraphraser(args.model, args.leash, MOST_DOUBT)
    name = "paraphrasers" + "-advt" * args.advt
    settings = replace(Cotraining(), perturb=SETTINGS["perturb"] * args.advt)
    read_ahead(paraphraser, texts)
    checkpoint = store.CACHE / f"{name}-{store.digest(paraphraser, texts, settings)}.checkpoint"
    styles, history = cotrain(
        paraphraser, [p for text in texts for p in passages(text)], settings, checkpoint=checkpoint
    )
    save_network(
        args.out,
        "paraphrasers",
        styles,
        {"paraphraser": asdict(paraphraser)},
    )
    if args.out.resolve() == (WEIGHTS / f"{name}.safetensors").resolve():
        made = SETTINGS | {"texts": len(texts), "paraphraser": paraphraser}
        store.save(
            args, f"training-{name}", history.groupby(history.index // 10).mean(), weights=(name,), **made
        )
