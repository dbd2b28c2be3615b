"""Whether two wordings say the same, as two small models see it: one for likeness, and one for entailment.

Neither is enough alone. Embeddings put "uncle" beside "nephew", and in a long sentence the entailment model
overlooks one wrong word. So a swapped word is checked by itself and in its phrase, before its whole passage is.
"""

import math
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from wmlib.models.networks import Remembered, embed, in_batches, network
from wmlib.schemes.rewriting.vocabulary import AFTER_VERBS, BEFORE_VERBS, form, is_near_miss

NLI = "cross-encoder/nli-deberta-v3-small"
BATCH = 16  # pairs that the entailment model reads at a time
PHRASE = 3  # parts on each side of a swapped word


class Bar(NamedTuple):
    """The least that a swap must reach."""

    likeness: float  # the cosine of the two words' embeddings
    entailment: float  # the probability that each wording entails the other


# A verb or an adverb has many true synonyms. A thing has next to none, and its near misses are other things.
FOR_ACTIONS = Bar(likeness=0.55, entailment=0.95)
FOR_THINGS = Bar(likeness=0.77, entailment=0.97)
# Less likeness will do where the entailment model is all but sure.
FOR_ANY = Bar(likeness=0.5, entailment=0.975)


class Swap(NamedTuple):
    """One word in place of another."""

    parts: Sequence[str]  # the passage's words and punctuation marks, each with the white space before it
    slot: int  # which of them is replaced
    word: str  # what replaces it

    def within(self, reach: int) -> tuple[str, str]:
        """The wording before the swap, and after it.

        Args:
            reach: How many parts to show on each side.

        >>> Swap(["It", " was", " big", " too"], 2, " large").within(1)
        ('was big too', 'was large too')
        """
        left = "".join(self.parts[max(self.slot - reach, 0) : self.slot])
        right = "".join(self.parts[self.slot + 1 : self.slot + 1 + reach])
        before = f"{left}{self.parts[self.slot]}{right}"
        after = f"{left}{self.word}{right}"
        return before.strip(), after.strip()

    @property
    def is_action(self) -> bool:
        """Whether the old word's ending or a neighbour shows it to be a verb or an adverb, and not a thing."""
        padded = ["", *self.parts, ""]  # so that every part has two neighbours
        before, word, after = (part.strip().lower() for part in padded[self.slot : self.slot + 3])
        return form(word) in ("ed", "en", "ly") or before in BEFORE_VERBS or after in AFTER_VERBS

    def least_entailment(self, likeness: float) -> float:
        """The entailment that this swap must reach, which is infinite if none would do.

        Args:
            likeness: The cosine of its two words' embeddings.
        """
        if is_near_miss(*self.within(0)):
            return math.inf
        own_bar = FOR_ACTIONS if self.is_action else FOR_THINGS
        open_bars = [bar for bar in (own_bar, FOR_ANY) if likeness >= bar.likeness]
        return min((bar.entailment for bar in open_bars), default=math.inf)


def entailment(pairs: Sequence[tuple[str, str]], name: str = NLI) -> list[float]:
    """For each pair, the probability that whoever states the first has stated the second.

    Args:
        pairs: Each is a premise and a hypothesis.
        name: The Hub name of a classifier that has a label "entailment".
    """
    model, tokenizer = network("AutoModelForSequenceClassification", name)
    entails = model.config.label2id["entailment"]

    def run(batch: list[tuple[str, str]]) -> list[float]:
        # Few distinct shapes: the CPU's library keeps memory for each that it has met.
        encoded = tokenizer(batch, padding=True, pad_to_multiple_of=8, return_tensors="pt").to(model.device)
        probs = model(**encoded).logits.float().softmax(-1)  # (B, labels)
        return probs[:, entails].tolist()

    return in_batches(run, pairs, BATCH, length=lambda pair: len(pair[0]) + len(pair[1]))


def equivalence(pairs: Sequence[tuple[str, str]], name: str = NLI) -> list[float]:
    """For each pair, the lower of the two probabilities that one entails the other.

    Args:
        pairs: Each is two wordings.
        name: The classifier, as for `entailment`.
    """
    turned = [(second, first) for first, second in pairs]
    both_ways = entailment([*pairs, *turned], name)
    there = both_ways[: len(pairs)]
    back = both_ways[len(pairs) :]
    return [min(chances) for chances in zip(there, back)]


# A search meets the same wordings again and again, and the final check meets its choice once more. With these,
# each model reads a wording only the first time.
_remembered_vectors = Remembered(embed, most=20_000)
remembered_equivalence = Remembered(equivalence, most=100_000)


def cosines(pairs: set[tuple[str, str]]) -> dict[tuple[str, str], float]:
    """The cosine of each pair of texts' embeddings, by pair.

    Args:
        pairs: Each is two words, or two longer texts.
    """
    # Sorted, because the order of a set differs between runs, and a batch's rounding depends on what is in it.
    texts = sorted({*pair for pair in pairs})
    vectors = dict(zip(texts, _remembered_vectors(texts)))
    return {(first, second): float(vectors[first] @ vectors[second]) for first, second in pairs}


def sound(swaps: Sequence[Swap]) -> list[bool]:
    """Whether each swap keeps the meaning: its words are alike, and equivalent both alone and in their phrase.

    Args:
        swaps: From any passages. The checks get dearer, and each sees only the swaps that have passed so far.
    """
    likeness = cosines({swap.within(0) for swap in swaps})
    needed = [swap.least_entailment(likeness[swap.within(0)]) for swap in swaps]
    passed = [i for i, least in enumerate(needed) if least <= 1]
    for reach in (0, PHRASE):
        chances = remembered_equivalence([swaps[i].within(reach) for i in passed])
        passed = [i for i, chance in zip(passed, chances) if chance >= needed[i]]
    kept = set(passed)
    return [i in kept for i in range(len(swaps))]


def all_sound(rewrites: Sequence[Sequence[Swap]]) -> list[bool]:
    """Whether all the swaps of each rewrite are `sound`.

    Args:
        rewrites: The swaps that each makes. They are judged together, which is quicker than a few at a time.
    """
    verdicts = iter(sound([*swaps for swaps in rewrites]))
    by_rewrite = [list(islice(verdicts, len(swaps))) for swaps in rewrites]
    return [all(own) for own in by_rewrite]
