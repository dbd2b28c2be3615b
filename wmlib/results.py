"""What generating and detecting return. Neither holds a key."""

from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

from torch import Tensor


class Steps(NamedTuple):
    """What was on offer at each step of a text (T, ...), or of a batch (B, T, ...)."""

    candidates: Tensor  # (T, K) token ids, likeliest first
    p: Tensor  # (T, K) the model's distribution over them
    q: Tensor  # (T, K) the distribution that was sampled
    unmarked: Tensor  # (T,) the token that p would have given, with the same random numbers
    hidden: Tensor  # (T, D) the model's last hidden state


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

    @property
    def density(self) -> float:
        """The share of tokens at which a mark was placed."""
        return sum(strength > 0 for strength in self.strengths) / max(len(self.strengths), 1)

    def _repr_html_(self) -> str:
        problem = f"<br><b>{escape(self.problem)}</b>" if self.problem else ""
        return (
            f'<div style="white-space:pre-wrap"><span style="opacity:.55">{escape(self.prompt)}</span>'
            f"{escape(self.text)}</div><small>{len(self.tokens)} tokens, {self.kl:.1f} nats{problem}</small>"
        )


@dataclass(frozen=True)
class Detection:
    """The verdict on one text."""

    p_value: float  # the chance of a score this high in a text written without the key
    detected: bool
    n_scored: int  # tokens that counted: repeats and the first few do not
    score: float  # the test statistic: for most schemes, standard deviations above chance

    def _repr_html_(self) -> str:
        verdict = "watermark detected" if self.detected else "no watermark found"
        return f"<b>{verdict}</b>: p = {self.p_value:.2g}, from {self.n_scored} scored tokens"
