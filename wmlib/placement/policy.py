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
from wmlib.placement.rereading import Rereading

EDGE = 1e-5  # strengths stay this far from 0 and 1, where a Beta density can be infinite
LEAST_SHAPE = 0.01  # added to a Beta's parameters, since softplus can round to 0


def gumbel_softmax(logit: Tensor, temperature: float = 1.0) -> Tensor:
    """A draw of 0 or 1 from Bernoulli(sigmoid(logit)) that carries the gradient of a softened draw.

    The paper samples its placements this way (section 3.1). PPO needs only their log-probabilities, so
    training never uses this gradient.

    Args:
        logit: The log-odds of a 1, in any shape.
        temperature: How soft the softened draw is. It changes the gradient, and never the draw.
    """
    noise = torch.rand_like(logit).logit(eps=1e-7)  # the difference of two Gumbel variables
    soft = torch.sigmoid((logit + noise) / temperature)
    hard = (soft > 0.5).float()
    return hard + (soft - soft.detach())  # the bracket is 0, with the gradient of `soft`


class Decision(NamedTuple):
    """A policy's output: place ~ Bernoulli(sigmoid(logit)), strength ~ Beta(a, b), and the state's value.

    The four tensors have one shape: (B,) for a step, or (B, T) for whole episodes.
    """

    logit: Tensor  # the log-odds of placing a mark
    a: Tensor  # the paper's alpha_strength, which pulls the strength towards 1
    b: Tensor  # its beta_strength, which pulls it towards 0
    value: Tensor  # V(s_t), the return that the policy expects from here

    @property
    def place(self) -> Bernoulli:
        """The law of whether a mark is placed."""
        return Bernoulli(logits=self.logit, validate_args=False)

    @property
    def strength(self) -> Beta:
        """The law of the strength, if one is."""
        return Beta(self.a, self.b, validate_args=False)

    def sample(self) -> Tensor:
        """A random action: the strength where a mark is placed, else 0."""
        placed = gumbel_softmax(self.logit)
        strength = self.strength.rsample().clamp(EDGE, 1 - EDGE)
        return placed * strength

    def mean(self) -> Tensor:
        """The expected action, sigmoid(logit) * a / (a + b)."""
        return self.logit.sigmoid() * self.a / (self.a + self.b)

    def likeliest(self) -> Tensor:
        """An action with no luck in it: the mean strength where a mark is likelier than not, else 0."""
        return (self.logit > 0) * self.a / (self.a + self.b)

    def log_prob(self, action: Tensor) -> Tensor:
        """ln pi(action) = ln P(place), plus the strength's log-density where a mark was placed.

        Elsewhere the strength had no effect, so it gets neither credit nor blame.

        Args:
            action: The strength where a mark was placed, else 0.
        """
        placed = (action > 0).float()
        of_place = self.place.log_prob(placed)
        of_strength = self.strength.log_prob(action.clamp(EDGE, 1 - EDGE))
        return of_place + placed * of_strength

    def entropy(self) -> Tensor:
        """The paper's H[pi] (section 3.2), read as the sum of the two heads' entropies."""
        return self.place.entropy() + self.strength.entropy()


