"""The spreadsheet that a rater gets: a line of instructions, a line of headings, and a row for each pair."""

import io
import re
from collections.abc import Sequence
from typing import Any

import xlsxwriter

SIDES = ("A", "B")
TEXTS = ("prompt", "text A", "text B")  # the headings of what a rater reads
BETTER = "better"  # the last question about each pair
CHOICES = (*SIDES, "tie")  # its answers
LONGEST = 32_000  # characters in a spreadsheet's cell

# Rows and columns count from 0. The columns are: rater, pair, the three TEXTS, and the questions.
HEADING_ROW = 1
FIRST_PAIR_ROW = 2
PROMPT_COLUMN = 2
FIRST_QUESTION_COLUMN = PROMPT_COLUMN + len(TEXTS)


def questions(scales: Sequence[str]) -> list[str]:
    """The headings of the columns that a rater fills in.

    Args:
        scales: What each text is scored for.

    >>> questions(["fluency", "sense"])
    ['A fluency', 'A sense', 'B fluency', 'B sense', 'better']
    """
    scores = [f"{side} {scale}" for side in SIDES for scale in scales]
    return [*scores, BETTER]


def plain(heading: str) -> str:
    """A heading without its case and punctuation, which spreadsheets and people tend to change.

    Args:
        heading: A heading, or another short text that is to be matched, such as a rater's code.

    >>> plain(" Pair 3 [A_Naturalness] ")
    'pair 3 a naturalness'
    """
    return " ".join(re.findall(r"[^\W_]+", heading.casefold()))


def _lay_out(page: Any, last_column: int) -> None:
    """Set the columns' widths, in characters, and keep the headings in view."""
    page.set_column(0, 0, width=11)
    page.set_column(PROMPT_COLUMN, PROMPT_COLUMN, width=28)
    page.set_column(PROMPT_COLUMN + 1, PROMPT_COLUMN + 2, width=55)
    page.set_column(FIRST_QUESTION_COLUMN, last_column, width=16)
    page.freeze_panes(FIRST_PAIR_ROW, 0)


def _restrict_answers(page: Any, last_row: int, last_column: int, points: int) -> None:
    """Have the spreadsheet refuse a score that is off the scale, and in the last column all but the CHOICES."""
    score = {"validate": "integer", "criteria": "between", "minimum": 1, "maximum": points}
    choice = {"validate": "list", "source": list(CHOICES)}
    page.data_validation(FIRST_PAIR_ROW, FIRST_QUESTION_COLUMN, last_row, last_column - 1, score)
    page.data_validation(FIRST_PAIR_ROW, last_column, last_row, last_column, choice)


def sheet(rater: str, pairs: Sequence[Sequence[str]], scales: Sequence[str], points: int) -> bytes:
    """One rater's sheet, as the content of an .xlsx file.

    Args:
        rater: The rater's code.
        pairs: The prompt, text A and text B of each pair. They are stored as text, never as formulas.
        scales: What each text is scored for.
        points: The highest score. The lowest is 1.
    """
    instructions = (
        f"Score each text from 1 (very poor) to {points} (excellent), and say which is better: A, B or tie."
    )
    headings = ["rater", "pair", *TEXTS, *questions(scales)]
    last_row = HEADING_ROW + len(pairs)
    last_column = len(headings) - 1

    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        page = book.add_worksheet("Ratings")
        wrapped = book.add_format({"text_wrap": True, "valign": "top"})
        bold = book.add_format({"bold": True, "text_wrap": True})
        page.write_string(0, 0, instructions)
        page.write_row(HEADING_ROW, 0, headings, bold)
        for number, texts in enumerate(pairs, 1):
            row = HEADING_ROW + number
            page.write_row(row, 0, [rater, number], wrapped)
            for column, text in enumerate(texts, PROMPT_COLUMN):
                page.write_string(row, column, text, wrapped)  # `write` would make a formula of "=1+1"
        _lay_out(page, last_column)
        _restrict_answers(page, last_row, last_column, points)
    return file.getvalue()
