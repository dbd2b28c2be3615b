import copy

import pytest
import torch
from conftest import save_tiny
from scipy import stats
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

import wmlib
from wmlib.models.tokenizer import GPT2
from wmlib.sampling import Sampling
from wmlib.writer import seeded

PROMPTS = ["A short one", "", "A prompt that is a good deal longer than the others, so that they are padded"]


def stock_probs(model, lm, text):
    """The distribution over each step's candidates, from one pass of an untouched model with no cache."""
    prompt = lm.tokenizer.encode([text.prompt])[0] or [50256]
    with torch.no_grad():
        logits = model(torch.tensor([prompt + text.tokens[:-1]])).logits[0, len(prompt) - 1 :]
    return logits.gather(1, text.steps.candidates).softmax(1)


@pytest.mark.parametrize("name", ["tiny", "llama"])
def test_batched_cached_steps_match_the_stock_model(name, request, monkeypatch):
    monkeypatch.setattr("wmlib.live.PREFILL_TOKENS", 12)  # so that prompts are read in several passes
    lm = request.getfixturevalue(name)
    stock = AutoModelForCausalLM.from_pretrained(lm.name)
    for text in wmlib.generate(lm, PROMPTS, new_tokens=20, seed=0, keep_steps=True, stop_at_eos=False):
        assert torch.allclose(text.steps.p, stock_probs(stock, lm, text), atol=1e-4)
        assert text.kl == 0 and text.density == 0 and text.tokens == text.steps.unmarked.tolist()


def test_gpt2_at_its_default_precision_is_close_to_float32(gpt2, prompts):
    (text,) = wmlib.generate(gpt2, prompts[0], new_tokens=30, seed=0, keep_steps=True, stop_at_eos=False)
    exact = stock_probs(AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32), gpt2, text)
    assert (exact * (exact / text.steps.p).log()).sum(1).mean() < 0.003


def test_the_order_is_temperature_then_top_k_then_top_p():
    logits = torch.randn(6, 200, generator=torch.Generator().manual_seed(0)) * 3
    expected = logits
    for warper in (TemperatureLogitsWarper(0.7), TopKLogitsWarper(20), TopPLogitsWarper(0.8)):
        expected = warper(None, expected)
    candidates, probs = Sampling(temperature=0.7, top_k=20, top_p=0.8).truncate(logits)
    assert torch.allclose(torch.zeros(6, 200).scatter(1, candidates, probs), expected.softmax(1), atol=1e-6)


def test_the_writer_samples_q(flat_traces):
    q = torch.zeros(8000, 64)
    q[:, :3] = torch.tensor([0.6, 0.3, 0.1])
    with seeded(0):
        writer = flat_traces.writer(8000, 1)
    counts = writer.write(q).bincount()
    assert stats.chisquare(counts, [4800, 2400, 800]).pvalue > 0.01
    assert writer.kl[0, 0] == pytest.approx(stats.entropy([0.6, 0.3, 0.1] + [0] * 61, [1 / 64] * 64))
    with pytest.raises(ValueError, match="not a distribution"):
        flat_traces.writer(8000, 1).write(q * 2)


def test_a_seed_gives_the_same_texts_in_any_batch_and_leaves_torch_alone(tiny):
    state = torch.get_rng_state()
    together = wmlib.generate(tiny, PROMPTS, new_tokens=12, seed=3)
    assert together == wmlib.generate(tiny, PROMPTS, new_tokens=12, seed=3, batch_size=1)
    assert torch.equal(state, torch.get_rng_state())
    assert together != wmlib.generate(tiny, PROMPTS, new_tokens=12, seed=4)
    assert wmlib.generate(tiny, PROMPTS, new_tokens=12) != wmlib.generate(tiny, PROMPTS, new_tokens=12)


