"""Marking inside transformers' own generate."""

import gc
import threading

import pytest
import torch
from conftest import save_tiny
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    GPT2Config,
    GPT2LMHeadModel,
    pipeline,
)

import wmlib
from wmlib.models.masked import DISTILROBERTA
from wmlib.writer import seeded

PROMPTS = torch.tensor([[10, 11], [12, 13]])


@pytest.fixture(scope="module")
def model(tiny_folder):
    return AutoModelForCausalLM.from_pretrained(tiny_folder)


def write(model, config, **settings):
    with seeded(0):
        lengths = {"max_new_tokens": 60, "min_new_tokens": 60, "pad_token_id": 0}
        return model.generate(
            PROMPTS, **{"do_sample": True, "top_k": 50} | lengths | settings, watermarking_config=config
        )


@pytest.mark.parametrize("name", ["guided", "greenlist", "synthid", "gumbel", "kth"])
def test_the_text_is_marked_even_past_its_planned_length(model, name):
    mark = wmlib.scheme(name, "k")
    assert all(mark.test(row[2:])[0] < 1e-3 for row in write(model, wmlib.Watermarking(mark, 50)))
    assert all(mark.test(row[2:])[0] > 1e-3 for row in write(model, None))


def test_each_row_carries_its_message_and_no_thread_or_key_is_left(model):
    gc.collect()
    mark, before = wmlib.scheme("trellis", "a secret", bits=8), set(threading.enumerate())
    config = wmlib.Watermarking(mark, 60, message=[3, 200])
    assert [mark.decode(row[2:]).best_guess for row in write(model, config)] == [3, 200]
    gc.collect()
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
    assert "secret" not in repr(config) + repr(config.to_dict())


def test_the_mark_comes_after_temperature_and_truncation(model):
    mark, settings = wmlib.scheme("greenlist", "k", delta=3), {"temperature": 0.5, "top_k": 8}
    out = write(
        model,
        wmlib.Watermarking(mark, 60),
        output_scores=True,
        output_logits=True,
        return_dict_in_generate=True,
        **settings,
    )
    top, candidates = (out.logits[5][0] / 0.5).topk(8)
    green = mark.carrier.draw(mark.key.seeds(out.sequences[0, 5:7]), candidates)
    assert torch.allclose(out.scores[5][0, candidates].exp(), (top + 3 * green).softmax(0), atol=1e-6)


def test_a_chat_pipeline_marks_its_reply(gpt2):
    tokenizer = AutoTokenizer.from_pretrained(
        gpt2.name, chat_template="{% for m in messages %}Q: {{m.content}}\n{% endfor %}A:"
    )
    chat, mark = pipeline("text-generation", gpt2.name, tokenizer=tokenizer), wmlib.scheme("gumbel", "k")
    lengths = {"max_new_tokens": 60, "min_new_tokens": 60}
    torch.manual_seed(0)
    (reply,) = chat(
        [{"role": "user", "content": "What is a river?"}],
        do_sample=True,
        temperature=1.0,
        watermarking_config=wmlib.Watermarking(mark, 60),
        **lengths,
    )
    assert mark.detect(reply["generated_text"][-1]["content"])[0].detected


def test_what_cannot_work_is_refused(model):
    def config(name="greenlist", **settings):
        return wmlib.Watermarking(wmlib.scheme(name, "k", **settings), 60)

    for call, message in [
        (lambda: write(model, config(), num_beams=3, do_sample=False), "with one beam"),
        (lambda: write(model, config("fixed", carrier="hidden")), "reaches into the model"),
        (lambda: write(model, config(tokenizer="google-t5/t5-small")), "is not this model's"),
        (lambda: config("trellis"), "needs a message"),
        (lambda: config("waterfall"), "use its rewrite"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_no_choice_and_speculative_decoding_are_refused_with_the_right_advice(model):
    config = wmlib.Watermarking(wmlib.scheme("greenlist", "k"), 60)
    with pytest.raises(ValueError, match="top_k=1 or top_p=0 leaves no choice"):
        write(model, config, top_k=1)
    with pytest.raises(ValueError, match="no assistant_model or prompt_lookup_num_tokens"):
        repeating, settings = torch.tensor([[10, 11] * 9]), {"max_new_tokens": 40, "pad_token_id": 0}
        model.generate(
            repeating, do_sample=True, prompt_lookup_num_tokens=3, watermarking_config=config, **settings
        )


def test_a_wrong_tokenizer_of_about_the_right_size_is_refused(model):
    with pytest.raises(ValueError, match="is not this model's"):
        write(model, wmlib.Watermarking(wmlib.scheme("greenlist", "k", tokenizer=DISTILROBERTA), 60))


@pytest.mark.parametrize("saved", [False, True])
def test_a_model_with_spare_logits_is_marked(tmp_path, saved):
    config = GPT2Config(vocab_size=52_000, n_embd=16, n_layer=1, n_head=2, n_positions=64)
    model = (
        AutoModelForCausalLM.from_pretrained(save_tiny(config, tmp_path))
        if saved
        else GPT2LMHeadModel(config)
    )
    mark = wmlib.scheme("gumbel", "k")
    assert all(mark.test(row[2:])[0] < 1e-3 for row in write(model.eval(), wmlib.Watermarking(mark, 60)))


def test_a_saved_generation_config_loads_and_holds_no_key(tmp_path):
    config = GenerationConfig(do_sample=True, top_k=7)
    config.watermarking_config = wmlib.Watermarking(wmlib.scheme("greenlist", "a secret"), 60)
    with pytest.warns(UserWarning, match="leaves the watermark out"):
        config.save_pretrained(tmp_path)
    assert GenerationConfig.from_pretrained(tmp_path).top_k == 7
    assert "secret" not in (tmp_path / "generation_config.json").read_text()
