"""Whether two wordings say the same, as two small models see it: one for likeness, and one for entailment.

Neither is enough alone. Embeddings put "uncle" beside "nephew", and in a long sentence the entailment model
overlooks one wrong word. So a swapped word is checked by itself and in its phrase, before its whole passage is.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from wmlib.models.networks import Remembered, embed, in_batches, network
from wmlib.schemes.rewriting.vocabulary import AFTER_VERBS, BEFORE_VERBS, form, is_near_miss

NLI = "cross-encoder/nli-deberta-v3-small"
PHRASE = 3  # parts on each side of a swapped word


class Bar(NamedTuple):
    """The least that a swap must reach."""

    likeness: float
    entailment: float


# A verb or an adverb has many true synonyms. A thing has next to none, and its near misses are other things.
FOR_ACTIONS, FOR_THINGS = Bar(0.55, 0.95), Bar(0.77, 0.97)
FOR_ANY = Bar(0.5, 0.975)  # less likeness will do where the entailment model is all but sure


class Swap(NamedTuple):
    """`word` in place of part number `slot` of a passage."""

    parts: Sequence[str]
    slot: int
    word: str

    def within(self, reach: int) -> tuple[str, str]:
        """The wording before and after, with `reach` parts on each side."""
        left = "".join(self.parts[max(self.slot - reach, 0) : self.slot])
        right = "".join(self.parts[self.slot + 1 : self.slot + 1 + reach])
        return f"{left}{self.parts[self.slot]}{right}".strip(), f"{left}{self.word}{right}".strip()

    @property
    def is_action(self) -> bool:
        """A word counts as a thing unless its ending or a neighbour shows it to be a verb or an adverb."""
        before, word, after = (
            part.strip().lower() for part in ["", *self.parts, ""][self.slot : self.slot + 3]
        )
        return form(word) in ("ed", "en", "ly") or before in BEFORE_VERBS or after in AFTER_VERBS

    def least_entailment(self, likeness: float) -> float:
        """What this swap must reach, given how alike its two words are."""
        bars = (
            [] if is_near_miss(*self.within(0)) else [FOR_ACTIONS if self.is_action else FOR_THINGS, FOR_ANY]
        )
        return min((bar.entailment for bar in bars if likeness >= bar.likeness), default=math.inf)


_remembered_vectors = Remembered(embed, most=20_000)


def cosines(pairs: set[tuple[str, str]]) -> dict[tuple[str, str], float]:
    """The similarity of each pair of texts."""
    texts = sorted({text for pair in pairs for text in pair})
    vectors = dict(zip(texts, _remembered_vectors(texts)))
    return {(a, b): float(vectors[a] @ vectors[b]) for a, b in pairs}


def entailment(pairs: Sequence[tuple[str, str]], name: str = NLI) -> list[float]:
    """For each pair, the probability that whoever states the first has stated the second."""
    model, tokenizer = network("AutoModelForSequenceClassification", name)
    entails = model.config.label2id["entailment"]

    def run(batch: list[tuple[str, str]]) -> list[float]:
        # Few distinct shapes: the CPU's library keeps memory for each that it has met.
        encoded = tokenizer(batch, padding=True, pad_to_multiple_of=8, return_tensors="pt").to(model.device)
        return model(**encoded).logits.float().softmax(-1)[:, entails].tolist()

    return in_batches(run, pairs, 16, length=lambda pair: len(pair[0]) + len(pair[1]))


def equivalence(pairs: Sequence[tuple[str, str]], name: str = NLI) -> list[float]:
    """For each pair, the lower of the two probabilities that one entails the other."""
    both = entailment([*pairs, *((b, a) for a, b in pairs)], name)
    return [min(there, back) for there, back in zip(both, both[len(pairs) :])]


# A search meets the same wordings again and again.
remembered_equivalence = Remembered(equivalence, most=100_000)


def sound(swaps: Sequence[Swap]) -> list[bool]:
    """Whether each swap keeps the meaning. The checks get dearer, and each sees only what has passed so far."""
    likeness = cosines({swap.within(0) for swap in swaps})
    needed = [swap.least_entailment(likeness[swap.within(0)]) for swap in swaps]
    passed = [i for i, least in enumerate(needed) if least <= 1]
    for reach in (0, PHRASE):
        chances = remembered_equivalence([swaps[i].within(reach) for i in passed])
        passed = [i for i, chance in zip(passed, chances) if chance >= needed[i]]
    kept = set(passed)
    return [i in kept for i in range(len(swaps))]
