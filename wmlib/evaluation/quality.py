"""How a marked text differs from an unmarked one on its surface: overlap, repetition and diversity."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import sacrebleu
import torch
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenizers import Tokenizer as RougeTokenizer

from wmlib._plumbing.checks import as_strings
from wmlib.models.causal import LanguageModel
from wmlib.models.tokenizer import Tokenizer
from wmlib.results import Generation, kept
from wmlib.sampling import generate
from wmlib.schemes.base import Scheme, quietly
from wmlib.text.splitting import terms, words

ROUGES = ("rouge1", "rouge2", "rougeL")


class _Words(RougeTokenizer):
    """rouge-score's own tokenizer drops all but ASCII."""

    def tokenize(self, text: str) -> list[str]:
        return terms(text)


_SCORER = RougeScorer(ROUGES, tokenizer=_Words())


def rouge(text: str, references: str | Sequence[str]) -> dict[str, float]:
    """ROUGE-1, 2 and L F-scores, each against the reference that suits it best.

    >>> rouge("the cat sat down", "The cat lay down.")["rougeL"]
    0.75
    """
    references = [references] if isinstance(references, str) else references
    return {name: score.fmeasure for name, score in _SCORER.score_multi(references, text).items()}


def bleu(text: str, references: str | Sequence[str]) -> float:
    """Sentence BLEU, from 0 to 1. In scripts without spaces, each character is a word."""
    spaced = [" ".join(words(one)) for one in [text, *as_strings("references", references)]]
    return sacrebleu.sentence_bleu(spaced[0], spaced[1:]).score / 100


def _columns(pairs: Sequence[tuple[str, str | Sequence[str]]], suffix: str = "") -> dict[str, list[float]]:
    rows = [rouge(*pair) | {"bleu": bleu(*pair)} for pair in pairs]
    return {name + suffix: [row[name] for row in rows] for name in (*ROUGES, "bleu")}


def overlap(texts: list[Generation], twins: list[Generation]) -> dict[str, list[float]]:
    """A metric for `compare`: ROUGE and BLEU against the unmarked text written from the same random numbers.

    After the first token that differs the two texts go their own ways, so this soon falls to the score of
    any two samples.
    """
    return _columns([(text.text, twin.text) for text, twin in zip(texts, twins, strict=True)])


class ReferenceOverlap:
    """A metric for `compare`: ROUGE and BLEU against each prompt's own references, one or several."""

    def __init__(self, references: Mapping[str, str | Sequence[str]]) -> None:
        self.references = references

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        return _columns([(text.text, self.references[text.prompt]) for text in texts], "_reference")


class StepwiseOverlap:
    """A metric for `compare`: ROUGE and BLEU against what the unmarked sampler would have written at each
    step, given the marked text so far. That reference is no text that a model would write, but it shows how
    many choices the mark changed."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        pairs = [(t.text, self.tokenizer.decode(kept(t.steps).unmarked.tolist())) for t in texts]
        return _columns(pairs, "_stepwise")


def _ngrams(text: str, n: int) -> list[tuple[str, ...]]:
    parts = terms(text)
    return list(zip(*(parts[i:] for i in range(n))))


def repetition(text: str, n: int = 3) -> float:
    """The share of a text's word n-grams that repeat an earlier one.

    >>> repetition("a b c a b c", n=3)
    0.25
    """
    grams = _ngrams(text, n)
    return 1 - len(set(grams)) / len(grams) if grams else 0.0


def diversity(samples: Sequence[str], n: int = 3) -> float:
    """Among continuations of one prompt: 1 less the mean Jaccard overlap of two samples' word n-grams.

    >>> diversity(["a b c d", "a b c e"])
    0.6666666666666667
    """
    if len(samples := as_strings("samples", samples)) < 2:
        raise ValueError("diversity needs at least two samples")
    pairs = combinations((set(_ngrams(sample, n)) for sample in samples), 2)
    return 1 - float(np.mean([len(a & b) / len(a | b) if a | b else 1 for a, b in pairs]))


def sample_diversity(
    lm: LanguageModel, mark: Scheme | None, prompts: Sequence[str], samples: int = 4, **sampling: Any
) -> list[float]:
    """For each prompt, the `diversity` of several texts written under one key, or with no mark for None."""
    repeated = [prompt for prompt in as_strings("prompts", prompts) for _ in range(samples)]
    with quietly():
        texts = [text.text for text in (mark.generate if mark else generate)(lm, repeated, **sampling)]
    return [diversity(texts[start : start + samples]) for start in range(0, len(texts), samples)]


def variety(texts: list[Generation]) -> dict[str, list[float]]:
    """A metric for `compare`: `repetition`, and the share of the model's entropy that one key leaves to chance."""
    entropies = ([torch.special.entr(d).sum() for d in (s.q, s.p)] for s in (kept(t.steps) for t in texts))
    return {
        "repetition": [repetition(text.text) for text in texts],
        "entropy_kept": [float(marked / unmarked) for marked, unmarked in entropies],
    }
