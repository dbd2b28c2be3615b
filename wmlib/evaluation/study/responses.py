"""Reading the answers in a sheet, in whatever form it comes back: a workbook, CSV, or an online form's export."""

import calendar
import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineWorkbook

from wmlib.evaluation.study.sheets import BETTER, plain

WORKBOOK_SUFFIXES = {".xlsx", ".xls", ".ods"}
TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}
SEPARATORS = ",;\t"
LARGEST = 20_000_000  # bytes in a file of answers

_FORM_HEADING = re.compile(r"pair (?P<pair>\d+) (?P<question>.+)")
_LABELLED_NUMBER = re.compile(
    r"""
    (?P<number> \d{1,9} )
    (?: [.,]0+ )?                                  # 7.0, or 7,0
    (?P<label> \s* [-=:(]? \s* [^\W\d] [^\d]* )?   # words with no digit in them, as in "7 (excellent)"
    """,
    re.VERBOSE,
)
# A spreadsheet turns a hedge such as 4-5 into a date, with its month in any language. Neither is a score.
_DATE_OR_HEDGE = re.compile(
    rf"""
      - (?! (?:good|poor|fair|bad|ok|okay|fine|best|low|high) $ ) \w{{2,5}} \.? $   # 05-avr., but not 1-poor
    | \W* (?:{"|".join(calendar.month_abbr[1:])}) \.? $                             # 5 Apr
    | \W* (?:{"|".join(calendar.month_name[1:])}) $                                 # 5 April
    | \s* [月월]                                                                    # 4月
    | \s+ (?:or|to) \b                                                              # 4 or five
    """,
    re.VERBOSE | re.IGNORECASE,
)


class Cell(NamedTuple):
    """One answer, as it was typed."""

    rater: str  # the rater's code
    pair: str  # the pair's number
    question: str  # in its `plain` form, such as "a naturalness"
    value: str  # the answer
    where: str  # its file and row, for error messages


class _Column(NamedTuple):
    """What a column's heading says of the answers below it."""

    pair: str | None  # None if each row names its own pair
    question: str


def whole_number(text: str) -> int | None:
    """The whole number that someone typed, with or without a label, or None if it is anything else.

    Args:
        text: A cell's content, with no spaces around it.

    >>> [whole_number(text) for text in ("7", "7,0", "1-poor", "4.5", "4-5", "5-Apr")]
    [7, 7, 1, None, None, None]
    """
    match = _LABELLED_NUMBER.fullmatch(text)
    if not match or _DATE_OR_HEDGE.match(match["label"] or ""):
        return None
    return int(match["number"])


def _as_typed(cell: object) -> str:
    """A workbook's cell as text. Workbooks store the number 7 as 7.0."""
    return f"{cell:g}" if isinstance(cell, float) else str(cell)


def _readings(path: Path) -> Iterator[list[list[str]]]:
    """Each table that a file may hold: each page of a workbook, or its text cut at each usual separator."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        book = CalamineWorkbook.from_path(path)
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            yield [[_as_typed(cell) for cell in row] for row in rows]
    else:
        # Answers are ASCII, so a text in another encoding does no harm.
        content = path.read_text(encoding="utf-8-sig", errors="replace")
        for separator in SEPARATORS:
            yield list(csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True))


def _holds_headings(row: list[str]) -> bool:
    """Whether a row has the heading "rater", and one whose first word is "pair"."""
    names = [plain(cell) for cell in row]
    first_words = [name.partition(" ")[0] for name in names]
    return "rater" in names and "pair" in first_words


def read_table(path: str | Path) -> tuple[list[list[str]], int]:
    """All of a sheet's rows, and the index of the one with its headings.

    Args:
        path: A workbook, or a text file with commas, semicolons or tabs between its cells.
    """
    size = Path(path).stat().st_size
    if size > LARGEST:
        raise ValueError(f"{path} has {size:,} bytes, and a rating sheet may have {LARGEST:,}")
    try:
        for rows in _readings(Path(path)):
            for index, row in enumerate(rows):
                if _holds_headings(row):
                    return rows, index
    except (CalamineError, csv.Error) as error:
        raise ValueError(f"{path} is damaged, or is not a spreadsheet: {error}") from None
    raise ValueError(
        f"{path} has no row with the headings rater and pair: restore them, and save it as .xlsx or as CSV in UTF-8"
    )


def _column(heading: str) -> _Column:
    """The meaning of a plain heading: "a naturalness" in a sheet, or "pair 3 a naturalness" in a form's export."""
    match = _FORM_HEADING.fullmatch(heading)
    return _Column(match["pair"], match["question"]) if match else _Column(None, heading)


def _require_scores(columns: list[_Column], asked: Sequence[str], file_name: str) -> None:
    """Refuse a file that lacks the column for a score. The question of which is better may be left out."""
    present = {column.question for column in columns}
    for question in asked:
        if question != BETTER and plain(question) not in present:
            raise ValueError(f"{file_name} has no column {question!r}: restore that heading")


def read_cells(path: str | Path, asked: Sequence[str]) -> Iterator[Cell]:
    """The answers in a file, without the blank ones.

    Args:
        path: A sheet, which has a row for each pair. Or a form's export, which has a row for each rater, and
            headings such as "Pair 3 [A naturalness]".
        asked: The study's `questions`. Other columns are passed over.
    """
    rows, heading_row = read_table(path)
    file_name = Path(path).name
    headings = [plain(cell) for cell in rows[heading_row]]
    columns = [_column(heading) for heading in headings]
    _require_scores(columns, asked, file_name)
    wanted = {plain(question) for question in asked}

    for index in range(heading_row + 1, len(rows)):
        where = f"{file_name}, row {index + 1}"
        row = [cell.strip() for cell in rows[index]]
        if any(row[len(headings) :]):
            raise ValueError(f"{where}: it has more cells than there are headings")
        by_heading = dict(zip(headings, row))
        rater = by_heading.get("rater", "")
        if plain(rater) == "rater":
            continue  # the headings again, where one sheet was pasted under another
        for value, column in zip(row, columns):
            if value and column.question in wanted:
                pair = column.pair or by_heading.get("pair", "")
                yield Cell(rater, pair, column.question, value, where)