class Policy(nn.Module):
    """A network whose `forward` takes features (B, T, F) to a `Decision` of tensors (B, T).

    Its methods `sample`, `mean` and `likeliest` are placements, and `weights` serves an aware detector.

    Args:
        features: Turns a `State` into the network's input.
        **settings: The subclass's other arguments, from which `load_policy` builds it again.
    """

    def __init__(self, features: Features, **settings: int) -> None:
        super().__init__()
        self.features = features
        self.settings = settings
        self.carrier: str | None = None  # the `kind` that it was trained for, if that is known

    def step(self, features: Tensor, state: State) -> Decision:
        """The decision (B,) at one step.

        Args:
            features: That step's features (B, F).
            state: That step's state, in whose `memory` a policy may keep what it saw before.
        """
        return self(features)

    def sample(self, state: State) -> Tensor:
        """A random strength (B,) for each text of `state`, as in training."""
        return self.step(self.features(state), state).sample()

    def mean(self, state: State) -> Tensor:
        """The expected strength (B,) for each text of `state`, without the noise that training needed.

        It gives about the same push for less KL, which is convex in the strength.
        """
        return self.step(self.features(state), state).mean()

    def likeliest(self, state: State) -> Tensor:
        """The likeliest action (B,) for each text of `state`: sparse, and one that a detector can find again."""
        return self.step(self.features(state), state).likeliest()

    @torch.no_grad()
    def weights(self, text: Rereading) -> Tensor:
        """A weight (B, T) for every step of a reread `text`: sqrt(P(place)) times the mean strength.

        The root keeps some weight on a near miss, since the writer saw a slightly different state.
        A state holds the earlier placements, which are the very thing sought. To find them in turn would take
        a pass for each token. So one pass guesses them all with no history, and a second has that guess.
        """
        no_marks = torch.zeros(text.counted.shape)
        guess = (self(self.features.of_text(text, no_marks)).logit > 0) & text.counted
        decision = self(self.features.of_text(text, guess.float()))
        return decision.logit.sigmoid().sqrt() * decision.strength.mean


def _head(width: int, outputs: int, dropout: float = 0.0) -> nn.Sequential:
    """Two linear layers, with ReLU and dropout between them."""
    return nn.Sequential(
        nn.Linear(width, width), nn.ReLU(inplace=True), nn.Dropout(dropout), nn.Linear(width, outputs)
    )


class AttentionPolicy(Policy):
    """The paper's policy (section 3.2): an encoder, causal attention over the states so far, and three heads.

        z_t = LayerNorm(W_enc s_t + b_enc)
        y_t = z_t + attention(z_1, ..., z_t)
        p_place = sigmoid(place(y_t)),  (a, b) = softplus(strength(y_t)) + 0.01,  V(s_t) = value(y_t)

    The paper's equations feed the heads the attention alone. We add z_t, to keep the present state in view.
    It does not say how V is computed: here that is the third head.

    Args:
        features: Turns a `State` into s_t.
        width: The size of z_t.
        heads: How many attention heads share that width. 0 leaves the attention out.
    """

    def __init__(self, features: Features, width: int = 512, heads: int = 8) -> None:
        super().__init__(features, width=width, heads=heads)
        self.heads = heads
        self.encoder = nn.Sequential(nn.Linear(features.size, width), nn.LayerNorm(width))
        if heads:
            self.qkv = nn.Linear(width, 3 * width, bias=False)  # every head's W^Q, W^K and W^V
            self.mix = nn.Linear(width, width, bias=False)  # W_O
        self.place = _head(width, 1, dropout=0.1)
        self.strength = _head(width, 2)
        self.value = _head(width, 1)
        pack_linear_layers(self)

    def attention(self, z: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        """Concat(Attn_1, ..., Attn_h) W_O, where Attn_i = softmax(Q_i K_i' / sqrt(d_k)) V_i.

        Each step attends to itself and to those before it.

        Args:
            z: The encoded states (B, T, width).
            cache: The keys and values of earlier steps, which this one joins. With a cache, T is 1.
        """
        projected = self.qkv(z).unflatten(-1, (3, self.heads, -1))  # (B, T, 3, heads, d_k)
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)  # each (B, heads, T, d_k)
        if cache is None:
            attended = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        else:
            keys, values = cache.update(keys, values)  # of every step so far, so there is no future to mask
            scale = queries.shape[-1] ** -0.5
            attended = attend(queries[:, :, 0], keys, values, None, scale)[:, :, None]
        concatenated = attended.transpose(1, 2).flatten(2)  # (B, T, width)
        return self.mix(concatenated)

    def forward(self, features: Tensor, cache: KeyValueCache | None = None) -> Decision:
        """The decision (B, T) at every step.

        Args:
            features: The states s_t (B, T, F).
            cache: As for `attention`.
        """
        z = self.encoder(features)  # (B, T, width)
        if self.heads:
            z = z + self.attention(z, cache)
        # The layers may run in bfloat16, which is too coarse for a ratio of probabilities.
        shapes = F.softplus(self.strength(z).float()) + LEAST_SHAPE  # (B, T, 2)
        a, b = shapes.unbind(-1)
        logit = self.place(z)[..., 0].float()
        value = self.value(z)[..., 0].float()
        return Decision(logit, a, b, value)

    def step(self, features: Tensor, state: State) -> Decision:
        """The decision (B,) at one step, which attends to the earlier ones through `state.memory`."""
        cache = state.memory.setdefault("attention", KeyValueCache(state.length))
        decision = self(features[:, None], cache)  # (B, 1)
        return Decision(*(part[:, 0] for part in decision))


