"""Users' files of texts: plain text, JSON, JSON Lines and CSV, as people really save them."""

import csv
import io
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

KINDS = {".txt": "txt", ".jsonl": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "csv"}
_HEADER = re.compile(
    r'"?[\w -]{0,30}"?(?:([,;\t])"?(?:\w[\w -]{0,30})?"?)+'
)  # short names, and no space before one


class MissingColumnError(ValueError):
    """The input as a whole lacks the column that was asked for."""


def read_text(path: str | Path) -> str:
    """Read a UTF-8 file, dropping a byte-order mark and turning every line ending into a newline."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file; check the name and the folder") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None


def read_records(content: str, kind: str, column: str, *, source: str) -> list[dict[str, str]]:
    """Parse "txt", "json", "jsonl" or "csv" content into records that have at least `column` and "id".

    Field names are lower-cased. JSONL and CSV values are not stripped, because a leading space
    changes how a text is tokenized. `source` names the input in error messages.

    >>> read_records("Prompt;Topic\\nOnce, long ago;myth", "csv", "prompt", source="example")
    [{'prompt': 'Once, long ago', 'topic': 'myth', 'id': '1'}]
    """
    if "\0" in content:
        raise ValueError(f"{source} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    # Not splitlines(): that also breaks at characters, such as U+2028, that may occur inside a text.
    lines = io.StringIO(content.removeprefix("\ufeff"), newline=None).readlines()
    column = column.strip().lower()
    if kind == "txt":
        records = [{column: line.strip()} for line in lines if line.strip()]
    elif kind in ("json", "jsonl"):
        records = _json_records(_json_rows(lines, column, source), column)
    elif kind == "csv":
        records = list(_csv_records(lines, column, source))
    else:
        raise ValueError(f"kind must be 'txt', 'json', 'jsonl' or 'csv', not {kind!r}")
    return [record | {"id": record.get("id") or str(n)} for n, record in enumerate(records, 1)]


def _field_names(names: list[str], where: str) -> list[str]:
    names = [name.strip().lower() for name in names]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise ValueError(f"{where}: two fields are named {name!r}; rename one")
    return names


def _json_rows(lines: list[str], column: str, source: str) -> Iterator[tuple[str, Any]]:
    """Each record, and where it is: in one JSON array of objects or strings, or one object to a line."""
    try:
        whole = json.loads("".join(lines))
    except json.JSONDecodeError as error:
        if next((line.strip() for line in lines if line.strip()), "").startswith("["):
            raise ValueError(f"{source}, line {error.lineno}: invalid JSON ({error.msg})") from None
    else:
        for number, item in enumerate(whole if isinstance(whole, list) else [whole], 1):
            yield f"{source}, record {number}", {column: item} if isinstance(item, str) else item
        return
    for number, line in enumerate(lines, 1):
        where = f"{source}, line {number}"
        try:
            yield from [(where, json.loads(line))] if line.strip() else ()
        except json.JSONDecodeError as error:
            raise ValueError(f"{where}: invalid JSON ({error.msg}); write one object per line") from None


def _json_records(found: Iterator[tuple[str, Any]], column: str) -> list[dict[str, str]]:
    rows: dict[str, dict[str, Any]] = {}
    for where, row in found:
        if not isinstance(row, dict):
            raise ValueError(f'{where}: expected one object per line, such as {{"{column}": "..."}}')
        rows[where] = dict(zip(_field_names(list(row), where), row.values()))
    for where, row in rows.items():
        if not isinstance(row.get(column), str):
            problem = ValueError if any(column in other for other in rows.values()) else MissingColumnError
            raise problem(f"{where}: no string in a field named {column!r} (fields: {', '.join(row)})")
    return [
        {name: v if isinstance(v, str) else json.dumps(v) for name, v in row.items() if v is not None}
        for row in rows.values()
    ]


def _separator(line: str, column: str) -> str | None:
    """The separator that makes `line` a header naming `column`, or None if it is no such header."""
    for separator in "\0\t;,":  # NUL never occurs, so a one-column file keeps the commas in its texts.
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        if column in (cell.strip().lower() for cell in cells):
            return separator
    return None


def _csv_records(lines: list[str], column: str, source: str) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**31 - 1)
    top = [i for i, line in enumerate(lines) if line.strip(",; \t\n")][:10]
    headers = [(i, separator) for i in top if (separator := _separator(lines[i], column))]
    if not headers:
        found = f"it starts with {lines[top[0]].strip()[:60]!r}" if top else "it is empty"
        raise MissingColumnError(f"{source}: no header row with a column named {column!r} ({found})")
    start, separator = headers[0]
    if len(headers) > 1 and top.index(headers[1][0]) == top.index(start) + 1:
        raise ValueError(f"{source}, line {start + 1}: both this line and the next look like the header")
    if start > top[0]:
        warnings.warn(f"{source}: skipped the title above the header on line {start + 1}", stacklevel=1)
    header = next(csv.reader([lines[start]], delimiter=separator, skipinitialspace=True))
    names = _field_names(header, f"{source}, line {start + 1}")
    width = max(i for i, name in enumerate(names, 1) if name)
    reader = csv.reader(lines[start + 1 :], delimiter=separator, strict=True)
    where = f"{source}, line {start + 2}"
    fix = "put each text in double quotes, and double the quotes inside it"
    unpad = "remove them from the header, and from the rows too if they are padding"
    try:
        for row in reader:
            if [cell.strip().lower() for cell in row] == names:
                raise ValueError(f"{where}: the header is repeated; remove this line")
            if "".join(row).strip():
                if len(row) < width or "".join(row[width:]).strip():
                    raise ValueError(f"{where}: {len(row)} fields, but the header names {width}; {fix}")
                if f"{separator} " in lines[start] and all(cell.startswith(" ") for cell in row[1:]):
                    raise ValueError(f"{where}: spaces after separators may be padding or text; {unpad}")
                yield {name: cell for name, cell in zip(names, row) if name}
            where = f"{source}, line {start + 2 + reader.line_num}"
    except csv.Error:
        raise ValueError(f"{where}: a quote is unclosed or closes in mid-field; {fix}") from None


def kind_of(content: str, column: str) -> str | None:
    """The kind of input that has no telling name, or None if it could as well be a table as a text.

    >>> [kind_of(content, "text") for content in ('["a", "b"]', "id,text\\n1,a", "Well, no.", "Text\\nA story")]
    ['json', 'csv', 'txt', None]
    """
    if re.match(r'\s*(?:\[\s*)?\{\s*"', content):
        return "json"
    with suppress(ValueError):
        if content.lstrip().startswith("[") and json.loads(content) is not None:
            return "json"
    top = [line.strip() for line in content[:10_000].splitlines() if line.strip(",; \t")][:10]
    for line in top:
        is_table = _separator(line, column) not in (None, "\0")
        if is_table and _HEADER.fullmatch(re.sub(r"(?<=[,;]) +", "", line)):
            return "csv"
    if len(top) > 1 and _separator(top[0], column):
        return None
    header = _HEADER.fullmatch(top[0]) if len(top) > 1 else None
    return (
        "csv" if header and header[1] in top[1] else "txt"
    )  # one that lacks the column, which is then the error
