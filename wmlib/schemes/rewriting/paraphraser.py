"""An instruction model that rewords passages while a watermark steers its sampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from torch import Tensor

from wmlib._plumbing.checks import check_number
from wmlib._plumbing.progress import progress
from wmlib.models.causal import LanguageModel, shared_model
from wmlib.models.tokenizer import Tokenizer, load_tokenizer
from wmlib.sampling import generate
from wmlib.schemes.rewriting.edits import Edit
from wmlib.schemes.rewriting.faithful import LONGEST, faithfulness, loose, parts
from wmlib.schemes.rewriting.leash import MOST_DOUBT, Lattice, LeashedWriter, lattices, word_starts
from wmlib.schemes.rewriting.tree import Tree
from wmlib.writer import Writer

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TOGETHER, BATCH = 6, 1024  # passages that the model reads in one pass, and drafts sampled from them at a time
TEMPERATURE = 2.5  # on the leash, where the model would otherwise copy nearly every word
REMEMBERED = 20_000  # lattices, of about 20 kB each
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
OPENING, LEAD_IN = f"{TASK}\n\n{SHOWN}Original:", "\nRewritten:"
type Steer = Callable[[Writer], object]


@lru_cache(maxsize=2)
def known_lattices(model: str) -> dict[str, Lattice]:
    """Those already found, by passage. They depend on no key or message, so a text is quick to mark again."""
    return {}


def is_worth_reading(passage: str) -> bool:
    return len(passage) <= LONGEST and any(loose(parts(passage.strip())))


@dataclass(frozen=True)
class Paraphraser:
    """Any causal model, shown by examples how to reword a sentence. A large one may go without the `leash`."""

    model: str = SMOL
    leash: bool = True
    daring: float = 0.0  # how dubious a swap the leash allows, up to `MOST_DOUBT`

    def __post_init__(self) -> None:
        check_number("daring", self.daring, 0, MOST_DOUBT)
        if not isinstance(self.leash, bool):
            raise ValueError(f"leash must be True or False, not {self.leash!r}")

    @property
    def lm(self) -> LanguageModel:
        return shared_model(self.model)

    @property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.model)

    def steered(self, tokens: Tensor) -> Tensor:
        """Those of a text's tokens that a writer steps through. On the leash the others would be only noise."""
        return tokens[word_starts(self.tokenizer)[tokens]] if self.leash else tokens

    def lattices(self, passages: Sequence[str]) -> list[Lattice]:
        known, plain = known_lattices(self.model), [" ".join(passage.split()) for passage in passages]
        found = {passage: known[passage] for passage in plain if passage in known}
        if new := [passage for passage in dict.fromkeys(plain) if passage not in found]:
            tree = Tree(self.lm, self.tokenizer.encode([OPENING], as_prompt=True)[0])
            for start in progress(range(0, len(new), TOGETHER), desc="paraphrasing", unit="batch"):
                some = new[start : start + TOGETHER]
                found |= zip(some, lattices(tree, some, LEAD_IN))
            known |= found
            for oldest in list(known)[:-REMEMBERED]:
                del known[oldest]
        return [found[passage] for passage in plain]

    def read_ahead(self, passages: Sequence[str]) -> None:
        """Find these passages' lattices now, which is quicker than a few at a time."""
        if self.leash:
            self.lattices([*filter(is_worth_reading, passages)])

    def offers(self, passage: str) -> list[Edit]:
        """Every edit that a draft on the leash could make."""
        lattices = self.lattices([passage]) if self.leash and is_worth_reading(passage) else []
        return [edit for lattice in lattices for choices in lattice.edits for edit in choices]

    def drafts(
        self, passages: Sequence[str], steer: Steer, permitted: Sequence[list[Edit]] | None = None
    ) -> list[list[Edit]]:
        """One draft of each passage, as edits. Repeat a passage for more: it is read only once.

        `steer` runs each writer to its end, and `writer.numbers` says which passage each row is for. On the leash,
        a draft keeps to those of its passage's `offers` that are `permitted`.
        """
        rows = {i: passage for i, passage in enumerate(passages) if is_worth_reading(passage)}
        write = partial(self._on_the_leash, permitted=permitted) if self.leash else self._freely
        drafts = write(rows, steer) if rows else {}
        return [drafts.get(i, []) for i in range(len(passages))]

    def _on_the_leash(
        self, passages: dict[int, str], steer: Steer, permitted: Sequence[list[Edit]] | None
    ) -> dict[int, list[Edit]]:
        found = {i: one for i, one in zip(passages, self.lattices([*passages.values()])) if one.edits}
        if permitted is not None:
            found = {i: one.only(permitted[i]) for i, one in found.items() if permitted[i]}
        order, drafts = sorted(found, key=lambda i: len(found[i].edits)), dict[int, list[Edit]]()
        for rows in (order[start : start + BATCH] for start in range(0, len(order), BATCH)):
            writer = LeashedWriter([found[i] for i in rows], TEMPERATURE, self.daring, self.lm.embeddings)
            writer.numbers = rows
            steer(writer)
            drafts |= zip(rows, writer.edits())
        return drafts

    def _freely(self, passages: dict[int, str], steer: Steer) -> dict[int, list[Edit]]:
        numbers, originals = list(passages), [" ".join(passage.split()) for passage in passages.values()]

        def embed(writer: Writer) -> None:
            writer.numbers = [numbers[row] for row in writer.numbers]
            writer.end_at(line_breaks(self.tokenizer))
            steer(writer)

        room = 3 * max(map(len, self.tokenizer.encode(originals))) // 2 + 8
        prompts = [f"{OPENING} {original}{LEAD_IN}" for original in originals]
        written = generate(self.lm, prompts, embed=embed, new_tokens=room, top_k=20)
        return {
            i: [Edit(0, len(parts(passages[i])), line.text, 1 - cosine)]
            for i, line, cosine in zip(
                numbers, written, faithfulness(originals, [line.text for line in written])
            )
            if cosine
        }


@lru_cache(maxsize=2)
def line_breaks(tokenizer: Tokenizer) -> list[int]:
    return [token for token in range(tokenizer.size) if tokenizer.decode([token]).startswith("\n")]
