"""What each command makes of its texts: a row for each, given as soon as it is ready."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import wmlib
from wmlib.cli import options
from wmlib.models.tokenizer import GPT2
lazy from wmlib.sampling import Sampling, encode_prompts
lazy from wmlib.schemes.base import quietly
lazy from wmlib.schemes.reading import LEAST_SPARE

type Row = dict[str, Any]
PATIENCE = 0.25  # seconds for which finished verdicts may wait for others, since a batch is quicker


def _verdict(hit: wmlib.Detection) -> Row:
    """Messages are written in hexadecimal, because many JSON readers round large numbers."""
    row = hit.as_dict()
    if hit.best_guess is not None:
        row |= {name: hex(row[name]) for name in ("best_guess", "message") if row[name] is not None}
        row["message_text"] = hit.as_text()
    if "passages" in row:
        row["passages"] = [
            {n: v for n, v in _verdict(one).items() if n != "passages"} for one in row["passages"]
        ]
    return row


def _growing_batches(texts: list[str]) -> Iterator[list[str]]:
    """Runs of texts, which hold more characters for as long as the work on each is quick."""
    start, room = 0, 0
    while start < len(texts):
        end, size = start + 1, len(texts[start])
        while end < len(texts) and size + len(texts[end]) <= room:
            end, size = end + 1, size + len(texts[end])
        began = time.monotonic()
        yield texts[start:end]
        start, room = end, 2 * size if time.monotonic() - began < PATIENCE else size // 2


def _read(args: argparse.Namespace, mark: wmlib.Scheme, texts: list[str]) -> Iterator[Row]:
    claim = options.message(args, mark)

    def read(reader: wmlib.Scheme, some: list[str]) -> list[Any]:
        return reader.locate(some) if args.command == "locate" else reader.detect(some, **claim)

    for batch in _growing_batches(texts):
        for text, hit in zip(batch, read(mark, batch)):
            if args.key_as_typed and not hit.detected:  # a stored text may have been marked with the line end
                (other,) = read(mark.with_key(args.key_as_typed), [text])
                hit = paid if (paid := other.paying(1 / LEAST_SPARE, mark.alpha)).detected else hit
            yield _verdict(hit)


def _seed(args: argparse.Namespace, start: int) -> int | None:
    """Each batch has its own random numbers."""
    return None if args.seed is None else args.seed ^ start << 32


def _warning_once(rows: Iterator[Row]) -> Iterator[Row]:
    """The rows, with one warning at the end if not one text came out marked."""
    problems = []
    with quietly():
        for row in rows:
            problems.append(row["problem"])
            yield row
    if all(problems):
        warnings.warn(f"no text came out marked. The first: {problems[0]}", stacklevel=1)


def _rewrite(args: argparse.Namespace, mark: Any, texts: list[str]) -> Iterator[Row]:
    if not hasattr(mark, "rewrite"):
        raise ValueError(f"{mark.name} marks text only as a model writes it: use --scheme waterfall")
    message = options.message(args, mark)
    for number, text in enumerate(texts):
        (one,) = mark.rewrite(text, seed=_seed(args, number), **message)
        yield {name: vars(one)[name] for name in ("text", "passages", "unchanged", "problem")}


def _generate(args: argparse.Namespace, mark: wmlib.Scheme, prompts: list[str]) -> Iterator[Row]:
    settings = {name: vars(args)[name] for name in ("new_tokens", "temperature", "top_k")}
    settings |= options.message(args, mark)
    rewrites = hasattr(mark, "rewrite")  # then any model may write, and the cost is unknown
    lm = wmlib.load_model((args.model or GPT2) if rewrites else mark.tokenizer.name)
    encode_prompts(lm, prompts, args.new_tokens)  # refuses a long prompt before any work
    for start in range(0, len(prompts), Sampling.batch_size):
        batch = prompts[start : start + Sampling.batch_size]
        for one in mark.generate(lm, batch, seed=_seed(args, start), **settings):
            kl = None if rewrites else round(one.kl, 3)
            yield {"prompt": one.prompt, "text": one.text, "kl": kl, "problem": one.problem}


COMMANDS: dict[str, Callable[[argparse.Namespace, Any, list[str]], Iterator[Row]]] = {
    "detect": _read,
    "locate": _read,
    "rewrite": lambda *given: _warning_once(_rewrite(*given)),
    "generate": lambda *given: _warning_once(_generate(*given)),
}
