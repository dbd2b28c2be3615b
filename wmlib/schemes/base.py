"""What every scheme shares: its key, generating, detecting from strings, and saving its settings."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from wmlib.canonical import canonical
from wmlib.checks import as_strings, check_number
from wmlib.keys import Key
from wmlib.models import LanguageModel
from wmlib.progress import progress
from wmlib.results import Detection, Generation
from wmlib.sampling import Sampling, generate
from wmlib.stats import calibrated_threshold
from wmlib.storage import stamp, write_whole
from wmlib.tokenizer import GPT2, load_tokenizer
from wmlib.writer import Writer

MAX_CHARACTERS = 8_000_000  # in one text to detect: well over a million tokens of English
CHUNK_CHARACTERS = 500_000  # tokenised at a time


class NoMarkWarning(UserWarning):
    """Not one text of a call to `generate` carries its mark."""


def quietly() -> warnings.catch_warnings:
    """Silences `NoMarkWarning`, for code that reports each text's verdict itself."""
    return warnings.catch_warnings(action="ignore", category=NoMarkWarning)


class Scheme(ABC):
    """Subclass this, with `embed` and `test`, and it works wherever a built-in scheme does."""

    needs = "the tokenizer"  # what the detector needs besides the key

    def __init__(
        self, key: str | bytes | int | Key | None, *, tokenizer: Any = GPT2, alpha: float = 0.001
    ) -> None:
        check_number("alpha", alpha, 0, 1, ends=False)
        self.key, self.alpha, self.tokenizer = Key(key), alpha, load_tokenizer(tokenizer)
        self.name, self.settings = type(self).__name__, dict[str, Any]()  # `wmlib.scheme` fills these in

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

    def generate(
        self, lm: LanguageModel, prompts: str | Iterable[str], *, seed: int | None = None, **sampling: Any
    ) -> list[Generation]:
        """Continue each prompt with marked text. For other keywords, such as `new_tokens`, see `Sampling`.

        Each text is then put to the detector, and one that fails says why in its `problem`.
        """
        if "message" in sampling:
            raise ValueError(f"{self.name} carries no message: use a scheme that does, such as 'trellis'")
        if lm.tokenizer.fingerprint != self.tokenizer.fingerprint:
            raise ValueError(
                f"this scheme reads text with the tokenizer of {self.tokenizer.name}, which is not that of "
                f"{lm.name}: make the scheme with tokenizer={lm.name!r}, for marking and for detecting"
            )
        texts = generate(lm, prompts, seed=seed, embed=self.embed, **sampling)
        hits, settings = self.read_back([text.text for text in texts]), Sampling(**sampling)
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
        _longest(texts)
        return [
            torch.tensor(ids, dtype=torch.long) for ids in self.tokenizer.encode([*map(canonical, texts)])
        ]

    def detect(self, texts: str | Iterable[str], *, threshold: float | None = None) -> list[Detection]:
        """Test each text, which should come without its prompt.

        A text is detected when its p-value is at most `alpha`, or at most a `threshold` from `calibrate`.
        """
        texts, threshold = as_strings("texts", texts), self._threshold(threshold)
        return [
            Detection(float(p_value), bool(p_value <= threshold), int(n_scored), float(score))
            for p_value, n_scored, score in map(self.test, self._tokenised(texts))
        ]

    def _threshold(self, threshold: float | None) -> float:
        threshold = self.alpha if threshold is None else threshold
        check_number("threshold", threshold, 0, 1)
        return threshold

    def _tokenised(self, texts: list[str]) -> Iterator[Tensor]:
        """Each text's token ids, made a chunk at a time so that memory stays bounded."""
        size = max(1, CHUNK_CHARACTERS // (_longest(texts) + 100))
        chunks = (self.encode(texts[start : start + size]) for start in range(0, len(texts), size))
        return iter(
            progress(chain.from_iterable(chunks), total=len(texts), desc="detecting", disable=len(texts) < 2)
        )

    def calibrate(self, unmarked_texts: Iterable[str], rate: float = 0.01) -> float:
        """The paper's threshold: the p-value at or under which at most `rate` of such unmarked texts fall."""
        check_number("rate", rate, 0, 1, ends=False)
        return calibrated_threshold([hit.p_value for hit in self.detect(unmarked_texts)], rate)

    def save(self, path: str | Path) -> None:
        """Write the settings, and never the key, as JSON for `wmlib.load_scheme`."""
        if not self.settings:
            raise ValueError("only a scheme made by wmlib.scheme has settings to save: yours is in your code")
        tokenizer = {"tokenizer": self.tokenizer.name, "fingerprint": self.tokenizer.fingerprint}
        info = {"scheme": self.name, "settings": self.settings, "alpha": self.alpha, **tokenizer}
        write_whole(path, stamp("settings", info).encode())


def _longest(texts: list[str]) -> int:
    """The most characters in a text, which must be within the limit."""
    longest = max(map(len, texts), default=0)
    if longest > MAX_CHARACTERS:
        raise ValueError(f"a text has {longest:,} characters, past the limit of {MAX_CHARACTERS:,}: split it")
    return longest


def _why(text: Generation, hit: Detection, sampling: Sampling) -> str:
    if sampling.temperature == 0 or sampling.top_k == 1 or sampling.top_p == 0:
        cause = "greedy decoding leaves no choice to mark"
    elif len(text.tokens) < sampling.new_tokens:
        cause = f"the model ended it after {len(text.tokens)} tokens"
    else:
        need = "a mark of this strength" if hit.best_guess is None else "this many bits"
        cause = f"its {len(text.tokens)} tokens are too few, or too predictable, for {need}"
    what = "mark" if hit.best_guess is None else "message"
    return f"this text does not carry its {what} (p = {hit.p_value:.2g}): {cause}"
