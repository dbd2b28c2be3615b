"""Users' files of texts: plain text, JSON, JSON Lines and CSV, as people really save them."""

import io
import re
from pathlib import Path

from wmlib.corpora._csv_files import HEADER_WITHIN, ONE_COLUMN, csv_records, header_separator
from wmlib.corpora._fields import plain_name
from wmlib.corpora._json_files import json_records, looks_like_json

KINDS = {".txt": "txt", ".jsonl": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "csv"}  # by suffix
BYTE_ORDER_MARK = "\ufeff"
GLANCE = 10_000  # characters from which to tell a table from a text

# Short names with separators between, and no space after a separator, where prose would have one.
_HEADER = re.compile(r'"?[\w -]{0,30}"?(?:([,;\t])"?(?:\w[\w -]{0,30})?"?)+')
_SPACES_AFTER_SEPARATOR = re.compile(r"(?<=[,;]) +")


def read_text(path: str | Path) -> str:
    """Read a UTF-8 file, dropping a byte-order mark and turning every line ending into a newline.

    Args:
        path: The file.
    """
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file; check the name and the folder") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None


def read_records(content: str, kind: str, column: str, *, source: str) -> list[dict[str, str]]:
    """Parse a file's content into records that have at least `column` and "id".

    Field names are lower-cased. JSON and CSV values are not stripped, because a leading space changes how a
    text is tokenized. A record with no id gets its number, counting from 1.

    Args:
        content: The whole input.
        kind: "txt", which has one text to a line, or "json", "jsonl" or "csv".
        column: The name of the field that holds the texts, in any case.
        source: The input's name, for error messages.

    >>> read_records("Prompt;Topic\\nOnce, long ago;myth", "csv", "prompt", source="example")
    [{'prompt': 'Once, long ago', 'topic': 'myth', 'id': '1'}]
    """
    if "\0" in content:
        raise ValueError(f"{source} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    # Not splitlines(): that also breaks at characters, such as U+2028, that may occur inside a text.
    lines = io.StringIO(content.removeprefix(BYTE_ORDER_MARK), newline=None).readlines()
    column = plain_name(column)
    if kind == "txt":
        records = [{column: line.strip()} for line in lines if line.strip()]
    elif kind in ("json", "jsonl"):
        records = json_records(lines, column, source)
    elif kind == "csv":
        records = csv_records(lines, column, source)
    else:
        raise ValueError(f"kind must be 'txt', 'json', 'jsonl' or 'csv', not {kind!r}")
    for number, record in enumerate(records, 1):
        if not record.get("id"):
            record["id"] = str(number)
    return records


def kind_of(content: str, column: str) -> str | None:
    """The kind of an input that has no telling name, or None if it could as well be a table as a text.

    Args:
        content: The whole input.
        column: The name, in lower case, of the column that would hold its texts if it were a table.

    >>> [kind_of(content, "text") for content in ('["a", "b"]', "id,text\\n1,a", "Well, no.", "Text\\nA story")]
    ['json', 'csv', 'txt', None]
    """
    if looks_like_json(content):
        return "json"
    filled = [line.strip() for line in content[:GLANCE].splitlines() if line.strip(",; \t")]
    top = filled[:HEADER_WITHIN]
    if any(_is_header_of_several(line, column) for line in top):
        return "csv"
    if len(top) < 2:
        return "txt"
    first, second = top[:2]
    if header_separator(first, column) is not None:
        return None  # it names the column, but so might a story's first line
    if _start_a_table(first, second):
        return "csv"  # one that lacks the column, which is then the error
    return "txt"


def _is_header_of_several(line: str, column: str) -> bool:
    """Whether a line looks like a header that names this column among others."""
    if header_separator(line, column) in (None, ONE_COLUMN):
        return False
    unpadded = _SPACES_AFTER_SEPARATOR.sub("", line)
    return bool(_HEADER.fullmatch(unpadded))


def _start_a_table(first: str, second: str) -> bool:
    """Whether one line looks like a header, and the next has its separator."""
    header = _HEADER.fullmatch(first)
    if header is None:
        return False
    separator = header[1]
    return separator in second
