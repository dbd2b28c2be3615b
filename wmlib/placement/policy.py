"""Policies: networks that turn a state's features into a distribution over (place, strength), and a value."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Bernoulli, Beta

from wmlib._plumbing.storage import load_tensors, restored, save_network
from wmlib.models._attention import KeyValueCache, attend
from wmlib.models._packing import pack_linear_layers
from wmlib.placement.features import Features
from wmlib.placement.mdp import State

EDGE = 1e-5  # strengths stay this far from 0 and 1, where a Beta density can be infinite


def gumbel_softmax(logit: Tensor, temperature: float = 1.0) -> Tensor:
    """A draw of 0 or 1 from Bernoulli(sigmoid(logit)) that carries the gradient of a softened draw."""
    noise = torch.rand_like(logit).logit(eps=1e-7)  # the difference of two Gumbel variables
    soft = torch.sigmoid((logit + noise) / temperature)
    return (soft > 0.5).float() + (soft - soft.detach())


class Decision(NamedTuple):
    """A policy's output: place ~ Bernoulli(sigmoid(logit)), strength ~ Beta(a, b), and the state's value."""

    logit: Tensor
    a: Tensor
    b: Tensor
    value: Tensor

    @property
    def place(self) -> Bernoulli:
        return Bernoulli(logits=self.logit, validate_args=False)

    @property
    def strength(self) -> Beta:
        return Beta(self.a, self.b, validate_args=False)

    def sample(self) -> Tensor:
        """An action: the strength where a mark is placed, else 0."""
        return gumbel_softmax(self.logit) * self.strength.rsample().clamp(EDGE, 1 - EDGE)

    def mean(self) -> Tensor:
        return self.logit.sigmoid() * self.a / (self.a + self.b)

    def log_prob(self, action: Tensor) -> Tensor:
        """The strength counts only where a mark was placed: elsewhere it had no effect."""
        placed = (action > 0).float()
        return self.place.log_prob(placed) + placed * self.strength.log_prob(action.clamp(EDGE, 1 - EDGE))

    def entropy(self) -> Tensor:
        """The sum of the two heads' entropies."""
        return self.place.entropy() + self.strength.entropy()


class Policy(nn.Module):
    """`forward` takes features (B, T, F) to a `Decision` of tensors (B, T). `sample` and `mean` are placements."""

    def __init__(self, features: Features, **settings: int) -> None:
        super().__init__()
        self.features, self.settings = features, settings
        self.carrier: str | None = None  # the `kind` that it was trained for, if that is known

    def step(self, features: Tensor, state: State) -> Decision:
        """The decision (B,) for one step's features (B, F)."""
        return self(features)

    def sample(self, state: State) -> Tensor:
        """Act as in training."""
        return self.step(self.features(state), state).sample()

    def mean(self, state: State) -> Tensor:
        """Act without the noise that training needed: about the same push, for less KL, which is convex."""
        return self.step(self.features(state), state).mean()


def _head(width: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, width), nn.ReLU(True), nn.Dropout(dropout), nn.Linear(width, outputs)
    )


class AttentionPolicy(Policy):
    """The paper's policy: an encoder, causal attention over the states so far, and three heads.

    `heads=0` leaves the attention out.
    """

    def __init__(self, features: Features, width: int = 512, heads: int = 8) -> None:
        super().__init__(features, width=width, heads=heads)
        self.heads = heads
        self.encoder = nn.Sequential(nn.Linear(features.size, width), nn.LayerNorm(width))
        if heads:
            self.qkv, self.mix = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.place, self.strength, self.value = _head(width, 1, dropout=0.1), _head(width, 2), _head(width, 1)
        pack_linear_layers(self)

    def attention(self, z: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        """Each of z's steps (B, T, width) attends to itself and those before. With a cache, T is 1."""
        # Each of these is (B, heads, T, d).
        q, k, v = self.qkv(z).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if cache is None:
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            attended = attend(q[:, :, 0], *cache.update(k, v), None, q.shape[-1] ** -0.5)[:, :, None]
        return self.mix(attended.transpose(1, 2).flatten(2))

    def forward(self, features: Tensor, cache: KeyValueCache | None = None) -> Decision:
        z = self.encoder(features)
        if self.heads:
            z = z + self.attention(z, cache)  # the residual keeps the present state in view
        a, b = (F.softplus(self.strength(z).float()) + 0.01).unbind(-1)
        return Decision(self.place(z)[..., 0].float(), a, b, self.value(z)[..., 0].float())

    def step(self, features: Tensor, state: State) -> Decision:
        cache = state.memory.setdefault("attention", KeyValueCache(state.length))
        return Decision(*(part[:, 0] for part in self(features[:, None], cache)))


class FeedForwardPolicy(Policy):
    """Two small networks with no memory, one to act and one to value the state."""

    def __init__(self, features: Features, width: int = 64) -> None:
        super().__init__(features, width=width)
        self.actor = nn.Sequential(nn.Linear(features.size, width), nn.ReLU(), *_head(width, 3))
        self.critic = nn.Sequential(nn.Linear(features.size, width), nn.ReLU(), *_head(width, 1))

    def forward(self, features: Tensor) -> Decision:
        return self._decide(features, self.critic(features)[..., 0])

    def mean(self, state: State) -> Tensor:
        return self._decide(self.features(state), value=torch.empty(0)).mean()  # acting needs no critic

    def _decide(self, features: Tensor, value: Tensor) -> Decision:
        logit, level, sharpness = self.actor(features).unbind(-1)
        # One output sets the Beta's mode and another its spread. The offsets start it marking often and gently.
        mode, concentration = (level - 1.5).sigmoid(), (sharpness + 2).clamp(max=6).exp()
        return Decision(logit + 2, 1 + mode * concentration, 1 + (1 - mode) * concentration, value)


def save_policy(policy: Policy, path: str | Path, **notes: Any) -> None:
    """Store a policy in float16, with `notes` on how it was made."""
    if type(policy) not in (AttentionPolicy, FeedForwardPolicy) or type(policy.features) is not Features:
        raise ValueError(
            "only built-in networks and features can be saved; save your own policy's state_dict"
        )
    info = {
        "network": type(policy).__name__,
        "settings": policy.settings,
        "features": asdict(policy.features),
        "carrier": policy.carrier,
    }
    save_network(path, "policy", policy, info | {"notes": notes})


def load_policy(path: str | Path) -> Policy:
    """The policy that `save_policy` stored."""
    weights, info = load_tensors(path, "policy")
    network = {"AttentionPolicy": AttentionPolicy, "FeedForwardPolicy": FeedForwardPolicy}[info["network"]]
    policy = restored(lambda: network(Features(**info["features"]), **info["settings"]), weights)
    policy.carrier = info.get("carrier")
    return policy
