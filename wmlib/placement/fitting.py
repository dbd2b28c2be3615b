"""Fitting a hidden carrier to a model, in closed form, from how its logits answer a small nudge.

`learn_hidden` fixes a random codebook, and fits every layer to it. That suits the last layer, which can follow any
codebook. Deep inside a model, most directions do something different in each context, so `learn_layer` also
chooses the codebook: the one that a nudge there can follow best.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib._plumbing.checks import check_count, check_number
from wmlib._plumbing.progress import progress
from wmlib.models.causal import LanguageModel
from wmlib.placement.hidden import CODE_SIZE, Hidden, unit_rows
from wmlib.placement.replay import Traces
from wmlib.writer import entropy, seeded

FULL_KL = 2.0  # nats a token at strength 1, to first order; early layers cost far more in fact
VARIANCE_FLOOR = 1e-4  # a share of the mean variance, so that whitening does not blow up an unused direction
BATCH_TOKENS = 1024  # tokens whose gradients are held at once
DRAWS = 4  # tokens that `learn_layer` samples at each step, which share its forward pass


def _whitening(moments: Tensor, floor: float) -> Tensor:
    """W (D, D) with W' `moments` W = I, but for directions whose variance is under `floor` times the mean."""
    variances, axes = torch.linalg.eigh(moments)
    return axes / (variances + floor * variances.mean()).sqrt()


def _packed(codes: Tensor) -> Tensor:
    """A codebook (V, 64) in int8. Only a row's direction matters, so each can fill that range."""
    largest = codes.abs().amax(1, keepdim=True)
    return (127 * codes / largest).round().to(torch.int8)


def _at_full_kl(projections: Tensor, fisher: Tensor) -> Tensor:
    """Each A (..., D, 64), scaled so that its KL, E|A'd|^2 / 2, is `FULL_KL`. `fisher` is E[d d']."""
    kl = (projections * (fisher @ projections)).sum((-2, -1), keepdim=True) / 2
    return (projections * (FULL_KL / kl).sqrt()).half()


def _less_mean(embeddings: Tensor) -> Tensor:
    """The embeddings (V, D), less their mean."""
    return embeddings.float().cpu() - embeddings.float().mean(0).cpu()


def _random_directions(centred: Tensor) -> Tensor:
    """64 random directions (D, 64) in the whitened space of some `centred` embeddings (V, D)."""
    return _whitening(centred.T @ centred, VARIANCE_FLOOR) @ torch.randn(centred.shape[1], CODE_SIZE)


def make_codes(embeddings: Tensor) -> Tensor:
    """A codebook (V, 64) in int8: a random projection of the whitened embeddings.

    The logits are linear in the embeddings, so a nudge to the last hidden state can nearly follow such a code.
    Without whitening, a few dominant directions would give many tokens nearly the same score.

    Args:
        embeddings: The model's output embeddings (V, D).
    """
    centred = _less_mean(embeddings)
    return _packed(centred @ _random_directions(centred))


