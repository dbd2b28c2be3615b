"""The `wmlib` command: `generate`, `rewrite`, `detect` and `locate`, from files or standard input to JSON Lines.

Whatever needs torch is imported lazily in this package, so that `wmlib --help` answers at once.
"""

import argparse
import atexit
import gc
import json
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from wmlib.cli.commands import COMMANDS, Row
from wmlib.cli.inputs import read_inputs
from wmlib.cli.options import chosen_scheme, parser
from wmlib.cli.secret import check_quoting, hide_key, required_key, typed_key

__all__ = ["main"]

# Exit codes, as a shell gives for those signals.
INTERRUPTED = 130
PIPE_CLOSED = 141


def _rows(args: argparse.Namespace) -> Iterator[Row]:
    """The command's output: a row for each text of its input, under that text's id."""
    key = required_key(args)
    ids, texts = read_inputs(args)
    mark = chosen_scheme(args, key)
    rows = COMMANDS[args.command](args, mark, texts)
    # Being strict also runs `rows` to its end, where it may have a warning to give.
    for row, text_id in zip(rows, ids, strict=True):
        yield {"id": text_id, **row}


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    """Print a warning without the file and line that Python would add."""
    print(f"wmlib: warning: {message}", file=sys.stderr)


def _print_rows(args: argparse.Namespace) -> None:
    """Print each row as a line of JSON, as soon as it is ready."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        for row in _rows(args):
            print(json.dumps(row) + "\n", end="", flush=True)  # in one piece, so that no row is cut short


def _skip_last_collection() -> None:
    """Collecting garbage at exit wastes time. But triton, which some models load, reports the rest as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def _collect_less_garbage() -> None:
    """With torch's many objects to go through, collections would take a third of a short job."""
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)


def main(argv: list[str] | None = None) -> None:
    """Run the command, and exit with a short message if its options or its input are at fault.

    Args:
        argv: The words after `wmlib`. By default they are the process's own.
    """
    if argv is None:  # run as a program, so the process is ours to tune
        _collect_less_garbage()
        argv = sys.argv[1:]
    args = parser().parse_args(argv)
    try:
        check_quoting(args, argv)
        _print_rows(args)
    except KeyboardInterrupt:
        print("wmlib: interrupted; the rows so far are complete", file=sys.stderr)
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, sys.stdout.fileno())  # or Python would flush to the pipe again at exit
        sys.exit(PIPE_CLOSED)
    except UnicodeDecodeError:
        sys.exit("wmlib: error: standard input is not UTF-8 text")
    except (ValueError, OSError) as error:
        sys.exit(f"wmlib: error: {hide_key(str(error), typed_key(args))}")
