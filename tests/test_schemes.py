"""The rules that every scheme which marks while a model writes must keep."""

import json
import subprocess
import sys
from dataclasses import replace
from functools import cache
from inspect import signature
from pathlib import Path

import numpy as np
import pytest
import torch

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation.metrics import above_alpha
from wmlib.keys import coins
from wmlib.models.masked import DISTILROBERTA
from wmlib.models.tokenizer import Tokenizer, load_tokenizer
from wmlib.placement.carriers import Carrier, Gumbel
from wmlib.placement.rules import Always
from wmlib.schemes.aware import BLIND_SHARE
from wmlib.schemes.base import MAX_CHARACTERS, NoMarkWarning, quietly
from wmlib.schemes.catalogue import REWRITING, SCHEMES
from wmlib.schemes.rewriting.paraphraser import SMOL
from wmlib.stats import Binomial

SECRET = "an unmistakable secret"
VARIANTS = {name: {"name": name} for name in SCHEMES if name not in REWRITING}
VARIANTS = {
    name: v | {"bits": 8} if "bits" in signature(SCHEMES[name]).parameters else v
    for name, v in VARIANTS.items()
}
VARIANTS["ctwl-balance"]["window"] = 2
VARIANTS |= {
    "light": {"name": "guided", "preset": "light"},
    "paper": {"name": "guided", "preset": "paper"},
    "cyclic-gumbel": {"name": "cyclic-shift", "bits": 8, "form": "gumbel"},
}
ODD = [
    "",
    " ",
    "\n",
    "a",
    "the the " * 300,
    "水印是一种统计信号。" * 20,
    "Это обычный текст.",
    "\ud83d",
    "<|endoftext|>",
]
too_short_to_mark = pytest.mark.filterwarnings("ignore::wmlib.schemes.base.NoMarkWarning")


@cache
def made(variant):
    return wmlib.scheme(key=SECRET, **VARIANTS[variant])


def write(mark, *args, **settings):
    return mark.generate(
        *args, **settings, **{"message": 0xA5} if isinstance(mark, wmlib.MessageScheme) else {}
    )


