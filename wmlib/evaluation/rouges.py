"""Lin's family of ROUGE scores, by how the words are prepared. The stems and the stop words are English."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from nltk.stem.porter import PorterStemmer
from rapidfuzz.distance import LCSseq

from wmlib.evaluation.placements import FUNCTION_WORDS, OTHER_WORDS
from wmlib.text.splitting import terms

PREPARATIONS = ("case", "stem", "stop")  # lower case; also stemmed; also less its stop words
SKIPS = {"4": 4, "9": 9, "*": None}  # the most words between the two of a skip-bigram
_stem = lru_cache(maxsize=100_000)(PorterStemmer().stem)


def prepared(text: str, preparation: str) -> list[str]:
    """A text's words.

    >>> prepared("The police killed the gunman.", "stop")
    ['polic', 'kill', 'gunman']
    """
    words = terms(text)
    if PREPARATIONS.index(preparation) == 2:
        words = [word for word in words if word not in FUNCTION_WORDS and word not in OTHER_WORDS]
    return words if preparation == "case" else [_stem(word) if len(word) > 3 else word for word in words]


@lru_cache(maxsize=256)
def _units(words: tuple[str, ...]) -> dict[str, Counter]:
    units = {f"R-{n}": Counter(zip(*(words[i:] for i in range(n)))) for n in range(1, 10)}
    for name, skip in SKIPS.items():
        reach = len(words) if skip is None else skip + 1
        units[f"R-S{name}"] = Counter(
            (a, b) for i, a in enumerate(words) for b in words[i + 1 : i + 1 + reach]
        )
        units[f"R-SU{name}"] = units[f"R-S{name}"] + units["R-1"]
    return units


def variants(text: Sequence[str], reference: Sequence[str]) -> dict[str, float]:
    """F-scores for two lists of words: n-grams (R-1 to R-9), skip-bigrams (R-S), both (R-SU), and R-L.

    >>> found = variants("police kill the gunman".split(), "police killed the gunman".split())
    >>> found["R-S*"], found["R-L"]
    (0.5, 0.75)
    """
    ours, theirs = _units(tuple(text)), _units(tuple(reference))
    shared = {
        name: sum(min(a[u], theirs[name][u]) for u in a.keys() & theirs[name].keys())
        for name, a in ours.items()
    }
    scores = {
        name: 2 * count / max(ours[name].total() + theirs[name].total(), 1) for name, count in shared.items()
    }
    return scores | {"R-L": 2 * LCSseq.similarity(text, reference) / max(len(text) + len(reference), 1)}
