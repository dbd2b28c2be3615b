"""All that is particular to one kind of text, such as prose or source code, when it is rewritten."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wmlib.schemes.rewriting.faithful import faithfulness
from wmlib.schemes.rewriting.verbatim import Spans, verbatim
from wmlib.text.splitting import passages


@dataclass(frozen=True)
class Rules:
    """How a kind of text is cut up, and which changes to it are allowed. A scheme has them as its `rules`."""

    # A text's passages, each with the white space before it. Joined, they give the text less any at its end.
    passages: Callable[[str], list[str]]
    # From all of a text's passages, the spans that each must keep byte for byte.
    verbatim: Callable[[Sequence[str]], list[Spans]]
    # From some passages and a rewrite of each, the similarity of each pair: at most 1, and 0 to refuse the rewrite.
    faithfulness: Callable[[Sequence[str], Sequence[str]], list[float]]


PROSE = Rules(passages, verbatim, faithfulness)
