"""Where a policy puts its marks: the paper's contrasts, and whether entropy alone accounts for them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pandas as pd
import regex
import torch

from wmlib.evaluation.metrics import Estimate, resampled, resampling
from wmlib.models.tokenizer import Tokenizer
from wmlib.results import Generation, kept

FUNCTION_WORDS = frozenset(  # articles, prepositions and conjunctions, which are those that the paper names
    """a an the about above across after against along among around as at before behind below between beyond
    by despite down during for from in inside into near of off on onto out over since through to toward
    towards under until up upon with within without although and because but if nor or so than that though
    unless whereas whether while yet""".split()
)
OTHER_WORDS = frozenset(  # pronouns, determiners and auxiliaries, which are neither
    """i me my you your he him his she her it its we us our they them their this these those who whom whose
    which what there here am is are was were be been being have has had do does did will would can could may
    might must shall should not no all any some each when where how why then""".split()
)
CONTRASTS = {  # the first kind of step against the second
    "function words against content words": ("function", "content"),
    "sentence starts against mid-sentence": ("start", "middle"),
    "near a paragraph break against further in": ("edge", "inside"),
    "last fifth against first fifth": ("late", "early"),
}
NEAR = 3  # tokens on each side of a line break
_SENTENCE_END = regex.compile(r"""(?:\w{3}[.!?]["')\u201d]?|\n)\s*$""")


def kinds(pieces: Sequence[str]) -> pd.DataFrame:
    """For each token, given its text, whether it is of each kind in `CONTRASTS`.

    A word counts at its first token.

    >>> table = kinds([" Rain", " fell", ".", " The", " end"])
    >>> table[["function", "content", "start"]].astype(int).T.values.tolist()
    [[0, 0, 0, 1, 0], [1, 1, 0, 0, 1], [0, 0, 0, 1, 0]]
    """
    text, n = "".join(pieces), len(pieces)
    offsets = list(accumulate(map(len, pieces), initial=0))[:-1]
    found = {match.start(): match[1].lower() for match in regex.finditer(r"(?:(?<=\n)| )(\p{L}+)", text)}
    words = [found.get(offset, "") if piece else "" for offset, piece in zip(offsets, pieces)]
    start = np.array(
        [bool(w and _SENTENCE_END.search(text[max(at - 8, 0) : at])) for w, at in zip(words, offsets)]
    )
    edge = np.convolve(["\n" in piece for piece in pieces], np.ones(2 * NEAR + 1))[NEAR:-NEAR] > 0
    return pd.DataFrame(
        {
            "function": [word in FUNCTION_WORDS for word in words],
            "content": [
                len(word) > 1 and word not in FUNCTION_WORDS and word not in OTHER_WORDS for word in words
            ],
            "start": start,
            "middle": ~start & np.array([*map(bool, words)]),
            "edge": edge,
            "inside": ~edge,
            "late": np.arange(n) >= 0.8 * n,
            "early": np.arange(n) < 0.2 * n,
        }
    )


def steps_table(texts: Sequence[Generation], tokenizer: Tokenizer) -> pd.DataFrame:
    """A row for each step but a text's first two: its `kinds`, its entropy, and the strength of its mark or 0."""
    entropies = (torch.special.entr(kept(text.steps).p).sum(1).numpy() for text in texts)
    tables = [
        kinds(tokenizer.pieces(text.tokens))
        .assign(text=number, strength=text.strengths, entropy=entropy)
        .iloc[2:]
        for number, (text, entropy) in enumerate(zip(texts, entropies))
        if text.tokens
    ]
    return pd.concat(tables, ignore_index=True)


class Placements:
    """A metric for `compare`. For each kind of step, it gives a text's count of steps, of marks and of strength.

    Beside them are the marks and the strength that entropy predicts: each step gets the batch's mean for its
    tenth of the entropies.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        table = steps_table(texts, self.tokenizer)
        sums = pd.DataFrame({"steps": 1.0, "marks": table.strength.gt(0) * 1.0, "strength": table.strength})
        tenths = pd.qcut(table.entropy.rank(method="first"), 10, labels=False)
        sums = sums.join(
            sums[["marks", "strength"]].groupby(tenths).transform("mean").add_suffix("_by_entropy")
        )
        totals = (
            sums[table[kind]].groupby(table.text).sum().add_prefix(f"{kind}_")
            for pair in CONTRASTS.values()
            for kind in pair
        )
        return pd.concat(totals, axis=1).reindex(range(len(texts))).fillna(0).to_dict("list")


def ratio(rows: pd.DataFrame, *columns: str) -> Estimate:
    """Σa / Σb for two columns, or (Σa / Σb) / (Σc / Σd) for four, with an interval from resampling the texts."""
    sums = resampling(len(rows)) @ rows[list(columns)].to_numpy(dtype=float)
    with np.errstate(all="ignore"):
        return resampled((sums ** [1, -1, -1, 1][: len(columns)]).prod(1), len(rows))


def contrasts(rows: pd.DataFrame) -> pd.DataFrame:
    """From the columns of `Placements`: how many times as often, and as strongly, one kind of step is marked."""
    measures = {
        "how often": ("marks", "steps"),
        "how often, by entropy": ("marks_by_entropy", "steps"),
        "how strongly": ("strength", "marks"),
        "how strongly, by entropy": ("strength_by_entropy", "marks_by_entropy"),
    }
    return pd.DataFrame(
        [
            {
                name: ratio(rows, *(f"{kind}_{part}" for kind in pair for part in parts))
                for name, parts in measures.items()
            }
            for pair in CONTRASTS.values()
        ],
        index=list(CONTRASTS),
    )
