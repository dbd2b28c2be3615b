from collections import Counter
from functools import partial

import pytest
import torch

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation import attacks
from wmlib.evaluation.attacks import share_changed
from wmlib.text.canonical import canonical
from wmlib.text.splitting import sentences, words

NUMBERS = " " + " ".join(map(str, range(100)))
MARK = wmlib.scheme("greenlist", "k", delta=4)
ATTACKS = {
    name: getattr(attacks, name)
    for name in [
        "delete_words",
        "insert_words",
        "replace_words",
        "truncate",
        "reorder_sentences",
        "copy_paste",
        "homoglyphs",
        "invisible_characters",
    ]
} | {"delete_highest": partial(attacks.delete_highest, mark=MARK)}


@pytest.fixture(params=ATTACKS)
def attack(request):
    return ATTACKS[request.param]


def test_odd_texts_are_accepted_and_rate_zero_changes_nothing(attack):
    texts = ["", " \n", "word", "水印是一种统计信号。它很难被看见。", "x" * 3000, " Two lines.\n\nAnd more. "]
    assert attack(texts, 0) == texts
    for rate in (0.5, 1):
        edited = attack(texts, rate)
        assert edited[:2] == texts[:2]
        assert [text.changed for text in edited] == [share_changed(a, b) for a, b in zip(texts, edited)]


@pytest.mark.parametrize("rate", [-0.1, 1.1, float("nan"), "0.5"])
def test_a_rate_outside_zero_to_one_is_refused(attack, rate):
    with pytest.raises(ValueError, match="rate must be a number from 0 to 1"):
        attack(["text"], rate)


def test_the_seed_decides(attack):
    texts = python_docs(80)[:3]
    assert attack(texts, 0.7, seed=1) == attack(texts, 0.7, seed=1) != texts
    assert attack(texts[:1], 0.7, seed=1) == attack(texts, 0.7, seed=1)[:1]
    assert (attack(texts, 0.7, seed=1) == attack(texts, 0.7, seed=2)) == (attack is ATTACKS["delete_highest"])


def test_splitting_loses_nothing():
    for text in [*python_docs(80)[:30], ' "Go!" he said.\n\nA line\nof 3.5 m. 水印。好']:
        assert "".join(words(text)) == "".join(sentences(text)) == text
    assert sentences("One. Two?\nThree") == ["One.", " Two?", "\nThree"]


def test_word_edits_change_exactly_their_share():
    (deleted,) = attacks.delete_words(NUMBERS, 0.3)
    (inserted,) = attacks.insert_words(NUMBERS, 0.3)
    (cut,) = attacks.truncate(NUMBERS, 0.3)
    assert deleted.changed == inserted.changed == cut.changed == 0.3
    assert sorted(map(int, deleted.split())) == [*map(int, deleted.split())] and len(deleted.split()) == 70
    assert not Counter(NUMBERS.split()) - Counter(inserted.split()) and len(inserted.split()) == 130
    assert cut in NUMBERS and len(cut.split()) == 70
    assert len(attacks.delete_words("水印是一种统计信号啊", 0.3)[0]) == 7


def test_reordering_keeps_sentences_and_paragraph_breaks():
    (text,) = attacks.reorder_sentences("A one. B two.\n\nC three. D four. E five.")
    assert sorted(s.strip() for s in sentences(text)) == [
        "A one.",
        "B two.",
        "C three.",
        "D four.",
        "E five.",
    ]
    assert [len(sentences(paragraph)) for paragraph in text.split("\n\n")] == [2, 3] and text.changed > 0


def test_pasting_keeps_the_text_whole():
    (text,) = attacks.copy_paste(NUMBERS, 0.8, human=["lorem " * 1000])
    assert NUMBERS in text and text.split().count("lorem") == 400


def test_the_key_holder_does_more_harm_than_chance(gpt2, prompts):
    texts = [text.text for text in MARK.generate(gpt2, prompts[:4], new_tokens=80, seed=0, stop_at_eos=False)]
    aimed, blind = (MARK.detect(ATTACKS[name](texts, 0.2)) for name in ("delete_highest", "delete_words"))
    assert sum(hit.score for hit in aimed) < 0.75 * sum(hit.score for hit in blind)


def test_a_replaced_word_is_always_another_one():
    (edited,) = attacks.replace_words(NUMBERS, 0.3)
    assert sum(a != b for a, b in zip(edited.split(), NUMBERS.split(), strict=True)) == 30
    assert attacks.replace_words("same same", 1) == ["same same"]


def test_the_share_changed_by_hand():
    assert share_changed("a b c d", " a\nb c d ") == 0
    assert share_changed("a b c d", "a x c") == 2 / 4
    assert share_changed("a", "a b c") == 2


def test_each_text_has_a_random_stream_of_its_own():
    first, second = attacks.delete_words([NUMBERS, NUMBERS], 0.5)
    assert first != second


def test_an_excerpt_may_come_from_either_end():
    assert set(attacks.truncate([" a b c"] * 30, 1 / 3)) == {" a b", " b c"}


def test_pasting_at_rate_one_leaves_only_the_human_text():
    (text,) = attacks.copy_paste("marked words", 1, human=[" all too human"])
    assert text.split() == ["all", "too", "human"]


def test_disguises_touch_their_share_of_the_characters_and_the_detector_undoes_them():
    text = " banana" * 400
    (swapped,) = attacks.homoglyphs(text, 0.3)
    (padded,) = attacks.invisible_characters(text, 0.3)
    assert swapped.count("\N{CYRILLIC SMALL LETTER A}") / text.count("a") == pytest.approx(0.3, abs=0.04)
    assert len(padded) / len(text) == pytest.approx(1.3, abs=0.03)
    assert canonical(swapped) == canonical(padded) == canonical(text)


def test_the_key_holder_deletes_the_word_with_most_score_in_it_and_in_the_two_tokens_after_it():
    parts = words(" the old man and his dog went down to a river in search of some fish")  # a token each
    for key in "abcdefgh":
        mark = wmlib.scheme("gumbel", key)  # whose scores are continuous, so that no two words tie
        (tokens,) = mark.tokenizer.encode(["".join(parts)])
        scores, counted = mark.scores(torch.tensor(tokens))
        excess = [score - mark.carrier.null.mean if counts else 0 for score, counts in zip(scores, counted)]
        highest = max(range(len(parts)), key=lambda place: sum(excess[place : place + mark.context + 1]))
        (edited,) = attacks.delete_highest("".join(parts), 1 / len(parts), mark=mark)
        assert words(edited) == parts[:highest] + parts[highest + 1 :]
