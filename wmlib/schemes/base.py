"""What every scheme shares: its key, generating, detecting from strings, and saving its settings.

A scheme supplies two things. `embed` pushes a model's choices towards keyed values, and `test` asks whether a
text's tokens lean towards them. `generate` and `detect` are the ways in from strings, and the same for all.
"""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from wmlib._plumbing.checks import as_strings, check_length, check_number
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import stamp, write_whole
from wmlib.keys import Key
from wmlib.models.causal import LanguageModel, check_model, shared_model
from wmlib.models.tokenizer import GPT2, load_tokenizer
from wmlib.results import Detection, Generation
from wmlib.sampling import Prompts, Sampling, generate
from wmlib.schemes.expectation import Expectation
from wmlib.schemes.pooling import best_of, joined
from wmlib.schemes.reading import Finding, Reading, Tested
from wmlib.schemes.search import Span
from wmlib.schemes.settings import Arguments, ways_from
from wmlib.schemes.verdicts import best_verdict, located
from wmlib.stats import calibrated_threshold
from wmlib.text.canonical import canonical
from wmlib.text.reformatting import suspected
from wmlib.writer import Writer

MAX_CHARACTERS = 8_000_000  # in one text to detect: well over a million tokens of English
CHUNK_CHARACTERS = 200_000  # tokenised and tested at a time
TEXT_OVERHEAD = (
    100  # characters that each text is charged besides its own, so that tiny ones fill a chunk too
)


class NoMarkWarning(UserWarning):
    """Not one text of a call to `generate` carries its mark."""


def quietly() -> warnings.catch_warnings:
    """Silences `NoMarkWarning`, for code that reports each text's verdict itself."""
    return warnings.catch_warnings(action="ignore", category=NoMarkWarning)


