"""An instruction model that rewords passages while a watermark steers its sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from wmlib._plumbing.checks import check_number
from wmlib._plumbing.progress import progress
from wmlib.models.causal import LanguageModel, shared_model
from wmlib.models.tokenizer import Tokenizer, load_tokenizer
from wmlib.sampling import generate
from wmlib.schemes.rewriting.edits import Edit
from wmlib.schemes.rewriting.faithful import LONGEST, faithfulness, loose, parts
from wmlib.schemes.rewriting.lattice_search import find_lattices
from wmlib.schemes.rewriting.leash import MOST_DOUBT, Lattice, LeashedWriter, word_starts
from wmlib.schemes.rewriting.tree import Tree
from wmlib.text.canonical import canonical
from wmlib.writer import Writer

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TOGETHER = 6  # passages that the model reads in one pass
BATCH = 1024  # drafts that are sampled from lattices at a time
TEMPERATURE = 2.5  # on the leash, where the model would otherwise copy nearly every word
REMEMBERED = 20_000  # lattices, of about 20 kB each
TOP_K = 20  # candidates at a step, off the leash
GROWTH = 1.5  # times the longest original's tokens that a rewrite may have, off the leash
SPARE_TOKENS = 8  # that it may have beyond those

TASK = (
    "Each sentence is rewritten word for word, with a synonym wherever there is one. Names and numbers stay."
)
EXAMPLES = (
    (
        "The bridge, which opened in 1974, will close for repairs on Monday, officials said.",
        "The bridge, which debuted in 1974, will shut for maintenance on Monday, authorities stated.",
    ),
    (
        "Maria Lopez said she was very happy with the result but did not plan to run again.",
        "Maria Lopez remarked she was extremely pleased about the outcome yet did not intend to stand again.",
    ),
    (
        "Prices rose by 3% last year because many people wanted to buy homes near the coast.",
        "Prices climbed by 3% last year since numerous individuals wished to purchase houses close to the shore.",
    ),
    (
        "The company also has a big problem, and it is trying to get help from a few small firms.",
        "The business additionally faces a major issue, and it is attempting to obtain aid "
        "from several little companies.",
    ),
)

SHOWN = "".join(f"Original: {before}\nRewritten: {after}\n\n" for before, after in EXAMPLES)
# The model is given OPENING, a passage and LEAD_IN, and goes on from there.
OPENING = f"{TASK}\n\n{SHOWN}Original:"
LEAD_IN = "\nRewritten:"

type Steer = Callable[[Writer], object]


@lru_cache(maxsize=2)
def known_lattices(model: str) -> dict[str, Lattice]:
    """The lattices that a `model` has found already, by passage, oldest first.

    They depend on no key or message, so a text is quick to mark again.
    """
    return {}


def is_worth_reading(passage: str) -> bool:
    """Whether a `passage` is short enough to check, and has a word that may be replaced."""
    return len(passage) <= LONGEST and any(loose(parts(passage.strip())))


def _single_spaced(passage: str) -> str:
    """A passage as the model is shown it."""
    return " ".join(passage.split())


@lru_cache(maxsize=2)
def _line_breaks(tokenizer: Tokenizer) -> list[int]:
    """The tokens that start a new line, and so end a rewrite."""
    return [token for token in range(tokenizer.size) if tokenizer.decode([token]).startswith("\n")]


@dataclass(frozen=True)
class Paraphraser:
    """Any causal model, shown by examples how to reword a sentence."""

    model: str = SMOL  # a Hub name or a folder
    leash: bool = True  # whether it may only swap ordinary words. A large model may go without
    daring: float = 0.0  # how dubious a swap the leash allows, up to `MOST_DOUBT`

    def __post_init__(self) -> None:
        check_number("daring", self.daring, 0, MOST_DOUBT)
        if not isinstance(self.leash, bool):
            raise ValueError(f"leash must be True or False, not {self.leash!r}")

    @property
    def lm(self) -> LanguageModel:
        """The model, which is loaded on first use. A detector never needs it."""
        return shared_model(self.model)

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer."""
        return load_tokenizer(self.model)

    def steered(self, tokens: Tensor) -> Tensor:
        """Those of a text's `tokens` (T,) that a writer steps through, and so can carry a mark.

        On the leash they are the starts of the ordinary words. To a detector the others would be only noise.
        """
        if not self.leash:
            return tokens
        return tokens[word_starts(self.tokenizer)[tokens]]

    def steered_in(self, text: str) -> Tensor:
        """The `steered` tokens of a `text`, as a detector will find them."""
        (ids,) = self.tokenizer.encode([canonical(text)])
        return self.steered(torch.from_numpy(np.array(ids, np.int64)))

    def lattices(self, passages: Sequence[str]) -> list[Lattice]:
        """The lattice of each of these `passages`. The model reads only those that it has not met lately."""
        plain = [_single_spaced(passage) for passage in passages]
        known = known_lattices(self.model)
        new = [passage for passage in dict.fromkeys(plain) if passage not in known]
        if not new:
            return [known[passage] for passage in plain]

        (opening,) = self.tokenizer.encode([OPENING], as_prompt=True)
        tree = Tree(self.lm, opening)
        for start in progress(range(0, len(new), TOGETHER), desc="paraphrasing", unit="batch"):
            some = new[start : start + TOGETHER]
            known.update(zip(some, find_lattices(tree, some, LEAD_IN)))
        found = [known[passage] for passage in plain]
        for oldest in list(known)[:-REMEMBERED]:
            del known[oldest]
        return found

    def read_ahead(self, passages: Sequence[str]) -> None:
        """Find the lattices of these `passages` now, which is quicker than a few at a time."""
        if self.leash:
            self.lattices([passage for passage in passages if is_worth_reading(passage)])

    def offers(self, passage: str) -> list[Edit]:
        """Every edit to a `passage` that a draft on the leash could make. Off the leash none is known ahead."""
        if not (self.leash and is_worth_reading(passage)):
            return []
        (lattice,) = self.lattices([passage])
        return [*edits for edits in lattice.edits]

    def drafts(
        self, passages: Sequence[str], steer: Steer, permitted: Sequence[list[Edit]] | None = None
    ) -> list[list[Edit]]:
        """One draft of each passage, as edits to it.

        Args:
            passages: The originals. Repeat one for more drafts of it: on the leash it is read only once.
            steer: Runs a writer to its end. `writer.numbers` says which passage each row is a draft of.
            permitted: On the leash, those of each passage's `offers` that its draft may make. None permits all.
        """
        readable = {number: passage for number, passage in enumerate(passages) if is_worth_reading(passage)}
        if not readable:
            drafts = {}
        elif self.leash:
            drafts = self._on_the_leash(readable, steer, permitted)
        else:
            drafts = self._freely(readable, steer)
        return [drafts.get(number, []) for number in range(len(passages))]

    def _on_the_leash(
        self, passages: dict[int, str], steer: Steer, permitted: Sequence[list[Edit]] | None
    ) -> dict[int, list[Edit]]:
        """Drafts sampled from the passages' lattices, by the passage's number."""
        lattices = {}
        for number, lattice in zip(passages, self.lattices(list(passages.values()))):
            if not lattice.edits:  # it has no word to step through
                continue
            if permitted is None:
                lattices[number] = lattice
            elif permitted[number]:
                lattices[number] = lattice.only(permitted[number])

        drafts: dict[int, list[Edit]] = {}
        shortest_first = sorted(lattices, key=lambda number: len(lattices[number].edits))  # for less padding
        for numbers in batched(shortest_first, BATCH, strict=False):
            rows = [lattices[number] for number in numbers]
            writer = LeashedWriter(rows, TEMPERATURE, self.daring, self.lm.embeddings)
            writer.numbers = list(numbers)
            steer(writer)
            drafts.update(zip(numbers, writer.edits()))
        return drafts

    def _freely(self, passages: dict[int, str], steer: Steer) -> dict[int, list[Edit]]:
        """Drafts that the model writes out, by the passage's number. A faithful one is one edit of the whole."""
        numbers = list(passages)
        originals = [_single_spaced(passage) for passage in passages.values()]

        def embed(writer: Writer) -> None:
            writer.numbers = [numbers[row] for row in writer.numbers]
            writer.end_at(_line_breaks(self.tokenizer))
            steer(writer)

        longest = max(len(tokens) for tokens in self.tokenizer.encode(originals))
        room = int(GROWTH * longest) + SPARE_TOKENS
        prompts = [f"{OPENING} {original}{LEAD_IN}" for original in originals]
        rewrites = [one.text for one in generate(self.lm, prompts, embed=embed, new_tokens=room, top_k=TOP_K)]

        drafts = {}
        for number, rewrite, similarity in zip(numbers, rewrites, faithfulness(originals, rewrites)):
            if similarity:
                drafts[number] = [Edit(0, len(parts(passages[number])), rewrite, loss=1 - similarity)]
        return drafts
