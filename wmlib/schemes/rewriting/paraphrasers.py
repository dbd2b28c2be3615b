"""Two paraphrasers and a sentence classifier (Xu et al.): each sentence is written in the style of its bit.

The authors fine-tune two copies of a language model, and a third as the classifier. Here the paraphrasers are one
frozen model with two small output heads, and the classifier adds up a learned score for each word.
"""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wmlib._plumbing.storage import load_tensors, restored
from wmlib.schemes.rewriting.paraphraser import Paraphraser
from wmlib.schemes.rewriting.paraphrasing import Paraphrasing, Passage
from wmlib.schemes.rewriting.votes import HEAVIEST, VoteScheme
from wmlib.text.splitting import passages
from wmlib.writer import Writer

RANK = 8


class Styles(nn.Module):
    """The two heads, each a bias for every token and a low-rank map from the hidden state, and the classifier."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(0.1 * torch.randn(2, vocabulary))
        self.down, self.up = nn.Linear(width, RANK), nn.Parameter(torch.zeros(2, RANK, width))
        self.scores = nn.Parameter(0.1 * torch.randn(vocabulary))  # of each token, towards style 1

    def nudge(self, hidden: Tensor, bits: Tensor) -> Tensor:
        """What the head of each row's bit (N,) adds to its last hidden state (N, D)."""
        # Kept small, or these few weights would outrun the biases.
        low = self.down(F.normalize(hidden.float()) / 3)
        return (low @ self.up)[bits, torch.arange(len(bits))] / RANK

    def classify(self, sentences: list[Tensor]) -> Tensor:
        """The log-odds (B,) that each sentence, given by its tokens, is in style 1."""
        rows = torch.repeat_interleave(torch.tensor([*map(len, sentences)], dtype=torch.long))
        return torch.zeros(len(sentences)).index_add(0, rows, self.scores[torch.cat([rows[:0], *sentences])])


class TwoParaphrasers(Paraphrasing, VoteScheme):
    """Sentence i casts vote i, so adding, dropping or joining a sentence spoils all the later ones."""

    label, needs, most_bits = "paraphrasers", "the tokenizer and the trained classifier", 64

    def __init__(self, key: Any, *, weights: str | Path, **rest: Any) -> None:
        tensors, info = load_tensors(weights, "paraphrasers")
        super().__init__(key, **rest, paraphraser=Paraphraser(**info["paraphraser"]), context=1)
        shape = len(tensors["scores"]), tensors["up"].shape[2]
        self.styles = restored(lambda: Styles(*shape), tensors).requires_grad_(False)

    def bit(self, passage: Passage) -> int:
        return int(self.wanted(torch.tensor([passage.number]), passage.message))

    def steer(self, writer: Writer, passages: list[Passage]) -> None:
        bits = torch.tensor([*map(self.bit, passages)])
        # A trained head is nearly sure of its choice. So that a search has a choice too, most drafts obey it less.
        obedience = torch.rand(len(bits), 1) ** 3 if self.tries > 1 else 1.0
        while not writer.done:
            shift = writer.logit_shift(self.styles.nudge(writer.hidden, bits), None)
            shift += self.styles.bias[bits[:, None], writer.candidates]
            writer.write((writer.probs.log() + obedience * shift).softmax(-1))

    def merit(self, passage: Passage, text: str) -> float:
        margin = (2 * self.bit(passage) - 1) * float(self.styles.classify([self.steered(text)]))
        return 2 * min(margin, HEAVIEST) + 10 * (margin > 0)

    def votes(self, text: str) -> tuple[Tensor, Tensor]:
        leans = self.styles.classify([*map(self.steered, passages(text))])
        return torch.arange(len(leans)), leans
