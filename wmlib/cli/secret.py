"""Where the command gets its key, and how it keeps the key out of error messages, which end up in logs."""

import argparse
import os
import re
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

KEY_VARIABLE = "WMLIB_KEY"
SHORTEST_HIDDEN = 4  # characters: to blank out a shorter key would garble a message's own words


def typed_key(args: argparse.Namespace) -> str:
    """The key exactly as it was given, in `--key` or else in the environment, or "" if there is none.

    Args:
        args: The parsed command line.
    """
    return args.key or os.environ.get(KEY_VARIABLE, "")


def required_key(args: argparse.Namespace) -> str:
    """The key to use, without the line end that a file saved on Windows leaves on a variable.

    Args:
        args: The parsed command line.
    """
    key = typed_key(args).rstrip("\r\n")
    if not key:
        raise ValueError(f"no key: set the environment variable {KEY_VARIABLE}, or pass --key")
    return key


def hide_key(message: str, key: str) -> str:
    """A message with the key blanked out, in case it was given in some other option's place too.

    Args:
        message: An error message.
        key: The key. It is hidden where it stands as a whole word, if it has `SHORTEST_HIDDEN` characters.

    >>> hide_key("unknown scheme 'green': try greenlist", "green")
    "unknown scheme '<key>': try greenlist"
    """
    key = key.strip()
    if len(key) < SHORTEST_HIDDEN:
        return message
    return re.sub(rf"(?<![\w-]){re.escape(key)}(?![\w-])", "<key>", message)


def check_quoting(args: argparse.Namespace, argv: list[str]) -> None:
    """Refuse what looks like a key with a space and no quotes, before its second word is named as a missing file.

    Args:
        args: The parsed command line.
        argv: The words that it was parsed from.
    """
    for before, word in pairwise(argv):
        follows_key = before in (args.key, f"--key={args.key}")
        taken_for_file = word in args.files and word != "-"
        if follows_key and taken_for_file and not Path(word).exists():
            raise ValueError(
                "the word after the key names no such file: if it is part of the key, quote the whole"
            )


class DiscreetParser(argparse.ArgumentParser):
    """A parser whose errors name only options, since a word that is out of place may be the key."""

    def error(self, message: str) -> NoReturn:
        """Print the usage and the message, without the values that it quotes, and exit.

        Args:
            message: The message as argparse words it.
        """
        if message.startswith("unrecognized arguments"):
            options = re.findall(r"(?<= )--?[a-z][\w-]*", message)
            advice = " ".join(options) or "put the files together, and quote any spaces"
            message = f"unrecognized arguments: {advice}"
        # "invalid int value: 'x'" becomes "invalid int value". A list of the valid choices stays.
        message = re.sub(r"(invalid choice|invalid \w+ value): .*?(?= \(choose from|$)", r"\1", message)
        super().error(message)
