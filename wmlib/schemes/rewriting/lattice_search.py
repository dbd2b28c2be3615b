"""Finding a passage's `Lattice`: the words that a model would write in place of each of its ordinary words.

The model is shown the passage, and then the passage again as its own rewrite. At each ordinary word of that we
branch off with its likeliest other tokens, let it finish each word, and keep those after which it would go on with
the original. All the branches hang in one `Tree`, so this takes only a few passes of the model.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from wmlib.schemes.rewriting.edits import Edit
from wmlib.schemes.rewriting.faithful import is_variant, loose, parts
from wmlib.schemes.rewriting.leash import MOST_DOUBT, Lattice, word_starts
from wmlib.schemes.rewriting.meaning import cosines
from wmlib.schemes.rewriting.tree import Tree
from wmlib.schemes.rewriting.vocabulary import is_ordinary

CHOICES = 5  # other words for one word
MOST_PIECES = 3  # tokens in each
LEAST_START = 0.002  # the probability of a word's first token
LEAST_NEXT = 0.2  # the probability of each token after it
LEAST_LIKENESS = 0.35  # the similarity of the two words, out of context
FREE_NATS = 1  # of surprise that any swap is allowed
NATS_FOR_LIKENESS = 8  # more that it is allowed, for a unit of likeness
LOSS_FOR_DOUBT = 0.25  # what a unit of doubt adds to an edit's loss


class _Source(NamedTuple):
    """One passage, part by part."""

    parts: list[str]
    loose: list[bool]  # whether each may be replaced
    tokens: list[list[int]]  # of each, and then of the line break that ends the rewrite


class _Word(NamedTuple):
    """A word at one place in a passage: the original, or one that the model has begun to write instead."""

    node: int  # in the tree: the one before an original word, and the last so far of a new one
    passage: int
    slot: int  # among the passage's parts
    tokens: list[int]
    chance: float  # that the model writes these tokens


class _Choice(NamedTuple):
    """One entry of a lattice."""

    token: int
    chance: float
    doubt: float = 0.0
    edit: Edit | None = None  # None for the original word


def doubt(chance: float, likeness: float) -> float:
    """How dubious a swap is: the less alike the words are, the surer the model must be.

        doubt = max(0, -ln(chance) - 1 - 8 likeness), and infinite below `LEAST_LIKENESS`

    Args:
        chance: That the model writes the new word, and then goes on with the original.
        likeness: The cosine of the two words' embeddings.
    """
    if likeness < LEAST_LIKENESS:
        return math.inf
    return max(-math.log(chance) - FREE_NATS - NATS_FOR_LIKENESS * likeness, 0)


def _hang(tree: Tree, passages: list[str], sources: list[_Source], lead_in: str) -> list[_Word]:
    """Add each passage to the tree, and after it its copy. Returns the copies' ordinary words."""
    tokenizer = tree.lm.tokenizer
    starts = word_starts(tokenizer)
    originals = []
    for number, (passage, source) in enumerate(zip(passages, sources)):
        (prompt,) = tokenizer.encode([f" {passage}{lead_in}"])
        node = tree.add(tree.top, prompt)
        for slot, tokens in enumerate(source.tokens[:-1]):
            if starts[tokens[0]]:
                originals.append(_Word(node, number, slot, tokens, chance=1.0))
            node = tree.add(node, tokens)
    return originals


def _begin(tree: Tree, originals: list[_Word], laws: Tensor, sources: list[_Source]) -> list[_Word]:
    """Branch off at each loose word, with the likeliest other tokens that start an ordinary word."""
    starts = word_starts(tree.lm.tokenizer)
    begun = []
    for word, law in zip(originals, laws):
        if not sources[word.passage].loose[word.slot]:
            continue
        others = law * starts  # (V,)
        others[word.tokens[0]] = 0
        best = others.topk(CHOICES)
        for chance, token in zip(best.values.tolist(), best.indices.tolist()):
            if chance >= LEAST_START:
                node = tree.add(word.node, [token])
                begun.append(word._replace(node=node, tokens=[token], chance=chance))
    return begun


