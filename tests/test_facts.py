"""What a rewrite must keep: quotations and code byte for byte, and the facts."""

import pytest

import wmlib
from wmlib.corpora import articles
from wmlib.schemes.base import NoMarkWarning
from wmlib.schemes.catalogue import REWRITING
from wmlib.schemes.rewriting.base import RewritingScheme
from wmlib.schemes.rewriting.faithful import faithfulness

WORDS = "the workers were worried and quickly began a big project"
KEPT = [
    f'She said: "It is late. Then {WORDS}."',
    f"She said: \u201cIt is late.\n\n\u201cThen {WORDS}.\u201d",
    f"He called it 'the year when {WORDS}' in his book.",
    f"Il a dit \u00ab {WORDS} \u00bb hier.",
    f"> Then {WORDS}.",
    f"```\n# {WORDS}\n```",
    f"Run `echo {WORDS}` first.",
    f"    print({WORDS})",
    f"total = 0  # {WORDS}",
    f"<blockquote>Then {WORDS}.</blockquote>",
    "See https://example.org/were/worried or write to worried@example.org today.",
]
PROSE = f"That spring {WORDS}."


class Eager(RewritingScheme):
    def reword(self, documents):
        return [[passage.replace("worried", "concerned") for passage in one.passages] for one in documents]

    def decode(self, tokens, claim=None):
        raise NotImplementedError


@pytest.mark.parametrize("kept", KEPT)
def test_any_rewriter_keeps_a_quotation_and_may_change_the_prose_around_it(kept):
    (out,) = Eager("k", bits=1, context=1).attempt(f"{PROSE}\n\n{kept}\n\n{PROSE}", message=0)
    changed = PROSE.replace("worried", "concerned")
    assert out.text == f"{changed}\n\n{kept}\n\n{changed}"


@pytest.mark.parametrize(
    ("sentence", "word", "wrong"),
    [
        ("She bought the bread at a supermarket near her home.", "supermarket", "restaurant"),
        ("Stir the chicken into the sauce and serve it hot.", "chicken", "pork"),
        ("He left the house to his uncle after a long quarrel.", "uncle", "nephew"),
        ("The drug can damage the liver if it is taken for long.", "liver", "kidney"),
        ("The tenant shall pay the rent before the first of the month.", "tenant", "landlord"),
        ("The police urged the crowd to leave the square.", "urged", "ordered"),
    ],
)
def test_one_thing_is_not_swapped_for_another(sentence, word, wrong):
    assert faithfulness([sentence], [sentence.replace(word, wrong)]) == [0]


def test_true_synonyms_pass():
    rewrites = [
        PROSE.replace(*pair) for pair in [("began", "started"), ("quickly", "rapidly"), ("big", "large")]
    ]
    assert min(faithfulness([PROSE] * 3, rewrites)) > 0.9


@pytest.mark.parametrize("name", REWRITING)
def test_a_text_that_could_not_be_marked_comes_back_unchanged(name):
    mark, text = wmlib.scheme(name, "k", alpha=1e-30), articles()[0]
    with pytest.warns(NoMarkWarning, match="unchanged"):
        (out,) = mark.rewrite(text, message=1, seed=0)
    assert (out.text, out.unchanged) == (text, out.passages)
