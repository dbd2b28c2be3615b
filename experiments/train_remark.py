"""Train `remark` on a corpus of human text. About 3 minutes on one core. After a kill, it goes on.

For a larger backbone on a GPU: --model FacebookAI/roberta-large --texts 20000 --steps 20000 --out FILE
"""

from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from experiments import store
from experiments.excerpts import STORE, add_corpus, excerpts
from wmlib._plumbing.storage import save_network
from wmlib.models.masked import ROBERTA, masked_model, whole_words
from wmlib.models.tokenizer import load_tokenizer
from wmlib.placement.recipes import WEIGHTS
from wmlib.schemes.rewriting.remark_blocks import Block, blocks
from wmlib.schemes.rewriting.remark_training import RemarkTraining, train_remark
from wmlib.schemes.rewriting.vocabulary import FIXED
from wmlib.text.splitting import passages

SETTINGS = {"training": RemarkTraining(), "texts": 800, "model": ROBERTA, "seed": 0}


def cached_blocks(model: str, texts: list[str]) -> list[Block]:
    def find(some: list[str]) -> tuple[dict[str, Tensor], Any]:
        found = [block for text in some for block in blocks(masked_model(model), passages(text))]
        return {f"{i}/{j}": block[j] for i, block in enumerate(found) for j in range(2)}, len(found)

    groups = (texts[start : start + 100] for start in range(0, len(texts), 100))
    stored = (STORE.fetch(("blocks", model, sorted(FIXED), some), partial(find, some)) for some in groups)
    return [Block(tensors[f"{i}/0"], tensors[f"{i}/1"], []) for tensors, n in stored for i in range(n)]


if __name__ == "__main__":
    parser = add_corpus(store.options(__doc__, corpus=False))
    parser.add_argument("--model", default=ROBERTA)
    parser.add_argument("--texts", type=int, default=SETTINGS["texts"])
    parser.add_argument("--steps", type=int, default=RemarkTraining.steps)
    parser.add_argument("--out", type=Path, required=True, help="a file for the weights")
    args = parser.parse_args()
    texts, settings = [*excerpts(args.corpus, args.texts).values()], RemarkTraining(args.steps)
    checkpoint = store.CACHE / f"remark-{store.digest(args.model, texts, settings)}.checkpoint"
    data, words = cached_blocks(args.model, texts), whole_words(load_tokenizer(args.model))
    network, history = train_remark(data, len(words), settings, checkpoint=checkpoint)
    save_network(args.out, "remark", network, {"model": args.model})
    if args.out.resolve() == (WEIGHTS / "remark.safetensors").resolve():
        made = {"training": settings, "texts": len(texts), "model": args.model, "seed": 0}
        store.save(
            args, "training-remark", history.groupby(history.index // 20).mean(), weights=("remark",), **made
        )
