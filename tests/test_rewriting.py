from functools import partial

import pytest

from wmlib.evaluation.networks import similarity, transform
from wmlib.evaluation.rewriting import _rewrite_sentences, back_translate, paraphrase, synonyms
from wmlib.models.networks import network

TEXT = " The council approved the plan on Tuesday, after a long debate about its cost.\n\nWork will begin in 2019."
ATTACKS = {
    "synonyms": synonyms,
    "back_translate": partial(back_translate, to_english="google/flan-t5-small"),
    "paraphrase": partial(paraphrase, model="HuggingFaceTB/SmolLM2-135M-Instruct"),
}


@pytest.mark.parametrize("name", ATTACKS)
def test_the_words_change_and_the_meaning_and_layout_stay(name):
    attack, odd = ATTACKS[name], ["", " \n", "水印是一种统计信号。"]
    edited, *untouched, word = attack([TEXT, *odd, "word"], 1.0)
    assert edited.changed > 0 and similarity([TEXT], [edited])[0] > 0.5
    assert edited.startswith(" ") and edited.count("\n\n") == 1
    assert untouched == odd and word.strip()
    assert attack(TEXT, 0) == [TEXT]
    with pytest.raises(ValueError, match="rate must be a number from 0 to 1"):
        attack(TEXT, 20)


def test_synonyms_replace_their_share_and_spare_names_and_numbers():
    (edited,) = synonyms(TEXT, 0.2, seed=3)
    assert edited.changed == pytest.approx(4 / 19) and "Tuesday," in edited and "2019." in edited
    assert synonyms(TEXT, 0.2, seed=3) == [edited] != synonyms(TEXT, 0.2, seed=4)
    assert synonyms("some <mask> words " + "x" * 5000 + " and 水 more", 1)[0].split()[1] == "<mask>"


def test_only_the_chosen_sentences_go_to_the_model_in_one_call():
    calls = []

    def shout(batch):
        calls.append(batch)
        return [sentence.upper() for sentence in batch]

    edited = _rewrite_sentences(["one. two. three. four.", "five.\nsix."], 0.5, 0, shout)
    assert [sum(word.isupper() for word in text.split()) for text in edited] == [2, 1]
    assert [text.lower() for text in edited] == ["one. two. three. four.", "five.\nsix."]
    assert len(calls) == 1 and len(calls[0]) == 3


def test_a_long_sentence_goes_in_pieces_and_one_with_no_rewrite_stays():
    def count_words(batch):
        return ["" if sentence == "Keep me." else str(len(sentence.split())) for sentence in batch]

    assert _rewrite_sentences("Keep me." + " word" * 100, 1, 0, count_words) == ["Keep me. 80 20"]


def test_synonyms_take_long_words_first_and_in_every_window():
    before = ("it is a big house, " * 12).split()
    after = synonyms(" ".join(before), 0.2)[0].split()
    replaced = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    assert [old for old, _ in replaced] == ["house,"] * 12
    assert all(new.endswith(",") and not new.startswith("hous") for _, new in replaced)


def test_our_greedy_decoding_is_that_of_transformers():
    model, tokenizer = network("AutoModelForSeq2SeqLM", "google-t5/t5-small")
    inputs = [f"translate English to German: {text}" for text in ("Yes.", "The house is small.", TEXT)]
    encoded = tokenizer(inputs, return_tensors="pt", padding=True)
    theirs = tokenizer.batch_decode(model.generate(**encoded, max_new_tokens=16), skip_special_tokens=True)
    assert transform("google-t5/t5-small", inputs, 16) == theirs
