"""Who rates what: a blinded, counterbalanced assignment, with attention checks."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wmlib._plumbing.checks import as_strings, check_count
from wmlib._plumbing.storage import stamp, unstamp, write_whole
from wmlib.evaluation.study import sheets
from wmlib.results import Generation

SCALES = ("naturalness", "coherence", "informativeness")
CHECK = (
    "attention check"  # the condition of a pair whose other text is the baseline's, with its words shuffled
)
MOST_PAIRS = 200_000


class Trial(NamedTuple):
    """One pair, as one rater meets it."""

    rater: str
    pair: int  # its number on that rater's sheet, from 1
    item: int  # the index of its prompt
    condition: str  # of the text that is set against the baseline's
    side: str  # where that text stands: "A" or "B"


@dataclass(frozen=True)
class Study:
    """All that a study's owner knows, and so its unblinding key. Raters get only their `pairs`."""

    prompts: list[str] = field(repr=False)
    texts: dict[str, list[str]] = field(repr=False)  # for each condition, one for each prompt
    trials: list[Trial] = field(repr=False)
    baseline: str
    scales: list[str]
    points: int

    def shown(self, trial: Trial) -> tuple[str, str, str]:
        """The prompt, text A and text B."""
        other, usual = (self.texts[name][trial.item] for name in (trial.condition, self.baseline))
        return (
            (self.prompts[trial.item], other, usual)
            if trial.side == "A"
            else (self.prompts[trial.item], usual, other)
        )

    def save(self, *, key: str | Path, sheets_in: str | Path) -> list[Path]:
        """Write the key, and in another folder a spreadsheet for each rater. No file that exists is replaced."""
        key, folder, content = Path(key), Path(sheets_in), stamp("study", asdict(self)).encode()
        if folder.resolve() in key.resolve().parents:
            raise ValueError(f"the key says which text is which: keep it outside {folder}, which raters get")
        if key.exists() and key.read_bytes() != content:
            raise FileExistsError(
                f"{key} is the key of another study, whose ratings need it: choose another path"
            )
        write_whole(key, content)
        pairs = dict[str, list[tuple[str, str, str]]]()
        for trial in self.trials:
            pairs.setdefault(trial.rater, []).append(self.shown(trial))
        for rater, shown in pairs.items():
            if not (path := folder / f"{rater}.xlsx").exists():
                write_whole(path, sheets.sheet(rater, shown, self.scales, self.points))
        return [folder / f"{rater}.xlsx" for rater in pairs]

    @classmethod
    def load(cls, key: str | Path) -> Study:
        info = unstamp("study", Path(key).read_bytes(), key)
        return cls(trials=[Trial(*trial) for trial in info.pop("trials")], **info)


def assignment(
    raters: int, items: int, each: int, conditions: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The item, the condition and the side (each raters x `each`) of every pair.

    Raters take the items in turn. Each time that an item comes round, and from each item to the next, it moves on
    by one through all the (condition, side) combinations, which balances both an item's pairs and a rater's.
    """
    visit, item = np.divmod(np.arange(raters * each).reshape(raters, each), items)
    condition, side = np.divmod((visit + item) % (2 * conditions), 2)
    return item, condition, side


def _checked(
    texts: Mapping[str, Sequence[Any]], baseline: str, prompts: Sequence[str] | None
) -> tuple[list[str], dict]:
    """The prompts and each condition's texts, as strings."""
    if baseline not in texts or len(texts) < 2 or CHECK in texts:
        raise ValueError(
            f"texts must hold the baseline {baseline!r} and another condition, and has {list(texts)}"
        )
    given = [[getattr(text, "prompt", None) for text in some] for some in texts.values()]
    if len({len(some) for some in [*given, prompts or given[0]]}) > 1:
        raise ValueError("every condition needs one text for each prompt, in the same order")
    if any(len(set(row) - {None}) > 1 for row in zip(*given)):
        raise ValueError("the conditions continue different prompts, or the same ones in another order")
    prompts = as_strings("prompts", prompts or [next(filter(None, row), "") for row in zip(*given)])
    strings = {name: as_strings(name, [getattr(t, "text", t) for t in some]) for name, some in texts.items()}
    if max(len(text) for some in [prompts, *strings.values()] for text in [*some, ""]) > sheets.LONGEST:
        raise ValueError(
            f"a text is longer than the {sheets.LONGEST:,} characters that a spreadsheet's cell holds"
        )
    return prompts, {name: [text.strip() for text in some] for name, some in strings.items()}


def design(
    texts: Mapping[str, Sequence[str | Generation]],
    raters: int,
    pairs: int,
    *,
    baseline: str = "unmarked",
    prompts: Sequence[str] | None = None,
    checks: int = 2,
    scales: Sequence[str] = SCALES,
    points: int = 7,
    seed: int | None = None,
) -> Study:
    """Give each rater `pairs` prompts, with the baseline's text and another condition's, and `checks` more.

    `texts` has each condition's texts for the same prompts. No rater meets a prompt twice. With the texts and the
    seed a rater could unblind the study, so keep a seed to yourself.
    """
    (prompts, strings), scales = _checked(texts, baseline, prompts), as_strings("scales", scales)
    check_count("raters", raters)
    check_count("pairs", pairs)
    check_count("checks", checks, 0)
    check_count("points", points, 2, 100)
    if pairs + checks > len(prompts) or raters * pairs > MOST_PAIRS:
        raise ValueError(
            f"{pairs} pairs and {checks} checks need {pairs + checks} prompts, and there are {len(prompts)}; "
            f"a study may have {MOST_PAIRS:,} pairs in all"
        )
    if not scales or len({*map(sheets.plain, scales), ""}) <= len(scales):
        raise ValueError(f"scales must be one or more different names, not {scales}")
    rng, others = np.random.default_rng(seed), [name for name in strings if name != baseline]
    strings[CHECK] = [" ".join(rng.permutation(text.split())) for text in strings[baseline]]
    order, trials = rng.permutation(len(prompts)), []
    tag = hashlib.sha256(rng.bytes(16) + repr((strings, raters, pairs, checks)).encode()).hexdigest()[:4]
    for number, (items, conditions, sides) in enumerate(
        zip(*assignment(raters, len(prompts), pairs, len(others))), 1
    ):
        real = [(int(order[i]), others[c], "AB"[s]) for i, c, s in zip(items, conditions, sides)]
        spare = rng.choice(np.delete(order, items), checks, replace=False)
        mixed = real + [(int(item), CHECK, "AB"[(number + i) % 2]) for i, item in enumerate(spare)]
        trials += [
            Trial(f"R{number:02}-{tag}", pair, *mixed[i])
            for pair, i in enumerate(rng.permutation(len(mixed)), 1)
        ]
    return Study(prompts, strings, trials, baseline, scales, int(points))
