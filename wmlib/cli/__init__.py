"""The `wmlib` command: `generate`, `rewrite`, `detect` and `locate`, from files or standard input to JSON Lines."""

import argparse
import atexit
import gc
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from wmlib.cli import options
from wmlib.cli.commands import COMMANDS, Row
from wmlib.cli.options import KEY_VARIABLE
from wmlib.corpora.records import KINDS, kind_of, read_records, read_text

INTERRUPTED, PIPE_CLOSED = 130, 141  # exit codes, as a shell gives for those signals


def _records(name: str, kind: str | None, column: str, whole: bool) -> list[dict[str, str]]:
    """One input's records. With `whole`, plain text is one record, not one a line."""
    if name == "-" and sys.stdin.isatty():
        raise ValueError("no input: name a file, or pipe text in")
    content = sys.stdin.buffer.read().decode("utf-8-sig") if name == "-" else read_text(name)
    source = "standard input" if name == "-" else name
    if not (kind := kind or KINDS.get(Path(name).suffix.lower()) or kind_of(content, column)):
        raise ValueError(
            f"{source} opens with {column!r}, as a table's header or a title would: pass --format csv or txt"
        )
    if kind == "txt" and whole and "\0" not in content:
        return [{"id": name, column: content}]
    return read_records(content, kind, column, source=source)


def _rows(args: argparse.Namespace, typed: str) -> Iterator[Row]:
    key = typed.rstrip("\r\n")  # a file saved on Windows leaves its line end on a variable
    if not key:
        raise ValueError(f"no key: set the environment variable {KEY_VARIABLE}, or pass --key")
    args.key_as_typed, whole = typed if typed != key else None, args.command != "generate"
    column = (args.column or ("text" if whole else "prompt")).strip().lower()
    records = [record for name in args.files for record in _records(name, args.format, column, whole)]
    if not records or (whole and not any(record[column].strip() for record in records)):
        raise ValueError("the input is empty")
    rows = COMMANDS[args.command](args, options.scheme(args, key), [record[column] for record in records])
    return ({"id": record["id"], **row} for row, record in zip(rows, records, strict=True))


def _check_quoting(args: argparse.Namespace, argv: list[str]) -> None:
    """The second word of a key without quotes would be taken for a file, and named in an error."""
    for before, word in pairwise(argv):
        if (
            before in (args.key, f"--key={args.key}")
            and word in args.files
            and word != "-"
            and not Path(word).exists()
        ):
            raise ValueError(
                "the word after the key names no such file: if it is part of the key, quote the whole"
            )


def _hidden(message: object, key: str) -> str:
    """A message with the key blanked out, in case it was given in some other option's place too."""
    return (
        re.sub(rf"(?<![\w-]){re.escape(key.strip())}(?![\w-])", "<key>", str(message))
        if len(key.strip()) > 3
        else str(message)
    )


def _skip_last_collection() -> None:
    """Collecting garbage at exit wastes time. But triton, which some models load, reports the rest as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(argv: list[str] | None = None) -> None:
    if argv is None:  # run as a program, which would spend a third of a short job collecting garbage
        gc.set_threshold(200_000)
        atexit.register(_skip_last_collection)
    args = options.parser().parse_args(argv)
    key = args.key or os.environ.get(KEY_VARIABLE, "")
    try:
        _check_quoting(args, sys.argv if argv is None else argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"wmlib: warning: {message}", file=sys.stderr
            )
            for row in _rows(args, key):
                print(json.dumps(row) + "\n", end="", flush=True)  # in one piece, so that no row is cut short
    except KeyboardInterrupt:
        print("wmlib: interrupted; the rows so far are complete", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would flush again at exit
        sys.exit(PIPE_CLOSED)
    except UnicodeDecodeError:
        sys.exit("wmlib: error: standard input is not UTF-8 text")
    except (ValueError, OSError) as error:
        sys.exit(f"wmlib: error: {_hidden(error, key)}")