def _finish(tree: Tree, begun: list[_Word], sources: list[_Source]) -> list[_Word]:
    """Let the model go on with each word, and keep those after which it would return to the original."""
    finished = []
    while begun:
        laws, _ = tree.read([word.node for word in begun])
        longer = []
        for word, law in zip(begun, laws):
            next_part = sources[word.passage].tokens[word.slot + 1]
            returns = float(law[next_part[0]])
            if returns >= LEAST_NEXT:
                finished.append(word._replace(chance=word.chance * returns))
                continue
            token = int(law.argmax())
            chance = float(law[token])
            is_same_word = tree.lm.tokenizer.decode([token]).isalpha()
            if is_same_word and chance >= LEAST_NEXT and len(word.tokens) < MOST_PIECES:
                node = tree.add(word.node, [token])
                tokens = [*word.tokens, token]
                longer.append(word._replace(node=node, tokens=tokens, chance=word.chance * chance))
        begun = longer
    return finished


def _may_replace(old: str, new: str) -> bool:
    """Whether the new word is ordinary, and no variant of the old. Each has one space before it."""
    return is_ordinary(new[1:]) and not is_variant(old[1:], new[1:])


def _judge(tree: Tree, finished: list[_Word], sources: list[_Source]) -> list[tuple[_Word, _Choice]]:
    """Each new word that is not too dubious, with its entry for the lattice."""
    olds = [sources[word.passage].parts[word.slot] for word in finished]
    news = [tree.lm.tokenizer.decode(word.tokens) for word in finished]
    likenesses = cosines({(old, new) for old, new in zip(olds, news) if _may_replace(old, new)})
    kept = []
    for word, old, new in zip(finished, olds, news):
        likeness = likenesses.get((old, new), 0.0)
        dubious = doubt(word.chance, likeness)
        if dubious <= MOST_DOUBT:
            edit = Edit(word.slot, word.slot + 1, new, loss=1 - likeness + LOSS_FOR_DOUBT * dubious)
            kept.append((word, _Choice(word.tokens[0], word.chance, dubious, edit)))
    return kept


def _packed(rows: list[list[_Choice]], hidden: Tensor) -> Lattice:
    """One passage's lattice, from the choices at each of its T words."""
    shape = (len(rows), 1 + CHOICES)
    candidates = torch.zeros(shape, dtype=torch.long)
    chances = torch.zeros(shape)
    doubts = torch.zeros(shape)
    edits = []
    for word, row in enumerate(rows):
        for place, choice in enumerate(row):
            candidates[word, place] = choice.token
            chances[word, place] = choice.chance
            doubts[word, place] = choice.doubt
        edits.append([choice.edit for choice in row if choice.edit])
    chances[:, 0].clamp_(min=LEAST_START)  # the original is always on offer
    return Lattice(candidates, chances, doubts, hidden, edits)


def find_lattices(tree: Tree, passages: list[str], lead_in: str) -> list[Lattice]:
    """The lattice of each passage.

    Args:
        tree: Its trunk is the prompt, up to where an original is due. It is left as it was found.
        passages: Each with single spaces between its words, and none at its ends.
        lead_in: What stands between an original and its rewrite.
    """
    sources = []
    for passage in passages:
        pieces = parts(" " + passage)
        sources.append(_Source(pieces, loose(pieces), tree.lm.tokenizer.encode([*pieces, "\n"])))

    originals = _hang(tree, passages, sources, lead_in)
    laws, hidden = tree.read([word.node for word in originals])  # (N, V), (N, D)
    begun = _begin(tree, originals, laws, sources)
    finished = _finish(tree, begun, sources)
    tree.prune()

    choices = {}  # at each original word, by its passage and slot
    for word, law in zip(originals, laws):
        choices[word.passage, word.slot] = [_Choice(word.tokens[0], float(law[word.tokens[0]]))]
    for word, choice in _judge(tree, finished, sources):
        choices[word.passage, word.slot].append(choice)

    rows = list(choices.values())
    lattices = []
    for number in range(len(passages)):
        own = [i for i, word in enumerate(originals) if word.passage == number]
        lattices.append(_packed([rows[i] for i in own], hidden[own]))
    return lattices
