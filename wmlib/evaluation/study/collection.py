"""From the sheets that come back to tidy, unblinded tables."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from wmlib.evaluation.study.design import CHECK, Study, Trial
from wmlib.evaluation.study.responses import TEXT_SUFFIXES, WORKBOOK_SUFFIXES, Cell, read_cells, whole_number
from wmlib.evaluation.study.sheets import BETTER, SIDES, plain, questions

MOST_PROBLEMS = 20  # that one error message lists
_TIES = {"tie", "same", "equal", "neither"}

type _Values = dict[tuple[Trial, str], float]  # each answer, by its trial and its plain question


class Answers(NamedTuple):
    """A study's results. The first two tables leave out the attention checks, and the raters who failed them."""

    # Columns: rater, item, condition, scale and score.
    ratings: pd.DataFrame
    # Columns: rater, item, condition and preferred, which is 1 for that condition, 0 for the baseline, or 0.5.
    preferences: pd.DataFrame
    # For each rater: answered (the share of scores given), checks (how many were answered), failed, and kept.
    raters: pd.DataFrame


def _sheets_in(folder: Path) -> list[Path]:
    """The sheets in a folder and below, without spreadsheets' lock files and Jupyter's spare copies."""
    suffixes = WORKBOOK_SUFFIXES | TEXT_SUFFIXES
    return [
        path
        for path in sorted(folder.rglob("[!~.]*"))
        if path.suffix.lower() in suffixes and not path.parent.name.startswith(".ipynb")
    ]


def _cells(sources: str | Path | Iterable[str | Path], asked: list[str]) -> list[Cell]:
    """Every answer in these files and folders."""
    if isinstance(sources, str | Path):
        sources = [sources]
    cells: list[Cell] = []
    for source in sources:
        files = _sheets_in(Path(source)) if Path(source).is_dir() else [Path(source)]
        for file in files:
            cells.extend(read_cells(file, asked))
    return cells


def _preferred(cell: Cell, trial: Trial) -> float:
    """1 if the rater chose the condition's text, 0 if the baseline's, and 0.5 for a tie."""
    choice = plain(cell.value).removeprefix("text ")
    if choice in _TIES:
        return 0.5
    if choice not in ("a", "b"):
        raise ValueError(f"better must be A, B or tie, not {cell.value!r}")
    return 1.0 if choice == trial.side.lower() else 0.0


def _score(cell: Cell, points: int) -> int:
    """The score in a cell, which must be on the scale."""
    score = whole_number(cell.value)
    if score is None or not 1 <= score <= points:
        raise ValueError(f"{cell.question} must be a whole number from 1 to {points}, not {cell.value!r}")
    return score


def _complaint(problems: list[str]) -> str:
    """One error message for all the problems, so that they can be put right in one go."""
    distinct = list(dict.fromkeys(problems))
    lines = ["correct these, and collect again:", *distinct[:MOST_PROBLEMS]]
    if len(distinct) > MOST_PROBLEMS:
        lines.append(f"and {len(distinct) - MOST_PROBLEMS} more")
    return "\n".join(lines)


def _values(study: Study, cells: list[Cell]) -> _Values:
    """Match each answer to its trial and make a number of it. The result is in order of rater and pair."""
    trials = {(plain(trial.rater), trial.pair): trial for trial in study.trials}
    values: _Values = {}
    answered_in: dict[tuple[Trial, str], str] = {}
    problems = []
    for cell in cells:
        try:
            trial = trials.get((plain(cell.rater), whole_number(cell.pair) or 0))  # no pair has the number 0
            if trial is None:
                raise ValueError(f"this study has no rater {cell.rater!r} with a pair {cell.pair!r}")
            slot = (trial, cell.question)
            if slot in answered_in:
                raise ValueError(
                    f"pair {trial.pair} of {trial.rater} is also answered in {answered_in[slot]}"
                )
            answered_in[slot] = cell.where
            values[slot] = _preferred(cell, trial) if cell.question == BETTER else _score(cell, study.points)
        except ValueError as error:
            problems.append(f"{cell.where}: {error}")
    if problems:
        raise ValueError(_complaint(problems))
    return dict(sorted(values.items()))


