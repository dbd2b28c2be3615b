"""Human text for the schemes that rewrite, and what their frozen models make of it, which is kept on disk."""

import argparse
from functools import partial
from typing import Any

from torch import Tensor

import wmlib
from experiments.store import CACHE
from wmlib.corpora import python_docs
from wmlib.evaluation.cache import Cache
from wmlib.models.tokenizer import load_tokenizer
from wmlib.schemes.rewriting.edits import Edit
from wmlib.schemes.rewriting.leash import Lattice
from wmlib.schemes.rewriting.paraphraser import OPENING, Paraphraser, is_worth_reading, known_lattices
from wmlib.schemes.rewriting.vocabulary import FIXED
from wmlib.text.splitting import passages

TOKENS = 128  # of GPT-2's
STORE = Cache(CACHE / "wmlib")


def add_corpus(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    about = "a file or hub:NAME with human text. The default, Python's manual, gives other figures"
    parser.add_argument("--corpus", default="python", help=about)
    return parser


def excerpts(corpus: str, n: int, each: int = 1) -> dict[str, str]:
    """By id, up to n runs of whole sentences of about `TOKENS` tokens, and up to `each` from one document.

    A document's first and last sentences are left out, for a corpus may cut them short.
    """
    if corpus == "python":
        documents = dict(enumerate(python_docs()))
    else:
        rows = wmlib.load_corpus(corpus)
        documents = {id_: prompt + text for id_, prompt, text in zip(rows.ids, rows.prompts, rows.texts)}
    found = dict[str, str]()
    for id_, document in documents.items():
        sentences, run, size, taken = passages(document)[1:-1], "", 0, 0
        for sentence, tokens in zip(sentences, load_tokenizer().encode(sentences)):
            run, size = run + sentence, size + len(tokens)
            if size >= TOKENS - 14:
                if size <= TOKENS + 32 and taken < each:
                    found[f"{str(id_)[:12]}-{taken}"], taken = run.strip(), taken + 1
                run, size = "", 0
        if len(found) >= n:
            break
    return dict(list(found.items())[:n])


def read_ahead(paraphraser: Paraphraser, texts: list[str]) -> None:
    """Find the lattices of these texts' passages, or fetch them from the cache."""

    def find(some: list[str]) -> tuple[dict[str, Tensor], Any]:
        found = paraphraser.lattices(some)
        tensors = {f"{i}/{j}": lattice[j].clone() for i, lattice in enumerate(found) for j in range(4)}
        return tensors, [lattice.edits for lattice in found]

    for start in range(0, len(texts) * paraphraser.leash, 10):
        every = (passage for text in texts[start : start + 10] for passage in passages(text))
        some = [" ".join(passage.split()) for passage in every if is_worth_reading(passage)]
        tensors, edits = STORE.fetch((paraphraser.model, OPENING, sorted(FIXED), some), partial(find, some))
        for i, (passage, words) in enumerate(zip(some, edits)):
            choices = [[Edit(*edit) for edit in word] for word in words]
            known_lattices(paraphraser.model)[passage] = Lattice(
                *(tensors[f"{i}/{j}"] for j in range(4)), choices
            )
