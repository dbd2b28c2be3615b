"""Where a policy puts its marks: the paper's contrasts, and whether entropy alone accounts for them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import regex
import torch
from numpy.typing import NDArray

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
MEASURES = {  # the columns of `contrasts`: which of a kind's sums is divided by which
    "how often": ("marks", "steps"),
    "how often, by entropy": ("marks_by_entropy", "steps"),
    "how strongly": ("strength", "marks"),
    "how strongly, by entropy": ("strength_by_entropy", "marks_by_entropy"),
}
NEAR = 3  # tokens on each side of a line break
FIRST_STEPS = 2  # that are left out: by default they lack the context that a mark needs
ENTROPY_BANDS = 10
_WORD = regex.compile(r"(?:(?<=\n)| )(\p{L}+)")  # letters after a space or a line break
# Three letters before the stop, so that "Mr." and "U.S." end no sentence.
_SENTENCE_END = regex.compile(r"""(?:\w{3}[.!?]["')\u201d]?|\n)\s*$""")
_LOOK_BACK = 8  # characters before a word in which the end of a sentence is looked for


def _words_begun(pieces: Sequence[str]) -> tuple[list[str], list[bool]]:
    """For each token, the word that it begins, in lower case, or "" for none; and whether that opens a sentence."""
    text = "".join(pieces)
    word_at = {match.start(): match[1].lower() for match in _WORD.finditer(text)}
    words = []
    opens_sentence = []
    offset = 0
    for piece in pieces:
        word = word_at.get(offset, "") if piece else ""  # an empty piece has its successor's offset
        before = text[max(offset - _LOOK_BACK, 0) : offset]
        words.append(word)
        opens_sentence.append(bool(word and _SENTENCE_END.search(before)))
        offset += len(piece)
    return words, opens_sentence


def _near_a_break(pieces: Sequence[str]) -> NDArray:
    """For each token, whether one within `NEAR` tokens of it holds a line break."""
    breaks = ["\n" in piece for piece in pieces]
    breaks_nearby = np.convolve(breaks, np.ones(2 * NEAR + 1))[NEAR:-NEAR]  # (T,)
    return breaks_nearby > 0


def _is_content_word(word: str) -> bool:
    """Whether a word in lower case carries meaning of its own."""
    return len(word) > 1 and word not in FUNCTION_WORDS and word not in OTHER_WORDS


def kinds(pieces: Sequence[str]) -> pd.DataFrame:
    """For each token, whether it is of each kind in `CONTRASTS`. A word counts at its first token.

    Args:
        pieces: The text of each of one text's tokens, as from `Tokenizer.pieces`.

    >>> table = kinds([" Rain", " fell", ".", " The", " end"])
    >>> table[["function", "content", "start"]].astype(int).T.values.tolist()
    [[0, 0, 0, 1, 0], [1, 1, 0, 0, 1], [0, 0, 0, 1, 0]]
    """
    words, opens_sentence = _words_begun(pieces)
    begins_word = np.array([word != "" for word in words])
    start = np.array(opens_sentence)
    edge = _near_a_break(pieces)
    position = np.arange(len(pieces))
    return pd.DataFrame(
        {
            "function": [word in FUNCTION_WORDS for word in words],
            "content": [_is_content_word(word) for word in words],
            "start": start,
            "middle": begins_word & ~start,
            "edge": edge,
            "inside": ~edge,
            "late": position >= 0.8 * len(pieces),
            "early": position < 0.2 * len(pieces),
        }
    )


def steps_table(texts: Sequence[Generation], tokenizer: Tokenizer) -> pd.DataFrame:
    """A row for each step but a text's first two.

    Args:
        texts: The texts, with their steps.
        tokenizer: The writer's tokenizer.

    Returns:
        The step's `kinds`, the index of its `text`, the `strength` of its mark or 0, and its `entropy` in nats.
    """
    tables = []
    for number, text in enumerate(texts):
        entropy = torch.special.entr(kept(text.steps).p).sum(1).numpy()  # (T,)
        if text.tokens:
            table = kinds(tokenizer.pieces(text.tokens))
            table = table.assign(text=number, strength=text.strengths, entropy=entropy)
            tables.append(table.iloc[FIRST_STEPS:])
    return pd.concat(tables, ignore_index=True)


class Placements:
    """A metric for `compare`: for each kind of step, a text's count of steps and of marks, and their strength.

    Beside them are the marks and the strength that entropy predicts: each step gets the batch's mean for its
    tenth of the entropies.

    Args:
        tokenizer: The writer's tokenizer.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        """The sums for `texts`, in columns such as `late_marks` and `late_marks_by_entropy`."""
        table = steps_table(texts, self.tokenizer)
        marks = (table.strength > 0).astype(float)
        observed = pd.DataFrame({"steps": 1.0, "marks": marks, "strength": table.strength})

        # Ranks break ties, so that the bands are of one size however many steps share an entropy.
        bands = pd.qcut(table.entropy.rank(method="first"), ENTROPY_BANDS, labels=False)
        predicted = observed[["marks", "strength"]].groupby(bands).transform("mean")
        per_step = observed.join(predicted.add_suffix("_by_entropy"))

        totals = []
        for pair in CONTRASTS.values():
            for kind in pair:
                per_text = per_step[table[kind]].groupby(table.text).sum()
                totals.append(per_text.add_prefix(f"{kind}_"))
        every_text = pd.concat(totals, axis=1).reindex(range(len(texts)))
        return every_text.fillna(0).to_dict("list")  # a text may have no step of some kind


def ratio(rows: pd.DataFrame, *columns: str) -> Estimate:
    """Σa / Σb for two columns, or (Σa / Σb) / (Σc / Σd) for four, with an interval from resampling the texts.

    Args:
        rows: A row for each text.
        *columns: The names of a and b, or of a, b, c and d.
    """
    values = rows[list(columns)].to_numpy(dtype=float)
    sums = resampling(len(rows)) @ values  # (1 + resamples, columns)
    powers = [1, -1, -1, 1][: len(columns)]  # (a / b) / (c / d) = a b⁻¹ c⁻¹ d
    with np.errstate(all="ignore"):  # a resample may hold no step of some kind
        ratios = (sums**powers).prod(1)
        return resampled(ratios, len(rows))


def contrasts(rows: pd.DataFrame) -> pd.DataFrame:
    """How many times as often, and as strongly, one kind of step is marked as another.

    Args:
        rows: A row for each marked text, with the columns of `Placements`.

    Returns:
        An `Estimate` for each of `CONTRASTS` and `MEASURES`. Those "by entropy" are what entropy alone predicts.
    """
    found = []
    for first, second in CONTRASTS.values():
        estimates = {}
        for name, (amount, per) in MEASURES.items():
            columns = [f"{first}_{amount}", f"{first}_{per}", f"{second}_{amount}", f"{second}_{per}"]
            estimates[name] = ratio(rows, *columns)
        found.append(estimates)
    return pd.DataFrame(found, index=list(CONTRASTS))