def _unblinded_scores(study: Study, values: _Values) -> pd.DataFrame:
    """A row for each score, with the condition of its text, and whether its pair is an attention check."""
    scale_names = {plain(scale): scale for scale in study.scales}
    rows = []
    for (trial, question), score in values.items():
        if question != BETTER:
            side, _, scale = question.partition(" ")
            condition = trial.condition if side == trial.side.lower() else study.baseline
            in_check = trial.condition == CHECK
            rows.append((trial.rater, trial.item, condition, scale_names[scale], score, in_check))
    return pd.DataFrame(rows, columns=["rater", "item", "condition", "scale", "score", "in_check"])


def _choices(values: _Values) -> pd.DataFrame:
    """A row for each answer to which text is better."""
    rows = [
        (trial.rater, trial.item, trial.condition, preferred)
        for (trial, question), preferred in values.items()
        if question == BETTER
    ]
    return pd.DataFrame(rows, columns=["rater", "item", "condition", "preferred"])


def _check_gaps(scores: pd.DataFrame, scale: str) -> pd.Series:
    """The real text's score less the shuffled one's, by rater and item, for each check that has both."""
    checks = scores[scores.in_check & (scores.scale == scale)].set_index(["rater", "item"])
    real = checks.score[checks.condition != CHECK]
    shuffled = checks.score[checks.condition == CHECK]
    return (real - shuffled).dropna()


def _rater_table(study: Study, scores: pd.DataFrame, may_fail: int) -> pd.DataFrame:
    """How much each rater answered, how they did on the checks, and whether their ratings are kept."""
    pairs_given = pd.Series([trial.rater for trial in study.trials]).value_counts(sort=False)
    checks_given = pd.Series(
        [trial.rater for trial in study.trials if trial.condition == CHECK]
    ).value_counts()
    scores_asked = pairs_given * len(SIDES) * len(study.scales)
    gaps = _check_gaps(scores, study.scales[0])
    checks_passed = (gaps > 0).groupby("rater").sum()
    columns = {
        "answered": scores.rater.value_counts() / scores_asked,
        "checks": gaps.groupby("rater").size(),
        "failed": checks_given.sub(checks_passed, fill_value=0),
    }
    raters = pd.DataFrame(columns, index=pairs_given.index).fillna(0).astype({"checks": int, "failed": int})
    raters["kept"] = (raters.failed <= may_fail) & (raters.answered > 0)
    return raters.rename_axis("rater")


def collect(study: Study, sources: str | Path | Iterable[str | Path], *, may_fail: int = 0) -> Answers:
    """Read the sheets that came back, and unblind them. No file is changed.

    A rater passes an attention check by scoring the shuffled text below the real one on the study's first scale.
    A check that is left blank is failed.

    Args:
        study: The study that the sheets belong to.
        sources: A file, a folder of them, or a list of either.
        may_fail: How many checks a rater may fail and still be kept.

    Raises:
        ValueError: If any answer cannot be used. The message lists them, each with its file and row.
    """
    values = _values(study, _cells(sources, questions(study.scales)))
    scores = _unblinded_scores(study, values)
    if scores.empty:
        raise ValueError(f"there are no scores in {sources}: name the sheets that came back, or their folder")
    choices = _choices(values)
    raters = _rater_table(study, scores, may_fail)

    kept = set(raters.index[raters.kept])
    ratings = scores[~scores.in_check & scores.rater.isin(kept)].drop(columns="in_check")
    preferences = choices[(choices.condition != CHECK) & choices.rater.isin(kept)]
    return Answers(ratings.reset_index(drop=True), preferences.reset_index(drop=True), raters)
