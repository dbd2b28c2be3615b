import pytest

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation.attacks import homoglyphs, invisible_characters
from wmlib.text.canonical import canonical

GENUINE = [
    "А у нас в квартире газ, а у вас? Он рос с сором.",
    "Ο ήλιος και η θάλασσα ή το νερό.",
    "می\u200cخواهم به خانه بروم",
    "क्\u200dष और हिन्दी",
    "水印是一种\u3000统计信号。",
    "Işık ve ılık su; ça va, señor? Tiếng Việt.",
    "A family: 👨\u200d👩\u200d👧 and a heart ❤\ufe0f",
    "The word Москва means Moscow.",
]


@pytest.mark.parametrize("text", GENUINE)
def test_genuine_text_is_unharmed(text):
    assert canonical(text) == text


@pytest.mark.parametrize("rate", [0.05, 0.5, 1])
def test_disguises_are_undone_exactly(rate):
    texts = [*python_docs(60)[:40], " I saw a cop. Is It OK?"]
    disguised = invisible_characters(homoglyphs(texts, rate), rate, seed=1)
    assert sum(a != b for a, b in zip(texts, disguised)) >= 40
    assert [canonical(text) for text in disguised] == texts
    mark = wmlib.scheme("greenlist", "k")
    assert mark.detect(disguised) == mark.detect(texts)


def test_styled_letters_odd_spaces_and_greek_twins():
    assert canonical("𝐛𝐨𝐥𝐝 ｗｉｄｅ\u00a0and\u2009thin wοrds") == "bold wide and thin words"


def test_one_foreign_word_does_not_shield_a_disguise():
    assert canonical("Ж: this is \u0430 \u0441\u043e\u0440 story") == "Ж: this is a cop story"


def test_an_accent_reads_the_same_saved_with_its_letter_or_apart():
    assert canonical("cafe\u0301 \u1112\u1161\u11ab") == canonical("caf\xe9 \ud55c") == "caf\xe9 \ud55c"


def test_line_ends_and_trailing_space_go_but_a_leading_space_stays():
    assert canonical(" one\r\n\r\ntwo \n") == " one\n\ntwo"


def test_in_a_foreign_text_only_a_word_with_a_latin_letter_is_restored():
    russian = "Жизнь идёт, и мы ждём "
    assert canonical(russian + "c\u043ep \u0441\u043e\u0440") == russian + "cop \u0441\u043e\u0440"