def test_a_row_stops_at_its_end_token_unless_forced(tiny, monkeypatch):
    before = wmlib.generate(tiny, PROMPTS, new_tokens=12, seed=0)
    end = before[0].tokens[5]
    monkeypatch.setattr(tiny.model.generation_config, "eos_token_id", [50256, end])
    after = wmlib.generate(tiny, PROMPTS, new_tokens=12, seed=0)
    assert after[0].tokens == before[0].tokens[: before[0].tokens.index(end)] and after[2] == before[2]
    forced = wmlib.generate(tiny, PROMPTS, new_tokens=12, seed=0, stop_at_eos=False)
    assert all(len(text.tokens) == 12 and end not in text.tokens for text in forced)


def test_logits_that_are_no_token_are_never_offered(tiny):
    (text,) = wmlib.generate(tiny, "Hello", new_tokens=2, top_k=None, keep_steps=True, seed=0)
    assert text.steps.candidates.shape[1] == 50257


def test_packed_weights_follow_the_model_when_it_is_changed_or_copied(tiny):
    model, tokens = copy.deepcopy(tiny.model), torch.tensor([[1, 2, 3]])
    with torch.no_grad():
        before = model(tokens).logits
        model.lm_head.weight.mul_(2)
        assert torch.allclose(model(tokens).logits, 2 * before, atol=1e-4)
        assert torch.allclose(tiny.model(tokens).logits, before, atol=1e-4)


def test_a_prompt_too_long_is_named(tiny):
    with pytest.raises(
        ValueError, match="prompt 1 is too long: its 250 tokens and 10 new ones exceed the 256"
    ):
        wmlib.generate(tiny, ["fine", " word" * 250], new_tokens=10)


def test_an_unknown_model_is_named(tmp_path):
    for name in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ValueError, match=f"cannot load '.*{name.name}'"):
            wmlib.load_model(name)


@pytest.mark.parametrize(
    "bad", [{"new_tokens": 0}, {"new_tokens": 2.5}, {"temperature": -1}, {"top_p": 2}, {"seed": -1}]
)
def test_bad_sampling_settings_are_named(tiny, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        wmlib.generate(tiny, "Hello", **bad)


@pytest.mark.parametrize(
    "family", ["opt", "gpt_neox", "qwen2", "mistral", "gemma3_text", "bloom", "gpt_neo", "phi"]
)
def test_other_families_match_their_stock_model(family, tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    extras = {
        "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32},
        "qwen2": {"num_key_value_heads": 2},
        "mistral": {"num_key_value_heads": 1, "sliding_window": 8},
        "gemma3_text": {
            "num_key_value_heads": 2,
            "head_dim": 8,
            "sliding_window": 8,
            "layer_types": ["sliding_attention", "full_attention"],
        },
        "gpt_neo": {"attention_types": [[["global"], 2]]},
    }
    config = AutoConfig.for_model(family, vocab_size=50257, **sizes, **extras.get(family, {}))
    lm = wmlib.load_model(save_tiny(config, tmp_path), device="cpu", dtype=torch.float32)
    stock = AutoModelForCausalLM.from_pretrained(tmp_path)
    for text in wmlib.generate(lm, PROMPTS[::2], new_tokens=12, seed=0, keep_steps=True, stop_at_eos=False):
        assert torch.allclose(text.steps.p, stock_probs(stock, lm, text), atol=2e-6)


@pytest.mark.parametrize("model", ["tiny", "llama"])
def test_shared_openings_repeated_prompts_and_early_ends_change_no_text(model, request):
    lm, opening = request.getfixturevalue(model), "All of these begin alike, and"
    prompts = [f"{opening} {rest}" for rest in ("end", "end", "go on a while longer", "stop here", "end")]

    def write(**settings):
        def embed(writer):
            writer.end_at(list(range(0, 50_000, 9)))
            while not writer.done:
                writer.write(writer.probs)

        return [
            text.tokens
            for text in wmlib.generate(lm, prompts, embed=embed, new_tokens=30, seed=0, **settings)
        ]

    together = write()
    assert together == write(batch_size=1) and len({*map(len, together)}) > 2
