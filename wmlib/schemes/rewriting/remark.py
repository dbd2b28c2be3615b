"""REMARK-LLM (Zhang et al.): an encoder turns the message into word choices, and an extractor reads it back.

The authors fine-tune T5 for both. Here a frozen masked model offers the words, and only a small encoder and
extractor are trained. A text is cut into blocks, each of S slots with K choices, and a block casts `BITS` votes.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wmlib._plumbing.checks import check_count
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import load_tensors, restored
from wmlib.models.masked import masked_model, whole_words
from wmlib.models.tokenizer import load_tokenizer
from wmlib.schemes.rewriting.edits import Edit, apply
from wmlib.schemes.rewriting.remark_blocks import Block, allowed_blocks, edit_for, known_words
from wmlib.schemes.rewriting.steps import Document
from wmlib.schemes.rewriting.tally import HEAVIEST
from wmlib.schemes.rewriting.votes import Ballot, Voter
from wmlib.text.splitting import passages

BITS = 8  # votes in a block
WIDTH = 16  # D, of a word's vector
FIRST_SPREAD = 0.1  # the standard deviation of the vectors before training
MOST_TRIES = 4096
HOTTEST = 6  # the temperature of the last try. The first has 0, and is the encoder's own favourite
# The merit of one version of a block, in the search.
MERIT_IF_RIGHT = 3  # for each vote that is read right
MARGIN_FOR_MERIT = 2  # units of a vote's margin, up to `HEAVIEST`, that add 1
PRIOR_FOR_MERIT = 10  # units of the words' prior that add 1


class Remark(nn.Module):
    """The encoder and the extractor, which share one table of word vectors.

    Args:
        words: How many are in the masked model's list.
    """

    def __init__(self, words: int) -> None:
        super().__init__()
        self.table = nn.Parameter(FIRST_SPREAD * torch.randn(1 + words, WIDTH))  # row 0 is for padding
        self.encoder = nn.Linear(BITS, WIDTH)
        self.extractor = nn.Linear(WIDTH, BITS, bias=False)

    def vectors(self, words: Tensor) -> Tensor:
        """The vector (..., D) of each of some `words` (...), numbered as in a `Block`. Padding has zeros."""
        is_word = words > 0
        return F.embedding(words, self.table) * is_word[..., None]

    def scores(self, vectors: Tensor, prior: Tensor, bits: Tensor) -> Tensor:
        """The logits (B, S, K) of the choices: prior + vector . encoder(2 bits - 1).

        Args:
            vectors: (B, S, K, D) those of the choices in B blocks.
            prior: (B, S, K) their scores with no message.
            bits: (B, BITS) what each block is to say, in 0s and 1s.
        """
        encoded = self.encoder(2.0 * bits - 1)  # (B, D)
        return prior + torch.einsum("bskd,bd->bsk", vectors, encoded)

    def extract(self, vectors: Tensor) -> Tensor:
        """The logit (..., BITS) of each bit, from the sum of the `vectors` (..., S, D) of a block's words."""
        return self.extractor(vectors.sum(-2))


class RemarkVoter(Voter):
    """Samples versions of each block from the encoder, and keeps the one that the extractor reads best.

    Args:
        weights: The path of a trained `Remark`. The file also names the masked model that it belongs to.
        tries: Versions of each block. 1 is the encoder's favourite, with no search.
    """

    label = "remark"
    needs = "the tokenizer and the trained extractor"
    most_bits = 64

    def __init__(self, weights: str | Path, tries: int) -> None:
        check_count("tries", tries, 1, MOST_TRIES)
        tensors, info = load_tensors(weights, "remark")
        self.model = info["model"]
        self.tries = tries
        self.network = restored(lambda: Remark(len(tensors["table"]) - 1), tensors)

    def reword(self, documents: list[Document], ballot: Ballot) -> list[list[str]]:
        """Choose the words of each block of these `documents`, for the votes that the `ballot` wants of it."""
        masked = masked_model(self.model)
        marked = []
        for document in progress(documents, desc="rewriting", unit="text"):
            edits: list[list[Edit]] = [[] for _ in document.passages]
            for number, block in enumerate(allowed_blocks(masked, document)):
                bits = ballot.wanted(BITS * number + torch.arange(BITS), document.message)
                for slot, choice in enumerate(self.best_choices(block, bits).tolist()):
                    if choice > 0:
                        passage, edit = edit_for(masked, block, slot, choice)
                        edits[passage].append(edit)
            marked.append([apply(passage, own) for passage, own in zip(document.passages, edits)])
        return marked

    @torch.no_grad()
    def best_choices(self, block: Block, bits: Tensor) -> Tensor:
        """A choice (S,) at each slot: the best of the tries, then repaired one slot at a time while that helps.

        Args:
            block: The choices.
            bits: (BITS,) what the extractor should read.
        """
        vectors = self.network.vectors(block.words)  # (S, K, D)
        logits = self.network.scores(vectors[None], block.prior, bits[None])  # (1, S, K)
        # The argmax of logits + heat * Gumbel noise is a sample from softmax(logits / heat).
        exponential = torch.empty(self.tries, *block.prior.shape).exponential_()
        gumbel = -exponential.clamp_min(1e-9).log()  # (tries, S, K)
        heat = torch.linspace(0, HOTTEST, self.tries)[:, None, None]
        chosen = self._best(block, vectors, bits, (logits + heat * gumbel).argmax(-1))
        if self.tries == 1:
            return chosen

        slots, choices = torch.where(block.words > 0)  # (N,) every choice there is, the present ones too
        for _ in range(len(block.words)):
            neighbours = chosen.repeat(len(slots), 1).scatter(1, slots[:, None], choices[:, None])  # (N, S)
            repaired = self._best(block, vectors, bits, neighbours)
            if repaired.equal(chosen):
                break
            chosen = repaired
        return chosen

    def _best(self, block: Block, vectors: Tensor, bits: Tensor, versions: Tensor) -> Tensor:
        """Of N versions (N, S) of a block, the one (S,) with the most merit: right votes, sure ones, good words."""
        slots = torch.arange(len(block.words))
        margins = self.network.extract(vectors[slots, versions]) * (2 * bits - 1)  # (N, BITS)
        for_right = torch.where(margins > 0, MERIT_IF_RIGHT, 0)
        for_sure = margins.clamp(max=HEAVIEST) / MARGIN_FOR_MERIT
        for_words = block.prior[slots, versions].sum(1) / PRIOR_FOR_MERIT  # (N,)
        merits = (for_right + for_sure).sum(1) + for_words
        return versions[merits.argmax()]

    @torch.no_grad()
    def votes(self, text: str, ballot: Ballot) -> tuple[Tensor, Tensor]:
        """The ids of each block's votes in a `text`, and the extractor's logits, which need no `ballot`."""
        by_block = known_words(whole_words(load_tokenizer(self.model)), passages(text))
        leans = torch.zeros(len(by_block), BITS)
        for number, known in enumerate(by_block):
            words = 1 + torch.tensor(list(known.values()), dtype=torch.long)
            leans[number] = self.network.extract(self.network.vectors(words))
        return torch.arange(leans.numel()), leans.flatten()
