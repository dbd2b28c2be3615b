"""The command's options, and the scheme and the message that they describe."""

import argparse
import json
from typing import Any

from wmlib.cli.inputs import STANDARD_INPUT
from wmlib.cli.secret import KEY_VARIABLE, DiscreetParser
lazy from wmlib.schemes.base import Scheme
lazy from wmlib.schemes.catalogue import load_scheme, scheme


def _shared_options() -> DiscreetParser:
    """The options that every command has."""
    shared = DiscreetParser(add_help=False)
    add = shared.add_argument
    add(
        "files",
        nargs="*",
        default=[STANDARD_INPUT],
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
    return shared


def parser() -> argparse.ArgumentParser:
    """The parser of the whole command line."""
    whole = DiscreetParser(prog="wmlib", description="Watermark language-model text, and detect it.")
    commands = whole.add_subparsers(dest="command", required=True)
    shared = _shared_options()

    def add_command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, parents=[shared], help=about, description=about)

    generate = add_command(
        "generate", "continue prompts with marked text; a .txt file holds one prompt a line"
    )
    rewrite = add_command(
        "rewrite", "reword existing texts so that they carry the mark; a .txt file is one text"
    )
    add_command("detect", "test texts for the mark; a .txt file is one text")
    add_command("locate", "find the marked passages in long texts, each with its own message")

    generate.add_argument(
        "--new-tokens", type=int, default=200, help="the most tokens to write (default: 200)"
    )
    generate.add_argument("--temperature", type=float, default=1.0)
    generate.add_argument("--top-k", type=int, default=50)
    generate.add_argument("--top-p", type=float, default=1.0)
    generate.add_argument("--no-stop", action="store_true", help="forbid the end token, to force the length")
    generate.add_argument("--chat", action="store_true", help="reply to each prompt, as a user's message")
    generate.add_argument("--system", metavar="TEXT", help="a system message before each; implies --chat")
    for command in (generate, rewrite):
        command.add_argument("--seed", type=int, help="the same seed gives the same texts")
    return whole


def _setting(assignment: str) -> tuple[str, Any]:
    """The name and the value in NAME=VALUE. The value is read as JSON if it can be, and is otherwise a string."""
    name, equals, value = assignment.partition("=")
    if not equals or name in ("key", "name"):
        raise ValueError(
            "--set takes a setting as NAME=VALUE; the key and the scheme have --key and --scheme"
        )
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def chosen_scheme(args: argparse.Namespace, key: str) -> Scheme:
    """The scheme that the options describe.

    Args:
        args: The parsed command line.
        key: The secret key.
    """
    if args.settings:
        if args.scheme or args.set or args.alpha is not None:
            raise ValueError(
                "--settings already says what --scheme, --set and --alpha would: use one or the other"
            )
        return load_scheme(args.settings, key, tokenizer=args.model)

    settings = dict(_setting(assignment) for assignment in args.set)
    if args.model is not None:
        settings["tokenizer"] = args.model
    if args.alpha is not None:
        settings["alpha"] = args.alpha
    usual_name = "waterfall" if args.command == "rewrite" else "guided"
    return scheme(args.scheme or usual_name, key, **settings)


def _number(message: str) -> int:
    """The value of --message, which is decimal, or hexadecimal after 0x."""
    base = 16 if message.lower().startswith("0x") else 10
    try:
        return int(message, base)
    except ValueError:
        raise ValueError(
            f"--message takes a number, not {message!r}: for a string use --message-text"
        ) from None


def message_keyword(args: argparse.Namespace, mark: Scheme) -> dict[str, Any]:
    """The keyword argument `message` for the scheme's methods, or no argument if no message was given.

    Args:
        args: The parsed command line.
        mark: The scheme. One that carries a message needs it to mark a text, and may have it to test a claim.
    """
    given = [message for message in (args.message, args.message_text) if message is not None]
    carries_message = hasattr(mark, "bits")
    needs_message = carries_message and args.command in ("generate", "rewrite")
    if given and not carries_message:
        raise ValueError(f"{mark.name} carries no message: use a scheme that does, such as --scheme trellis")
    if given and args.command == "locate":
        raise ValueError("locate reads each passage's own message: to test a claim, use detect")
    if len(given) > 1 or (needs_message and not given):
        raise ValueError(f"{mark.name} carries a message: give either --message or --message-text")

    if args.message is not None:
        return {"message": _number(args.message)}
    if args.message_text is not None:
        return {"message": args.message_text}
    return {}
