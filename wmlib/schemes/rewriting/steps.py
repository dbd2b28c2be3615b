"""The steps of marking a text that exists, which are the same for every scheme that rewrites.

`reword_faithfully` cuts each text into passages, lets a scheme reword them, and keeps those that are faithful.
`read_mark_back` or `read_message_back` then puts the result to the scheme's detector, and hands back the original
if the mark is not there.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from wmlib._plumbing.checks import check_length
from wmlib.models.causal import LanguageModel
from wmlib.results import Detection, Generation, Rewrite
from wmlib.sampling import generate
from wmlib.schemes.base import NoMarkWarning, Scheme
from wmlib.schemes.multibit.base import Messenger
from wmlib.schemes.rewriting.rules import Rules
from wmlib.schemes.rewriting.verbatim import Spans, keeps
from wmlib.writer import seed_or_fresh, seeded

MAX_CHARACTERS = 1_000_000  # in one text to rewrite
BOM = "\ufeff"  # the byte-order mark, which some editors put at the start of a file


class Document(NamedTuple):
    """One text to mark."""

    passages: list[str]  # each with the white space before it
    message: int  # 0 for a scheme that carries none
    verbatim: list[Spans]  # what each passage must keep: quotations, code and the like


type Reword = Callable[[list[Document]], list[list[str]]]


def reword_faithfully(
    reword: Reword, rules: Rules, texts: list[str], messages: Sequence[int | None], seed: int | None
) -> list[Rewrite]:
    """Each text, with those of its reworded passages that are faithful.

    Args:
        reword: A scheme's method of that name.
        rules: How to cut the texts, and which changes to allow.
        texts: The originals.
        messages: The message for each, or None for each if the scheme carries none.
        seed: Fixes the random numbers that `reword` draws from torch. None takes a fresh one.
    """
    check_length(texts, MAX_CHARACTERS)
    seed = seed_or_fresh(seed)
    documents = []
    for text, message in zip(texts, messages, strict=True):
        passages = rules.passages(text.removeprefix(BOM))
        documents.append(Document(passages, message or 0, rules.verbatim(passages)))

    with seeded(seed):
        drafts = reword(documents)
    return [
        replace(_assemble(rules, text, document, draft), message=message)
        for text, document, draft, message in zip(texts, documents, drafts, messages, strict=True)
    ]


def _assemble(rules: Rules, original: str, document: Document, draft: list[str]) -> Rewrite:
    """The original, with those of the draft's passages that are faithful."""
    old = document.passages
    proposed = {}  # by the passage's number
    for number, (passage, wording) in enumerate(zip(old, draft, strict=True)):
        spaced = passage.replace(passage.strip(), wording.strip())  # in the original's white space
        if spaced != passage and keeps(passage, document.verbatim[number], spaced):
            proposed[number] = spaced

    # A scheme may have made this check already, in its search. Making it here holds every scheme to it.
    judged = rules.faithfulness([old[number] for number in proposed], list(proposed.values()))
    new = list(old)
    similarities = []
    for number, similarity in zip(proposed, judged, strict=True):
        if similarity:
            new[number] = proposed[number]
            similarities.append(similarity)

    text = original.replace("".join(old), "".join(new), 1)  # keeps a BOM, and white space at the end
    unchanged = len(old) - len(similarities)
    return Rewrite(text, len(old), unchanged, original=original, similarities=similarities)


def read_mark_back(mark: Scheme, draft: Rewrite) -> Rewrite:
    """A draft if its mark is detected, and otherwise its original, with a `problem` that says why.

    Args:
        mark: The scheme that wrote it.
        draft: One result of `reword_faithfully`.
    """
    (hit,) = mark.detect(draft.text)
    return draft if hit.detected else _undone(draft, _why_undetected(hit))


def read_message_back(mark: Messenger, draft: Rewrite) -> Rewrite:
    """`read_mark_back` for a draft with a message, which is put to the detector in three ways.

    It must verify its message, and must not verify one that is a bit away, or it is undone. It should also give
    up its message to a reader who has none to test. That takes more text, so a failure is only noted.

    Args:
        mark: The scheme that wrote it.
        draft: One result of `reword_faithfully`.
    """
    if draft.message is None:
        return read_mark_back(mark, draft)

    (claimed,) = mark.detect(draft.text, message=draft.message)
    if not claimed.detected:
        return _undone(draft, _why_undetected(claimed))

    # A mark that would confirm someone else's message too is worse than none.
    near_misses = [draft.message ^ (1 << bit) for bit in range(mark.bits)]
    if any(hit.detected for hit in mark.detect([draft.text] * mark.bits, message=near_misses)):
        cause = "too few of its words could be changed faithfully to fix every bit of the message"
        return _undone(draft, cause)

    (blind,) = mark.detect(draft.text)
    if blind.message != draft.message:
        problem = "detect(message=...) verifies this text's message, but reading it blind needs more text"
        return replace(draft, problem=problem)
    return draft


def _why_undetected(hit: Detection) -> str:
    """The detector's own reason, or else that the mark is too faint."""
    return hit.problem or f"too few of its words could be changed faithfully (p = {hit.p_value:.2g})"


def _undone(draft: Rewrite, cause: str) -> Rewrite:
    """The draft's original, with the `cause` in its `problem`."""
    problem = f"this text is unchanged, and does not carry its mark: {cause}"
    return replace(draft, text=draft.original, unchanged=draft.passages, similarities=[], problem=problem)


def warn_if_none_marked(results: list[Rewrite]) -> None:
    """Raise a `NoMarkWarning` at the caller of `rewrite`, if every text came back unchanged and unmarked.

    Args:
        results: All that one call to `rewrite` returns.
    """
    if results and all(one.problem and one.text == one.original for one in results):
        first = results[0].problem
        warnings.warn(f"no text came out marked. The first: {first}", NoMarkWarning, stacklevel=3)


def generate_and_rewrite(
    rewrite: Callable[[list[str]], list[Rewrite]],
    lm: LanguageModel,
    prompts: list[str],
    seed: int | None,
    sampling: dict[str, Any],
) -> list[Generation]:
    """Continue each prompt unmarked, and then mark the continuations. Their `kl` is unknown: NaN.

    Args:
        rewrite: Marks a list of texts.
        lm: The model that continues the prompts.
        prompts: The texts to continue.
        seed: Fixes the model's sampling. None takes a fresh one.
        sampling: Fields of `Sampling`, by name.
    """
    unmarked = [one.text for one in generate(lm, prompts, seed=seed, **sampling)]
    generations = []
    for prompt, marked in zip(prompts, rewrite(unmarked)):
        (tokens,) = lm.tokenizer.encode([marked.text])
        generations.append(
            Generation(marked.text, math.nan, marked.problem, prompt, tokens, message=marked.message)
        )
    return generations
