"""Each library's watermarks behind one interface, at like settings, by the quickest route that it offers.

A library is imported only when it is built, so that a fresh process pays for that one alone.
"""

import contextlib
import io
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import torch

from wmlib.models.causal import best_dtype
from wmlib.models.tokenizer import GPT2

KEY, TOP_K, LAYERS = 15485863, 50, 30
CONTEXTS = {"greenlist": 1, "gumbel": 4, "synthid": 4, "waterfall": 1}


class Entrant(NamedTuple):
    write: Callable[[Any, list[str], int], object]  # given the model, prompts, and a number of new tokens
    detect: Callable[[list[str]], object]


def stock_model() -> Any:
    """GPT-2 as transformers loads it, at wmlib's precision, and with no end token to stop at."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(GPT2, dtype=best_dtype(torch.device("cpu")))
    model.config.eos_token_id = model.generation_config.eos_token_id = None
    model.config.pad_token_id = model.generation_config.pad_token_id = tokenizer().pad_token_id
    return model


@cache
def tokenizer() -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(
        GPT2, padding_side="left", pad_token="<|endoftext|>", model_max_length=10**6
    )


def sampling(tokens: int) -> dict[str, Any]:
    return {"do_sample": True, "top_k": TOP_K, "min_new_tokens": tokens, "max_new_tokens": tokens}


def ours(scheme: str) -> Entrant:
    import wmlib
    from wmlib.schemes.rewriting.paraphrasing import Passage

    options = {"stop_at_eos": False, "seed": 0}
    settings = {"context": CONTEXTS[scheme]} if scheme in CONTEXTS else {}
    if scheme != "waterfall":
        mark = wmlib.scheme(scheme, KEY, **settings)
        return Entrant(
            lambda lm, prompts, n: mark.generate(lm, prompts, new_tokens=n, **options), mark.detect
        )
    mark = wmlib.scheme(scheme, KEY, model=GPT2, leash=False, **settings)

    def steer(writer: Any) -> None:
        mark.steer(writer, [Passage("", 1, 0, mark.steered(""))] * len(writer.probs))

    return Entrant(
        lambda lm, prompts, n: wmlib.generate(lm, prompts, new_tokens=n, embed=steer, **options), mark.detect
    )


def transformers(scheme: str) -> Entrant:
    import transformers as hf

    def encode(texts: list[str]) -> Any:
        return tokenizer()(texts, return_tensors="pt", padding=True)

    def write(model: Any, prompts: list[str], n: int) -> list[str]:
        written = model.generate(**encode(prompts), **sampling(n), watermarking_config=config)
        return tokenizer().batch_decode(written)

    if scheme == "greenlist":
        config = hf.WatermarkingConfig()
        detector = hf.WatermarkDetector(hf.GPT2Config(), "cpu", config)
        return Entrant(write, lambda texts: [detector(encode([text]).input_ids) for text in texts])
    config = hf.SynthIDTextWatermarkingConfig(ngram_len=CONTEXTS[scheme] + 1, keys=list(range(LAYERS)))
    processor = config.construct_processor(len(tokenizer()), "cpu")

    def mean_score(texts: list[str]) -> torch.Tensor:
        """Its own detector must be trained, and then does this and more."""
        batch = encode(texts)
        counted = processor.compute_context_repetition_mask(batch.input_ids)
        counted = counted * batch.attention_mask[:, : -CONTEXTS[scheme]]
        return (processor.compute_g_values(batch.input_ids).float().mean(2) * counted).sum(1) / counted.sum(1)

    return Entrant(write, mean_score)


def markllm(scheme: str) -> Entrant:
    """It takes one text at a time. Its KTH detector gets one random key, where p = 0.001 would take 999."""
    from markllm.utils.transformers_config import TransformersConfig
    from markllm.watermark.auto_watermark import AutoWatermark

    name = {"greenlist": "KGW", "gumbel": "EXP", "kth": "EXPEdit"}[scheme]
    mark = AutoWatermark.load(name, None, TransformersConfig(None, tokenizer(), device="cpu"))
    config = mark.config
    config.gamma, config.n_runs = 0.25, 1
    config.top_k = 0 if scheme == "gumbel" else TOP_K  # its EXP fails with any other

    def write(model: Any, prompts: list[str], n: int) -> list[str]:
        config.generation_model, config.sequence_length, config.gen_kwargs = model, n, sampling(n)
        return [*map(mark.generate_watermarked_text, prompts)]

    def detect(texts: list[str]) -> list[Any]:
        with contextlib.redirect_stdout(io.StringIO()):
            return [*map(mark.detect_watermark, texts)]

    return Entrant(write, detect)


def textseal(scheme: str) -> Entrant:
    """It has no top-k. Where its training code has a quicker scorer than its detector, that one is used."""
    from textseal.common.watermark.core import WatermarkConfig, score_tokens
    from textseal.posthoc.detector import build_detector
    from textseal.posthoc.generator import build_generator

    kind = {"gumbel": "gumbelmax"}.get(scheme, scheme)
    method, gamma = "uniform" if scheme == "gumbel" else "binary", 0.25 if scheme == "greenlist" else 0.5
    config = WatermarkConfig(KEY, CONTEXTS.get(scheme, 1), kind, method, gamma, depth=LAYERS)

    def write(model: Any, prompts: list[str], n: int) -> list[str]:
        with contextlib.redirect_stdout(io.StringIO()):
            return build_generator(model, tokenizer(), config).generate(prompts, n, temperature=1.0)

    def detect(texts: list[str]) -> list[float]:
        detector = build_detector(tokenizer(), config)
        if scheme == "synthid":
            scores = detector.get_scores_by_t(texts)
        else:
            scores = [score_tokens(ids, config)[0] for ids in tokenizer()(texts).input_ids]
        return [detector.get_pvalue(sum(row), len(row), 1e-200) for row in scores]

    return Entrant(write, detect)


def waterfall(scheme: str) -> Entrant:
    from waterfall.WatermarkerBase import Watermarker, additional_generation_config

    mark = Watermarker(tokenizer(), id=KEY)

    def write(model: Any, prompts: list[str], n: int) -> list[str]:
        mark.model = model
        mark.set_id(KEY)  # forgets the permutations of earlier rounds, which wrote from the same prompts
        with mock.patch.dict(additional_generation_config, clear=True):  # or it will only search beams
            return mark.generate(prompts, num_beams=1, num_beam_groups=1, **sampling(n))

    return Entrant(write, lambda texts: mark.verify(texts, return_extracted_k_p=True))


LIBRARIES: dict[str, tuple[Callable[[str], Entrant], list[str]]] = {
    "wmlib": (ours, ["greenlist", "gumbel", "synthid", "kth", "waterfall"]),
    "transformers": (transformers, ["greenlist", "synthid"]),
    "markllm": (markllm, ["greenlist", "gumbel", "kth"]),
    "textseal": (textseal, ["greenlist", "gumbel", "synthid"]),
    "waterfall": (waterfall, ["waterfall"]),
}
