"""Reading records from CSV, as spreadsheets and people really save it. What is ambiguous is refused."""

import csv
import warnings
from typing import NamedTuple

from wmlib.corpora._fields import MissingColumnError, Record, field_names, plain_name

# The "separator" of a table with one column. It never occurs, so such a file keeps the commas in its texts.
ONE_COLUMN = "\0"
SEPARATORS = (ONE_COLUMN, "\t", ";", ",")  # in the order in which they are tried
HEADER_WITHIN = 10  # filled lines, since a title may stand above the header
LONGEST_FIELD = 2**31 - 1  # characters: the most that the csv module allows on every system
_HOW_TO_QUOTE = "put each text in double quotes, and double the quotes inside it"


class _Header(NamedTuple):
    """The row that names a table's columns."""

    line_number: int  # counting from 1
    separator: str
    names: list[str]  # blank for a column that has none
    width: int  # columns up to the last that has a name
    is_padded: bool  # whether a space follows a separator, as in "id, prompt"


def header_separator(line: str, column: str) -> str | None:
    """The separator that makes a line a header with this column, or None if it is no such header.

    Args:
        line: One line of the input.
        column: The column's name, in lower case.
    """
    for separator in SEPARATORS:
        names = [plain_name(cell) for cell in _header_cells(line, separator)]
        if column in names:
            return separator
    return None


def csv_records(lines: list[str], column: str, source: str) -> list[Record]:
    """The records under a table's header. Blank rows, and columns with no name, are left out.

    Args:
        lines: The input's lines, with their line ends.
        column: A column that the header must name, in lower case.
        source: The input's name, for error messages.
    """
    csv.field_size_limit(LONGEST_FIELD)
    header = _read_header(lines, column, source)
    reader = csv.reader(lines[header.line_number :], delimiter=header.separator, strict=True)
    records = []
    line_number = header.line_number + 1  # on which the next row starts; a quoted text may span several
    try:
        for row in reader:
            if not _is_blank(row):
                _check_row(row, header, f"{source}, line {line_number}")
                records.append({name: cell for name, cell in zip(header.names, row) if name})
            line_number = header.line_number + reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"{source}, line {line_number}: a quote is unclosed or closes in mid-field; {_HOW_TO_QUOTE}"
        ) from None
    return records


def _header_cells(line: str, separator: str) -> list[str]:
    """The cells of one line, read as a header."""
    reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return next(reader, [])


def _is_blank(cells: list[str]) -> bool:
    """Whether these cells hold nothing but white space."""
    return not "".join(cells).strip()


def _read_header(lines: list[str], column: str, source: str) -> _Header:
    """Find the header, and read the columns' names from it."""
    index, separator = _find_header(lines, column, source)
    line = lines[index]
    names = field_names(_header_cells(line, separator), f"{source}, line {index + 1}")
    width = max(number for number, name in enumerate(names, 1) if name)
    return _Header(index + 1, separator, names, width, is_padded=f"{separator} " in line)


def _find_header(lines: list[str], column: str, source: str) -> tuple[int, str]:
    """The index and the separator of the first line near the top that names the column."""
    filled = [index for index, line in enumerate(lines) if line.strip(",; \t\n")]
    top = filled[:HEADER_WITHIN]
    separators = [header_separator(lines[index], column) for index in top]
    for rank, (index, separator) in enumerate(zip(top, separators)):
        if separator is None:
            continue
        next_is_header_too = rank + 1 < len(top) and separators[rank + 1] is not None
        if next_is_header_too:
            raise ValueError(f"{source}, line {index + 1}: both this line and the next look like the header")
        if rank > 0:
            warnings.warn(f"{source}: skipped the title above the header on line {index + 1}", stacklevel=1)
        return index, separator
    found = f"it starts with {lines[top[0]].strip()[:60]!r}" if top else "it is empty"
    raise MissingColumnError(f"{source}: no header row with a column named {column!r} ({found})")


def _check_row(row: list[str], header: _Header, where: str) -> None:
    """Refuse a row that could be read in more than one way."""
    if [plain_name(cell) for cell in row] == header.names:
        raise ValueError(f"{where}: the header is repeated; remove this line")
    if len(row) < header.width or not _is_blank(row[header.width :]):
        raise ValueError(f"{where}: {len(row)} fields, but the header names {header.width}; {_HOW_TO_QUOTE}")
    # A space at the start of a text changes its tokens, so it can be neither kept nor dropped on a guess.
    if header.is_padded and all(cell.startswith(" ") for cell in row[1:]):
        raise ValueError(
            f"{where}: spaces after separators may be padding or text; "
            "remove them from the header, and from the rows too if they are padding"
        )
