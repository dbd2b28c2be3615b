"""Perplexity under a separate judge, measured plainly and step by step."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike

from wmlib.evaluation.metrics import Estimate, mean
from wmlib.models.causal import shared_model
from wmlib.results import Generation, kept
from wmlib.sampling import encode_prompts

GPT2_MEDIUM = "openai-community/gpt2-medium"


@dataclass(frozen=True)
class Judge:
    """A metric for `compare`: how surprising another model finds each text, in nats a token.

    `nll` is the judge's mean negative log-likelihood of the text, given its prompt. Texts differ so much
    that a mean of a few hundred cannot resolve a change of 1%.

    `nll_rise` is the mean over steps of E_q[-ln judge] - E_p[-ln judge]: what the mark adds at each step, on
    the same prefix. It is far less noisy, and blind to where the mark steers the text later.
    """

    model: str = GPT2_MEDIUM  # the judge's name or folder; it must share the writer's tokenizer

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        """The columns `nll` and `nll_rise` for `texts`, which need their steps. An empty text gets NaN."""
        scores = [self._read(text) for text in texts]
        return {"nll": [nll for nll, _ in scores], "nll_rise": [rise for _, rise in scores]}

    @torch.no_grad()
    def _read(self, text: Generation) -> tuple[float, float]:
        """One text's `nll` and `nll_rise`."""
        judge = shared_model(self.model)
        steps = kept(text.steps)
        if judge.tokenizer.decode(text.tokens) != text.text:
            raise ValueError(
                f"the judge {self.model} does not share the writer's tokenizer: choose one that does"
            )
        length = len(text.tokens)
        if length == 0:
            return np.nan, np.nan

        (prompt,) = encode_prompts(judge, [text.prompt], length)
        tokens = torch.tensor([prompt + text.tokens], device=judge.model.device)
        # The logits at one position predict the next token, so the last token is not fed in.
        output = judge.model(tokens[:, :-1], use_cache=False, logits_to_keep=length)
        logits = output.logits[0].float()  # (T, V)
        nll = F.cross_entropy(logits, tokens[0, -length:])

        # Logits can stand in for log-probabilities: they differ by a constant, and p - q sums to 0.
        offered = logits.gather(1, steps.candidates.to(logits.device)).cpu()  # (T, K)
        rises = ((steps.p - steps.q) * offered).sum(1)  # (T,)
        return float(nll), float(rises.mean())


def perplexity_rise(nll_differences: ArrayLike) -> Estimate:
    """The relative rise in perplexity: exp(mean difference) - 1.

    Args:
        nll_differences: Each text's rise in nats a token. NaN, as for an empty text, is left out.

    >>> round(perplexity_rise([0.01, 0.03]).value, 4)
    0.0202
    """
    differences = np.asarray(nll_differences, dtype=np.float64)
    nats = mean(differences[~np.isnan(differences)])
    return Estimate(math.expm1(nats.value), math.expm1(nats.low), math.expm1(nats.high), nats.n)
