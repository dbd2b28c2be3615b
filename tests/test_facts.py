"""What a rewrite must keep: quotations and code byte for byte, and the facts."""

import ast
import re

import pytest
import torch
from scipy import stats

import wmlib
from wmlib.corpora import articles
from wmlib.schemes.base import NoMarkWarning
from wmlib.schemes.catalogue import REWRITING
from wmlib.schemes.rewriting import meaning
from wmlib.schemes.rewriting.base import Rewriter, RewritingScheme
from wmlib.schemes.rewriting.faithful import faithfulness
from wmlib.schemes.rewriting.rules import Rules
from wmlib.schemes.rewriting.verbatim import keeps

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
    opposites = [0, 2**mark.bits - 1]  # the text cannot already carry both
    assert any(draft.text != text for draft in mark.attempt([text] * 2, message=opposites, seed=0))
    with pytest.warns(NoMarkWarning, match="unchanged"):
        results = mark.rewrite([text] * 2, message=opposites, seed=0)
    for out in results:
        assert (out.text, out.unchanged, out.similarities) == (text, out.passages, [])


@pytest.mark.parametrize(
    ("spans", "rewrite", "kept"),
    [
        ([(3, 5)], " a bb cc ee", True),
        ([(3, 5)], " a bc cc dd", False),
        ([(3, 5), (6, 8)], " a cc bb dd", False),  # out of order
        ([(1, 2)], " x a bb cc dd", False),  # added before a span that opens the passage
        ([(9, 11)], " a bb cc dd x", False),  # added after one that closes it
        ([(1, 11)], " a bb cc dd a bb cc dd", False),
    ],
)
def test_a_span_is_kept_in_order_and_at_the_end_that_it_touches(spans, rewrite, kept):
    assert keeps(" a bb cc dd", spans, rewrite) == kept


def lines(program):
    return re.findall(r"\s*\S.*", program)


def comments(statements):
    return [[match.span() for match in re.finditer("#.*", statement)] for statement in statements]


def same_syntax(originals, rewrites):
    def tree(statement):
        return ast.dump(ast.parse(statement.strip()))

    return [float(tree(old) == tree(new)) for old, new in zip(originals, rewrites)]


class Quotes(Rewriter):
    """Marks a program by the quotation marks of each line, which a keyed coin picks."""

    rules = Rules(passages=lines, verbatim=comments, faithfulness=same_syntax)

    def wanted(self, number):
        return "'\""[int(self.key.seeds(torch.tensor([[number]]))) & 1]

    def reword(self, documents):
        return [
            [re.sub("['\"]", self.wanted(number), line) for number, line in enumerate(document.passages)]
            for document in documents
        ]

    def test(self, tokens):
        statements = lines(self.tokenizer.decode(tokens.tolist()))
        right = sum(self.wanted(number) in line for number, line in enumerate(statements))
        return stats.binom.sf(right - 1, len(statements), 0.5), len(statements), right


def test_code_is_marked_under_rules_of_its_own_with_no_model(monkeypatch):
    monkeypatch.setattr(meaning, "cosines", None)  # the rules for prose start with it
    risky = [
        "both = 'a\" \"b' + \"c' 'd\"",  # with one kind of quotation mark, these are other strings
        "note = 1  # 'so' or \"so\"",
    ]
    program = "\n".join([*(f"name_{i} = 'Ana'" for i in range(20)), *risky]) + "\n"
    mark = Quotes("k")
    (out,) = mark.rewrite(program, seed=0)

    assert out.problem is None
    assert ast.dump(ast.parse(out.text)) == ast.dump(ast.parse(program))
    assert out.text.splitlines()[20:] == risky
    assert out.passages - out.unchanged == out.text.count('"Ana"') > 0
    assert [hit.detected for hit in mark.detect([out.text, program])] == [True, False]

    with pytest.warns(NoMarkWarning, match="too few of its words"):
        (out,) = mark.rewrite("\n".join(lines(program)[:8]), seed=0)
    assert out.text == out.original
    with pytest.raises(ValueError, match="carries no message"):
        mark.rewrite(program, message=1)