@pytest.fixture(params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture
def mark(variant):
    return made(variant)


@pytest.fixture
def lm(variant, tiny, request):
    """A quick model, but for the one scheme that is tied to GPT-2 small."""
    return request.getfixturevalue("gpt2") if variant == "paper" else tiny


@pytest.fixture(scope="module")
def written(gpt2, prompts):
    return cache(
        lambda name: write(
            made(name),
            gpt2,
            prompts[:4],
            new_tokens=220
            if name in ("fixed", "paper")
            else 100
            if name in ("guided", "light", "segments")
            else 64,
            seed=0,
            stop_at_eos=False,
        )
    )


def test_real_text_is_detected_from_strings_with_its_key_alone(variant, mark, written):
    texts = written(variant)
    hits = mark.detect([text.text for text in texts])
    assert sum(hit.detected for hit in hits) >= 2
    assert [t.problem is None for t in texts] == [
        h.detected and h.message == t.message for h, t in zip(hits, texts)
    ]
    assert all(text.kl > 0 for text in texts)
    assert min(hit.p_value for hit in mark.with_key("another").detect([text.text for text in texts])) > 1e-4


def test_how_a_text_was_saved_changes_nothing(variant, mark, written):
    text = written(variant)[0].text + "\n\nThe end."
    assert len(set(mark.detect([text, text + "\n", "\ufeff" + text.replace("\n", "\r\n") + "\r\n"]))) == 1


def test_texts_marked_and_settings_saved_earlier_keep_their_scores(variant):
    folder = Path(__file__).parent / "stored"
    stored = json.loads((folder / "texts.json").read_text())[variant]
    (hit,) = wmlib.load_scheme(folder / f"{variant}.json", "stored").detect(stored["text"])
    assert hit.detected and (hit.n_scored, hit.message) == (stored["n_scored"], stored.get("message"))
    share = BLIND_SHARE if variant == "paper" else 1  # its dense marks are found by the blind test
    assert hit.p_value == pytest.approx(stored["p_value"] / share, rel=1e-3, abs=0)


def test_another_process_gives_the_same_scores_without_transformers_or_pandas():
    names, text = ("guided", "synthid", "kth", "trellis", "segments"), "One two three four five six seven."
    code = f"""
import sys, wmlib
print([wmlib.scheme(name, "k").detect({text!r}) for name in {names}])
sys.exit(" ".join({{"transformers", "pandas", "scipy.stats"}} & set(sys.modules)) or None)"""
    expected = [wmlib.scheme(name, "k").detect(text) for name in names]  # this downloads the tokenizer
    printed = subprocess.run(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    assert printed.strip() == str(expected)


def test_there_is_no_default_key_and_nothing_shows_it(variant, mark, written, tmp_path):
    with pytest.raises(ValueError, match="a key is required"):
        wmlib.scheme(**VARIANTS[variant])
    mark.save(tmp_path / "s.json")
    text = written(variant)[0]
    shown = repr([mark, vars(mark), vars(text), mark.detect(text.text)]) + (tmp_path / "s.json").read_text()
    assert SECRET not in shown and mark.key._digest.hex() not in shown and repr(mark.key._digest) not in shown


def test_settings_round_trip_and_a_mismatch_is_an_error(variant, written, tmp_path):
    path, text = tmp_path / "s.json", written(variant)[0].text
    original = wmlib.scheme(key=SECRET, alpha=0.02, **VARIANTS[variant])
    original.save(path)
    loaded = wmlib.load_scheme(path, SECRET)
    assert repr(loaded) == repr(original) and loaded.detect(text) == original.detect(text)
    saved = json.loads(path.read_text())
    for change, message in [({"format": 2}, "format version 2"), ({"fingerprint": "0"}, "fingerprint")]:
        path.write_text(json.dumps(saved | change))
        with pytest.raises(ValueError, match=message):
            wmlib.load_scheme(path, SECRET)


@too_short_to_mark
def test_the_mark_comes_after_temperature_and_truncation(mark, lm):
    settings = {"new_tokens": 16, "temperature": 0.7, "top_k": 9, "top_p": 0.8, "keep_steps": True, "seed": 0}
    steps = write(mark, lm, "Hello there", stop_at_eos=False, **settings)[0].steps
    assert torch.equal(
        steps.p[0], wmlib.generate(lm, "Hello there", stop_at_eos=False, **settings)[0].steps.p[0]
    )
    assert steps.q.shape == (16, 9) and (steps.p == 0).any() and (steps.q[steps.p == 0] == 0).all()
    assert not torch.equal(steps.p, steps.q)


def test_repeats_are_scored_once(variant, mark):
    if variant == "kth":  # keyed by position, so repeats are independent
        assert mark.detect(" one two three" * 100)[0].p_value > 1e-4
        return
    once, many = mark.detect([" one two three four five" * 2, " one two three four five" * 50])
    assert once == many and once.n_scored == 5
    (hit,) = mark.detect(" a b c d e a b c d f")  # one repeated context, followed by a new token
    assert hit.n_scored == (5 if getattr(mark, "carrier", mark).once_per_context else 6)


def test_false_positives_hold_over_many_keys(variant, mark):
    if variant == "paper":  # its model would read each text again for every key
        pytest.skip("test_aware.py tries many keys on one reading")
    texts = mark.encode([*python_docs(30)[:3], "la la la di da " * 12])
    p_values = [
        mark.with_key(key).test(text)[0]
        for key in range(100 if variant in ("kth", "ctwl-balance") else 300)
        for text in texts
    ]
    for alpha in (0.1, 0.01):
        assert not above_alpha(sum(p <= alpha for p in p_values), len(p_values), alpha)


def test_any_text_gets_a_result_and_the_same_one_alone(mark):
    hits = mark.detect(ODD)
    assert hits == [mark.detect(text)[0] for text in ODD]
    assert all(0 < hit.p_value <= 1 for hit in hits) and hits[0] == replace(hits[0], p_value=1, n_scored=0)
    assert mark.detect([]) == []


@too_short_to_mark
def test_no_state_is_kept_between_calls(mark, lm):
    first = write(mark, lm, ["One", "Two three"], new_tokens=12, seed=1)
    assert write(mark, lm, ["One", "Two three"], new_tokens=12, seed=2) != first
    assert write(mark, lm, ["One", "Two three"], new_tokens=12, seed=1) == first


@too_short_to_mark
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_minus_infinity(variant, mark, lm, dtype):
    def spoil(_module, _inputs, logits):
        return logits.index_fill(-1, torch.arange(10, logits.shape[-1]), -torch.inf).to(dtype)

    with lm.model.get_output_embeddings().register_forward_hook(spoil):
        texts = write(mark, lm, ["One", "Two three"], new_tokens=14, seed=0)
    assert all(max(text.tokens) < 10 and 0 < text.kl < 200 for text in texts)


def test_a_llama_with_pad_id_zero(variant, mark, llama):
    if variant == "paper":
        with pytest.raises(ValueError, match="reads hidden states of width 768, not 32"):
            write(mark, llama, "One", new_tokens=8)
        return
    with quietly():  # a random model's tokens do not survive as a string, so they are tested as they are
        texts = write(mark, llama, ["One", "Two three four"], new_tokens=120, seed=0, stop_at_eos=False)
    marked = [mark.test(torch.tensor(text.tokens))[0] for text in texts]
    other_key = [mark.with_key("another").test(torch.tensor(text.tokens))[0] for text in texts]
    assert max(marked) <= mark.alpha < min(other_key)


def test_a_text_that_could_not_be_marked_says_so(mark, lm):
    for settings, cause in [
        ({"temperature": 0}, "greedy decoding"),
        ({"temperature": 1e-4}, "too predictable"),
    ]:
        with pytest.warns(NoMarkWarning, match=cause):
            (text,) = write(mark, lm, "Hello", new_tokens=10, seed=0, **settings)
        assert cause in text.problem


def test_each_scheme_states_what_its_detector_needs(variant, mark):
    more = {"paper": " and the codebook, and the model", "ctwl-balance": " and the proxy model"}
    assert mark.needs == "the tokenizer" + more.get(variant, "")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "greenlsit"}, "unknown scheme 'greenlsit': choose from guided, greenlist"),
        ({"name": "greenlist", "detla": 2}, "unknown greenlist setting 'detla'"),
        ({"name": "guided", "preset": "heavy"}, "unknown preset 'heavy'"),
        ({"name": "guided", "layer": 3}, "preset 'robust' has no setting layer"),
        ({"name": "guided", "preset": "paper", "layer": 13}, "layer must be a number from 1 to 12"),
        ({"name": "guided", "edits": 0.8}, "edits must be a number from 0 to 0.3"),
        ({"name": "guided", "alpha": 0}, "alpha must be"),
        ({"name": "greenlist", "delta": "2"}, "delta must be"),
        ({"name": "trellis", "bits": 0}, "bits must be"),
        ({"name": "mpac", "radix": 8}, "8 colours need a gamma of at most 0.125"),
        ({"name": "cyclic-shift", "form": "red"}, "unknown form 'red'"),
        ({"name": "segments", "soft": "no"}, "must each be True or False"),
        ({"name": "ctwl-balance", "tokenizer": "google-t5/t5-small"}, "does not share the tokenizer"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        wmlib.scheme(key="k", **settings)


def test_bad_texts_are_named():
    with pytest.raises(TypeError, match=r"texts\[1\] is of type NoneType"):
        made("guided").detect(["fine", None])
    with pytest.raises(ValueError, match="past the limit"):
        made("guided").detect("a" * (MAX_CHARACTERS + 1))


def test_the_slips_of_a_transformers_user_are_named(tiny):
    for model in ("gpt2", tiny.model):
        with pytest.raises(TypeError, match="must come from wmlib.load_model"):
            made("greenlist").generate(model, "Hello")
    with pytest.raises(TypeError, match="unknown keyword 'max_new_tokens': choose from seed, new_tokens"):
        wmlib.generate(tiny, "Hello", max_new_tokens=5)
    with pytest.raises(TypeError, match="is of type bytes"):
        made("greenlist").detect(b"Hello")
    with pytest.raises(ValueError, match="past the limit of 65,536"):
        wmlib.generate(tiny, "word " * 20_000)


def test_paths_and_numpy_numbers_can_be_saved_as_settings(tmp_path):
    weights = Path(wmlib.__file__).parent / "weights" / "robust.safetensors"
    wmlib.scheme("guided", "k", policy=weights, context=np.int64(3)).save(tmp_path / "s.json")
    loaded = wmlib.load_scheme(tmp_path / "s.json", "k")
    assert (loaded.settings["policy"], loaded.context) == (str(weights), 3)


def test_a_model_with_another_tokenizer_is_refused(tiny):
    source = type(tiny.tokenizer.source).from_pretrained(tiny.name)
    source.add_tokens(["<new>"])
    with pytest.raises(ValueError, match="make the scheme with tokenizer="):
        wmlib.scheme("greenlist", "k", tokenizer=source).generate(tiny, "Hello")


def test_a_calibrated_threshold_flags_its_share_of_texts_that_did_not_set_it():
    class Overconfident(wmlib.Watermark):
        def test(self, tokens):
            p_value, n_scored, score = super().test(tokens)
            return p_value**3, n_scored, score

    human = python_docs(20)
    seen, unseen = human[0:1000:2], human[1:1000:2]
    calibrated, nominal = [], []
    for key in range(8):
        mark = Overconfident(key, Gumbel(), Always(), alpha=0.05)
        calibrated += [hit.detected for hit in mark.detect(unseen, threshold=mark.calibrate(seen, 0.05))]
        nominal += [hit.detected for hit in mark.detect(unseen, search=False)]
    assert np.mean(calibrated) == pytest.approx(0.05, abs=0.015)  # three standard errors
    assert np.mean(nominal) > 0.3


def test_results_escape_their_text():
    html = wmlib.Generation("<script>", 0.0, "<b>", "<img>")._repr_html_()
    assert "<script>" not in html and "<img>" not in html and "&lt;script&gt;" in html


def test_a_readers_own_carrier_and_placement_need_no_registration(gpt2, prompts):
    class Halves(Carrier):
        null = Binomial(0.5)

        def draw(self, seeds, tokens):
            return coins(seeds, tokens, 1)[..., 0].float()

        def reweight(self, p, g, strength):
            return (p.log() + 5 * strength * g).softmax(-1)

    mark = wmlib.Watermark("k", Halves(), lambda state: (state.entropy > 1).float())
    (text,) = mark.generate(gpt2, prompts[0], new_tokens=80, seed=0, stop_at_eos=False)
    assert mark.detect(text.text)[0].detected and 0.2 < text.density < 1


def test_the_default_tokenizer_is_that_of_transformers():
    theirs = load_tokenizer(load_tokenizer().source)
    ours, texts = Tokenizer(theirs.name), [*ODD, *python_docs(50)[:20], "  two\n\n\tspaces  "]
    assert "source" not in vars(ours)  # it was read without transformers
    assert (ours.fingerprint, ours.special, ours.size) == (theirs.fingerprint, theirs.special, theirs.size)
    for as_prompt in (False, True):
        assert ours.encode(texts, as_prompt=as_prompt) == theirs.encode(texts, as_prompt=as_prompt)
    assert all(ours.decode(tokens) == theirs.decode(tokens) for tokens in ours.encode(texts))


@pytest.mark.parametrize("name", ["openai-community/gpt2", SMOL, DISTILROBERTA, "google-t5/t5-small"])
def test_a_long_text_gets_the_tokens_that_transformers_gives_it(name):
    tokenizer, texts = load_tokenizer(name), ["\n\n ".join(python_docs()[:60]), "x" * 12_000 + " y", ""]
    assert tokenizer.encode(texts) == tokenizer.source(texts, add_special_tokens=False).input_ids


def test_chunks_and_neighbours_change_no_verdict(monkeypatch):
    mark, texts = made("gumbel"), [*python_docs(60)[:9], "", "a", *python_docs(60)[:2], "a b"]
    alone = [mark.detect(text)[0] for text in texts]
    assert mark.detect(texts) == alone and alone[0] == alone[11]
    monkeypatch.setattr("wmlib.schemes.base.CHUNK_CHARACTERS", 700)
    monkeypatch.setattr("wmlib.schemes.zero_bit.PART", 7)
    assert mark.detect(texts) == alone
