"""What each command makes of its texts: a row for each, given as soon as it is ready."""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from wmlib.cli.options import message_keyword
from wmlib.cli.secret import required_key, typed_key
from wmlib.models.tokenizer import GPT2
lazy from wmlib.models.causal import load_model
lazy from wmlib.results import Detection
lazy from wmlib.sampling import Sampling, as_prompts, encode_prompts
lazy from wmlib.schemes.base import Scheme, quietly
lazy from wmlib.schemes.reading import LEAST_SPARE

type Row = dict[str, Any]  # one line of output
PATIENCE = 0.25  # seconds for which finished verdicts may wait for others, since a batch is quicker


def _verdict(hit: Detection) -> Row:
    """A detection as a row. Messages are in hexadecimal, because many JSON readers round large numbers."""
    row = hit.as_dict()
    if hit.best_guess is not None:
        row["best_guess"] = hex(hit.best_guess)
        row["message"] = None if hit.message is None else hex(hit.message)
        row["message_text"] = hit.as_text()
    if "passages" in row:
        row["passages"] = [_verdict(passage) for passage in row["passages"]]
        for passage_row in row["passages"]:
            passage_row.pop("passages", None)  # a passage has none of its own
    return row


def _growing_batches(texts: list[str]) -> Iterator[list[str]]:
    """Runs of texts, which hold more characters for as long as the work on each is quick."""
    start = 0
    room = 0  # characters; a batch takes one text even if that does not fit
    while start < len(texts):
        end = start + 1
        size = len(texts[start])
        while end < len(texts) and size + len(texts[end]) <= room:
            size += len(texts[end])
            end += 1

        began = time.monotonic()
        yield texts[start:end]  # the caller works on the batch before it asks for the next
        was_quick = time.monotonic() - began < PATIENCE
        room = 2 * size if was_quick else size // 2
        start = end


def _read(args: argparse.Namespace, mark: Scheme, texts: list[str]) -> Iterator[Row]:
    """The commands `detect` and `locate`."""
    claim = message_keyword(args, mark)
    key_had_line_end = typed_key(args) != required_key(args)

    def read(reader: Scheme, batch: list[str]) -> list[Any]:
        return reader.locate(batch) if args.command == "locate" else reader.detect(batch, **claim)

    for batch in _growing_batches(texts):
        for text, hit in zip(batch, read(mark, batch)):
            if key_had_line_end and not hit.detected:
                # A stored text may have been marked with the line end as part of its key. That is a second
                # chance of a false alarm, so it gets only the small share of alpha that is kept spare.
                (second_try,) = read(mark.with_key(typed_key(args)), [text])
                second_try = second_try.paying(1 / LEAST_SPARE, mark.alpha)
                if second_try.detected:
                    hit = second_try
            yield _verdict(hit)


def _batch_seed(seed: int | None, start: int) -> int | None:
    """The seed for the batch that begins at text number `start`, so that each has its own random numbers."""
    return None if seed is None else seed ^ (start << 32)


def _rewrite(args: argparse.Namespace, mark: Any, texts: list[str]) -> Iterator[Row]:
    """The command `rewrite`."""
    if not hasattr(mark, "rewrite"):
        raise ValueError(f"{mark.name} marks text only as a model writes it: use --scheme waterfall")
    message = message_keyword(args, mark)
    for number, text in enumerate(texts):
        (rewrite,) = mark.rewrite(text, seed=_batch_seed(args.seed, number), **message)
        yield {
            "text": rewrite.text,
            "passages": rewrite.passages,
            "unchanged": rewrite.unchanged,
            "problem": rewrite.problem,
        }


def _generate(args: argparse.Namespace, mark: Scheme, prompts: list[str]) -> Iterator[Row]:
    """The command `generate`."""
    message = message_keyword(args, mark)
    # A scheme that rewrites marks the finished text, so any model may write it, and its cost in nats is unknown.
    rewrites = hasattr(mark, "rewrite")
    model_name = (args.model or GPT2) if rewrites else mark.tokenizer.name
    lm = load_model(model_name)
    given = prompts
    if args.chat or args.system is not None:
        opening = [] if args.system is None else [{"role": "system", "content": args.system}]
        prompts = as_prompts(lm, [[*opening, {"role": "user", "content": prompt}] for prompt in given])
    encode_prompts(lm, prompts, args.new_tokens)  # refuses a long prompt before any work

    for start in range(0, len(prompts), Sampling.batch_size):
        generations = mark.generate(
            lm,
            prompts[start : start + Sampling.batch_size],
            seed=_batch_seed(args.seed, start),
            new_tokens=args.new_tokens,
            temperature=args.temperature,
            top_k=args.top_k,
            top_p=args.top_p,
            stop_at_eos=not args.no_stop,
            **message,
        )
        for prompt, generation in zip(given[start:], generations):
            yield {
                "prompt": prompt,
                "text": generation.text,
                "kl": None if rewrites else round(generation.kl, 3),
                "problem": generation.problem,
            }


def _mark(args: argparse.Namespace, mark: Scheme, texts: list[str]) -> Iterator[Row]:
    """Generate or rewrite. Each row names its own problem, so there is one warning, and only if all have one."""
    command = _generate if args.command == "generate" else _rewrite
    problems = []
    with quietly():
        for row in command(args, mark, texts):
            problems.append(row["problem"])
            yield row
    if all(problems):
        warnings.warn(f"no text came out marked. The first: {problems[0]}", stacklevel=1)


COMMANDS: dict[str, Callable[[argparse.Namespace, Scheme, list[str]], Iterator[Row]]] = {
    "generate": _mark,
    "rewrite": _mark,
    "detect": _read,
    "locate": _read,
}
