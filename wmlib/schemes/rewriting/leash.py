"""Keeping a small model's paraphrase close to its original.

Pushed by a watermark, a model of under a billion parameters garbles most news sentences. On a leash it
follows the original word for word, and may swap only an ordinary word, for one of like meaning that fits there.
What it would write at each word is found once, as a `Lattice`. Any number of drafts are then sampled from that,
each choice as if the words before it were still the original's.
"""

import math
from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wmlib.models.tokenizer import Tokenizer
from wmlib.schemes.rewriting.edits import Edit
from wmlib.schemes.rewriting.faithful import is_variant, loose, parts
from wmlib.schemes.rewriting.meaning import cosines
from wmlib.schemes.rewriting.tree import Tree
from wmlib.schemes.rewriting.vocabulary import is_ordinary
from wmlib.writer import Writer, project, random_seeds

CHOICES, MOST_PIECES = 5, 3  # other words for one word, and tokens in each
LEAST_START, LEAST_NEXT = 0.002, 0.2  # the probability of a word's first token, and of each token after it
LEAST_LIKENESS = 0.35  # the similarity of the two words, out of context
MOST_DOUBT = 2.0


class Lattice(NamedTuple):
    """What the model offers at each of a passage's T ordinary words. The original comes first among the K."""

    candidates: Tensor  # (T, K) each choice's first token
    chances: Tensor  # (T, K) the probability of writing it and then going on with the original; 0 is padding
    doubts: Tensor  # (T, K)
    hidden: Tensor  # (T, D)
    edits: list[list[Edit]]  # (T, up to K - 1) the choices after the first

    def only(self, edits: Container[Edit]) -> Lattice:
        """The same, with no chance of any edit but these."""
        chances = self.chances.clone()
        for word, choices in enumerate(self.edits):
            chances[word, [1 + i for i, edit in enumerate(choices) if edit not in edits]] = 0
        return self._replace(chances=chances)


class _Path(NamedTuple):
    """A word that the model has begun to write in place of part `slot` of passage `passage`."""

    node: int
    passage: int
    slot: int
    tokens: list[int]
    chance: float


class _Choice(NamedTuple):
    token: int
    chance: float
    doubt: float = 0.0
    edit: Edit | None = None  # None for the original word


@lru_cache(maxsize=2)
def word_starts(tokenizer: Tokenizer) -> Tensor:
    """A mask (V,) of the tokens that can start an ordinary word."""
    pieces = (tokenizer.decode([token]) for token in range(tokenizer.size))
    return torch.tensor([piece[:1] == " " and is_ordinary(piece[1:]) for piece in pieces])


def doubt(chance: float, likeness: float) -> float:
    """Above 0 for a dubious swap: the less alike the words are, the surer the model must be."""
    return -1 - math.log(chance) - 8 * likeness if likeness >= LEAST_LIKENESS else math.inf


def _finish(tree: Tree, paths: list[_Path], encoded: list[list[list[int]]]) -> list[_Path]:
    """Let the model go on with each word, and keep those after which it would return to the original."""
    finished = []
    while paths:
        laws, longer = tree.read([path.node for path in paths])[0], []
        for path, law in zip(paths, laws):
            back, token = float(law[encoded[path.passage][path.slot + 1][0]]), int(law.argmax())
            piece, chance = tree.lm.tokenizer.decode([token]), float(law[token])
            if back >= LEAST_NEXT:
                finished.append(path._replace(chance=path.chance * back))
            elif piece.isalpha() and chance >= LEAST_NEXT and len(path.tokens) < MOST_PIECES:
                node, tokens = tree.add(path.node, [token]), [*path.tokens, token]
                longer.append(path._replace(node=node, tokens=tokens, chance=path.chance * chance))
        paths = longer
    return finished


def _packed(rows: list[list[_Choice]], hidden: Tensor) -> Lattice:
    padded = [[choice[:3] for choice in row] + [(0, 0.0, 0.0)] * (1 + CHOICES - len(row)) for row in rows]
    candidates, chances, doubts = torch.tensor(padded).view(-1, 1 + CHOICES, 3).unbind(-1)
    chances[:, 0].clamp_(min=LEAST_START)  # the original is always on offer
    return Lattice(
        candidates.long(), chances, doubts, hidden, [[c.edit for c in row if c.edit] for row in rows]
    )


