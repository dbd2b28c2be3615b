"""Parts that wmlib does not ship, each plugged in from outside with no change to the library."""

import torch
from transformers import WatermarkLogitsProcessor

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation.metrics import above_alpha
from wmlib.placement.carriers import Tilt
from wmlib.placement.rules import Always, EntropyGate


def test_a_detector_can_take_its_weights_from_a_model(gpt2, prompts):
    @torch.no_grad()
    def entropies(tokens):
        probs = gpt2.model(tokens[None, :-1]).logits[0].float().topk(50).values.softmax(-1)
        return torch.cat([torch.zeros(1), torch.special.entr(probs).sum(-1)]).numpy()

    known = {}

    def only_where_unsure(scored):
        text = tuple(scored.tokens.tolist())
        if text not in known:
            known[text] = entropies(scored.tokens)
        weights = scored.counted & (known[text] >= 2.8)
        total, n = scored.scores @ weights, weights.sum()
        return scored.null.p_value(total, n), n, scored.null.z(total, n)

    parts = ("k", Tilt(delta=6.0), EntropyGate(2.8))
    blind, aware = wmlib.Watermark(*parts), wmlib.Watermark(*parts, detector=only_where_unsure)
    texts = [
        text.text for text in aware.generate(gpt2, prompts[:4], new_tokens=100, seed=0, stop_at_eos=False)
    ]
    for plain, weighed in zip(blind.detect(texts), aware.detect(texts)):
        assert weighed.n_scored < 0.7 * plain.n_scored
        assert weighed.detected and weighed.score > plain.score
    flagged = [aware.with_key(key).detect(python_docs(60)[0])[0].p_value <= 0.1 for key in range(200)]
    assert any(flagged) and not above_alpha(sum(flagged), 200, 0.1)


class LastTokenKey(wmlib.Key):
    """transformers seeds its green list with the hashing key times the last token."""

    def __init__(self, number):
        super().__init__(number)
        self.number = number

    def seeds(self, contexts, label=""):
        return self.number * contexts[..., -1]


class ShuffledTilt(Tilt):
    """And its green tokens are the first of a shuffled vocabulary."""

    def draw(self, seeds, tokens):
        green = []
        for seed, row in zip(seeds.flatten().tolist(), tokens):
            order = torch.randperm(50257, generator=torch.Generator().manual_seed(seed))
            green.append(torch.isin(row, order[: int(50257 * self.gamma)]))
        return torch.stack(green).float()


def test_scores_can_be_seeded_as_another_library_seeds_them(gpt2, prompts):
    theirs = WatermarkLogitsProcessor(50257, "cpu", bias=4.0, hashing_key=1234)

    def embed_as_they_do(writer):
        while not writer.done:
            logits = torch.full((1, 50257), -torch.inf).scatter(1, writer.candidates, writer.probs.log())
            so_far = torch.cat([torch.zeros(1, 1, dtype=torch.long), writer.context(writer.step)], 1)
            writer.write(theirs(so_far, logits).gather(1, writer.candidates).softmax(-1))

    (text,) = wmlib.generate(
        gpt2, prompts[0], embed=embed_as_they_do, new_tokens=60, seed=0, stop_at_eos=False
    )
    mark = wmlib.Watermark(LastTokenKey(1234), ShuffledTilt(), Always(), context=1)
    assert mark.detect(text.text)[0].p_value < 1e-10
    assert not mark.with_key(LastTokenKey(4321)).detect(text.text)[0].detected
    assert not mark.with_key(1234).detect(text.text)[0].detected
