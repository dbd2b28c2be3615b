"""What generating, rewriting and detecting return. None of them holds a key."""

from dataclasses import KW_ONLY, dataclass, field, replace
from html import escape
from typing import Any, NamedTuple, Self

from rapidfuzz.distance import Indel
from torch import Tensor

from wmlib.text.splitting import words

MIXED = (
    "this text holds more than one message, or was written with other bits: try locate for each passage's own"
)
_PLAIN = (
    '<div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">'  # two prices are no formula
)
_CHANGES = {
    "equal": "{}",
    "delete": '<del style="opacity:.55">{}</del>',
    "insert": '<ins style="background:#f0a03055;text-decoration:none">{}</ins>',
}


class Steps(NamedTuple):
    """What was on offer at each step of a text (T, ...), or of a batch (B, T, ...)."""

    candidates: Tensor  # (T, K) token ids, likeliest first
    p: Tensor  # (T, K) the model's distribution over them
    q: Tensor  # (T, K) the distribution that was sampled
    unmarked: Tensor  # (T,) the token that p would have given, with the same random numbers
    hidden: Tensor  # (T, D) the model's last hidden state


def kept(steps: Steps | None) -> Steps:
    """The steps, for a metric or a reward that cannot do without them."""
    if steps is None:
        raise ValueError("this reads each step's distributions, which were not kept: pass keep_steps=True")
    return steps


@dataclass(frozen=True)
class Generation:
    """One continuation."""

    text: str  # the continuation alone, without its prompt
    kl: float  # nats spent: the sum over steps of KL(q || p)
    problem: str | None = None  # why the text does not carry its mark, if it does not
    prompt: str = field(default="", repr=False)
    tokens: list[int] = field(default_factory=list, repr=False)  # as sampled; a detector re-reads the text
    strengths: list[float] = field(default_factory=list, repr=False)  # at each token; 0 is unmarked
    steps: Steps | None = field(default=None, repr=False, compare=False)  # kept on request
    message: int | None = None  # that it was written to carry

    @property
    def density(self) -> float:
        """The share of tokens at which a mark was placed."""
        return sum(strength > 0 for strength in self.strengths) / max(len(self.strengths), 1)

    def _repr_html_(self) -> str:
        problem = f"<br><b>{escape(self.problem)}</b>" if self.problem else ""
        return (
            f'{_PLAIN}<span style="opacity:.55">{escape(self.prompt)}</span>'
            f"{escape(self.text)}</div><small>{len(self.tokens)} tokens, {self.kl:.1f} nats{problem}</small>"
        )


@dataclass(frozen=True)
class Rewrite:
    """One existing text, reworded to carry a mark. It draws itself with its changes highlighted."""

    text: str
    passages: int  # sentences, roughly: see `wmlib.text.splitting.passages`
    unchanged: int  # passages left as they were: they needed no change, or could not be changed faithfully
    problem: str | None = None  # why the text does not carry its mark, if it does not
    message: int | None = None
    original: str = field(default="", repr=False)
    # The similarity of each changed passage to its original.
    similarities: list[float] = field(default_factory=list, repr=False)

    def _repr_html_(self) -> str:
        before, after, shown = words(self.original), words(self.text), []
        for change in Indel.opcodes(before, after):
            source = before[change.src_start : change.src_end] or after[change.dest_start : change.dest_end]
            shown.append(_CHANGES[change.tag].format(escape("".join(source))))
        problem = f"<br><b>{escape(self.problem)}</b>" if self.problem else ""
        changed = f"{self.passages - self.unchanged} of {self.passages} passages changed"
        return f"{_PLAIN}{''.join(shown)}</div><small>{changed}{problem}</small>"


@dataclass(frozen=True, repr=False)
class Detection:
    """The verdict on one text."""

    p_value: float  # the chance of a score this high in a text written without the key
    detected: bool
    n_scored: int  # tokens that counted: repeats and the first few do not
    score: float  # the test statistic: for most schemes, standard deviations above chance
    _: KW_ONLY
    start: int | None = None  # set if the verdict rests on one passage, which is `text[start:end]`
    end: int | None = None
    undone: str | None = None  # set if it rests on the text as it was before this reformatting
    # The rest are for schemes that carry a message.
    best_guess: int | None = None  # the decoder's choice, which it makes even for unmarked text
    confidence: float | None = (
        None  # that the best guess is right, if the text holds one message of this size
    )
    message: int | None = None  # the best guess, but only if it can be trusted
    mixed: bool = False  # whether the text holds more than one message
    problem: str | None = None  # why it is not detected or not trusted, if more than a faint mark is to blame

    def paying(self, cost: float, alpha: float) -> Self:
        """The same verdict as one of `cost` tries, any of which could have raised a false alarm."""
        p_value = min(self.p_value * cost, 1.0)
        detected = self.detected and p_value <= alpha
        return replace(self, p_value=p_value, detected=detected, message=self.message if detected else None)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.as_dict().items())
        return f"{type(self).__name__}({fields})"

    def as_dict(self) -> dict[str, Any]:
        """The fields, less those about a message if the scheme carries none, and the remarks that are not set."""
        unused = ["best_guess", "confidence", "message", "mixed"] * (self.best_guess is None)
        unused += [name for name in ("start", "end", "undone", "problem") if vars(self)[name] is None]
        return {name: value for name, value in vars(self).items() if name not in unused}

    def as_bytes(self, length: int = 0) -> bytes | None:
        """The message as bytes. Give its `length` if it may start with zero bytes."""
        if self.message is None:
            return None
        return self.message.to_bytes(max(length, (self.message.bit_length() + 7) // 8))

    def as_text(self) -> str | None:
        """The message as the string that was sent."""
        return None if (data := self.as_bytes()) is None else data.decode(errors="replace")

    def _repr_html_(self) -> str:
        verdict = "watermark detected" if self.detected else "no watermark found"
        if self.detected and self.best_guess is not None:
            verdict += (
                ", but its message is unreadable" if self.message is None else f", message {self.message:#x}"
            )
        evidence = escape(self.problem or f"from {self.n_scored} scored tokens")
        if self.detected and self.start is not None:
            evidence += f", in characters {self.start:,} to {self.end:,}"
        if self.detected and self.undone:
            evidence += f", after undoing its {self.undone}"
        return f"<b>{verdict}</b>: p = {self.p_value:.2g}, {evidence}"
