"""The command's options, and the scheme and the message that they describe."""

import argparse
import json
import re
from typing import Any, NoReturn

import wmlib

KEY_VARIABLE = "WMLIB_KEY"


class _Discreet(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """A word that is out of place may be the key, so only options are named."""
        if message.startswith("unrecognized arguments"):
            options = re.findall(r"(?<= )--?[a-z][\w-]*", message)
            advice = " ".join(options) or "put the files together, and quote any spaces"
            message = f"unrecognized arguments: {advice}"
        super().error(re.sub(r"(invalid choice|invalid \w+ value): .*?(?= \(choose from|$)", r"\1", message))


def parser() -> argparse.ArgumentParser:
    shared = _Discreet(add_help=False)
    add = shared.add_argument
    add(
        "files",
        nargs="*",
        default=["-"],
        metavar="FILE",
        help=".txt, .json, .jsonl or .csv (default: standard input)",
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
    add(
        "--format",
        choices=["txt", "json", "jsonl", "csv"],
        help="the input's format, if its name does not tell",
    )
    add("--column", help="the field to read from JSON or CSV (default: prompt for generate, else text)")

    whole = _Discreet(prog="wmlib", description="Watermark language-model text, and detect it.")
    commands = whole.add_subparsers(dest="command", required=True)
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
    about = "find the marked passages in long texts, each with its own message"
    commands.add_parser("locate", parents=[shared], help=about, description=about)
    return whole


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


def scheme(args: argparse.Namespace, key: str) -> wmlib.Scheme:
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


def message(args: argparse.Namespace, mark: wmlib.Scheme) -> dict[str, Any]:
    """The keyword for a message, if one was given."""
    given, carries = [m for m in (args.message, args.message_text) if m is not None], hasattr(mark, "bits")
    if given and not carries:
        raise ValueError(f"{mark.name} carries no message: use a scheme that does, such as --scheme trellis")
    if given and args.command == "locate":
        raise ValueError("locate reads each passage's own message: to test a claim, use detect")
    if len(given) > 1 or (carries and not given and args.command in ("generate", "rewrite")):
        raise ValueError(f"{mark.name} carries a message: give either --message or --message-text")
    if args.message is None:
        return {"message": args.message_text} if given else {}
    try:
        return {"message": int(args.message, 16 if args.message.lower().startswith("0x") else 10)}
    except ValueError:
        raise ValueError(
            f"--message takes a number, not {args.message!r}: for a string use --message-text"
        ) from None
