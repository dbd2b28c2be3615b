"""What every scheme shares: its key, generating, detecting from strings, and saving its settings."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, chain, groupby
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from wmlib._plumbing.checks import as_strings, check_length, check_number
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import stamp, write_whole
from wmlib.keys import Key
from wmlib.models.causal import LanguageModel
from wmlib.models.tokenizer import GPT2, load_tokenizer
from wmlib.results import Detection, Generation
from wmlib.sampling import Sampling, generate
from wmlib.schemes.reading import Finding, Reading, located, verdict
from wmlib.schemes.search import Span
from wmlib.schemes.settings import Arguments, beside
from wmlib.stats import calibrated_threshold
from wmlib.text.canonical import canonical
from wmlib.writer import Writer

MAX_CHARACTERS = 8_000_000  # in one text to detect: well over a million tokens of English
CHUNK_CHARACTERS = 200_000  # tokenised and tested at a time


class NoMarkWarning(UserWarning):
    """Not one text of a call to `generate` carries its mark."""


def quietly() -> warnings.catch_warnings:
    """Silences `NoMarkWarning`, for code that reports each text's verdict itself."""
    return warnings.catch_warnings(action="ignore", category=NoMarkWarning)


class Scheme(ABC):
    """Subclass this, with `embed` and `test`, and it works wherever a built-in scheme does."""

    needs = "the tokenizer"  # what the detector needs besides the key
    passage_tokens = (
        128  # about the fewest that carry a mark: a text over twice as long is searched for passages
    )

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        made = super().__new__(cls)
        made._arguments = Arguments(positional, named)  # so that any subclass can be saved
        return made

    def __init__(
        self, key: str | bytes | int | Key | None, *, tokenizer: Any = GPT2, alpha: float = 0.001
    ) -> None:
        check_number("alpha", alpha, 0, 1, ends=False)
        self.key, self.alpha, self.tokenizer = Key(key), alpha, load_tokenizer(tokenizer)
        self.name, self.settings = type(self).__name__, dict[str, Any]()  # `wmlib.scheme` fills these in
        self._arguments: Arguments = self._arguments.without(key)

    def __repr__(self) -> str:
        settings = "".join(f"{name}={value!r}, " for name, value in self.settings.items())
        return f"{self.name}({settings}alpha={self.alpha})"

    def with_key(self, key: str | bytes | int | Key) -> Self:
        """The same scheme under another key."""
        other = copy.copy(self)
        other.key = Key(key)
        return other

    @abstractmethod
    def embed(self, writer: Writer) -> None:
        """Run the writer to its end, handing it a marked distribution at each step."""

    @abstractmethod
    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        """For one text's token ids (T,): a valid p-value, the number of tokens scored, and a statistic."""

    def test_many(self, texts: list[Tensor]) -> Iterable[tuple[float, int, float]]:
        """`test` for each text. Override it if several can be done more quickly together."""
        return map(self.test, texts)

    def generate(
        self, lm: LanguageModel, prompts: str | Iterable[str], *, seed: int | None = None, **sampling: Any
    ) -> list[Generation]:
        """Continue each prompt with marked text. For other keywords, such as `new_tokens`, see `Sampling`.

        Each text is then put to the detector, and one that fails says why in its `problem`.
        """
        if "message" in sampling:
            raise ValueError(f"{self.name} carries no message: use a scheme that does, such as 'trellis'")
        settings = Sampling.of(lm, sampling)
        if lm.tokenizer.fingerprint != self.tokenizer.fingerprint:
            raise ValueError(
                f"this scheme reads text with the tokenizer of {self.tokenizer.name}, which is not that of "
                f"{lm.name}: make the scheme with tokenizer={lm.name!r}, for marking and for detecting"
            )
        texts = generate(lm, prompts, seed=seed, embed=self.embed, **sampling)
        hits = self.read_back([text.text for text in texts])
        texts = [
            t if hit.detected else replace(t, problem=_why(t, hit, settings)) for t, hit in zip(texts, hits)
        ]
        if texts and all(text.problem for text in texts):
            warnings.warn(
                f"no text came out marked. The first: {texts[0].problem}", NoMarkWarning, stacklevel=2
            )
        return texts

    def read_back(self, texts: list[str]) -> list[Detection]:
        """The verdicts on texts just written: `detected` if each carries all that it should."""
        return self.detect(texts)

    def encode(self, texts: list[str]) -> list[Tensor]:
        """Token ids as the detector sees them."""
        check_length(texts, MAX_CHARACTERS)
        encoded = self.tokenizer.encode([*map(canonical, texts)])
        return [torch.from_numpy(np.array(ids, np.int64)) for ids in encoded]

    def readings(self, texts: list[Tensor]) -> list[Reading]:
        """What the detector makes of each text's token ids as a whole."""
        hits = self._hits(self.test_many(texts))
        return [
            Reading(self, tokens, Finding(hit.p_value, hit), hit.detected) for tokens, hit in zip(texts, hits)
        ]

    def _hits(self, tested: Iterable[tuple[float, int, float]]) -> list[Detection]:
        return [Detection(float(p), bool(p <= self.alpha), int(n), float(score)) for p, n, score in tested]

    def _keeps_test_of(self, base: type) -> bool:
        """Whether this scheme tests as `base` does. No short cut may skip a subclass's own test."""
        methods = {name: getattr(getattr(self, name), "__func__", None) for name in ("test", "test_many")}
        return all(method is getattr(base, name) for name, method in methods.items())

    def detect(
        self, texts: str | Iterable[str], *, threshold: float | None = None, search: bool = True
    ) -> list[Detection]:
        """Test each text, which should come without its prompt. It is detected when its p-value is at most `alpha`.

        A long text is searched for a marked passage too, and a reformatted one is also read as it likely was. The
        p-value pays for that. `search=False`, or a `threshold` from `calibrate`, tests only the whole text.
        """
        texts, mark = as_strings("texts", texts), self
        if threshold is not None:
            check_number("threshold", threshold, 0, 1)
            mark, search = copy.copy(self), False
            mark.alpha = threshold
        return mark._each(verdict if search else lambda _, reading: reading.whole.hit, texts)

    def locate(self, texts: str | Iterable[str]) -> list[Span]:
        """Search each text for marked passages. With all of `alpha`, it finds fainter ones than `detect` does."""
        return self._each(located, as_strings("texts", texts))

    def _each[Result](self, conclude: Callable[[str, Reading], Result], texts: list[str]) -> list[Result]:
        """What `conclude` makes of each text and its reading. A few are read at a time, so memory stays bounded."""
        check_length(texts, MAX_CHARACTERS)
        readings = chain.from_iterable(self.readings(self.encode(chunk)) for chunk in _chunks(texts))
        results = map(conclude, texts, readings)
        return list(progress(results, total=len(texts), desc="detecting") if len(texts) > 1 else results)

    def calibrate(self, unmarked_texts: Iterable[str], rate: float = 0.01) -> float:
        """The paper's threshold: the p-value at or under which at most `rate` of such unmarked texts fall."""
        check_number("rate", rate, 0, 1, ends=False)
        return calibrated_threshold(
            [hit.p_value for hit in self.detect(unmarked_texts, threshold=rate)], rate
        )

    def save(self, path: str | Path) -> None:
        """Write the settings, and never the key, as JSON for `wmlib.load_scheme`."""
        tokenizer = {"tokenizer": self.tokenizer.name, "fingerprint": self.tokenizer.fingerprint}
        info = {"scheme": self.name, "settings": self.settings, "alpha": self.alpha, **tokenizer}
        if ways := beside(self.settings | tokenizer, path):
            info["beside"] = ways
        if not self.settings:  # it is no built-in one
            info |= {"scheme": type(self).__qualname__, "arguments": self._arguments.described(self)}
        write_whole(path, stamp("settings", info).encode())


def _chunks(texts: list[str]) -> Iterator[list[str]]:
    ends = accumulate(len(text) + 100 for text in texts)
    for _, chunk in groupby(zip(ends, texts), lambda pair: pair[0] // CHUNK_CHARACTERS):
        yield [text for _, text in chunk]


def _why(text: Generation, hit: Detection, sampling: Sampling) -> str:
    if hit.problem:
        return hit.problem
    if sampling.temperature == 0 or sampling.top_k == 1 or sampling.top_p == 0:
        cause = "greedy decoding leaves no choice to mark"
    elif len(text.tokens) < sampling.new_tokens:
        cause = f"the model ended it after {len(text.tokens)} tokens"
    else:
        need = "a mark of this strength" if hit.best_guess is None else "this many bits"
        cause = f"its {len(text.tokens)} tokens are too few, or too predictable, for {need}"
    what = "mark" if hit.best_guess is None else "message"
    return f"this text does not carry its {what} (p = {hit.p_value:.2g}): {cause}"
