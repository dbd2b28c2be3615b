"""From the sheets that come back to tidy, unblinded tables."""

import calendar
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from wmlib.evaluation.study import sheets
from wmlib.evaluation.study.design import CHECK, Study, Trial

_WHOLE = re.compile(r"(\d{1,9})(?:[.,]0+)?(\s*[-=:(]?\s*[^\W\d][^\d]*)?")  # 7, 7.0, or "7 (excellent)"
# A spreadsheet turns a hedge such as 4-5 into a date, with its month in any language. Neither is a score.
_NO_LABEL = re.compile(
    rf"-(?!(?:good|poor|fair|bad|ok|okay|fine|best|low|high)$)\w{{2,5}}\.?$|\W*(?:{'|'.join(calendar.month_abbr[1:])})\.?$"
    rf"|\W*(?:{'|'.join(calendar.month_name[1:])})$|\s*[月월]|\s+(?:or|to)\b",
    re.IGNORECASE,
)
_TIES = {"tie", "same", "equal", "neither"}


class Answers(NamedTuple):
    """A study's results. The first two tables leave out the attention checks, and the raters who failed them."""

    ratings: pd.DataFrame  # rater, item, condition, scale, score
    # Columns: rater, item, condition and preferred, which is 1 for that condition, 0 for the baseline, or 0.5.
    preferences: pd.DataFrame
    raters: pd.DataFrame  # for each: the share of scores given, checks answered and failed, and whether kept


def _whole(text: str) -> int | None:
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match and not _NO_LABEL.match(match[2] or "") else None


def _files(sources: str | Path | Iterable[str | Path]) -> list[Path]:
    """Files, and the sheets in folders, less the lock files that spreadsheet programs leave."""
    found = []
    for path in map(Path, [sources] if isinstance(sources, str | Path) else sources):
        inside = (
            p for p in sorted(path.rglob("[!~.]*")) if p.suffix.lower() in sheets.WORKBOOKS | sheets.PLAIN
        )
        found += [p for p in inside if not p.parent.name.startswith(".ipynb")] if path.is_dir() else [path]
    return found


def _value(cell: sheets.Cell, trial: Trial, points: int) -> float:
    if cell.question == sheets.BETTER:
        if (choice := sheets.plain(cell.value).removeprefix("text ")) not in {"a", "b"} | _TIES:
            raise ValueError(f"better must be A, B or tie, not {cell.value!r}")
        return 0.5 if choice in _TIES else float(choice == trial.side.lower())
    if (score := _whole(cell.value)) is None or not 1 <= score <= points:
        raise ValueError(f"{cell.question} must be a whole number from 1 to {points}, not {cell.value!r}")
    return score


def _read(study: Study, files: list[Path]) -> dict[tuple[Trial, str], float]:
    """Every answer, by its trial and question. All that is wrong is reported at once."""
    trials = {(sheets.plain(trial.rater), trial.pair): trial for trial in study.trials}
    values = dict[tuple[Trial, str], float]()
    places = dict[tuple[Trial, str], str]()
    problems = dict[str, str]()
    for cell in (cell for path in files for cell in sheets.read_cells(path, sheets.questions(study.scales))):
        try:
            if not (trial := trials.get((sheets.plain(cell.rater), _whole(cell.pair) or 0))):
                raise ValueError(f"this study has no rater {cell.rater!r} with a pair {cell.pair!r}")
            if (trial, cell.question) in places:
                raise ValueError(
                    f"pair {trial.pair} of {trial.rater} is also answered in {places[trial, cell.question]}"
                )
            places[trial, cell.question] = cell.where
            values[trial, cell.question] = _value(cell, trial, study.points)
        except ValueError as error:
            problems[f"{cell.where}: {error}"] = cell.where
    if problems:
        more = [f"and {len(problems) - 20} more"] * (len(problems) > 20)
        raise ValueError("\n".join(["correct these, and collect again:", *list(problems)[:20], *more]))
    return values


def collect(study: Study, sources: str | Path | Iterable[str | Path], *, may_fail: int = 0) -> Answers:
    """Read returned sheets, or folders of them, and unblind them. No file is changed.

    A rater fails a check by not scoring the shuffled text below the real one on the study's first scale, which
    includes leaving it blank, and is left out after more than `may_fail` of those.
    """
    values, scales = _read(study, _files(sources)), {sheets.plain(scale): scale for scale in study.scales}
    scores = [
        (
            t.rater,
            t.item,
            t.condition if q[0] == t.side.lower() else study.baseline,
            scales[q[2:]],
            v,
            t.condition == CHECK,
        )
        for (t, q), v in sorted(values.items())
        if q != sheets.BETTER
    ]
    if not scores:
        raise ValueError(f"there are no scores in {sources}: name the sheets that came back, or their folder")
    table = pd.DataFrame(scores, columns=["rater", "item", "condition", "scale", "score", "check"])
    first = table[table.check & (table.scale == study.scales[0])].set_index(["rater", "item"])
    gaps = (first.score[first.condition != CHECK] - first.score[first.condition == CHECK]).dropna()
    asked = pd.Series([trial.rater for trial in study.trials]).value_counts(sort=False) * 2 * len(scales)
    checks = pd.Series([trial.rater for trial in study.trials if trial.condition == CHECK]).value_counts()
    failed = checks.sub((gaps > 0).groupby("rater").sum(), fill_value=0)
    counts = {
        "answered": table.rater.value_counts() / asked,
        "checks": gaps.groupby("rater").size(),
        "failed": failed,
    }
    raters = pd.DataFrame(counts, index=asked.index).fillna(0).astype({"checks": int, "failed": int})
    raters["kept"] = (raters.failed <= may_fail) & (raters.answered > 0)
    kept = set(raters.index[raters.kept])
    choices = [
        (t.rater, t.item, t.condition, v) for (t, q), v in sorted(values.items()) if q == sheets.BETTER
    ]
    preferences = pd.DataFrame(choices, columns=["rater", "item", "condition", "preferred"])
    return Answers(
        table[~table.check & table.rater.isin(kept)].drop(columns="check").reset_index(drop=True),
        preferences[(preferences.condition != CHECK) & preferences.rater.isin(kept)].reset_index(drop=True),
        raters.rename_axis("rater"),
    )
