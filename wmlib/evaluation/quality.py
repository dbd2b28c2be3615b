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
    """Words in any script: rouge-score's own tokenizer drops all but ASCII."""

    def tokenize(self, text: str) -> list[str]:
        return terms(text)


_SCORER = RougeScorer(ROUGES, tokenizer=_Words())


def rouge(text: str, references: str | Sequence[str]) -> dict[str, float]:
    """ROUGE-1, 2 and L: F = 2 shared / (units in the text + units in the reference).

    The units are words for ROUGE-1 and pairs of neighbouring words for ROUGE-2. For ROUGE-L they are words, and
    those shared are the longest common subsequence. Case and punctuation do not count.

    Args:
        text: The text to score.
        references: One reference or several. Each score is against the one that suits it best.

    >>> rouge("the cat sat down", "The cat lay down.")["rougeL"]
    0.75
    """
    if isinstance(references, str):
        references = [references]
    scores = _SCORER.score_multi(references, text)
    return {name: score.fmeasure for name, score in scores.items()}


def bleu(text: str, references: str | Sequence[str]) -> float:
    """Sentence BLEU, from 0 to 1: the geometric mean of the precisions of 1- to 4-grams, less for a short text.

    Args:
        text: The text to score. In scripts without spaces, each character is a word.
        references: One reference or several.
    """
    spaced_references = [" ".join(words(reference)) for reference in as_strings("references", references)]
    spaced_text = " ".join(words(text))
    percent = sacrebleu.sentence_bleu(spaced_text, spaced_references).score
    return percent / 100


def _overlap_columns(
    texts: list[Generation], references: Sequence[str | Sequence[str]], suffix: str = ""
) -> dict[str, list[float]]:
    """ROUGE and BLEU of each text against its own references, in columns whose names end in `suffix`."""
    columns: dict[str, list[float]] = {name + suffix: [] for name in (*ROUGES, "bleu")}
    for text, own in zip(texts, references, strict=True):
        for name, score in rouge(text.text, own).items():
            columns[name + suffix].append(score)
        columns["bleu" + suffix].append(bleu(text.text, own))
    return columns


def overlap(texts: list[Generation], twins: list[Generation]) -> dict[str, list[float]]:
    """A metric for `compare`: ROUGE and BLEU against the unmarked text written from the same random numbers.

    After the first token that differs the two texts go their own ways, so this soon falls to the score of
    any two samples.

    Args:
        texts: The marked texts.
        twins: The unmarked twin of each.
    """
    return _overlap_columns(texts, [twin.text for twin in twins])


class ReferenceOverlap:
    """A metric for `compare`: ROUGE and BLEU against each prompt's own references.

    Args:
        references: For each prompt, one reference or several.
    """

    def __init__(self, references: Mapping[str, str | Sequence[str]]) -> None:
        self.references = references

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        """The scores of `texts`, in columns such as `rougeL_reference`."""
        references = [self.references[text.prompt] for text in texts]
        return _overlap_columns(texts, references, "_reference")


class StepwiseOverlap:
    """A metric for `compare`: ROUGE and BLEU against what the unmarked sampler would have chosen at each step.

    Each of those choices follows the marked text so far. So the reference is no text that a model would write,
    but it shows how many choices the mark changed.

    Args:
        tokenizer: The writer's tokenizer.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        """The scores of `texts`, which need their steps, in columns such as `rougeL_stepwise`."""
        choices = [kept(text.steps).unmarked.tolist() for text in texts]
        references = [self.tokenizer.decode(tokens) for tokens in choices]
        return _overlap_columns(texts, references, "_stepwise")


def ngrams(items: Sequence[str], n: int) -> list[tuple[str, ...]]:
    """Every run of `n` neighbours among `items`, in order.

    >>> ngrams(["a", "b", "c"], 2)
    [('a', 'b'), ('b', 'c')]
    """
    shifted = [items[start:] for start in range(n)]
    return list(zip(*shifted))


def repetition(text: str, n: int = 3) -> float:
    """The share of a text's word n-grams that repeat an earlier one: 1 - distinct / all.

    Args:
        text: The text. One with fewer than n words scores 0.
        n: The words in an n-gram.

    >>> repetition("a b c a b c", n=3)
    0.25
    """
    grams = ngrams(terms(text), n)
    if not grams:
        return 0.0
    return 1 - len(set(grams)) / len(grams)


def _jaccard(first: set, second: set) -> float:
    """The share of all their members that two sets have in common. Two empty sets are alike."""
    union = first | second
    return len(first & second) / len(union) if union else 1.0


def diversity(samples: Sequence[str], n: int = 3) -> float:
    """How unlike each other some texts are: 1 - the mean of |A ∩ B| / |A ∪ B| over pairs of their n-gram sets.

    Args:
        samples: Two or more continuations of one prompt.
        n: The words in an n-gram.

    >>> diversity(["a b c d", "a b c e"])
    0.6666666666666667
    """
    samples = as_strings("samples", samples)
    if len(samples) < 2:
        raise ValueError("diversity needs at least two samples")
    sets = [set(ngrams(terms(sample), n)) for sample in samples]
    overlaps = [_jaccard(first, second) for first, second in combinations(sets, 2)]
    return 1 - float(np.mean(overlaps))


def sample_diversity(
    lm: LanguageModel, mark: Scheme | None, prompts: Sequence[str], samples: int = 4, **sampling: Any
) -> list[float]:
    """For each prompt, the `diversity` of several texts written under one key.

    Args:
        lm: The model that writes.
        mark: The scheme, or None for unmarked text.
        prompts: The texts to continue.
        samples: How many times each is continued.
        **sampling: Passed to `generate`, such as `seed` and `new_tokens`.
    """
    repeated = [prompt for prompt in as_strings("prompts", prompts) for _ in range(samples)]
    write = generate if mark is None else mark.generate
    with quietly():
        texts = [text.text for text in write(lm, repeated, **sampling)]
    return [diversity(texts[start : start + samples]) for start in range(0, len(texts), samples)]


def _entropy_kept(text: Generation) -> float:
    """Σ H(q) / Σ H(p), over a text's steps."""
    steps = kept(text.steps)
    marked = torch.special.entr(steps.q).sum()
    unmarked = torch.special.entr(steps.p).sum()
    return float(marked / unmarked)


def variety(texts: list[Generation]) -> dict[str, list[float]]:
    """A metric for `compare`: `repetition`, and the share of the model's entropy that one key leaves to chance.

    The second is `entropy_kept` = Σ H(q) / Σ H(p) over the steps, for the model's p and the marked q.

    Args:
        texts: The texts, with their steps.
    """
    return {
        "repetition": [repetition(text.text) for text in texts],
        "entropy_kept": [_entropy_kept(text) for text in texts],
    }
