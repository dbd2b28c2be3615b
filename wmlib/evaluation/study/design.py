"""Who rates what: a blinded, counterbalanced assignment, with attention checks."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wmlib._plumbing.checks import as_strings, check_count
from wmlib._plumbing.storage import stamp, unstamp, write_whole
from wmlib.evaluation.study.sheets import LONGEST, SIDES, plain, sheet
from wmlib.results import Generation

__all__ = ["SCALES", "Study", "Trial", "assignment", "design"]

SCALES = ("naturalness", "coherence", "informativeness")
# The condition of a pair whose other text is the baseline's, with its words shuffled.
CHECK = "attention check"
MOST_PAIRS = 200_000


class Trial(NamedTuple):
    """One pair, as one rater meets it."""

    rater: str  # the rater's code
    pair: int  # its number on that rater's sheet, from 1
    item: int  # the index of its prompt
    condition: str  # of the text that is set against the baseline's
    side: str  # where that text stands: "A" or "B"


@dataclass(frozen=True)
class Study:
    """All that a study's owner knows, and so its unblinding key. Raters get only their sheets."""

    prompts: list[str] = field(repr=False)  # one for each item; empty strings if there are none to show
    texts: dict[str, list[str]] = field(repr=False)  # for each condition, one for each prompt
    trials: list[Trial] = field(repr=False)  # rater by rater, in the order of their sheets
    baseline: str  # the condition of one text in every pair
    scales: list[str]  # what each text is scored for
    points: int  # the highest score; the lowest is 1

    def shown(self, trial: Trial) -> tuple[str, str, str]:
        """The prompt, text A and text B.

        Args:
            trial: One of this study's `trials`.
        """
        prompt = self.prompts[trial.item]
        text = self.texts[trial.condition][trial.item]
        baseline_text = self.texts[self.baseline][trial.item]
        if trial.side == "A":
            return prompt, text, baseline_text
        return prompt, baseline_text, text

    def save(self, *, key: str | Path, sheets_in: str | Path) -> list[Path]:
        """Write the key, and a spreadsheet for each rater. No sheet is replaced, nor another study's key.

        Args:
            key: The JSON file for the study itself, which raters must not see.
            sheets_in: The folder for the sheets. The key must lie outside it.

        Returns:
            The path of each rater's sheet.
        """
        key = Path(key)
        folder = Path(sheets_in)
        content = stamp("study", asdict(self)).encode()
        if folder.resolve() in key.resolve().parents:
            raise ValueError(f"the key says which text is which: keep it outside {folder}, which raters get")
        if key.exists() and key.read_bytes() != content:
            raise FileExistsError(
                f"{key} is the key of another study, whose ratings need it: choose another path"
            )
        write_whole(key, content)

        pairs_by_rater: dict[str, list[tuple[str, str, str]]] = {}
        for trial in self.trials:
            pairs_by_rater.setdefault(trial.rater, []).append(self.shown(trial))
        paths = []
        for rater, pairs in pairs_by_rater.items():
            path = folder / f"{rater}.xlsx"
            if not path.exists():  # one that does may already be filled in
                write_whole(path, sheet(rater, pairs, self.scales, self.points))
            paths.append(path)
        return paths

    @classmethod
    def load(cls, key: str | Path) -> Study:
        """The study that `save` stored.

        Args:
            key: The file that was named as its key.
        """
        stored = unstamp("study", Path(key).read_bytes(), key)
        trials = [Trial(*trial) for trial in stored.pop("trials")]
        return cls(trials=trials, **stored)