def lattices(tree: Tree, passages: list[str], lead_in: str) -> list[Lattice]:
    """Read each passage after the tree's trunk: once as the original, and after `lead_in` as its own rewrite."""
    tokenizer, starts = tree.lm.tokenizer, word_starts(tree.lm.tokenizer)
    pieces = [parts(" " + passage) for passage in passages]
    encoded, words = [tokenizer.encode([*some, "\n"]) for some in pieces], []
    for number, passage in enumerate(passages):
        node = tree.add(tree.top, tokenizer.encode([f" {passage}{lead_in}"])[0])
        for slot, tokens in enumerate(encoded[number][:-1]):
            words += [_Path(node, number, slot, tokens, 1.0)] * bool(starts[tokens[0]])
            node = tree.add(node, tokens)
    laws, hidden = tree.read([word.node for word in words])

    free, begun = [*map(loose, pieces)], []
    for word, law in zip(words, laws):
        best = (law * starts).index_fill(0, torch.tensor(word.tokens[0]), 0).topk(CHOICES)
        for chance, token in zip(best.values.tolist(), best.indices.tolist()):
            if chance >= LEAST_START and free[word.passage][word.slot]:
                begun.append(word._replace(node=tree.add(word.node, [token]), tokens=[token], chance=chance))
    swaps = [
        (p, pieces[p.passage][p.slot], tokenizer.decode(p.tokens)) for p in _finish(tree, begun, encoded)
    ]
    alike = cosines({(a, b) for _, a, b in swaps if is_ordinary(b[1:]) and not is_variant(a[1:], b[1:])})
    tree.prune()

    choices = {
        (w.passage, w.slot): [_Choice(w.tokens[0], float(law[w.tokens[0]]))] for w, law in zip(words, laws)
    }
    for path, old, new in swaps:
        likeness = alike.get((old, new), 0.0)
        if (dubious := max(doubt(path.chance, likeness), 0)) <= MOST_DOUBT:
            edit = Edit(path.slot, path.slot + 1, new, 1 - likeness + dubious / 4)
            choices[path.passage, path.slot].append(_Choice(path.tokens[0], path.chance, dubious, edit))
    rows = list(choices.values())
    owned = ([row for row, word in enumerate(words) if word.passage == n] for n in range(len(passages)))
    return [_packed([rows[i] for i in own], hidden[own]) for own in owned]


class LeashedWriter(Writer):
    """A writer that steps through each row's lattice. Its tokens are the first tokens of the ordinary words."""

    def __init__(self, rows: list[Lattice], temperature: float, daring: float, embeddings: Tensor) -> None:
        self.rows, self.embeddings = rows, embeddings
        self.counts = torch.tensor([len(row.edits) for row in rows])
        super().__init__(random_seeds(len(rows)), int(self.counts.max()), end_tokens=[], keep_steps=False)
        self._candidates, chances, doubts, self._hidden = (
            pad_sequence(list(part), batch_first=True) for part in zip(*(row[:4] for row in rows))
        )
        chances *= doubts <= daring
        chances[..., 0] += chances.sum(-1) == 0  # a row that has ended still needs a distribution
        self._probs = (chances.log() / temperature).softmax(-1)
        self.advance()

    def advance(self) -> None:
        self.candidates, self.probs = self._candidates[:, self.step], self._probs[:, self.step]
        self.hidden = self._hidden[:, self.step]

    def settle(self) -> None:
        self.alive = self.counts > self.step

    def logit_shift(self, nudge: Tensor, layer: int | None) -> Tensor:
        if layer is not None:
            raise ValueError("a paraphraser on a leash can be nudged only at its last layer")
        return project(self.embeddings, self.candidates, nudge)

    def edits(self) -> list[list[Edit]]:
        """What each row wrote, as edits to its original."""
        chosen = (self._candidates == self.tokens[..., None]).int().argmax(-1).tolist()
        return [[on[i - 1] for on, i in zip(row.edits, picks) if i] for row, picks in zip(self.rows, chosen)]
