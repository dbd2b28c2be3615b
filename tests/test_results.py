import pytest

from wmlib.results import Detection, Generation, Rewrite

MARKUP = "<script>&"
ESCAPED = "&lt;script&gt;&amp;"


@pytest.mark.parametrize(
    ("result", "places"),
    [
        (Generation(MARKUP, 0.0, problem=MARKUP, prompt=MARKUP), 3),
        (Rewrite(f"{MARKUP} {MARKUP}new", 1, 0, problem=MARKUP, original=f"{MARKUP} {MARKUP}old"), 4),
        (Detection(0.001, True, 9, 3.0, undone=MARKUP, problem=MARKUP), 2),
    ],
)
def test_every_text_is_escaped_exactly_once(result, places):
    drawn = result._repr_html_()
    assert "<script" not in drawn
    assert drawn.count(ESCAPED) == places


def test_a_rewrite_shows_what_it_lost_and_gained():
    drawn = Rewrite("A large house", passages=3, unchanged=2, original="A big house")._repr_html_()
    assert " big</del>" in drawn and " large</ins>" in drawn
    assert drawn.endswith(" house</div><small>1 of 3 passages changed</small>")


def test_density_counts_the_marked_tokens():
    assert Generation("", 0.0, strengths=[0, 0.1, 1, 0, 0]).density == 0.4
    assert Generation("", 0.0).density == 0


def test_paying_multiplies_the_p_value_and_may_lose_the_message():
    hit = Detection(0.25, True, 9, 3.0, best_guess=5, message=5)
    assert hit.paying(2, alpha=0.5) == Detection(0.5, True, 9, 3.0, best_guess=5, message=5)
    assert hit.paying(8, alpha=0.5) == Detection(1.0, False, 9, 3.0, best_guess=5)
    assert not Detection(0.25, False, 9, 3.0).paying(1, alpha=0.5).detected


def test_a_verdict_shows_only_the_fields_that_apply():
    plain = Detection(0.5, False, 9, 0.0)
    assert repr(plain) == "Detection(p_value=0.5, detected=False, n_scored=9, score=0.0)"
    assert plain._repr_html_() == "<b>no watermark found</b>: p = 0.5, from 9 scored tokens"
    hit = Detection(0.001, True, 9, 3.0, start=0, end=1200, best_guess=0)
    assert list(hit.as_dict())[4:] == ["start", "end", "best_guess", "confidence", "message", "mixed"]
    assert "message is unreadable" in hit._repr_html_() and "characters 0 to 1,200" in hit._repr_html_()


def test_a_message_as_bytes_and_as_text():
    hit = Detection(0.001, True, 9, 3.0, best_guess=0x4869, message=0x4869)
    assert (hit.as_text(), hit.as_bytes(), hit.as_bytes(3)) == ("Hi", b"Hi", b"\0Hi")
    assert Detection(0.5, False, 9, 0.0, best_guess=0x4869).as_text() is None
