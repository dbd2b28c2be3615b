"""Each library's watermarks behind one interface, at like settings, by the quickest route that it offers.

A library is imported only when it is built, so that a fresh process pays for that one alone. Each
builder takes the name that the scheme has in wmlib, and returns an `Entrant`.
"""

import contextlib
import io
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple
from unittest import mock

import torch

from wmlib.models.causal import best_dtype
from wmlib.models.tokenizer import GPT2

KEY = 15485863
TOP_K = 50
LAYERS = 30  # of SynthID's tournament
GREEN_FRACTION = 0.25
CONTEXTS = {"greenlist": 1, "gumbel": 4, "synthid": 4, "waterfall": 1}  # tokens that seed each step


class Entrant(NamedTuple):
    """One library's form of one scheme."""

    write: Callable[[Any, list[str], int], object]  # given the model, prompts, and a number of new tokens
    detect: Callable[[list[str]], object]  # given texts


class Library(NamedTuple):
    """A library in the benchmark."""

    build: Callable[[str], Entrant]  # given a scheme's name
    schemes: list[str]  # those that it shares with another library


def stock_model() -> Any:
    """GPT-2 as transformers loads it, at wmlib's precision, and with no end token to stop at."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(GPT2, dtype=best_dtype(torch.device("cpu")))
    for config in (model.config, model.generation_config):
        config.eos_token_id = None
        config.pad_token_id = tokenizer().pad_token_id
    return model


@cache
def tokenizer() -> Any:
    """GPT-2's tokenizer as transformers loads it, set up for batches and for long texts."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(
        GPT2, padding_side="left", pad_token="<|endoftext|>", model_max_length=10**6
    )


def sampling(tokens: int) -> dict[str, Any]:
    """The options with which transformers samples exactly so many new tokens."""
    return {"do_sample": True, "top_k": TOP_K, "min_new_tokens": tokens, "max_new_tokens": tokens}


def ours(scheme: str) -> Entrant:
    """wmlib. Its Waterfall only steers GPT-2's sampling here, with no paraphrase, as the peer's does."""
    import wmlib
    from wmlib.schemes.rewriting.paraphrasing import Passage

    settings: dict[str, Any] = {}
    if scheme in CONTEXTS:
        settings["context"] = CONTEXTS[scheme]
    if scheme == "waterfall":
        settings.update(model=GPT2, leash=False)
    mark = wmlib.scheme(scheme, KEY, **settings)

    def steer(writer: Any) -> None:
        passage = Passage("", 1, 0, mark.steered(""))
        mark.steer(writer, [passage] * len(writer.probs))

    def write(lm: Any, prompts: list[str], tokens: int) -> list[Any]:
        options = {"new_tokens": tokens, "stop_at_eos": False, "seed": 0}
        if scheme == "waterfall":
            return wmlib.generate(lm, prompts, embed=steer, **options)
        return mark.generate(lm, prompts, **options)

    return Entrant(write, partial(mark.detect, search=False))  # the peers test the whole text alone


def transformers(scheme: str) -> Entrant:
    """The two watermarks that are built into transformers."""
    import transformers as hf

    def encode(texts: list[str]) -> Any:
        return tokenizer()(texts, return_tensors="pt", padding=True)

    def write(model: Any, prompts: list[str], tokens: int) -> list[str]:
        written = model.generate(**encode(prompts), **sampling(tokens), watermarking_config=config)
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
        scores = processor.compute_g_values(batch.input_ids).float().mean(2)  # (B, T), over the layers
        return (scores * counted).sum(1) / counted.sum(1)

    return Entrant(write, mean_score)


def markllm(scheme: str) -> Entrant:
    """MarkLLM, which takes one text at a time."""
    from markllm.utils.transformers_config import TransformersConfig
    from markllm.watermark.auto_watermark import AutoWatermark

    name = {"greenlist": "KGW", "gumbel": "EXP", "kth": "EXPEdit"}[scheme]
    mark = AutoWatermark.load(name, None, TransformersConfig(None, tokenizer(), device="cpu"))
    config = mark.config
    config.gamma = GREEN_FRACTION
    config.n_runs = 1  # random keys for its KTH detector, where p = 0.001 would take 999
    config.top_k = 0 if scheme == "gumbel" else TOP_K  # its EXP fails with any other

    def write(model: Any, prompts: list[str], tokens: int) -> list[str]:
        config.generation_model = model
        config.sequence_length = tokens
        config.gen_kwargs = sampling(tokens)
        return [mark.generate_watermarked_text(prompt) for prompt in prompts]

    def detect(texts: list[str]) -> list[Any]:
        with contextlib.redirect_stdout(io.StringIO()):
            return [mark.detect_watermark(text) for text in texts]

    return Entrant(write, detect)


def textseal(scheme: str) -> Entrant:
    """TextSeal, which has no top-k. Where its training code scores faster than its detector, that is used."""
    from textseal.common.watermark.core import WatermarkConfig, score_tokens
    from textseal.posthoc.detector import build_detector
    from textseal.posthoc.generator import build_generator

    kind = "gumbelmax" if scheme == "gumbel" else scheme
    method = "uniform" if scheme == "gumbel" else "binary"
    gamma = GREEN_FRACTION if scheme == "greenlist" else 0.5
    config = WatermarkConfig(KEY, CONTEXTS.get(scheme, 1), kind, method, gamma, depth=LAYERS)

    def write(model: Any, prompts: list[str], tokens: int) -> list[str]:
        with contextlib.redirect_stdout(io.StringIO()):
            return build_generator(model, tokenizer(), config).generate(prompts, tokens, temperature=1.0)

    def detect(texts: list[str]) -> list[float]:
        detector = build_detector(tokenizer(), config)
        if scheme == "synthid":
            scores = detector.get_scores_by_t(texts)
        else:
            scores = [score_tokens(ids, config)[0] for ids in tokenizer()(texts).input_ids]
        return [detector.get_pvalue(sum(row), len(row), 1e-200) for row in scores]

    return Entrant(write, detect)


def waterfall(scheme: str) -> Entrant:
    """Waterfall's own package, which has only that scheme."""
    from waterfall.WatermarkerBase import Watermarker, additional_generation_config

    mark = Watermarker(tokenizer(), id=KEY)

    def write(model: Any, prompts: list[str], tokens: int) -> list[str]:
        mark.model = model
        mark.set_id(KEY)  # forgets the permutations of earlier rounds, which wrote from the same prompts
        with mock.patch.dict(additional_generation_config, clear=True):  # or it will only search beams
            return mark.generate(prompts, num_beams=1, num_beam_groups=1, **sampling(tokens))

    return Entrant(write, lambda texts: mark.verify(texts, return_extracted_k_p=True))


LIBRARIES = {
    "wmlib": Library(ours, ["greenlist", "gumbel", "synthid", "kth", "waterfall"]),
    "transformers": Library(transformers, ["greenlist", "synthid"]),
    "markllm": Library(markllm, ["greenlist", "gumbel", "kth"]),
    "textseal": Library(textseal, ["greenlist", "gumbel", "synthid"]),
    "waterfall": Library(waterfall, ["waterfall"]),
}
