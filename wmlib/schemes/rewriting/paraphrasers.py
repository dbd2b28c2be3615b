"""Two paraphrasers and a sentence classifier (Xu et al.): each sentence is written in the style of its bit.

The authors fine-tune two copies of a language model, and a third as the classifier. Here the paraphrasers are one
frozen model with two small output heads, and the classifier adds up a learned score for each word.
"""

from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wmlib._plumbing.storage import load_tensors, restored
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.paraphrasing import Paraphrasing, Passage
from wmlib.schemes.rewriting.steps import Document
from wmlib.schemes.rewriting.tally import HEAVIEST
from wmlib.schemes.rewriting.votes import Ballot, Voter
from wmlib.text.splitting import passages
from wmlib.writer import Writer

RANK = 8  # of a head's map from the hidden state
SHRINK = 3  # divides that map's input, or its few weights would outrun the biases in training
FIRST_SPREAD = 0.1  # the standard deviation of the biases and the scores before training
MERIT_FOR_MARGIN = 2  # for each unit of a sentence's margin, up to `HEAVIEST`
MERIT_IF_RIGHT = 10  # more, for a sentence that is read right at all


class Styles(nn.Module):
    """The two heads, each a bias for every token and a low-rank map from the hidden state, and the classifier.

    Args:
        vocabulary: V, the rows of the frozen model's output layer.
        width: D, the width of its hidden state.
    """

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(FIRST_SPREAD * torch.randn(2, vocabulary))  # a row for each head
        self.down = nn.Linear(width, RANK)  # which the heads share
        self.up = nn.Parameter(torch.zeros(2, RANK, width))
        self.scores = nn.Parameter(FIRST_SPREAD * torch.randn(vocabulary))  # of each token, towards style 1

    def nudge(self, hidden: Tensor, bits: Tensor) -> Tensor:
        """What a head adds to each last hidden state (N, D).

        Args:
            hidden: (N, D) the frozen model's last hidden states.
            bits: (N,) the head for each, 0 or 1.
        """
        low = self.down(F.normalize(hidden.float()) / SHRINK)  # (N, RANK)
        both = low @ self.up  # (2, N, D)
        return both[bits, torch.arange(len(bits))] / RANK

    def classify(self, sentences: list[Tensor]) -> Tensor:
        """The log-odds (B,) that each sentence is in style 1: the sum of its tokens' scores.

        Args:
            sentences: The steered tokens of each of B sentences.
        """
        if not sentences:
            return torch.zeros(0)
        lengths = torch.tensor([len(tokens) for tokens in sentences])
        owners = torch.repeat_interleave(lengths)  # the sentence of each token, with all laid end to end
        return torch.zeros(len(sentences)).index_add(0, owners, self.scores[torch.cat(sentences)])


class TwoParaphrasers(Voter):
    """Sentence i casts vote i by its style, so adding, dropping or joining a sentence spoils all the later ones.

    Args:
        weights: The path of trained `Styles`. The file also names the paraphraser that they belong to.
        tries: Drafts of each passage.
    """

    label = "paraphrasers"
    needs = "the tokenizer and the trained classifier"
    most_bits = 64

    def __init__(self, weights: str | Path, tries: int) -> None:
        tensors, info = load_tensors(weights, "paraphrasers")
        self.paraphraser = Paraphraser(**info["paraphraser"])
        self.paraphrasing = Paraphrasing(self.paraphraser, tries)
        self.model = self.paraphraser.model
        vocabulary = len(tensors["scores"])
        width = tensors["up"].shape[-1]
        self.styles = restored(lambda: Styles(vocabulary, width), tensors).requires_grad_(False)

    def reword(self, documents: list[Document], ballot: Ballot) -> list[list[str]]:
        """Paraphrase each passage of these `documents` in the style of the vote that the `ballot` wants."""
        return self.paraphrasing.reword(documents, partial(self.steer, ballot), partial(self.merit, ballot))

    def steer(self, ballot: Ballot, writer: Writer, passages: list[Passage]) -> None:
        """Run a writer to its end, with q(v) proportional to p(v) exp(obedience * the head's shift of v's logit).

        Args:
            ballot: Says which head writes each passage.
            writer: The paraphraser's, for B drafts.
            passages: The passage of each draft.
        """
        bits = torch.tensor([ballot.vote(passage.number, passage.message) for passage in passages])
        # A trained head is nearly sure of its choice. So that a search has a choice too, most drafts obey it less.
        obedience = torch.rand(len(bits), 1) ** 3 if self.paraphrasing.tries > 1 else 1.0
        while not writer.done:
            shift = writer.logit_shift(self.styles.nudge(writer.hidden, bits), None)  # (B, K)
            shift += self.styles.bias[bits[:, None], writer.candidates]
            writer.write((writer.probs.log() + obedience * shift).softmax(-1))

    def merit(self, ballot: Ballot, passage: Passage, text: str) -> float:
        """Much for a wording that is read right, and more the surer the classifier is.

        Args:
            ballot: Says which style is right.
            passage: Its number and its message.
            text: A wording of that passage.
        """
        lean = float(self.styles.classify([self.paraphraser.steered_in(text)]))
        margin = lean if ballot.vote(passage.number, passage.message) else -lean
        bonus = MERIT_IF_RIGHT if margin > 0 else 0
        return MERIT_FOR_MARGIN * min(margin, HEAVIEST) + bonus

    def votes(self, text: str, ballot: Ballot) -> tuple[Tensor, Tensor]:
        """The number of each sentence in a `text`, and the classifier's log-odds, which need no `ballot`."""
        leans = self.styles.classify([self.paraphraser.steered_in(passage) for passage in passages(text)])
        return torch.arange(len(leans)), leans