def _separate_states(lm: LanguageModel, tokens: Tensor, places: Tensor) -> list[Tensor]:
    """Each layer's hidden states (B, M, D) at some `places` (M,), with no gradient flowing between them."""
    tokens, places = tokens.to(lm.model.device), places.to(lm.model.device)
    body = lm.model.base_model
    cache = lm.new_cache()
    with torch.no_grad():
        body(input_ids=tokens, cache=cache, use_cache=True)

    # In a second pass each position sees the first pass's past and itself, as a one-step nudge does.
    past = torch.arange(tokens.shape[1], device=tokens.device) < places[:, None]  # (M, T)
    itself = torch.eye(len(places), dtype=torch.bool, device=tokens.device)
    mask = torch.cat([past, itself], 1).expand(len(tokens), 1, -1, -1)  # True where it may look
    positions = places.expand(len(tokens), -1)

    states = []

    def keep_input(_block: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
        states.append(inputs[0])  # which is the output of the block before

    hooks = [block.register_forward_pre_hook(keep_input) for block in lm.blocks[1:]]
    try:
        last = body(input_ids=tokens[:, places], cache=cache, attention_mask=mask, position_ids=positions)[0]
    finally:
        for hook in hooks:
            hook.remove()
    return [*states, last]


def _offers(lm: LanguageModel, last: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """The candidates (..., K) after `last` hidden states (..., D), and ln p over them, with its gradient."""
    with torch.no_grad():
        all_logits = lm.model.get_output_embeddings()(last)[..., : lm.tokenizer.size]  # (..., V)
        candidates = all_logits.topk(top_k).indices
    # The candidates' logits again, so that the backward pass need not cover the whole vocabulary.
    logits = (lm.embeddings[candidates] @ last[..., None])[..., 0]
    return candidates.cpu(), logits.float().cpu().log_softmax(-1)


def _centred(table: Tensor, candidates: Tensor, probs: Tensor, choice: Tensor) -> Tensor:
    """The row of a `table` for the `choice` (..., 1) among `candidates` (..., K), less its mean under `probs`."""
    weights = F.one_hot(choice[..., 0], probs.shape[-1]) - probs
    return (weights[..., None, :] @ table[candidates])[..., 0, :]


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
    states = _separate_states(lm, tokens, torch.arange(tokens.shape[1]))
    candidates, log_probs = _offers(lm, states[-1], top_k)
    choice = torch.distributions.Categorical(logits=log_probs).sample()[..., None]  # (B, T, 1)

    # The positions are separate, so one backward pass from their sum gives each its own gradient.
    gradients = torch.autograd.grad(log_probs.gather(-1, choice).sum(), states)
    rows = _centred(codebook, candidates, log_probs.detach().exp(), choice)  # (B, T, 64)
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
    return Hidden(codes, _at_full_kl(projections, fisher), lm.tokenizer.fingerprint)


def _pairs(lm: LanguageModel, text: Traces, steps: Tensor, layer: int) -> tuple[Tensor, Tensor]:
    """For tokens v sampled at some `steps` of one `text`: d and x (DRAWS M, D), which `learn_layer` fits."""
    is_last = layer == len(lm.blocks)
    candidates, probs = text.candidates[0, steps], text.probs[0, steps]
    if not is_last:
        states = _separate_states(lm, text.tokens, steps - 1)  # a step is predicted from the token before it
        candidates, log_probs = _offers(lm, states[-1][0], candidates.shape[1])
        probs = log_probs.detach().exp()

    gradients, rows = [], []
    for choice in torch.multinomial(probs, DRAWS, replacement=True).split(1, dim=1):
        rows.append(_centred(text.embeddings.float(), candidates, probs, choice))
        if not is_last:
            (d,) = torch.autograd.grad(
                log_probs.gather(1, choice).sum(), states[layer - 1], retain_graph=True
            )
            gradients.append(d[0].float().cpu())
    # The logits are linear in the last hidden state, so there d is x.
    return torch.cat(rows if is_last else gradients), torch.cat(rows)


def learn_layer(
    lm: LanguageModel, traces: Traces, layer: int, *, share: float = 0.25, ridge: float = 0.3, seed: int = 0
) -> Hidden:
    """Learn a codebook and a projection together, for one layer and for the steps that a sparse mark picks.

    Let d be the gradient of ln p(v) at that layer, and x be v's embedding less its mean under p. With a codebook
    of embeddings times B, the score gains E[A'd . B'x], the KL is E|A'd|^2 / 2, and the noise is E|B'x|^2. The best
    A and B are the 64 leading pairs of directions along which d and x are correlated: canonical correlation.
    At the last layer d is x, and every direction ties. There B is random, which makes scores least alike.

    Args:
        lm: The model.
        traces: A replay of it, recorded with `hidden=True`: about 15,000 tokens or more.
        layer: The block whose output is to be nudged, from 1. The carrier serves no other.
        share: Of the steps, those with the most entropy, that are fitted.
        ridge: Added to each direction's variance, as a share of the mean. It keeps nudges small.
        seed: Fixes the sampled tokens.
    """
    check_count("layer", layer, 1, len(lm.blocks))
    check_number("share", share, 0, 1)
    if traces.embeddings.shape != lm.embeddings.shape:
        raise ValueError(f"these traces must be of {lm.name}, and recorded with hidden=True")
    entropies = entropy(traces.probs)[:, 1:]
    is_roomy = entropies >= entropies.quantile(1 - share)

    width = lm.embeddings.shape[1]
    sums = torch.zeros(2 * width, 2 * width)
    with seeded(seed):
        for row in progress(is_roomy.any(1).nonzero()[:, 0].tolist(), desc="learning the nudge"):
            steps = 1 + is_roomy[row].nonzero()[:, 0]
            both = torch.cat(_pairs(lm, traces[row : row + 1], steps, layer), 1)
            sums += both.T @ both
    moments = sums / (DRAWS * is_roomy.sum())
    fisher, cross, spread = moments[:width, :width], moments[:width, width:], moments[width:, width:]

    of_d, of_x = _whitening(fisher, ridge), _whitening(spread, ridge)
    centred = _less_mean(traces.embeddings)
    if layer == len(lm.blocks):
        with seeded(seed):
            directions = _random_directions(centred)
        projection = of_d @ of_d.T @ cross @ directions
    else:
        left, _, right = torch.linalg.svd(of_d.T @ cross @ of_x)
        leading = torch.eye(width, CODE_SIZE)
        projection, directions = of_d @ left @ leading, of_x @ right.T @ leading
    projections = torch.zeros(len(lm.blocks), width, CODE_SIZE, dtype=torch.half)
    projections[layer - 1] = _at_full_kl(projection, fisher)
    return Hidden(_packed(centred @ directions), projections, lm.tokenizer.fingerprint, layer)
