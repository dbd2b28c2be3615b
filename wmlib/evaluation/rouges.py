"""Lin's family of ROUGE scores, by how the words are prepared. The stems and the stop words are English."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from nltk.stem.porter import PorterStemmer
from rapidfuzz.distance import LCSseq

from wmlib.evaluation.placements import FUNCTION_WORDS, OTHER_WORDS
from wmlib.evaluation.quality import ngrams
from wmlib.text.splitting import terms

PREPARATIONS = ("case", "stem", "stop")  # lower case; also stemmed; also less its stop words
SKIPS = {"4": 4, "9": 9, "*": None}  # the most words between the two of a skip-bigram
LONGEST_NGRAM = 9
LONGEST_UNSTEMMED = 3  # letters, as in rouge-score
_STOP_WORDS = FUNCTION_WORDS | OTHER_WORDS
_stem = lru_cache(maxsize=100_000)(PorterStemmer().stem)


def prepared(text: str, preparation: str) -> list[str]:
    """A text's words, ready to be counted.

    Args:
        text: The text.
        preparation: "case" for lower case, "stem" for Porter's stems too, or "stop" to drop stop words as well.

    >>> prepared("The police killed the gunman.", "stop")
    ['polic', 'kill', 'gunman']
    """
    if preparation not in PREPARATIONS:
        raise ValueError(f"preparation must be one of {', '.join(PREPARATIONS)}, not {preparation!r}")
    words = terms(text)
    if preparation == "case":
        return words
    if preparation == "stop":
        words = [word for word in words if word not in _STOP_WORDS]
    return [_stem(word) if len(word) > LONGEST_UNSTEMMED else word for word in words]


def _skip_bigrams(words: Sequence[str], skip: int | None) -> Counter:
    """The ordered pairs of words with at most `skip` words between them, or any number for None."""
    reach = len(words) if skip is None else skip + 1
    return Counter(
        (first, second)
        for place, first in enumerate(words, 1)
        for second in words[place : place + reach]  # `place` counts from 1, so this starts after `first`
    )


@lru_cache(maxsize=256)  # one reference is compared with many texts
def _units(words: tuple[str, ...]) -> dict[str, Counter]:
    """For each variant but R-L, how often each of the units that it counts occurs."""
    units: dict[str, Counter] = {f"R-{n}": Counter(ngrams(words, n)) for n in range(1, LONGEST_NGRAM + 1)}
    for name, skip in SKIPS.items():
        pairs = _skip_bigrams(words, skip)
        units[f"R-S{name}"] = pairs
        units[f"R-SU{name}"] = pairs + units["R-1"]
    return units


def _f_score(shared: int, in_text: int, in_reference: int) -> float:
    """The harmonic mean of precision and recall, from three counts of units."""
    return 2 * shared / max(in_text + in_reference, 1)


def variants(text: Sequence[str], reference: Sequence[str]) -> dict[str, float]:
    """F-scores over n-grams (R-1 to R-9), skip-bigrams (R-S), those and words (R-SU), and subsequences (R-L).

    Each is F = 2 shared / (units in the text + units in the reference). For R-L the units are words, and those
    shared are the longest common subsequence.

    Args:
        text: The words of the text to score, as from `prepared`.
        reference: The words of the reference, prepared alike.

    >>> found = variants("police kill the gunman".split(), "police killed the gunman".split())
    >>> found["R-S*"], found["R-L"]
    (0.5, 0.75)
    """
    text_units = _units(tuple(text))
    reference_units = _units(tuple(reference))
    scores = {}
    for name, ours in text_units.items():
        theirs = reference_units[name]
        # This is (ours & theirs).total(), but far quicker when few units are shared.
        shared = sum(min(ours[unit], theirs[unit]) for unit in ours.keys() & theirs.keys())
        scores[name] = _f_score(shared, ours.total(), theirs.total())
    scores["R-L"] = _f_score(LCSseq.similarity(text, reference), len(text), len(reference))
    return scores
