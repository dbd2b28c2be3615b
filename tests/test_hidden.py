from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

import wmlib
from wmlib.placement.fitting import FULL_KL, learn_hidden, learn_layer, score_gradients
from wmlib.placement.hidden import Hidden
from wmlib.placement.replay import Live, record
from wmlib.placement.rules import Always
from wmlib.placement.training import Task
from wmlib.sampling import LiveWriter, Sampling
from wmlib.writer import seeded


@pytest.fixture(params=["tiny", "llama"])
def lm(request):
    return request.getfixturevalue(request.param)


def test_a_nudge_is_what_the_stock_model_gives_and_leaves_no_trace(lm):
    prompt = [5, 6, 7, 8]
    nudge = torch.randn(1, 32, generator=torch.Generator().manual_seed(0))
    nudged, plain = (LiveWriter(lm, [prompt], torch.tensor([0]), Sampling(4)) for _ in range(2))
    shift = nudged.logit_shift(nudge, 1)

    stock = AutoModelForCausalLM.from_pretrained(lm.name)
    block = replace(lm, model=stock).blocks[0]
    with torch.no_grad():
        before = stock(torch.tensor([prompt])).logits[:, -1]
        with block.register_forward_hook(lambda *call: call[2] + nudge * (torch.arange(4) == 3)[:, None]):
            after = stock(torch.tensor([prompt])).logits[:, -1]
    assert shift.abs().max() > 0.1
    assert (shift - (after - before).gather(1, nudged.candidates)).std() < 1e-4  # equal up to a constant
    for writer in (nudged, plain):
        writer.write(writer.probs)
    assert torch.equal(nudged.probs, plain.probs)


def test_each_gradient_belongs_to_its_own_position(lm):
    """The sampled tokens' gradients must predict the KL of a small one-step nudge."""
    prompt = [5, 6, 7, 8]
    nudge = 0.02 * torch.randn(1, 32, generator=torch.Generator().manual_seed(0))
    writer = LiveWriter(lm, [prompt[:2]], torch.tensor([0]), Sampling(4))
    shift = writer.logit_shift(nudge, 1)
    variance = (writer.probs * shift**2).sum() - (writer.probs * shift).sum() ** 2
    with seeded(0):
        gradients, _ = score_gradients(lm, torch.tensor([prompt] * 400), torch.zeros(50257, 64), 50)
    assert (gradients[0, 1::4] @ nudge.T).square().mean() == pytest.approx(float(variance), rel=0.3)


def test_a_learned_nudge_marks_at_any_layer_and_a_random_one_does_not(lm, tmp_path):
    tokens = torch.tensor(
        [t.tokens for t in wmlib.generate(lm, [""] * 32, new_tokens=64, seed=0, stop_at_eos=False)]
    )
    learn_hidden(lm, tokens).save(tmp_path / "hidden")

    def mean_score(carrier):
        episode = Task(Live(lm, ["Hello"]), carrier, None, [34]).play(Always(0.5), 16, seed=0)
        return episode.scores[episode.counted].mean()

    last = Hidden.load(tmp_path / "hidden")
    assert mean_score(last) > 0.4 and mean_score(replace(last, layer=len(lm.blocks) - 1)) > 0.15
    assert abs(mean_score(replace(last, projections=last.projections.roll(1, 2)))) < 0.2

    gentle = Task(Live(lm, ["Hello"]), last, None, [34]).play(Always(0.1), 16, seed=0)
    assert gentle.kl[gentle.counted].mean() == pytest.approx(FULL_KL * 0.1**2, rel=0.25)


def test_a_nudge_moves_only_its_own_rows_and_each_as_it_would_alone(lm):
    prompts = [[5, 6, 7, 8], [9, 10], [11, 12, 13]]
    nudge = torch.randn(3, 32, generator=torch.Generator().manual_seed(0)) * torch.tensor([[0.0], [1], [1]])
    shifts = LiveWriter(lm, prompts, torch.arange(3), Sampling(4)).logit_shift(nudge, 1)
    alone = LiveWriter(lm, prompts[1:2], torch.arange(1), Sampling(4)).logit_shift(nudge[1:2], 1)
    assert not shifts[0].any() and torch.allclose(shifts[1], alone[0], atol=1e-4)


@pytest.mark.parametrize("back", [0, 1])
def test_a_carrier_that_is_fitted_to_a_layer_marks_there_and_serves_no_other(lm, back):
    layer = len(lm.blocks) - back
    fitted = learn_layer(lm, record(lm, [""] * 16, 64, hidden=True), layer, share=0.5)

    def play(carrier, strength):
        episode = Task(Live(lm, ["Hello"]), carrier, None, [34]).play(Always(strength), 16, seed=0)
        return episode.scores[episode.counted].mean(), episode.kl[episode.counted].mean()

    assert play(fitted, 0.5)[0] > 0.3
    assert abs(play(replace(fitted, codes=fitted.codes.roll(1, 1)), 0.5)[0]) < 0.2
    assert play(fitted, 0.1)[1] == pytest.approx(FULL_KL * 0.1**2, rel=0.4)
    with pytest.raises(ValueError, match=rf"other layers: choose from \[{layer}\]"):
        replace(fitted, layer=layer - 1 or None)


def test_replay_nudges_the_last_layer_as_the_model_does(tiny):
    replayed = record(tiny, ["Hello"], 3, hidden=True).writer(1, 3)
    live = Live(tiny, ["Hello"]).writer(1, 3)
    nudge = torch.ones(1, 32)
    assert torch.allclose(replayed.logit_shift(nudge, None), live.logit_shift(nudge, None))
    with pytest.raises(ValueError, match="only the last layer"):
        replayed.logit_shift(nudge, 1)


def test_the_paper_preset_marks_at_an_inner_layer_and_is_read_by_the_same_call(gpt2, prompts):
    inner = wmlib.scheme("guided", "k", preset="paper", layer=11, alpha=0.1)
    texts = inner.generate(gpt2, prompts[:6], new_tokens=100, seed=0, stop_at_eos=False)
    (hit,) = wmlib.scheme("guided", "k", preset="paper").detect("".join(text.text for text in texts))
    assert hit.detected
