"""The paper's carrier: a learned, keyed nudge to a hidden state.

The paper (section 3.1) adds a "learned perturbation" to a hidden state, and says neither what it is nor how it
is learned. This is our reading.

Each context draws a Gaussian code u of 64 numbers. A token's score is u . c, where c is the token's unit row
in a fixed codebook, so in text written without the key it is exactly standard normal, and a detector needs
no model. The writer adds strength * A u to a hidden state, with A learned so that high scores get likelier:
see `fitting.py`.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count
from wmlib._plumbing.storage import checksum, load_tensors, save_tensors
from wmlib.models.causal import LanguageModel
from wmlib.placement.carriers import Carrier
from wmlib.stats import Normal, Null
from wmlib.writer import Writer

CODE_SIZE = 64  # numbers in a code u, and in a row c of the codebook


def unit_rows(codes: Tensor) -> Tensor:
    """Rows of the codebook, scaled to length 1.

    Args:
        codes: The rows (..., 64) as they are stored, in int8.
    """
    return F.normalize(codes.float(), dim=-1)


@dataclass(frozen=True, repr=False, eq=False)
class Hidden(Carrier):
    """The hidden-state carrier of one model.

    Use `dataclasses.replace` to choose another layer. The paper names two: just before the logits (section 3.1),
    and layer 20 of GPT-2 Large (section 4.1).
    """

    codes: Tensor  # (V, 64) int8: the codebook before its rows are scaled to length 1
    projections: Tensor  # (layers, D, 64): A for each layer, or zeros if none was learned for it
    fingerprint: str  # of the model's tokenizer
    layer: int | None = None  # nudge this block's output, from 1; None is the last, just before the logits
    needs = "the tokenizer and the codebook"

    def __post_init__(self) -> None:
        if self.layer is not None:
            check_count("layer", self.layer, 1, len(self.projections))
        if not self.projections[(self.layer or 0) - 1].any():
            learned = [layer for layer, matrix in enumerate(self.projections, 1) if matrix.any()]
            raise ValueError(f"this carrier was learned for other layers: choose from {learned}")

    def __repr__(self) -> str:
        layers = len(self.projections)
        weights = checksum({"codes": self.codes, "projections": self.projections})
        return f"Hidden(layer {self.layer or layers} of {layers}, {weights})"

    @property
    def kind(self) -> str:
        """The same at every layer, so that a policy trained at the last one may be used at any."""
        return "Hidden()"

    @property
    def vocabulary(self) -> str:
        """The fingerprint of the tokenizer whose tokens the codebook's rows stand for."""
        return self.fingerprint

    @property
    def null(self) -> Null:
        """A Gaussian code times a unit row is standard normal."""
        return Normal()

    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        """u . c, for the code u of each seed and the row c of each token."""
        code = keys.normals(seeds, CODE_SIZE).float()  # (..., 64)
        rows = unit_rows(self.codes[tokens])  # (..., 64)
        return (code * rows).sum(-1)

    def independent_terms(self, seeds: Tensor, tokens: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """A step's tokens share one code u, so their sum is one score: u . r / |r|, of weight |r|.

        Here r is the sum of the rows of a step's `tokens` (T, M), times their `weights`, under its `seeds` (T,).
        """
        code = keys.normals(seeds, CODE_SIZE).float()  # (T, 64)
        rows = (weights[:, None] @ unit_rows(self.codes[tokens]))[:, 0]  # (T, 64)
        scores = (code * F.normalize(rows, dim=-1)).sum(-1, keepdim=True)
        return scores, rows.norm(dim=-1, keepdim=True)

    def matched_to(self, lm: LanguageModel) -> Hidden:
        """At the last layer of `lm`, a nudge moves a logit by (e A) . u, so e A is the best codebook row."""
        is_last = self.layer in (None, len(self.projections))
        is_own_model = lm.embeddings.shape[1] == self.projections.shape[1]
        if not (is_last and is_own_model):
            return self
        return replace(self, codes=lm.embeddings.float().cpu() @ self.projections[-1].float())

    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q = softmax(ln p + strength * g): the distribution when the logits move by strength * g.

        Args:
            p: The model's distribution over the candidates (B, K).
            g: How far each logit moves (B, K). A perfect nudge would move them by the scores themselves.
            strength: A factor on that move for each text (B, 1).
        """
        return (p.log() + strength * g).softmax(-1)

    def push(self, writer: Writer, seeds: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q over the same candidates, when strength * A u is added to the layer's hidden state."""
        last = len(self.projections)
        layer = self.layer or last
        code = keys.normals(seeds, CODE_SIZE).float()  # (B, 64)
        projection = self.projections[layer - 1].float()  # (D, 64)
        nudge = (strength * code) @ projection.T  # (B, D)
        shift = writer.logit_shift(nudge, layer if layer < last else None)  # (B, K)
        # The shift already holds the strength. Unmarked rows ignore it, as it may hold rounding noise.
        marked = (strength > 0).float()
        return self.reweight(writer.probs, shift, marked)

    def with_last(self, projection: Tensor) -> Hidden:
        """The same carrier, with this `projection` (D, 64) for its last layer."""
        last = projection[None].to(self.projections)
        return replace(self, projections=torch.cat([self.projections[:-1], last]))

    def save(self, path: str | Path, **notes: Any) -> None:
        """Store the codebook and every layer's projection.

        Args:
            path: The safetensors file to write.
            **notes: How the carrier was made, as values that JSON can hold.
        """
        tensors = {"codes": self.codes, "projections": self.projections}
        save_tensors(path, "hidden carrier", tensors, {"fingerprint": self.fingerprint, "notes": notes})

    @classmethod
    def load(cls, path: str | Path, layer: int | None = None) -> Hidden:
        """The carrier that `save` stored.

        Args:
            path: The file to read.
            layer: The block whose output is nudged, from 1. None is the last.
        """
        tensors, info = load_tensors(path, "hidden carrier")
        return cls(tensors["codes"], tensors["projections"], info["fingerprint"], layer)
