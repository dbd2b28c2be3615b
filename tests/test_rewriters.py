"""The rules that every scheme which rewrites must keep, and each one's own arithmetic."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from test_schemes import ODD, SECRET

import wmlib
from wmlib.corpora import articles
from wmlib.evaluation.metrics import above_alpha
from wmlib.schemes.base import NoMarkWarning
from wmlib.schemes.catalogue import REWRITING
from wmlib.schemes.rewriting import meaning
from wmlib.schemes.rewriting.base import RewritingScheme
from wmlib.schemes.rewriting.borrowed import GREEN, RACE, BitPerSentence, Borrowed
from wmlib.schemes.rewriting.cotraining import Cotraining, cotrain, write
from wmlib.schemes.rewriting.edits import Edit, allowed, choose
from wmlib.schemes.rewriting.faithful import faithfulness, fault, numbers
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.paraphrasers import Styles
from wmlib.schemes.rewriting.paraphrasing import Passage
from wmlib.schemes.rewriting.remark_blocks import Block, known_words
from wmlib.schemes.rewriting.remark_training import RemarkTraining, train_remark
from wmlib.schemes.rewriting.steps import MAX_CHARACTERS
from wmlib.schemes.rewriting.tree import Tree
from wmlib.schemes.rewriting.waterfall import permute
from wmlib.text.splitting import passages
from wmlib.writer import seeded

DOCUMENT = "\ufeff  " + "\r\n\r\n".join(articles()[:12]).replace(" the old ", " the\r\nold  ") + "\n"
SENTENCES = passages(DOCUMENT.removeprefix("\ufeff"))
STORED = Path(__file__).parent / "stored"


@cache
def made(name):
    return wmlib.scheme(name, SECRET, bits=4)


@cache
def written(name):
    return made(name).attempt(DOCUMENT, message=0xB, seed=0)[0]


@pytest.fixture(params=REWRITING)
def name(request):
    return request.param


def test_a_document_verifies_its_message_and_no_other(name):
    mark, text = made(name), written(name).text
    assert mark.detect(text, message=0xB)[0].detected and mark.detect(text)[0].best_guess == 0xB
    assert not any(hit.detected for hit in mark.detect([text, text, DOCUMENT], message=[0x4, 0xA, 0xB]))
    assert not mark.with_key("another").detect(text)[0].detected
    assert len(set(mark.detect([text, text.removeprefix("\ufeff").replace("\r", "").rstrip()]))) == 1


def test_only_ordinary_words_change(name):
    out = written(name)
    after = passages(out.text.removeprefix("\ufeff"))
    assert len(after) == len(SENTENCES) == out.passages and not any(map(fault, SENTENCES, after))
    assert out.unchanged == sum(a == b for a, b in zip(SENTENCES, after)) < out.passages
    assert numbers(out.text) == numbers(DOCUMENT)
    assert [c for c in out.text if not c.islower()] == [c for c in DOCUMENT if not c.islower()]


def test_the_same_seed_gives_the_same_text_and_nothing_shows_the_key(name, tmp_path):
    assert made(name).attempt(DOCUMENT, message=0xB, seed=0) == [written(name)]
    assert written(name).text != DOCUMENT
    made(name).save(tmp_path / "s.json")
    assert SECRET not in repr([vars(made(name)), vars(written(name))]) + (tmp_path / "s.json").read_text()
    assert wmlib.load_scheme(tmp_path / "s.json", SECRET).detect(DOCUMENT) == made(name).detect(DOCUMENT)


def test_texts_marked_and_settings_saved_earlier_keep_their_scores(name):
    stored = json.loads((STORED / "texts.json").read_text())[name]
    (hit,) = wmlib.load_scheme(STORED / f"{name}.json", "stored").detect(stored["text"])
    assert (hit.n_scored, hit.message) == (stored["n_scored"], stored["message"])
    assert hit.p_value == pytest.approx(stored["p_value"], rel=1e-3, abs=0)


def test_odd_text_comes_back_whole_and_says_why_it_is_unmarked(name):
    mark, texts = made(name), [*ODD, "x = f(a, b)  # <mask> </s>", "Word " * 2000 + "ends."]
    with pytest.warns(NoMarkWarning, match="too short"):
        out = mark.rewrite(texts, message=1, seed=0)
    assert [one.text for one in out] == texts and all(one.problem for one in out)
    assert mark.detect(texts) == [mark.detect(text)[0] for text in texts]
    assert mark.rewrite([], message=1) == []


def test_false_positives_hold_over_many_keys(name):
    text, mark = " ".join(articles()[4:6] * 2), made(name)  # repeated, which must not count twice
    for claim in (None, 3):
        hits = [mark.with_key(key).detect(text, message=claim)[0] for key in range(200)]
        assert all(hit.n_scored for hit in hits)  # a detector that reads nothing would pass too
        p_values = np.array([hit.p_value for hit in hits])
        assert not any(above_alpha(int((p_values <= alpha).sum()), 200, alpha) for alpha in (0.2, 0.02))


def test_bad_calls_are_named():
    for call, message in [
        (lambda: made("waterfall").rewrite("text"), "message must be a whole number"),
        (lambda: made("remark").rewrite("text", message=16), "needs 5 bits"),
        (
            lambda: made("waterfall").rewrite("a" * (MAX_CHARACTERS + 1), message=1),
            "past the limit of 1,000,000",
        ),
        (lambda: wmlib.scheme("waterfall", "k", bits=15), "this decoder can search 14"),
        (lambda: wmlib.scheme("remark", "k", tries=0), "tries must be"),
        (lambda: wmlib.scheme("waterfall", "k", leash="no"), "leash must be True or False"),
        (lambda: made("waterfall").identify("text", []), "at least one ID"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("rewrite", "found"),
    [
        ("Dr. Ana Diaz did not spend $1,200 in two days.", None),
        ("Dr. Ana Diaz did not pay $1,300 in two days.", "a number changed"),
        ("Dr. Ana Diaz did not pay $1,200 in three days.", "a number changed"),
        ("Dr. Ann Diaz did not pay $1,200 in two days.", "a name changed"),
        ("Dr. Ana Diaz did then pay $1,200 in two days.", "a negation changed"),
        ("Dr. Ana Diaz did not, as it turns out, ever pay $1,200 in two days.", "the length changed"),
        ("Dr. Ana Diaz did not pay ($1,200) in two days.", "the punctuation changed"),
        ("Dr. Ana Diaz did not pay $1,200 in two days", "the punctuation changed"),
    ],
)
def test_the_rules_of_faithfulness(rewrite, found):
    assert fault("Dr. Ana Diaz did not pay $1,200 in two days.", rewrite) == found


def test_a_readers_own_rewriter_is_held_to_them():
    class Careless(RewritingScheme):
        def reword(self, documents):
            return [
                [p.replace("2019", "2020").replace("worried", "concerned") for p in d.passages]
                for d in documents
            ]

        def decode(self, tokens, claim=None):
            return made("waterfall").decode(tokens[:0], claim)

    (out,) = Careless("k", bits=1, context=1).attempt(articles()[0] + " <b>", message=0)
    assert out.text == articles()[0].replace("worried", "concerned") + " <b>"
    assert out.unchanged == out.passages - 1
    assert " concerned</ins>" in out._repr_html_() and "&lt;b&gt;" in out._repr_html_()


def test_an_edit_must_be_worth_its_loss_and_keep_the_facts():
    offers = [Edit(1, 2, " purchased", 0.9), Edit(3, 4, " large", 0.1), Edit(4, 5, " castle", 0.9)]
    chosen = [choose("They bought a big house near Oslo.", offers, len, care) for care in (0, 7, 30)]
    assert [text[5:-11] for text in chosen] == [
        "purchased a large house",
        "bought a large house",
        "bought a big house",
    ]


def test_an_edit_is_allowed_if_it_is_sound_and_spares_what_is_verbatim():
    passage = "They bought a big house near Oslo."
    purchased, large, castle = Edit(1, 2, " purchased"), Edit(3, 4, " large"), Edit(4, 5, " castle")
    kept = allowed([passage] * 2, [[], [(14, 17)]], [[castle, large, purchased]] * 2)
    assert kept == [[purchased, large], [purchased]]


def test_the_final_check_runs_no_model_on_what_the_search_has_checked(monkeypatch):
    passage = "They bought a big house near Oslo."
    chosen = choose(passage, [Edit(3, 4, " large")], len, care=0)
    monkeypatch.setattr(meaning._remembered_vectors, "compute", None)
    monkeypatch.setattr(meaning.remembered_equivalence, "compute", None)
    assert chosen != passage
    assert faithfulness([passage], [chosen])[0] > 0.9


@pytest.mark.parametrize(
    ("words", "sizes"), [(0, []), (5, [5]), (143, [143]), (145, [96, 49]), (230, [96, 134])]
)
def test_a_short_remainder_joins_the_last_block(words, sizes):
    assert [len(block) for block in known_words({"big": 0}, [" big," * words])] == sizes


def test_a_tree_reads_each_branch_as_the_model_would_alone(llama):
    tree = Tree(llama, [5, 6, 7])
    for _ in range(2):  # the second time, after pruning
        left, right = tree.add(tree.top, [8, 9]), tree.add(tree.top, [10])
        laws = torch.cat([tree.read([left, right])[0], tree.read([tree.add(left - 1, [11])])[0]])
        for law, tokens in zip(laws, [[8, 9], [10], [8, 11]]):
            alone = llama.model(torch.tensor([[5, 6, 7, *tokens]])).logits[0, -1].softmax(-1)
            assert torch.allclose(law, alone, atol=1e-6)
        tree.prune()


def test_off_the_leash_a_whole_sentence_is_replaced_or_left():
    mark = wmlib.scheme("waterfall", "k", leash=False, kappa=1, tries=1)
    (out,) = mark.attempt("".join(SENTENCES[1:5]), message=1, seed=0)
    pairs = list(zip(SENTENCES[1:5], passages(out.text), strict=True))
    assert out.unchanged == sum(before == after for before, after in pairs) < 4
    assert not any(fault(before, after) for before, after in pairs)
    assert mark.detect(out.text)[0].n_scored > 2 * made("waterfall").detect(out.text)[0].n_scored


def test_each_seed_gives_a_permutation_that_spreads_a_token_evenly():
    assert permute(torch.tensor([3]), torch.arange(4**8), 8).sort().values.equal(torch.arange(4**8))
    places = permute(torch.arange(5000) * 977, torch.tensor([0]), 8)
    assert stats.kstest(places / 4**8, "uniform").pvalue > 0.01


def test_the_spectrum_is_every_sine_and_cosine_and_both_round_trip():
    mark, places = made("waterfall"), torch.tensor([0, 17, 4000, 4000, 65535])
    angles = 2 * np.pi * np.arange(8, 16)[:, None] * places.numpy() / 4**8
    assert mark.spectrum(places) == pytest.approx([*np.cos(angles).sum(1), *np.sin(angles).sum(1)], abs=1e-4)
    assert mark.signal(places, torch.arange(16)[:, None]).sum(1).numpy() == pytest.approx(
        mark.spectrum(places), abs=1e-4
    )
    (cosine,) = mark.rewrite(DOCUMENT, message=0x3, seed=0)
    sine = written("waterfall")  # of the same frequency
    assert [hit.message for hit in mark.detect([cosine.text, sine.text])] == [0x3, 0xB]


@pytest.mark.parametrize("claim", [None, 0xB])
def test_a_search_among_ids_finds_the_owner_and_pays_for_it(claim):
    mark, text, ids = made("waterfall"), written("waterfall").text, [*range(49), SECRET]
    owner = mark.with_key("anyone").identify(text, ids, message=claim)
    (alone,) = mark.detect(text, message=claim, search=False)  # `identify` reads only the whole text
    assert owner.position == 49
    assert owner.hit.p_value == pytest.approx(50 * alone.p_value)
    assert mark.identify(text, ids[:-1], message=claim).position is None is mark.identify("", ids).position


@pytest.mark.parametrize("carrier", [GREEN, RACE])
def test_the_borrowed_baselines_carry_their_marks(carrier):
    common = {"carrier": carrier, "paraphraser": Paraphraser(daring=2), "tries": 8}
    zero = Borrowed("k", **common)
    (out,) = zero.attempt(DOCUMENT, seed=0)
    whole = Passage("", 0, 0, before=torch.zeros(0, dtype=torch.long))
    assert zero.merit(whole, out.text) > zero.merit(whole, DOCUMENT) + 20
    marked, plain = zero.detect([out.text, DOCUMENT])
    assert not plain.detected and (marked.detected or carrier == RACE)  # KTH's mark is too faint to align

    several = BitPerSentence("k", bits=4, **common)
    (out,) = several.attempt(DOCUMENT, message=5, seed=0)
    assert several.right_votes(out.text, 5).mean() > several.right_votes(DOCUMENT, 5).mean() + 0.1


def test_remark_learns_a_code_and_resumes(tmp_path, monkeypatch):
    with seeded(0):
        firsts = [1 + 2 * torch.randperm(24)[:20] for _ in range(32)]
    data = [
        Block(torch.stack([words, words + 1], 1), torch.tensor([[0.0, -1.0]] * 20), []) for words in firsts
    ]
    settings = RemarkTraining(steps=200)
    whole, history = train_remark(data, 48, settings)
    assert history.accuracy[:3].mean() < 0.6 and history.accuracy[-20:].mean() > 0.85
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        chances = iter(range(150))
        patch.setattr("wmlib._plumbing.checkpoints.seeded", lambda *args: (next(chances), seeded(*args))[1])
        train_remark(data, 48, settings, checkpoint=tmp_path / "run")
    assert torch.equal(train_remark(data, 48, settings, checkpoint=tmp_path / "run")[0].table, whole.table)


def test_cotraining_parts_the_styles_and_then_learns_to_read_them():
    settings = Cotraining(steps=(12, 10, 14), sentences=24, rate=0.15, perturb=0.1)
    stages = cotrain(Paraphraser(daring=2), SENTENCES, settings)[1].groupby("stage")
    assert stages.divergence.first()[1] < 0.05 < 0.3 < stages.divergence.last()[1]
    assert stages.accuracy.mean()[1] < 0.65 < 0.85 < stages.accuracy.mean()[3]


def test_a_batch_in_which_no_word_is_swapped_loses_no_meaning():
    paraphraser = Paraphraser(daring=2)
    (lattice,) = paraphraser.lattices([SENTENCES[1]])
    styles = Styles(*paraphraser.lm.embeddings.shape).requires_grad_(False)
    styles.bias[:, lattice.candidates[:, 0]] = 50
    drafts = write(styles, paraphraser, [SENTENCES[1]], torch.tensor([0]))
    assert len(drafts.choices) > 0
    assert drafts.losses.mean() == 0
