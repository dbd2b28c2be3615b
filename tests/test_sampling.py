import copy
import math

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
from wmlib.sampling import LiveWriter, Sampling, leave_unmarked
from wmlib.writer import Writer, kl_divergence, project, seeded

PROMPTS = ["A short one", "", "A prompt that is a good deal longer than the others, so that they are padded"]


def stock_probs(model, lm, text):
    """The distribution over each step's candidates, from one pass of an untouched model with no cache."""
    prompt = lm.tokenizer.encode([text.prompt])[0] or [50256]
    with torch.no_grad():
        logits = model(torch.tensor([prompt + text.tokens[:-1]])).logits[0, len(prompt) - 1 :]
    return logits.gather(1, text.steps.candidates).softmax(1)


@pytest.mark.parametrize("name", ["tiny", "llama"])
def test_batched_cached_steps_match_the_stock_model(name, request, monkeypatch):
    monkeypatch.setattr("wmlib.models.batch.PREFILL_TOKENS", 12)  # so that prompts are read in several passes
    lm = request.getfixturevalue(name)
    stock = AutoModelForCausalLM.from_pretrained(lm.name)
    for text in wmlib.generate(lm, PROMPTS, new_tokens=20, seed=0, keep_steps=True, stop_at_eos=False):
        assert torch.allclose(text.steps.p, stock_probs(stock, lm, text), atol=1e-4)
        assert len(text.tokens) == 20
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


@pytest.mark.parametrize("stop_at_eos", [True, False])
def test_the_end_token_has_a_chance_only_if_it_may_end_the_text(tiny, stop_at_eos):
    writer = LiveWriter(tiny, [[5]], torch.tensor([0]), Sampling(1, top_k=None, stop_at_eos=stop_at_eos))
    assert bool(writer.probs[writer.candidates == 50256] > 0) == stop_at_eos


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
            leave_unmarked(writer)

        texts = wmlib.generate(lm, prompts, embed=embed, new_tokens=30, seed=0, **settings)
        return [text.tokens for text in texts]

    together = write()
    assert together == write(batch_size=1)
    assert len({len(tokens) for tokens in together}) > 2  # so rows really did end at different steps


@pytest.mark.parametrize("layer", [1, None])
def test_a_nudge_reaches_its_own_row_after_others_have_ended(tiny, layer):
    prompts, seeds = [[5, 6], [5, 7, 8], [5, 9]], torch.arange(3)
    nudges = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
    together = LiveWriter(tiny, prompts, seeds, Sampling(4, temperature=0.5))
    together.alive[0] = False
    alone = LiveWriter(tiny, prompts[2:], seeds[2:], Sampling(4, temperature=0.5))
    for writer in (together, alone):
        writer.write(writer.probs)
    expected = alone.logit_shift(nudges[2:], layer)[0]
    assert expected.abs().max() > 0.1
    assert torch.allclose(together.logit_shift(nudges, layer)[2], expected, atol=1e-4)


@pytest.mark.parametrize("layer", [1, None])
def test_half_the_temperature_doubles_a_shift(tiny, layer):
    nudge = torch.randn(1, 32, generator=torch.Generator().manual_seed(0))
    warm = LiveWriter(tiny, [[5, 6]], torch.tensor([0]), Sampling(1))
    cool = LiveWriter(tiny, [[5, 6]], torch.tensor([0]), Sampling(1, temperature=0.5))
    assert torch.allclose(cool.logit_shift(nudge, layer), 2 * warm.logit_shift(nudge, layer))


def test_each_row_is_told_which_prompt_it_continues(tiny):
    def embed(writer):
        while not writer.done:
            writer.write(writer.probs, strength=torch.tensor(writer.numbers) / 4)

    texts = wmlib.generate(tiny, PROMPTS, embed=embed, new_tokens=2, seed=0, batch_size=2, stop_at_eos=False)
    assert [text.prompt for text in texts] == PROMPTS
    assert [text.strengths for text in texts] == [[0, 0], [0.25, 0.25], [0.5, 0.5]]
    assert [text.density for text in texts] == [0, 1, 1]


def test_truncation_by_hand():
    logits = torch.tensor([[0.125, 0.5, 0.125, 0.25]]).log()
    candidates, probs = Sampling(top_k=3, top_p=0.6).truncate(logits)
    assert candidates[0, :2].tolist() == [1, 3]
    assert probs[0].tolist() == pytest.approx([2 / 3, 1 / 3, 0])
    candidates, probs = Sampling(temperature=0).truncate(logits)
    assert (candidates.tolist(), probs.tolist()) == ([[1]], [[1.0]])


class CoinWriter(Writer):
    """Offers the tokens 7 and 9 at even odds, in two rows of three steps. The token 9 ends a row."""

    def __init__(self):
        super().__init__(torch.arange(2), length=3, end_tokens=[9], keep_steps=True)
        self.advance()

    def advance(self):
        self.candidates = torch.tensor([[7, 9], [7, 9]])
        self.probs = torch.full((2, 2), 0.5)
        self.hidden = torch.zeros(2, 0)

    def logit_shift(self, nudge, layer):
        raise NotImplementedError


def test_a_row_pays_for_its_end_token_and_for_nothing_after_it():
    writer, seven, nine = CoinWriter(), [1.0, 0.0], [0.0, 1.0]
    assert writer.write(torch.tensor([seven, seven]), 0.5).tolist() == [0, 0]
    assert writer.write(torch.tensor([nine, seven]), 0.5).tolist() == [1, 0]
    assert writer.context(1).tolist() == [[9], [7]]
    assert writer.context(2).tolist() == [[7, 9], [7, 7]]
    assert writer.going == 1 and not writer.done
    writer.write(torch.tensor([seven, seven]), 0.5)
    assert writer.done
    assert writer.lengths.tolist() == [1, 3]
    assert writer.strengths.tolist() == [[0.5, 0.5, 0], [0.5, 0.5, 0.5]]
    assert torch.allclose(writer.kl, math.log(2) * torch.tensor([[1, 1, 0], [1, 1, 1]]))
    assert writer.steps().q[0].tolist() == [seven, nine, seven]

    twin = CoinWriter()
    leave_unmarked(twin)
    assert writer.steps().unmarked[:, : twin.step].tolist() == twin.tokens[:, : twin.step].tolist()


def test_a_writer_is_done_once_every_row_has_ended():
    writer = CoinWriter()
    writer.end_at([7])
    leave_unmarked(writer)
    assert writer.step == 1 and writer.lengths.tolist() == [0, 0]


@pytest.mark.parametrize("row", [[1.5, -0.5], [0.5, 0.4], [math.nan, 1.0]])
def test_what_is_no_distribution_is_refused(row):
    with pytest.raises(ValueError, match="at step 0, q is not a distribution"):
        CoinWriter().write(torch.tensor([[0.5, 0.5], row]))


def test_kl_and_logits_by_hand():
    q, p = torch.tensor([0.5, 0.5, 0, 0]), torch.tensor([0.25, 0.5, 0.25, 0])
    assert float(kl_divergence(q, p)) == pytest.approx(math.log(2) / 2)
    embeddings = torch.tensor([[1.0, 0], [0, 1], [2, 3]])
    assert project(embeddings, torch.tensor([[2, 0]]), torch.tensor([[10.0, 1]])).tolist() == [[23, 10]]


def test_each_seed_and_part_has_a_stream_of_its_own():
    def draw(seed, part):
        with seeded(seed, part):
            return float(torch.rand(()))

    assert draw(1, 2) == draw(1, 2)
    assert len({draw(0, 0), draw(0, 1), draw(1, 0), draw(1, 1)}) == 4
