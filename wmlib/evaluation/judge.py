"""Perplexity under a separate judge, measured plainly and step by step."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from wmlib.evaluation.metrics import Estimate, mean
from wmlib.models.causal import shared_model
from wmlib.results import Generation, kept
from wmlib.sampling import encode_prompts

GPT2_MEDIUM = "openai-community/gpt2-medium"


@dataclass(frozen=True)
class Judge:
    """A metric for `compare`. The judge must share the writer's tokenizer. Both columns are in nats a token.

    `nll` is the judge's mean negative log-likelihood of the text, given its prompt. Texts differ so much
    that a mean of a few hundred cannot resolve a change of 1%.

    `nll_rise` is the mean over steps of E_q[-ln judge] - E_p[-ln judge]: what the mark adds at each step, on
    the same prefix. It is far less noisy, and blind to where the mark steers the text later.
    """

    model: str = GPT2_MEDIUM

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        nll, rise = zip(*map(self._read, texts)) if texts else ((), ())
        return {"nll": list(nll), "nll_rise": list(rise)}

    @torch.no_grad()
    def _read(self, text: Generation) -> tuple[float, float]:
        judge, steps, n = shared_model(self.model), kept(text.steps), len(text.tokens)
        if judge.tokenizer.decode(text.tokens) != text.text:
            raise ValueError(
                f"the judge {self.model} does not share the writer's tokenizer: choose one that does"
            )
        if not n:
            return np.nan, np.nan
        (prompt,) = encode_prompts(judge, [text.prompt], n)
        tokens = torch.tensor([prompt + text.tokens], device=judge.model.device)
        logits = judge.model(tokens[:, :-1], use_cache=False, logits_to_keep=n).logits[0].float()  # (T, V)
        nll = torch.nn.functional.cross_entropy(logits, tokens[0, -n:])
        offered = logits.gather(1, steps.candidates.to(logits.device)).cpu()  # no softmax: q - p sums to 0
        return float(nll), float(((steps.p - steps.q) * offered).sum(1).mean())


def perplexity_rise(nll_differences: ArrayLike) -> Estimate:
    """The relative rise in perplexity, from each text's rise in nats a token. Empty texts are left out.

    >>> round(perplexity_rise([0.01, 0.03]).value, 4)
    0.0202
    """
    differences = np.asarray(nll_differences, dtype=np.float64)
    nats = mean(differences[~np.isnan(differences)])
    return Estimate(math.expm1(nats.value), math.expm1(nats.low), math.expm1(nats.high), nats.n)