class FeedForwardPolicy(Policy):
    """Two small networks with no memory, one to act and one to value the state.

    It needs no attention when its features sum up the past, as feedback from the detector does.

    Args:
        features: Turns a `State` into the networks' input.
        width: The size of each of their two hidden layers.
    """

    def __init__(self, features: Features, width: int = 64) -> None:
        super().__init__(features, width=width)
        self.actor = nn.Sequential(nn.Linear(features.size, width), nn.ReLU(), *_head(width, 3))
        self.critic = nn.Sequential(nn.Linear(features.size, width), nn.ReLU(), *_head(width, 1))

    def forward(self, features: Tensor) -> Decision:
        """The decision (...) for `features` (..., F)."""
        value = self.critic(features)[..., 0]
        return self._decide(features, value)

    def mean(self, state: State) -> Tensor:
        """The expected strength (B,) for each text of `state`, without the cost of running the critic."""
        return self._decide(self.features(state), value=torch.empty(0)).mean()

    def _decide(self, features: Tensor, value: Tensor) -> Decision:
        """The actor's decision, with `value` as its value."""
        logit, level, sharpness = self.actor(features).unbind(-1)
        # One output sets the Beta's mode and another its spread, so that each can be learned on its own.
        # The offsets start the policy marking often (88% of steps) and gently (a mode of 0.18).
        mode = (level - 1.5).sigmoid()
        concentration = (sharpness + 2).clamp(max=6).exp()
        return Decision(
            logit=logit + 2, a=1 + mode * concentration, b=1 + (1 - mode) * concentration, value=value
        )


NETWORKS = {
    "AttentionPolicy": AttentionPolicy,
    "FeedForwardPolicy": FeedForwardPolicy,
}  # that a file may name


def save_policy(policy: Policy, path: str | Path, **notes: Any) -> None:
    """Store a policy in float16, with the kind of carrier that it was trained for.

    Args:
        policy: A built-in network over built-in `Features`, since a file holds no code.
        path: The safetensors file to write.
        **notes: How the policy was made, as values that JSON can hold.
    """
    if type(policy) not in NETWORKS.values() or type(policy.features) is not Features:
        raise ValueError(
            "only built-in networks and features can be saved; save your own policy's state_dict"
        )
    info = {
        "network": type(policy).__name__,
        "settings": policy.settings,
        "features": asdict(policy.features),
        "carrier": policy.carrier,
        "notes": notes,
    }
    save_network(path, "policy", policy, info)


def load_policy(path: str | Path) -> Policy:
    """The policy that `save_policy` stored, ready to act.

    Args:
        path: The file to read.
    """
    weights, info = load_tensors(path, "policy")
    network = NETWORKS[info["network"]]
    features = Features(**info["features"])
    policy = restored(lambda: network(features, **info["settings"]), weights)
    policy.carrier = info.get("carrier")
    return policy
