"""What generating, rewriting and detecting return. None of them holds a key.

A notebook draws each through its `_repr_html_`, where every value goes through `html` and so is escaped.
"""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self

from rapidfuzz.distance import Indel
from torch import Tensor

from wmlib._plumbing.markup import html
from wmlib.text.splitting import words

__all__ = ["Detection", "Generation", "Rewrite", "Steps", "kept"]

# The `problem` of a `Detection` that is `mixed`.
MIXED = (
    "this text holds more than one message, or was written with other bits: try locate for each passage's own"
)
_MESSAGE_FIELDS = ("best_guess", "confidence", "message", "mixed")
_REMARK_FIELDS = ("start", "end", "undone", "problem")


class Steps(NamedTuple):
    """What was on offer at each step of a text (T, ...), or of a batch (B, T, ...)."""

    candidates: Tensor  # (T, K) token ids, likeliest first
    p: Tensor  # (T, K) the model's distribution over them
    q: Tensor  # (T, K) the distribution that was sampled
    unmarked: Tensor  # (T,) the token that p would have given, with the same random numbers
    hidden: Tensor  # (T, D) the model's last hidden state


def kept(steps: Steps | None) -> Steps:
    """The steps, for a metric or a reward that cannot do without them.

    Args:
        steps: Those of a text or a writer. None raises an error that says how to keep them.
    """
    if steps is None:
        raise ValueError("this reads each step's distributions, which were not kept: pass keep_steps=True")
    return steps


@dataclass(frozen=True)
class Generation:
    """One continuation of a prompt, and what it cost to mark."""

    text: str  # the continuation alone, without its prompt
    kl: float  # nats spent: the sum over steps of KL(q || p)
    problem: str | None = None  # why the text does not carry its mark, if it does not
    prompt: str = field(default="", repr=False)  # what it continues
    tokens: list[int] = field(default_factory=list, repr=False)  # as sampled; a detector re-reads the text
    strengths: list[float] = field(default_factory=list, repr=False)  # at each token; 0 is unmarked
    steps: Steps | None = field(default=None, repr=False, compare=False)  # if `keep_steps` was set
    message: int | None = None  # what it was written to carry, if anything

    @property
    def density(self) -> float:
        """The share of tokens at which a mark was placed."""
        if not self.strengths:
            return 0.0
        marked = [strength for strength in self.strengths if strength > 0]
        return len(marked) / len(self.strengths)

    def _repr_html_(self) -> str:
        body = html(t'<span style="opacity:.55">{self.prompt}</span>{self.text}')
        caption = f"{len(self.tokens)} tokens, {self.kl:.1f} nats"
        return _captioned(body, caption, self.problem)


@dataclass(frozen=True)
class Rewrite:
    """One existing text, reworded to carry a mark. It draws itself with its changes highlighted."""

    text: str  # as reworded
    passages: int  # how many sentences it has, roughly: see `wmlib.text.splitting.passages`
    unchanged: int  # passages left as they were: they needed no change, or could not be changed faithfully
    problem: str | None = None  # why the text does not carry its mark, if it does not
    message: int | None = None  # what it was reworded to carry, if anything
    original: str = field(default="", repr=False)  # the text as it was given
    # The similarity of each changed passage to its original.
    similarities: list[float] = field(default_factory=list, repr=False)

    def _repr_html_(self) -> str:
        body = _highlighted_changes(self.original, self.text)
        caption = f"{self.passages - self.unchanged} of {self.passages} passages changed"
        return _captioned(body, caption, self.problem)