class Scheme(ABC):
    """Subclass this, with `embed` and `test`, and it works wherever a built-in scheme does.

    Args:
        key: The secret, which both marking and detecting need.
        tokenizer: That of the model which writes: a Hub name, a folder or `lm.tokenizer`.
        alpha: The share of unmarked texts that the detector may flag.
    """

    needs = "the tokenizer"  # what the detector needs besides the key
    # About the fewest tokens that carry a mark. A text over twice as long is searched for passages.
    passage_tokens = 128
    reader: LanguageModel | None = (
        None  # the model that helps the detector, in the copy that `with_model` makes
    )
    ignored: Tensor | None = (
        None  # (T,) True for the tokens that must not count, in a copy that reads one text
    )

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        made = super().__new__(cls)
        made._arguments = Arguments(positional, named)  # so that any subclass can be saved
        return made

    def __init__(
        self, key: str | bytes | int | Key | None, *, tokenizer: Any = GPT2, alpha: float = 0.001
    ) -> None:
        check_number("alpha", alpha, 0, 1, ends=False)
        self.key = Key.of(key)
        self.alpha = alpha
        self.tokenizer = load_tokenizer(tokenizer)
        self._arguments: Arguments = self._arguments.without(key)
        # For a built-in scheme, `wmlib.scheme` fills these two in.
        self.name = type(self).__name__
        self.settings: dict[str, Any] = {}

    def __repr__(self) -> str:
        settings = "".join(f"{name}={value!r}, " for name, value in self.settings.items())
        return f"{self.name}({settings}alpha={self.alpha})"

    def with_key(self, key: str | bytes | int | Key) -> Self:
        """The same scheme under another `key`."""
        other = copy.copy(self)
        other.key = Key.of(key)
        return other

    def with_model(self, model: LanguageModel | str | Path) -> Self:
        """The same scheme, whose detector runs a `model` over each text, and so finds marks in predictable text.

        Any model with the writer's tokenizer serves. A wrong one finds fewer marks, and flags no more than alpha.
        """
        if not self._can_be_aided():
            raise ValueError(f"the detector of {self.name} has no use for a model: call it without one")
        if isinstance(model, str | Path):
            model = shared_model(model)
        check_model(model)
        self._check_tokenizer_of(model)
        other = copy.copy(self)
        other.reader = model
        return other

    # What a scheme supplies.

    @abstractmethod
    def embed(self, writer: Writer) -> None:
        """Run the `writer` to its end, handing it a marked distribution at each step."""

    @abstractmethod
    def test(self, tokens: Tensor) -> Tested:
        """For one text's token ids (T,): a valid p-value, the number of tokens scored, and a statistic."""

    def test_many(self, texts: list[Tensor]) -> Iterable[Tested]:
        """`test` for each text's token ids. Override it if several can be done more quickly together."""
        return [self.test(tokens) for tokens in texts]

    def aided(self, text: Expectation) -> Reading:
        """The reading of one `text`, given what a model expected of it. Override it to offer `model=`."""
        raise NotImplementedError

    def _can_be_aided(self) -> bool:
        return type(self).aided is not Scheme.aided

    # Writing.

    def generate(
        self, lm: LanguageModel, prompts: Prompts, *, seed: int | None = None, **sampling: Any
    ) -> list[Generation]:
        """Continue each prompt with marked text.

        Each text is then put to the detector, and one that fails says why in its `problem`.

        Args:
            lm: The model that writes, from `wmlib.load_model`.
            prompts: One prompt, or several. Each is a string, or for a chat model a list of messages.
            seed: The same seed gives the same texts, and None gives fresh ones. It is no secret.
            **sampling: Any field of `Sampling`, such as `new_tokens`.
        """
        if "message" in sampling:
            raise ValueError(f"{self.name} carries no message: use a scheme that does, such as 'trellis'")
        settings = Sampling.of(lm, sampling)
        self._check_tokenizer_of(lm)

        # The sampling loop makes a writer for each batch of prompts, and hands it to `embed`.
        texts = generate(lm, prompts, seed=seed, embed=self.embed, **sampling)

        hits = self.read_back([text.text for text in texts])
        texts = [_with_problem(text, hit, settings) for text, hit in zip(texts, hits)]
        if texts and all(text.problem for text in texts):
            warnings.warn(
                f"no text came out marked. The first: {texts[0].problem}", NoMarkWarning, stacklevel=2
            )
        return texts

    def _check_tokenizer_of(self, lm: LanguageModel) -> None:
        """Scores are keyed by token ids, so a detector with other ids would find nothing."""
        if lm.tokenizer.fingerprint != self.tokenizer.fingerprint:
            raise ValueError(
                f"this scheme reads text with the tokenizer of {self.tokenizer.name}, which is not that of "
                f"{lm.name}: make the scheme with tokenizer={lm.name!r}, for marking and for detecting"
            )

    def read_back(self, texts: list[str]) -> list[Detection]:
        """The verdicts on `texts` that were just written: `detected` if each carries all that it should."""
        return self.detect(texts)

    # Reading: strings, then token ids (`encode`), then a test of the whole (`readings`), then a verdict.

    def detect(
        self,
        texts: str | Iterable[str],
        *,
        threshold: float | None = None,
        search: bool = True,
        model: LanguageModel | str | Path | None = None,
    ) -> list[Detection]:
        """Test each text. It is detected when its p-value is at most `alpha`.

        Args:
            texts: One string or several, without their prompts.
            threshold: A cut-off from `calibrate`, in place of `alpha`. Only the whole text is then tested.
            search: Whether to look for a marked passage in a long text too, and to read a reformatted text as it
                likely was. The p-value pays for both.
            model: Any model with the writer's tokenizer, to read with: see `with_model`.
        """
        if model is not None:
            return Scheme.detect(self.with_model(model), texts, threshold=threshold, search=search)
        if threshold is not None:
            check_number("threshold", threshold, 0, 1)
            calibrated = copy.copy(self)
            calibrated.alpha = threshold
            return Scheme.detect(calibrated, texts, search=False)

        hits = []
        for text, reading in self._read(texts):
            hit = reading.whole.hit  # the verdict on the text as it stands: see `Finding.of`
            reformattings = suspected(text) if search else []
            if search and (reading.is_long or reformattings):
                hit = best_verdict(text, reading, reformattings)
            hits.append(hit)
        return hits

    def locate(
        self, texts: str | Iterable[str], *, model: LanguageModel | str | Path | None = None
    ) -> list[Span]:
        """Search for marked passages. With all of `alpha`, it finds fainter ones than `detect` does.

        Args:
            texts: One string or several.
            model: As for `detect`.
        """
        mark = self if model is None else self.with_model(model)
        return [located(text, reading) for text, reading in mark._read(texts)]

    def pool(
        self, texts: str | Iterable[str], *, model: LanguageModel | str | Path | None = None
    ) -> Detection:
        """One verdict on many texts, such as a user's short replies. What they repeat counts once.

        It says that some of them are marked, and not which. Choose the texts before you have seen their scores.

        Args:
            texts: Each without its prompt.
            model: As for `detect`.
        """
        mark = self if model is None else self.with_model(model)
        distinct = list(dict.fromkeys(as_strings("texts", texts)))
        if not distinct:
            raise ValueError("there are no texts to pool")
        tokens = [ids for ids in mark.encode(distinct) if len(ids)]
        if len(tokens) < 2:
            return mark.best_readings(tokens or mark.encode([""]))[0].whole.hit
        return mark.pooled(tokens)

    def pooled(self, texts: list[Tensor]) -> Detection:
        """`pool` for the token ids of two or more `texts`. Unless scores can be added up, it is their best."""
        return best_of([reading.whole.hit for reading in self.best_readings(texts)], self.alpha)

    def _read_joined(self, texts: list[Tensor], context: int) -> Detection:
        """`pooled` for a scheme that keys each token by a `context`, and counts none that is `ignored`."""
        whole = copy.copy(self)
        tokens, whole.ignored = joined(texts, context)
        if self.reader is None:
            return whole.readings([tokens])[0].whole.hit
        expected = [Expectation.of(self.reader, text) for text in progress(texts, desc="detecting")]
        return whole.aided(Expectation.joined(expected)).whole.hit

    def _read(self, texts: str | Iterable[str]) -> Iterable[tuple[str, Reading]]:
        """Each text with its reading. A few are read at a time, so that memory stays bounded."""
        texts = as_strings("texts", texts)
        check_length(texts, MAX_CHARACTERS)
        # A model takes long over each text, so its verdicts come one by one.
        chunks = _chunks(texts) if self.reader is None else ([text] for text in texts)
        readings = chain.from_iterable(self.best_readings(self.encode(chunk)) for chunk in chunks)
        pairs = zip(texts, readings)
        if len(texts) == 1:  # to set up a progress bar would take as long as the test
            return pairs
        return progress(pairs, total=len(texts), desc="detecting")

    def encode(self, texts: list[str]) -> list[Tensor]:
        """The token ids (T,) of each of `texts`, as the detector sees them: with any disguise undone."""
        check_length(texts, MAX_CHARACTERS)
        encoded = self.tokenizer.encode([canonical(text) for text in texts])
        return [torch.from_numpy(np.array(ids, np.int64)) for ids in encoded]  # quicker than torch.tensor

    def best_readings(self, texts: list[Tensor]) -> list[Reading]:
        """What the detector makes of the token ids of `texts`, with its model if it has been given one."""
        if self.reader is None:
            return self.readings(texts)
        return [self.aided(Expectation.of(self.reader, tokens)) for tokens in texts]

    def readings(self, texts: list[Tensor]) -> list[Reading]:
        """What the detector makes of each text's token ids as a whole."""
        readings = []
        for tokens, tested in zip(texts, self.test_many(texts)):
            whole = Finding.of(tested, self.alpha)
            readings.append(Reading(self, tokens, whole, settled=whole.hit.detected))
        return readings

    def _keeps_test_of(self, base: type) -> bool:
        """Whether this scheme tests as `base` does. No short cut may skip a subclass's own test."""
        for name in ("test", "test_many"):
            function = getattr(getattr(self, name), "__func__", None)
            if function is not getattr(base, name):
                return False
        return True

    def calibrate(self, unmarked_texts: Iterable[str], rate: float = 0.01) -> float:
        """The paper's threshold: a cut-off on the p-value, set by texts that are known to be unmarked.

        Args:
            unmarked_texts: Of the kind that will be tested, and at least 1 / `rate` of them.
            rate: The share of new unmarked texts that may fall at or under the threshold.
        """
        check_number("rate", rate, 0, 1, ends=False)
        hits = self.detect(unmarked_texts, threshold=rate)
        return calibrated_threshold([hit.p_value for hit in hits], rate)

    def save(self, path: str | Path) -> None:
        """Write the settings, and never the key, to `path` as JSON for `wmlib.load_scheme`."""
        info: dict[str, Any] = {
            "scheme": self.name,
            "settings": self.settings,
            "alpha": self.alpha,
            "tokenizer": self.tokenizer.name,
            "fingerprint": self.tokenizer.fingerprint,
        }
        if ways := ways_from(path, self.settings | {"tokenizer": self.tokenizer.name}):
            info["beside"] = ways
        is_built_in = bool(self.settings)
        if not is_built_in:
            info["scheme"] = type(self).__qualname__
            info["arguments"] = self._arguments.described(self)
        write_whole(path, stamp("settings", info).encode())


