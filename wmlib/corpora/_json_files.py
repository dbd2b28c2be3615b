"""Reading records from JSON: one array of objects or strings, or one object to a line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from wmlib.corpora._fields import MissingColumnError, Record, field_names

_OPENS_AN_OBJECT = re.compile(r'\s*(?:\[\s*)?\{\s*"')  # {" or [{"


def looks_like_json(content: str) -> bool:
    """Whether an input starts like JSON objects, or is a whole JSON array.

    Args:
        content: The whole input.
    """
    if _OPENS_AN_OBJECT.match(content):
        return True
    if not content.lstrip().startswith("["):
        return False
    try:
        json.loads(content)
    except ValueError:  # prose may open with a bracket too
        return False
    return True


def json_records(lines: list[str], column: str, source: str) -> list[Record]:
    """The records in JSON or JSON Lines. A null is left out, and any other value that is no string stays JSON.

    Args:
        lines: The input's lines, with their line ends.
        column: The field in which every record must have a string.
        source: The input's name, for error messages.
    """
    rows: dict[str, dict[str, Any]] = {}  # each under its place in the input
    for where, item in _items(lines, column, source):
        if not isinstance(item, dict):
            raise ValueError(f'{where}: expected one object per line, such as {{"{column}": "..."}}')
        names = field_names(list(item), where)
        rows[where] = dict(zip(names, item.values()))
    _require_column(rows, column)
    return [_as_record(row) for row in rows.values()]


def _items(lines: list[str], column: str, source: str) -> Iterator[tuple[str, Any]]:
    """Each item's place and value: from one JSON value if the input is one, and else line by line."""
    content = "".join(lines)
    try:
        whole = json.loads(content)
    except json.JSONDecodeError as error:
        if content.lstrip().startswith("["):  # it was meant as one array
            raise ValueError(f"{source}, line {error.lineno}: invalid JSON ({error.msg})") from None
        return _items_by_line(lines, source)
    return _items_of_value(whole, column, source)


def _items_of_value(whole: Any, column: str, source: str) -> Iterator[tuple[str, Any]]:
    """The items of an array, or a lone value as one item. A bare string is a record with only that column."""
    items = whole if isinstance(whole, list) else [whole]
    for number, item in enumerate(items, 1):
        if isinstance(item, str):
            item = {column: item}
        yield f"{source}, record {number}", item


def _items_by_line(lines: list[str], source: str) -> Iterator[tuple[str, Any]]:
    """The value on each line that is not blank."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{source}, line {number}"
        try:
            item = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{where}: invalid JSON ({error.msg}); write one object per line") from None
        yield where, item


def _require_column(rows: dict[str, dict[str, Any]], column: str) -> None:
    """Require a string in that field of every row."""
    for where, row in rows.items():
        if isinstance(row.get(column), str):
            continue
        message = f"{where}: no string in a field named {column!r} (fields: {', '.join(row)})"
        if any(column in other for other in rows.values()):
            raise ValueError(message)  # the column is right, and this row is at fault
        raise MissingColumnError(message)


def _as_record(row: dict[str, Any]) -> Record:
    """A row with every value as a string."""
    record = {}
    for name, value in row.items():
        if isinstance(value, str):
            record[name] = value
        elif value is not None:
            record[name] = json.dumps(value)
    return record
