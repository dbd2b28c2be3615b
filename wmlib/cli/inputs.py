"""The command's input: prompts or texts, from files or from standard input."""

import argparse
import sys
from pathlib import Path

from wmlib.corpora.records import KINDS, kind_of, read_records, read_text

STANDARD_INPUT = "-"  # in place of a file's name


def _content(name: str) -> str:
    """All the text of one input."""
    if name != STANDARD_INPUT:
        return read_text(name)
    if sys.stdin.isatty():
        raise ValueError("no input: name a file, or pipe text in")
    return sys.stdin.buffer.read().decode("utf-8-sig")


def _records(name: str, kind: str | None, column: str, *, by_line: bool) -> list[dict[str, str]]:
    """One input's records. Plain text is one record, or with `by_line` one for each line."""
    content = _content(name)
    source = "standard input" if name == STANDARD_INPUT else name
    kind = kind or KINDS.get(Path(name).suffix.lower()) or kind_of(content, column)
    if not kind:
        raise ValueError(
            f"{source} opens with {column!r}, as a table's header or a title would: pass --format csv or txt"
        )
    is_binary = "\0" in content  # which `read_records` refuses, with advice
    if kind == "txt" and not by_line and not is_binary:
        return [{"id": name, column: content}]
    return read_records(content, kind, column, source=source)


def read_inputs(args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """The ids and the texts in all the inputs. For `generate`, the texts are prompts.

    Args:
        args: The parsed command line.
    """
    wants_prompts = args.command == "generate"
    usual_column = "prompt" if wants_prompts else "text"
    column = (args.column or usual_column).strip().lower()
    records = []
    for name in args.files:
        records += _records(name, args.format, column, by_line=wants_prompts)

    ids = [record["id"] for record in records]
    texts = [record[column] for record in records]
    all_blank = not any(text.strip() for text in texts)
    if not texts or (all_blank and not wants_prompts):  # a model can write from a blank prompt
        raise ValueError("the input is empty")
    return ids, texts
