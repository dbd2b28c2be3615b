"""The `wmlib` command: `generate`, `rewrite` and `detect`, from files or standard input to JSON Lines."""

import argparse
import atexit
import gc
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import wmlib
from wmlib.corpora import KINDS, read_records, read_text
from wmlib.tokenizer import GPT2

KEY_VARIABLE = "WMLIB_KEY"
type Row = dict[str, Any]


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add(
        "files",
        nargs="*",
        default=["-"],
        metavar="FILE",
        help=".txt, .jsonl or .csv (default: standard input)",
    )
    add("--key", help=f"the secret key; safer in ${KEY_VARIABLE}, where other users cannot list it")
    add("--scheme", help="guided (the default; waterfall for rewrite), greenlist, trellis, or any other")
    add(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a scheme's setting, as in preset=light",
    )
    add("--message", help="the message to embed, or the claim to test: a number such as 61 or 0xF38B")
    add("--message-text", metavar="TEXT", help="the same, as a short string")
    add("--alpha", type=float, help="the false-positive rate (default: 0.001)")
    add("--settings", metavar="FILE", help="saved settings, in place of --scheme, --set and --alpha")
    add("--model", help="a Hub name or a folder (default: GPT-2); detect loads only its tokenizer")
    add("--format", choices=["txt", "jsonl", "csv"], help="the input's format, if its name does not tell")
    add("--column", help="the field to read from JSONL or CSV (default: prompt for generate, else text)")

    parser = argparse.ArgumentParser(
        prog="wmlib", description="Watermark language-model text, and detect it."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    about = "continue prompts with marked text; a .txt file holds one prompt a line"
    add = commands.add_parser("generate", parents=[shared], help=about, description=about).add_argument
    add("--new-tokens", type=int, default=200, help="the most tokens to write (default: 200)")
    add("--temperature", type=float, default=1.0)
    add("--top-k", type=int, default=50)
    add("--seed", type=int, help="the same seed gives the same texts")
    about = "reword existing texts so that they carry the mark; a .txt file is one text"
    add = commands.add_parser("rewrite", parents=[shared], help=about, description=about).add_argument
    add("--seed", type=int, help="the same seed gives the same texts")
    about = "test texts for the mark; a .txt file is one text"
    commands.add_parser("detect", parents=[shared], help=about, description=about)
    return parser


def _records(name: str, kind: str | None, column: str, whole: bool) -> list[dict[str, str]]:
    """One input's records. With `whole`, plain text is one record, not one a line."""
    if name == "-" and sys.stdin.isatty():
        raise ValueError("no input: name a file, or pipe text in")
    content = sys.stdin.buffer.read().decode("utf-8-sig") if name == "-" else read_text(name)
    kind = (
        kind or KINDS.get(Path(name).suffix.lower()) or ("jsonl" if content.lstrip()[:2] == '{"' else "txt")
    )
    if kind == "txt" and whole and "\0" not in content:
        return [{"id": name, column: content}]
    return read_records(content, kind, column, source="standard input" if name == "-" else name)


def _setting(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals or name in ("key", "name"):
        raise ValueError(
            "--set takes a setting as NAME=VALUE; the key and the scheme have --key and --scheme"
        )
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _scheme(args: argparse.Namespace, key: str) -> wmlib.Scheme:
    if args.settings:
        if args.scheme or args.set or args.alpha is not None:
            raise ValueError(
                "--settings already says what --scheme, --set and --alpha would: use one or the other"
            )
        return wmlib.load_scheme(args.settings, key, tokenizer=args.model)
    given: dict[str, Any] = {"tokenizer": args.model, "alpha": args.alpha}
    settings = dict(map(_setting, args.set)) | {
        name: value for name, value in given.items() if value is not None
    }
    return wmlib.scheme(
        args.scheme or ("waterfall" if args.command == "rewrite" else "guided"), key, **settings
    )


def _message(args: argparse.Namespace, mark: wmlib.Scheme) -> dict[str, Any]:
    """The keyword for a message, if one was given."""
    given, carries = [m for m in (args.message, args.message_text) if m is not None], hasattr(mark, "bits")
    if given and not carries:
        raise ValueError(f"{mark.name} carries no message: use a scheme that does, such as --scheme trellis")
    if len(given) > 1 or (carries and not given and args.command != "detect"):
        raise ValueError(f"{mark.name} carries a message: give either --message or --message-text")
    if args.message is None:
        return {"message": args.message_text} if given else {}
    try:
        return {"message": int(args.message, 16 if args.message.lower().startswith("0x") else 10)}
    except ValueError:
        raise ValueError(
            f"--message takes a number, not {args.message!r}: for a string use --message-text"
        ) from None


def _verdict(hit: wmlib.Detection) -> Row:
    """Messages are written in hexadecimal, because many JSON readers round large numbers."""
    row = hit.as_dict()
    if hit.best_guess is not None:
        row |= {name: hex(row[name]) for name in ("best_guess", "message") if row[name] is not None}
        row["message_text"] = hit.as_text()
    return row


def _detect(args: argparse.Namespace, mark: wmlib.Scheme, texts: list[str]) -> list[Row]:
    return [*map(_verdict, mark.detect(texts, **_message(args, mark)))]


def _rewrite(args: argparse.Namespace, mark: Any, texts: list[str]) -> list[Row]:
    if not hasattr(mark, "rewrite"):
        raise ValueError(f"{mark.name} marks text only as a model writes it: use --scheme waterfall")
    written = mark.rewrite(texts, seed=args.seed, **_message(args, mark))
    return [
        {name: vars(one)[name] for name in ("text", "passages", "unchanged", "problem")} for one in written
    ]


def _generate(args: argparse.Namespace, mark: wmlib.Scheme, prompts: list[str]) -> list[Row]:
    options = {name: vars(args)[name] for name in ("seed", "new_tokens", "temperature", "top_k")}
    options |= _message(args, mark)
    rewrites = hasattr(mark, "rewrite")  # then any model may write, and the cost is unknown
    lm = wmlib.load_model((args.model or GPT2) if rewrites else mark.tokenizer.name)
    return [
        {"prompt": t.prompt, "text": t.text, "kl": None if rewrites else round(t.kl, 3), "problem": t.problem}
        for t in mark.generate(lm, prompts, **options)
    ]


def _run(args: argparse.Namespace) -> list[Row]:
    key, whole = args.key or os.environ.get(KEY_VARIABLE), args.command != "generate"
    if not key:
        raise ValueError(f"no key: set the environment variable {KEY_VARIABLE}, or pass --key")
    column = (args.column or ("text" if whole else "prompt")).strip().lower()
    records = [record for name in args.files for record in _records(name, args.format, column, whole)]
    if not records:
        raise ValueError("the input is empty")
    command = {"detect": _detect, "rewrite": _rewrite, "generate": _generate}[args.command]
    rows = command(args, _scheme(args, key), [record[column] for record in records])
    return [{"id": record["id"], **row} for record, row in zip(records, rows)]


def main(argv: list[str] | None = None) -> None:
    if argv is None:  # run as a program, which would spend a third of a short job collecting garbage
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    args = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(
                f"wmlib: warning: {message}", file=sys.stderr
            )
            rows = _run(args)
    except UnicodeDecodeError:
        sys.exit("wmlib: error: standard input is not UTF-8 text")
    except (ValueError, OSError) as error:
        sys.exit(f"wmlib: error: {error}")
    print(*map(json.dumps, rows), sep="\n")
