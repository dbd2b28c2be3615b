"""The paper's carrier: a learned, keyed nudge to a hidden state.

Each context draws a Gaussian code u of 64 numbers. A token's score is u . c, where c is the token's unit row
in a fixed codebook, so in text written without the key it is exactly standard normal, and a detector needs
no model. The writer adds strength * A u to a hidden state, with A learned so that high scores get likelier.
"""

from dataclasses import dataclass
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

CODE_SIZE = 64
FULL_KL = 2.0  # nats a token at strength 1, to first order; early layers cost far more in fact


def unit_rows(codes: Tensor) -> Tensor:
    """Rows of the codebook, from their stored form."""
    return F.normalize(codes.float(), dim=-1)


@dataclass(frozen=True, repr=False, eq=False)
class Hidden(Carrier):
    """The hidden-state carrier of one model. Use `dataclasses.replace` to choose another layer."""

    codes: Tensor  # (V, 64) int8: the codebook before its rows are scaled to length 1
    projections: Tensor  # (layers, D, 64): A for each layer
    fingerprint: str  # of the model's tokenizer
    layer: int | None = None  # nudge the output of this block; None is the last, just before the logits
    needs = "the tokenizer and the codebook"

    def __post_init__(self) -> None:
        if self.layer is not None:
            check_count("layer", self.layer, 1, len(self.projections))

    def __repr__(self) -> str:
        weights = checksum({"codes": self.codes, "projections": self.projections})
        return f"Hidden(layer {self.layer or len(self.projections)} of {len(self.projections)}, {weights})"

    @property
    def kind(self) -> str:
        return "Hidden()"  # the layer is a setting of the scheme, whatever the policy

    @property
    def vocabulary(self) -> str:
        return self.fingerprint

    @property
    def null(self) -> Null:
        return Normal()

    def draw(self, seeds: Tensor, tokens: Tensor) -> Tensor:
        return (keys.normals(seeds, CODE_SIZE).float() * unit_rows(self.codes[tokens])).sum(-1)

    def reweight(self, p: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        """q when the logits move by strength * g. A perfect nudge would move them by the scores themselves."""
        return (p.log() + strength * g).softmax(-1)

    def push(self, writer: Writer, seeds: Tensor, g: Tensor, strength: Tensor) -> Tensor:
        layer = self.layer or len(self.projections)
        nudge = strength * keys.normals(seeds, CODE_SIZE).float() @ self.projections[layer - 1].float().T
        shift = writer.logit_shift(nudge, layer if layer < len(self.projections) else None)
        return self.reweight(writer.probs, shift, (strength > 0).float())

    def save(self, path: str | Path, **notes: Any) -> None:
        tensors = {"codes": self.codes, "projections": self.projections}
        save_tensors(path, "hidden carrier", tensors, {"fingerprint": self.fingerprint, "notes": notes})

    @classmethod
    def load(cls, path: str | Path, layer: int | None = None) -> Hidden:
        tensors, info = load_tensors(path, "hidden carrier")
        return cls(tensors["codes"], tensors["projections"], info["fingerprint"], layer)


def make_codes(embeddings: Tensor) -> Tensor:
    """A random projection (V, 64) of the whitened embeddings (V, D), with each row scaled into int8."""
    centred = embeddings.float().cpu() - embeddings.float().mean(0).cpu()
    variances, axes = torch.linalg.eigh(centred.T @ centred)
    whitening = axes / (variances + 1e-4 * variances.mean()).sqrt()
    codes = centred @ (whitening @ torch.randn(len(axes), CODE_SIZE))
    return (127 * codes / codes.abs().amax(1, keepdim=True)).round().to(torch.int8)


def score_gradients(lm: LanguageModel, tokens: Tensor, codebook: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """At each position of `tokens` (B, T), sample a next token v and return two things about it.

    They are the gradient of ln p(v) with respect to every layer's state at that position (layers, B T, D),
    and v's codebook row less its expectation (B T, 64).
    """
    body, tokens, states = lm.model.base_model, tokens.to(lm.model.device), []
    length, cache = tokens.shape[1], lm.new_cache()
    with torch.no_grad():
        body(input_ids=tokens, cache=cache, use_cache=True)
    # A second pass in which each position sees the first pass's past and itself, as a one-step nudge does.
    own = torch.eye(length, dtype=torch.bool, device=tokens.device)
    mask = torch.cat([torch.ones_like(own).tril(-1), own], 1).expand(len(tokens), 1, -1, -1)
    positions = torch.arange(length, device=tokens.device).expand_as(tokens)
    hooks = [b.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])) for b in lm.blocks[1:]]
    try:
        last = body(input_ids=tokens, cache=cache, attention_mask=mask, position_ids=positions)[0]
    finally:
        for hook in hooks:
            hook.remove()
    with torch.no_grad():
        candidates = lm.model.get_output_embeddings()(last)[..., : len(codebook)].topk(top_k).indices
    log_p = (lm.embeddings[candidates] @ last[..., None])[..., 0].float().cpu().log_softmax(-1)  # (B, T, K)
    choice = torch.distributions.Categorical(logits=log_p).sample()[..., None]
    gradients = torch.autograd.grad(log_p.gather(-1, choice).sum(), [*states, last])
    weights = torch.zeros_like(log_p).scatter(-1, choice, 1.0) - log_p.detach().exp()
    rows = (weights[..., None] * codebook[candidates.cpu()]).sum(-2)
    return torch.stack(gradients).flatten(1, 2).cpu(), rows.flatten(0, 1)


def learn_hidden(
    lm: LanguageModel, tokens: Tensor, *, seed: int = 0, top_k: int = 50, ridge: float = 0.03
) -> Hidden:
    """Learn A for every layer at once, from token ids (N, T) of ordinary text: 50,000 tokens or more.

    A small nudge A u moves ln p(v) by d . A u, where d is the gradient of ln p(v). Averaged over u, the score
    then gains E[d . A c] and the KL is E|A'd|^2 / 2. The best trade of one for the other is the least-squares
    fit of the codebook row c from d. The `ridge` keeps nudges small enough for that first-order view to hold.
    """
    with seeded(seed):
        codes = make_codes(lm.embeddings)
        codebook, width = unit_rows(codes), lm.embeddings.shape[1]
        fisher = torch.zeros(len(lm.blocks), width, width)
        target = torch.zeros(len(lm.blocks), width, CODE_SIZE)
        for batch in progress(tokens.split(max(1, 1024 // tokens.shape[1])), desc="learning the nudge"):
            d, c = score_gradients(lm, batch, codebook, top_k)
            fisher += (d.mT @ d).float() / tokens.numel()
            target += d.mT.float() @ c / tokens.numel()
    damping = ridge * fisher.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] * torch.eye(width)
    projections = torch.linalg.solve(fisher + damping, target)
    kl = (projections * (fisher @ projections)).sum((1, 2), keepdim=True) / 2
    return Hidden(codes, (projections * (FULL_KL / kl).sqrt()).half(), lm.tokenizer.fingerprint)