def assignment(
    raters: int, items: int, each: int, conditions: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The item, the condition and the side of every pair, balanced as far as the numbers divide.

    Raters take the items in turn, and start again when they run out. Each time that an item comes round, and from
    each item to the next, the (condition, side) moves on by one through all its combinations, as in a Latin
    square. That balances both an item's pairs and a rater's.

    Args:
        raters: The number of raters.
        items: The number of prompts.
        each: The number of pairs for each rater.
        conditions: The number of conditions, without the baseline.

    Returns:
        Three arrays of indices, each (raters, each). Side 0 is A, and side 1 is B.
    """
    turn = np.arange(raters * each).reshape(raters, each)
    visit, item = np.divmod(turn, items)
    combination = (visit + item) % (conditions * len(SIDES))
    condition, side = np.divmod(combination, len(SIDES))
    return item, condition, side


def _check_conditions(
    texts: Mapping[str, Sequence[Any]], baseline: str, prompts: Sequence[str] | None
) -> None:
    """Require the baseline and another condition, each with a text for every prompt."""
    if baseline not in texts or len(texts) < 2 or CHECK in texts:
        raise ValueError(
            f"texts must hold the baseline {baseline!r} and another condition, and has {list(texts)}"
        )
    lengths = {len(condition_texts) for condition_texts in texts.values()}
    if prompts:
        lengths.add(len(prompts))
    if len(lengths) > 1:
        raise ValueError("every condition needs one text for each prompt, in the same order")


def _own_prompts(texts: Mapping[str, Sequence[Any]]) -> list[str]:
    """The prompt that each item's generations continue, or "" where its texts are all plain strings."""
    prompts = []
    for item_texts in zip(*texts.values()):
        continued = {text.prompt for text in item_texts if hasattr(text, "prompt")}
        if len(continued) > 1:
            raise ValueError("the conditions continue different prompts, or the same ones in another order")
        prompts.append(continued.pop() if continued else "")
    return prompts


def _as_shown(
    texts: Mapping[str, Sequence[Any]], prompts: Sequence[str] | None
) -> tuple[list[str], dict[str, list[str]]]:
    """The prompts and each condition's texts, as the strings that raters will see."""
    own_prompts = _own_prompts(texts)
    prompts = as_strings("prompts", prompts or own_prompts)
    strings = {}
    for condition, condition_texts in texts.items():
        strings[condition] = as_strings(condition, [getattr(text, "text", text) for text in condition_texts])
    for column in [prompts, *strings.values()]:
        if any(len(text) > LONGEST for text in column):
            raise ValueError(
                f"a text is longer than the {LONGEST:,} characters that a spreadsheet's cell holds"
            )
    stripped = {condition: [text.strip() for text in column] for condition, column in strings.items()}
    return prompts, stripped


def _check_size(raters: int, pairs: int, checks: int, items: int) -> None:
    """Require enough prompts that no rater meets one twice."""
    check_count("raters", raters)
    check_count("pairs", pairs)
    check_count("checks", checks, 0)
    if pairs + checks > items or raters * pairs > MOST_PAIRS:
        raise ValueError(
            f"{pairs} pairs and {checks} checks need {pairs + checks} prompts, and there are {items}; "
            f"a study may have {MOST_PAIRS:,} pairs in all"
        )


def _check_scales(scales: list[str], points: int) -> None:
    """Require scales whose headings can be told apart when the sheets come back."""
    check_count("points", points, 2, 100)
    names = {plain(scale) for scale in scales}
    if not scales or "" in names or len(names) < len(scales):
        raise ValueError(f"scales must be one or more different names, not {scales}")


def _deal(
    codes: list[str],
    order: np.ndarray,
    conditions: list[str],
    pairs: int,
    checks: int,
    rng: np.random.Generator,
) -> list[Trial]:
    """Each rater's trials: their share of the items, taken in `order`, shuffled with checks on other items."""
    places, condition_numbers, sides = assignment(len(codes), len(order), pairs, len(conditions))
    trials = []
    for rater, code in enumerate(codes):
        hand = []
        for place, condition, side in zip(places[rater], condition_numbers[rater], sides[rater]):
            hand.append((int(order[place]), conditions[condition], SIDES[side]))

        unseen_items = np.delete(order, places[rater])
        for check, item in enumerate(rng.choice(unseen_items, checks, replace=False), 1):
            side = (rater + check) % len(SIDES)  # alternates within a sheet, and from one sheet to the next
            hand.append((int(item), CHECK, SIDES[side]))

        for pair, index in enumerate(rng.permutation(len(hand)), 1):
            trials.append(Trial(code, pair, *hand[index]))
    return trials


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
    """Design a blind study, in which each pair sets the baseline's text for a prompt beside another condition's.

    No rater meets a prompt twice. Conditions and sides are balanced by `assignment`.

    Args:
        texts: Each condition's texts, for the same prompts in the same order.
        raters: The number of raters.
        pairs: The number of pairs for each rater, without the checks.
        baseline: The condition that the others are compared with.
        prompts: The prompts to show. By default they are the generations' own, and plain strings have none.
        checks: The number of attention checks for each rater. A check is a pair in which the other text is the
            baseline's with its words shuffled.
        scales: What each text is scored for. The checks are judged on the first.
        points: The highest score. The lowest is 1.
        seed: The same seed gives the same study. With it and the texts a rater could unblind the study, so keep
            it to yourself.
    """
    _check_conditions(texts, baseline, prompts)
    prompts, strings = _as_shown(texts, prompts)
    scales = as_strings("scales", scales)
    _check_size(raters, pairs, checks, len(prompts))
    _check_scales(scales, points)

    rng = np.random.default_rng(seed)
    conditions = [name for name in strings if name != baseline]
    strings[CHECK] = [" ".join(rng.permutation(text.split())) for text in strings[baseline]]
    order = rng.permutation(len(prompts))
    # Every rater's code ends in the study's tag, so that `collect` refuses a sheet from another study.
    fingerprint = rng.bytes(16) + repr((strings, raters, pairs, checks)).encode()
    tag = hashlib.sha256(fingerprint).hexdigest()[:4]
    codes = [f"R{number:02}-{tag}" for number in range(1, raters + 1)]
    trials = _deal(codes, order, conditions, pairs, checks, rng)
    return Study(prompts, strings, trials, baseline, scales, int(points))