@dataclass(frozen=True, repr=False)
class Detection:
    """The verdict on one text."""

    p_value: float  # the chance of a score this high in a text written without the key
    detected: bool  # whether the p-value is low enough to flag the text, at the scheme's `alpha`
    n_scored: int  # tokens that counted: repeats and the first few do not
    score: float  # the test statistic: for most schemes, standard deviations above chance
    _: KW_ONLY
    start: int | None = None  # set if the verdict rests on one passage, which is `text[start:end]`
    end: int | None = None  # set along with `start`
    undone: str | None = None  # set if it rests on the text as it was before this reformatting

    # The next four are for schemes that carry a message.
    best_guess: int | None = None  # the decoder's choice, which it makes even for unmarked text
    # The chance that the best guess is right, if the text holds one message of this size.
    confidence: float | None = None
    message: int | None = None  # the best guess, but only if it can be trusted
    mixed: bool = False  # whether the text holds more than one message

    problem: str | None = None  # why it is not detected or not trusted, if more than a faint mark is to blame

    def paying(self, cost: float, alpha: float) -> Self:
        """The same verdict as one of several tries, any of which could have raised a false alarm.

            p = min(1, cost * p_value), which is Bonferroni's correction

        Args:
            cost: The number of tries or, if they share `alpha` unequally, 1 over this one's share.
            alpha: The false-positive rate of all the tries together.
        """
        p_value = min(self.p_value * cost, 1.0)
        detected = self.detected and p_value <= alpha
        message = self.message if detected else None
        return replace(self, p_value=p_value, detected=detected, message=message)

    def as_dict(self) -> dict[str, Any]:
        """The fields, less those about a message if the scheme carries none, and the remarks that are not set."""
        fields = dict(vars(self))
        if self.best_guess is None:
            for name in _MESSAGE_FIELDS:
                del fields[name]
        for name in _REMARK_FIELDS:
            if fields[name] is None:
                del fields[name]
        return fields

    def as_bytes(self, length: int = 0) -> bytes | None:
        """The message as bytes, most significant first, or None if there is none to trust.

        Args:
            length: The fewest bytes to return. Give it if the message may start with zero bytes.
        """
        if self.message is None:
            return None
        needed = math.ceil(self.message.bit_length() / 8)
        return self.message.to_bytes(max(length, needed))

    def as_text(self) -> str | None:
        """The message as the string that was sent, or None if there is none to trust."""
        data = self.as_bytes()
        if data is None:
            return None
        return data.decode(errors="replace")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.as_dict().items())
        return f"{type(self).__name__}({fields})"

    def _repr_html_(self) -> str:
        return html(t"<b>{self._verdict()}</b>: p = {self.p_value:.2g}, {self._grounds()}")

    def _verdict(self) -> str:
        """What was found, in words."""
        if not self.detected:
            return "no watermark found"
        if self.best_guess is None:
            return "watermark detected"
        if self.message is None:
            return "watermark detected, but its message is unreadable"
        return f"watermark detected, message {self.message:#x}"

    def _grounds(self) -> str:
        """What the verdict rests on, in words."""
        grounds = self.problem or f"from {self.n_scored} scored tokens"
        if self.detected and self.start is not None:
            grounds += f", in characters {self.start:,} to {self.end:,}"
        if self.detected and self.undone:
            grounds += f", after undoing its {self.undone}"
        return grounds


def _captioned(body_html: str, caption: str, problem: str | None) -> str:
    """HTML for a text that is already escaped, with a caption and any problem in small print under it."""
    small_print = html(t"{caption}")
    if problem:
        small_print += html(t"<br><b>{problem}</b>")
    # Without these classes, a notebook sets whatever lies between two dollar signs as a formula.
    block = f'<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">{body_html}</div>'
    return f"{block}<small>{small_print}</small>"


def _highlighted_changes(original: str, rewritten: str) -> str:
    """HTML for a rewritten text, with the words that it lost struck out and those that it gained highlighted."""
    before = words(original)
    after = words(rewritten)
    pieces = []
    for change in Indel.opcodes(before, after):
        old = "".join(before[change.src_start : change.src_end])
        new = "".join(after[change.dest_start : change.dest_end])
        if change.tag == "delete":
            pieces.append(html(t'<del style="opacity:.55">{old}</del>'))
        elif change.tag == "insert":
            pieces.append(html(t'<ins style="background:#f0a03055;text-decoration:none">{new}</ins>'))
        else:
            pieces.append(html(t"{old}"))
    return "".join(pieces)
