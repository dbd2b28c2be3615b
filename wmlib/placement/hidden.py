"""The paper's carrier: a learned, keyed nudge to a hidden state.

The paper (section 3.1) adds a "learned perturbation" to a hidden state, and says neither what it is nor how it
is learned. This is our reading.

Each context draws a Gaussian code u of 64 numbers. A token's score is u . c, where c is the token's unit row
in a fixed codebook, so in text written without the key it is exactly standard normal, and a detector needs
no model. The writer adds strength * A u to a hidden state, with A learned so that high scores get likelier.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import checksum, load_tensors, save_tensors
from wmlib.models.causal import LanguageModel
from wmlib.placement.carriers import Carrier
from wmlib.stats import Normal, Null
from wmlib.writer import Writer, seeded

CODE_SIZE = 64  # numbers in a code u, and in a row c of the codebook
FULL_KL = 2.0  # nats a token at strength 1, to first order; early layers cost far more in fact
VARIANCE_FLOOR = 1e-4  # a share of the mean variance, so that whitening does not blow up an unused direction
BATCH_TOKENS = 1024  # tokens whose gradients are held at once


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
    projections: Tensor  # (layers, D, 64): A for each layer
    fingerprint: str  # of the model's tokenizer
    layer: int | None = None  # nudge this block's output, from 1; None is the last, just before the logits
    needs = "the tokenizer and the codebook"

    def __post_init__(self) -> None:
        if self.layer is not None:
            check_count("layer", self.layer, 1, len(self.projections))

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


def make_codes(embeddings: Tensor) -> Tensor:
    """A codebook (V, 64) in int8: a random projection of the whitened embeddings.

    The logits are linear in the embeddings, so a nudge to the last hidden state can nearly follow such a code.
    Without whitening, a few dominant directions would give many tokens nearly the same score.

    Args:
        embeddings: The model's output embeddings (V, D).
    """
    centred = embeddings.float().cpu() - embeddings.float().mean(0).cpu()
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    whitening = axes / (variances + VARIANCE_FLOOR * variances.mean()).sqrt()  # (D, D)
    projection = whitening @ torch.randn(len(axes), CODE_SIZE)  # (D, 64)
    codes = centred @ projection  # (V, 64)
    # Only a row's direction matters, so each can fill the range of int8.
    largest = codes.abs().amax(1, keepdim=True)
    return (127 * codes / largest).round().to(torch.int8)


def _separate_states(lm: LanguageModel, tokens: Tensor) -> list[Tensor]:
    """Each layer's hidden states (B, T, D), computed so that no gradient flows between positions."""
    body = lm.model.base_model
    cache = lm.new_cache()
    with torch.no_grad():
        body(input_ids=tokens, cache=cache, use_cache=True)

    # In a second pass each position sees the first pass's past and itself, as a one-step nudge does.
    length = tokens.shape[1]
    itself = torch.eye(length, dtype=torch.bool, device=tokens.device)
    past = torch.ones_like(itself).tril(-1)
    mask = torch.cat([past, itself], 1).expand(
        len(tokens), 1, -1, -1
    )  # (B, 1, T, 2 T), True where it may look
    positions = torch.arange(length, device=tokens.device).expand_as(tokens)

    states = []

    def keep_input(_block: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
        states.append(inputs[0])  # which is the output of the block before

    hooks = [block.register_forward_pre_hook(keep_input) for block in lm.blocks[1:]]
    try:
        last = body(input_ids=tokens, cache=cache, attention_mask=mask, position_ids=positions)[0]
    finally:
        for hook in hooks:
            hook.remove()
    return [*states, last]


def score_gradients(lm: LanguageModel, tokens: Tensor, codebook: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """Sample a next token v at each position, and give the pair (d, c) that `learn_hidden` fits.

    Args:
        lm: The model.
        tokens: Token ids (B, T).
        codebook: A unit row for each token (V, 64).
        top_k: How many of the likeliest tokens v is sampled from.

    Returns:
        d (layers, B T, D), the gradient of ln p(v) with respect to each layer's state at that position, and
        c (B T, 64), v's codebook row less its expectation under p.
    """
    states = _separate_states(lm, tokens.to(lm.model.device))
    last = states[-1]
    with torch.no_grad():
        all_logits = lm.model.get_output_embeddings()(last)[..., : len(codebook)]  # (B, T, V)
        candidates = all_logits.topk(top_k).indices  # (B, T, K)
    # The candidates' logits again, so that the backward pass need not cover the whole vocabulary.
    logits = (lm.embeddings[candidates] @ last[..., None])[..., 0]  # (B, T, K)
    log_probs = logits.float().cpu().log_softmax(-1)
    choice = torch.distributions.Categorical(logits=log_probs).sample()[..., None]  # (B, T, 1)

    # The positions are separate, so one backward pass from their sum gives each its own gradient.
    gradients = torch.autograd.grad(log_probs.gather(-1, choice).sum(), states)
    one_hot = torch.zeros_like(log_probs).scatter(-1, choice, 1.0)
    weights = one_hot - log_probs.detach().exp()  # (B, T, K)
    rows = (weights[..., None] * codebook[candidates.cpu()]).sum(-2)  # (B, T, 64)
    return torch.stack(gradients).flatten(1, 2).cpu(), rows.flatten(0, 1)


def learn_hidden(
    lm: LanguageModel, tokens: Tensor, *, seed: int = 0, top_k: int = 50, ridge: float = 0.03
) -> Hidden:
    """Make a codebook for a model, and learn the projection A for every layer at once.

    A small nudge A u moves ln p(v) by d . A u, where d is the gradient of ln p(v). Averaged over u, the score
    then gains E[d . A c] and the KL is E|A'd|^2 / 2. The best trade of one for the other is the least-squares
    fit of the codebook row c from d: A = E[d d']^-1 E[d c']. It is then scaled so that this KL is `FULL_KL`.

    Args:
        lm: The model.
        tokens: Token ids (N, T) of ordinary text: 50,000 tokens or more.
        seed: Fixes the codebook and the sampled tokens.
        top_k: How many candidates the writer will sample from.
        ridge: Added to the diagonal of E[d d'], as a share of that diagonal's mean. It keeps nudges small
            enough for the first-order view to hold.
    """
    layers = len(lm.blocks)
    width = lm.embeddings.shape[1]
    fisher = torch.zeros(layers, width, width)  # E[d d']
    target = torch.zeros(layers, width, CODE_SIZE)  # E[d c']
    batches = tokens.split(max(1, BATCH_TOKENS // tokens.shape[1]))
    with seeded(seed):
        codes = make_codes(lm.embeddings)
        codebook = unit_rows(codes)
        for batch in progress(batches, desc="learning the nudge"):
            d, c = score_gradients(lm, batch, codebook, top_k)
            fisher += (d.mT @ d).float() / tokens.numel()
            target += d.mT.float() @ c / tokens.numel()

    mean_diagonal = fisher.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]  # (layers, 1, 1)
    damping = ridge * mean_diagonal * torch.eye(width)
    projections = torch.linalg.solve(fisher + damping, target)  # (layers, D, 64)
    kl = (projections * (fisher @ projections)).sum((1, 2), keepdim=True) / 2  # (layers, 1, 1)
    scaled = projections * (FULL_KL / kl).sqrt()
    return Hidden(codes, scaled.half(), lm.tokenizer.fingerprint)
