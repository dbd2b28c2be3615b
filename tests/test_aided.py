"""Reading with a model, pooling many texts, and chats as prompts."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import wmlib
from wmlib.cli import main
from wmlib.corpora import python_docs
from wmlib.evaluation import compare
from wmlib.evaluation.metrics import above_alpha
from wmlib.placement import Always, Tilt
from wmlib.sampling import as_prompts
from wmlib.schemes.expectation import Expectation
from wmlib.schemes.race import Race

pytestmark = pytest.mark.filterwarnings("ignore::wmlib.schemes.base.NoMarkWarning")
SETTINGS = {
    "guided": {},
    "greenlist": {"delta": 4},
    "synthid": {},
    "gumbel": {},
    "kth": {"key_length": 256},
    "ctwl-vanilla": {"bits": 6},
    "cyclic-shift": {"bits": 6},
    "mpac": {"bits": 4},
    "cohen": {"bits": 4},
    "segments": {"bits": 8},
    "trellis": {"bits": 8},
}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


def made(name, key="k", **more):
    return wmlib.scheme(name, key, **SETTINGS[name], **more)


def write(mark, lm, prompts, **sampling):
    message = {"message": 11} if hasattr(mark, "bits") else {}
    return [
        text.text for text in mark.generate(lm, prompts, seed=0, stop_at_eos=False, **message, **sampling)
    ]


@pytest.mark.parametrize("name", SETTINGS)
def test_a_mark_is_read_with_the_writer_or_a_wrong_model_and_only_under_its_key(name, tiny, llama):
    mark = made(name)
    texts = write(mark, tiny, ["Hello"], new_tokens=160)
    for model in (tiny, llama):
        (hit,) = mark.detect(texts, model=model)
        assert hit.detected and hit.message in (None, 11)
    assert not mark.with_key("another").detect(texts, model=tiny)[0].detected
    odd = mark.detect(["", " ", "a", "the the " * 20], model=tiny)
    assert len(odd) == 4 and not any(hit.detected for hit in odd)


@pytest.mark.parametrize("name", ["guided", "greenlist", "gumbel", "kth", "mpac", "trellis"])
def test_false_positives_hold_over_many_keys_with_a_model_that_is_sure_and_wrong(name, tiny):
    mark = made(name, alpha=0.2)
    (tokens,) = mark.encode([python_docs(20)[0] + " la la la di da" * 4])
    text = Expectation.of(tiny, tokens)
    candidates = torch.cat([tokens[:, None], 50300 + torch.arange(49).expand(len(tokens), -1)], 1)
    probs = (3 * torch.randn(text.probs.shape, generator=torch.Generator().manual_seed(0))).softmax(1)
    text = replace(text, candidates=candidates, probs=probs)
    flagged = sum(mark.with_key(key).aided(text).whole.p_value <= 0.2 for key in range(150))
    assert not above_alpha(flagged, 150, 0.2)
    assert flagged > 15 or name not in ("guided", "greenlist")  # their test is exact


@pytest.mark.parametrize("own", [0.02, 0.4, 0.95])
def test_the_ratio_of_a_race_averages_one_without_the_key_and_is_high_for_a_winner(own):
    race = Race(torch.arange(4), own, np.array([0.5, 0.2, 0.1]))
    delays = np.random.default_rng(0).exponential(size=(5, 400_000))
    ratios = race.ratio(delays[:4])
    assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / 400_000**0.5)
    rates = np.array([own, *((1 - own) * np.array([0.5, 0.2, 0.1, 0.2]))])
    won = (delays / rates[:, None]).argmin(0) == 0
    assert won.mean() == pytest.approx(own, abs=0.005) and np.log(ratios[won]).mean() > -0.3 * np.log(own)


def test_a_model_finds_more_in_predictable_text(gpt2, prompts):
    mark = wmlib.scheme("synthid", "k")
    texts = write(mark, gpt2, prompts[:6], new_tokens=60, temperature=0.6)
    blind, aided = (np.mean([hit.score for hit in mark.detect(texts, model=model)]) for model in (None, gpt2))
    assert aided > 1.1 * blind


@pytest.mark.parametrize("name", ["greenlist", "trellis"])
def test_a_passage_is_located_with_a_model_in_a_text_longer_than_its_window(name, tiny):
    mark = made(name)
    (passage,) = write(mark, tiny, ["Hello"], new_tokens=120)
    before, after = python_docs(200)[:2]
    (span,) = mark.locate(f"{before}{passage} {after}", model=tiny)
    overlap = min(span.end, len(before) + len(passage)) - max(span.start, len(before))
    assert span.detected and overlap > len(passage) / 2 and overlap > (span.end - span.start) / 2


def test_compare_reads_with_a_schemes_own_model(tiny, tmp_path):
    mark = made("greenlist").with_model(tiny)
    rows = compare(tiny, {"aided": mark}, ["Hello"], controls=False, cache=tmp_path, new_tokens=20)
    assert (
        rows.p_value[0] == mark.detect(rows.text)[0].p_value != made("greenlist").detect(rows.text)[0].p_value
    )


def test_a_model_that_cannot_serve_is_refused(tiny):
    own = wmlib.Watermark("k", Tilt(), Always(), detector=lambda text: (1, 0, 0))
    with pytest.raises(ValueError, match="no use for a model"):
        own.detect("Some text", model=tiny)
    with pytest.raises(TypeError, match="must come from wmlib.load_model"):
        made("guided").detect("Some text", model=tiny.model)


@pytest.mark.parametrize("aided", [False, True])
@pytest.mark.parametrize("name", ["greenlist", "synthid", "trellis"])
def test_replies_too_short_alone_are_found_when_pooled(name, aided, tiny, prompts):
    mark, model = made(name, alpha=1e-18), tiny if aided else None
    texts = write(mark, tiny, prompts[:16], new_tokens=11)
    assert not any(hit.detected for hit in mark.detect(texts, model=model))
    pooled = mark.pool(texts, model=model)
    assert pooled.detected and pooled.message == (11 if name == "trellis" else None)
    assert not mark.with_key("another").pool(texts, model=model).detected


@pytest.mark.parametrize("name", ["guided", "mpac"])
def test_pooling_counts_a_repeat_once_and_nothing_across_two_texts(name):
    mark = made(name)
    first, second = "One two three four five", "Six seven eight nine"
    alone = mark.detect([first, second])
    assert mark.pool([first, "", first]) == alone[0]
    assert mark.pool([first, second]).n_scored == alone[0].n_scored + alone[1].n_scored
    assert mark.pool([first, f"{first} ten"]).n_scored == alone[0].n_scored + 1
    with pytest.raises(ValueError, match="no texts"):
        mark.pool([])


def test_texts_whose_scores_cannot_be_added_pay_for_each_other(tiny):
    mark = made("kth")
    texts = [*write(mark, tiny, ["Hello"], new_tokens=20), "Some other words"]
    assert mark.pool(texts).p_value == pytest.approx(2 * mark.detect(texts)[0].p_value, abs=0)


def test_a_pooled_claim_is_tested(tiny, prompts):
    mark = made("trellis")
    texts = write(mark, tiny, prompts[:4], new_tokens=16)
    assert mark.pool(texts, message=11).detected and not mark.pool(texts, message=200).detected


@pytest.fixture(scope="module")
def chatty(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chatty")
    llama.model.save_pretrained(folder)
    llama.tokenizer.source.save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return wmlib.load_model(folder, device="cpu", dtype=torch.float32)


def test_a_chat_is_a_prompt_in_the_models_template(chatty, tiny):
    chat = [{"role": "user", "content": "Why?"}]
    assert as_prompts(chatty, chat) == as_prompts(chatty, iter([chat])) == ["user: Why?\nassistant:"]
    mark = made("trellis")
    assert write(mark, chatty, [chat, "Plain"], new_tokens=5) == write(
        mark, chatty, ["user: Why?\nassistant:", "Plain"], new_tokens=5
    )
    assert chatty.tokenizer.decode(chatty.opening).endswith("assistant:") and tiny.opening == [50256]
    with pytest.raises(ValueError, match="no chat template"):
        wmlib.generate(tiny, [chat])
    with pytest.raises(TypeError, match=r"prompts\[1\] must be a string, or a list of messages"):
        wmlib.generate(chatty, [chat, [{"role": "user"}]])


def test_the_command_replies_to_chats(chatty, tmp_path, capsys):
    (tmp_path / "asks.txt").write_text("Why?\n")
    options = "--key k --system Hi --top-p 0.5 --no-stop --new-tokens 6 --seed 0".split()
    main(["generate", str(tmp_path / "asks.txt"), "--model", chatty.name, *options])
    row = json.loads(capsys.readouterr().out)
    prompt = "system: Hi\nuser: Why?\nassistant:"
    (expected,) = write(made("guided"), wmlib.load_model(chatty.name), prompt, new_tokens=6, top_p=0.5)
    assert (row["prompt"], row["text"]) == ("Why?", expected)