def _chunks(texts: list[str]) -> Iterator[list[str]]:
    """The texts in order, in runs of up to `CHUNK_CHARACTERS`. A longer text is a run by itself."""
    chunk: list[str] = []
    characters = 0
    for text in texts:
        size = len(text) + TEXT_OVERHEAD
        if chunk and characters + size > CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            characters = 0
        chunk.append(text)
        characters += size
    if chunk:
        yield chunk


def _with_problem(text: Generation, hit: Detection, sampling: Sampling) -> Generation:
    """The text, with the likeliest reason if the detector did not find its mark."""
    if hit.detected:
        return text
    if hit.problem:
        return replace(text, problem=hit.problem)
    has_message = hit.best_guess is not None
    if sampling.temperature == 0 or sampling.top_k == 1 or sampling.top_p == 0:
        cause = "greedy decoding leaves no choice to mark"
    elif len(text.tokens) < sampling.new_tokens:
        cause = f"the model ended it after {len(text.tokens)} tokens"
    else:
        need = "this many bits" if has_message else "a mark of this strength"
        cause = f"its {len(text.tokens)} tokens are too few, or too predictable, for {need}"
    what = "message" if has_message else "mark"
    return replace(text, problem=f"this text does not carry its {what} (p = {hit.p_value:.2g}): {cause}")
