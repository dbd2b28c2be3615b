"""Rating sheets: the spreadsheet that a rater gets, and the answers in whatever form it comes back."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import xlsxwriter
from python_calamine import CalamineError, CalamineWorkbook

TEXTS, BETTER, CHOICES = ("prompt", "text A", "text B"), "better", ("A", "B", "tie")
WORKBOOKS, PLAIN = {".xlsx", ".xls", ".ods"}, {".csv", ".tsv", ".txt"}
LONGEST, LARGEST = 32_000, 20_000_000  # characters in a spreadsheet's cell, and bytes in a file of answers
_FORM_COLUMN = re.compile(r"pair (\d+) (.+)")


class Cell(NamedTuple):
    """One answer, as it was typed."""

    rater: str
    pair: str
    question: str  # in its `plain` form
    value: str
    where: str


def questions(scales: Sequence[str]) -> list[str]:
    return [*(f"{side} {scale}" for side in "AB" for scale in scales), BETTER]


def plain(heading: str) -> str:
    """A heading less its case and punctuation.

    >>> plain(" Pair 3 [A_Naturalness] ")
    'pair 3 a naturalness'
    """
    return " ".join(re.findall(r"[^\W_]+", heading.casefold()))


def sheet(rater: str, pairs: Sequence[Sequence[str]], scales: Sequence[str], points: int) -> bytes:
    """An .xlsx file with a row for each (prompt, text A, text B). Every text is stored as text, never a formula."""
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        page, asked = book.add_worksheet("Ratings"), questions(scales)
        wrapped = book.add_format({"text_wrap": True, "valign": "top"})
        bold = book.add_format({"bold": True, "text_wrap": True})
        page.write_string(
            0,
            0,
            f"Score each text from 1 (very poor) to {points} (excellent), and say which is better: A, B or tie.",
        )
        page.write_row(1, 0, ["rater", "pair", *TEXTS, *asked], bold)
        for row, texts in enumerate(pairs, 2):
            page.write_row(row, 0, [rater, row - 1], wrapped)
            for column, text in enumerate(texts, 2):
                page.write_string(row, column, text, wrapped)
        for first, last, width in [(0, 0, 11), (2, 2, 28), (3, 4, 55), (5, 4 + len(asked), 16)]:
            page.set_column(first, last, width)
        page.freeze_panes(2, 0)
        scores = {"validate": "integer", "criteria": "between", "minimum": 1, "maximum": points}
        page.data_validation(2, 5, len(pairs) + 1, 3 + len(asked), scores)
        page.data_validation(
            2, 4 + len(asked), len(pairs) + 1, 4 + len(asked), {"validate": "list", "source": [*CHOICES]}
        )
    return file.getvalue()


def _readings(path: Path) -> Iterator[list[list[str]]]:
    """A file's cells: each page of a workbook, or plain text cut at each of the usual separators."""
    if path.suffix.lower() in WORKBOOKS:
        book = CalamineWorkbook.from_path(path)
        for name in book.sheet_names:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            yield [[f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    else:  # answers are ASCII, so a text in another encoding does no harm
        content = path.read_text(encoding="utf-8-sig", errors="replace")
        yield from (
            list(csv.reader(io.StringIO(content), delimiter=mark, skipinitialspace=True)) for mark in ",;\t"
        )


def read_table(path: str | Path) -> tuple[list[list[str]], int]:
    """All of a sheet's rows, and the index of the one with its headings."""
    if (size := Path(path).stat().st_size) > LARGEST:
        raise ValueError(f"{path} has {size:,} bytes, and a rating sheet may have {LARGEST:,}")
    try:
        for rows in _readings(Path(path)):
            for number, row in enumerate(rows):
                if "rater" in (names := [*map(plain, row)]) and any(
                    name.split()[:1] == ["pair"] for name in names
                ):
                    return rows, number
    except (CalamineError, csv.Error) as error:
        raise ValueError(f"{path} is damaged, or is not a spreadsheet: {error}") from None
    raise ValueError(
        f"{path} has no row with the headings rater and pair: restore them, and save it as .xlsx or as CSV in UTF-8"
    )


def read_cells(path: str | Path, asked: Sequence[str]) -> Iterator[Cell]:
    """The answers in a sheet with a row for each pair, or in a form's export, with a row for each rater and
    headings such as "Pair 3 [A naturalness]". Blank cells are passed over."""
    (rows, top), name, wanted = read_table(path), Path(path).name, [*map(plain, asked)]
    headings = [*map(plain, rows[top])]
    columns = {
        i: m.groups() if (m := _FORM_COLUMN.fullmatch(h)) else (None, h) for i, h in enumerate(headings)
    }
    if missing := [
        q for q in asked if q != BETTER and plain(q) not in {question for _, question in columns.values()}
    ]:
        raise ValueError(f"{name} has no column {missing[0]!r}: restore that heading")
    for number, row in enumerate(rows[top + 1 :], top + 2):
        if any(cell.strip() for cell in row[len(headings) :]):
            raise ValueError(f"{name}, row {number}: it has more cells than there are headings")
        cells = dict(zip(headings, (cell.strip() for cell in row)))
        for value, (pair, question) in zip(row, columns.values()):
            if question in wanted and value.strip() and plain(cells.get("rater", "")) != "rater":
                yield Cell(
                    cells.get("rater", ""),
                    pair or cells.get("pair", ""),
                    question,
                    value.strip(),
                    f"{name}, row {number}",
                )
