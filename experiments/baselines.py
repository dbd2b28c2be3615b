"""The placements that the paper's policy is set against, each with an aware detector and a nudge of its own.

Every one gets the least strength at which it matches the policy's z on a held-out replay, on untouched text or on
edited text, whichever is easier for it. Of its variants, the one that then raises perplexity least is kept.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from experiments import store
from experiments.traces import NEWS_LENGTH, edited_copies, paper_replays
from wmlib import keys
from wmlib.placement import recipes
from wmlib.placement.credit import AfterEdits
from wmlib.placement.hidden import Hidden
from wmlib.placement.mdp import Placement, State
from wmlib.placement.nudge import load_nudge, save_nudge, tune_nudge
from wmlib.placement.policy import Policy
from wmlib.placement.replay import Traces
from wmlib.placement.rereading import EditedCopies, Rereading, Weigher
from wmlib.placement.reward import perplexity_change
from wmlib.placement.rules import Always, EntropyGate, EveryKth
from wmlib.placement.supervised import Classifier, learn_classifier
from wmlib.placement.training import Task
from wmlib.writer import seeded

DENSITY = 0.2  # of the placements that choose no density of their own
GATES = (2.8, 3.0, 3.2)  # the entropies that the gate tries
STRENGTHS = np.array([0.2, 0.35, 0.6, 1.0])  # that are played; others are interpolated
EPISODES = 48
NUDGE_AT = 0.7  # a nudge is tuned at this share of the strength in use, as the policy's is
COINS = keys.Key("where to mark")  # has nothing to do with the key of the scores


class Rule(Protocol):
    """A frozen dataclass with a field `strength`: a placement, and the way to find it again."""

    def __call__(self, state: State) -> Tensor | float: ...

    def weights(self, text: Rereading) -> Tensor: ...


@dataclass(frozen=True)
class Constant(Always):
    def weights(self, text: Rereading) -> Tensor:
        return torch.ones_like(text.chances)


@dataclass(frozen=True)
class Fixed(EveryKth):
    def weights(self, text: Rereading) -> Tensor:
        positions = torch.arange(1, text.tokens.shape[1] + 1)
        return (positions % self.k == 0).float().expand_as(text.chances)


@dataclass(frozen=True)
class Random:
    """Each context tosses a keyed coin, so that a detector finds the same marks even after an edit."""

    strength: float = 1.0

    def _heads(self, contexts: Tensor) -> Tensor:
        return keys.uniforms(COINS.seeds(contexts), torch.tensor(0)) < DENSITY

    def __call__(self, state: State) -> Tensor | float:
        return 0.0 if state.before is None else self.strength * self._heads(state.before)

    def weights(self, text: Rereading) -> Tensor:
        contexts = F.pad(text.tokens, (2, -1)).unfold(1, 2, 1)  # (B, T, 2)
        return self._heads(contexts).float()


@dataclass(frozen=True)
class Supervised(Classifier):
    @torch.no_grad()
    def weights(self, text: Rereading) -> Tensor:
        """Two passes, as a policy makes, and a soft edge at the bar."""
        placed = torch.zeros(text.counted.shape)
        for _ in range(2):
            margins = self.network(self.features.of_text(text, placed))[..., 0] - self.bar
            placed = ((margins > 0) & text.counted).float()
        return (4 * margins / margins.std()).sigmoid()


class Arm(NamedTuple):
    """The parts of an `AwareWatermark`, and its settings in words."""

    carrier: Hidden
    placement: Placement
    weigh: Weigher
    about: str


def on_replay(rule: Rule) -> Weigher:
    """A replay adds up plain scores, where the detector discounts the steps that had no rival. A rule that ignores
    the model would suffer for that, so there it is weighed by 1 - sum p^2, which does much the same."""
    if isinstance(rule, Constant | Fixed | Random):
        return lambda text: rule.weights(text) * (1 - text.probs.square().sum(-1))
    return rule.weights


@dataclass(frozen=True)
class Bench:
    """A replay on which placements are set against each other."""

    traces: Traces
    forms: list[EditedCopies]  # in which a detector meets its texts, such as untouched and edited

    def replayed(self, carrier: Hidden, placement: Placement, weigh: Weigher) -> np.ndarray:
        """The mean z in each form, and then the rise in surprise."""
        with seeded(0):
            episode = Task(self.traces, carrier, perplexity_change, [NEWS_LENGTH]).play(placement, EPISODES)
            readers = [AfterEdits(form, weigh) for form in self.forms]
            z = [float(reader(episode).z(episode.scores)[0].mean()) for reader in readers]
        return np.array([*z, float(perplexity_change(episode).mean())])

    def matched(self, rule: Any, carrier: Hidden, target: np.ndarray) -> tuple[float, float]:
        """The least strength at which a rule reaches any of the `target` z's, or else 1, and what it costs."""
        rules = [replace(rule, strength=float(strength)) for strength in STRENGTHS]
        *scores, rises = np.transpose([self.replayed(carrier, each, on_replay(each)) for each in rules])
        curves = np.maximum.accumulate(scores, axis=1)  # noise must not make them fall
        needed = [np.interp(z, curve, STRENGTHS) for z, curve in zip(target, curves)]
        strength = round(float(min(needed)), 2)
        return strength, float(
            np.interp(strength**2, STRENGTHS**2, rises)
        )  # cost is nearly linear in the square


def variants(name: str, policy: Policy) -> list[Rule]:
    """The forms of a baseline among which to choose."""

    def supervised() -> list[Rule]:
        task = Task(paper_replays()[0].traces, recipes.paper_carrier(), perplexity_change, [NEWS_LENGTH])
        return [Supervised(**vars(learn_classifier(policy.features, task, 0.7, DENSITY, episodes=128)))]

    makers: dict[str, Callable[[], list[Rule]]] = {
        "entropy gate": lambda: [EntropyGate(nats) for nats in GATES],
        "supervised": supervised,
        "constant": lambda: [Constant()],
        "random": lambda: [Random()],
        "every 5th": lambda: [Fixed(5)],
    }
    return makers[name]()


def own_nudge(rule: Any, label: str) -> Hidden:
    """GPT-2 small's carrier, tuned for one rule."""
    plain = Hidden.load(recipes.GPT2_HIDDEN)
    path = store.CACHE / f"nudge-{store.digest(label, rule.strength)}.safetensors"
    if not path.exists():
        save_nudge(tune_nudge(plain, paper_replays()[0].traces, rule), path)
    return load_nudge(plain, path)


def tuned(name: str, policy: Policy) -> Arm:
    """The cheapest form of a baseline that is found as well as the `policy`."""
    shared = recipes.paper_carrier()
    traces, edited = paper_replays()[1]
    bench = Bench(traces, [edited_copies(traces, 0), edited])
    target = bench.replayed(shared, policy.likeliest, policy.weights)[:2]
    tried = []
    for rule in variants(name, policy):
        label = f"{name} at {rule.nats} nats" if isinstance(rule, EntropyGate) else name
        strength, cost = bench.matched(rule, shared, target)
        tried.append((cost, replace(rule, strength=strength), shared, f"{label}, with the policy's nudge"))
        own = own_nudge(replace(rule, strength=round(NUDGE_AT * strength, 2)), label)
        strength, cost = bench.matched(rule, own, target)
        tried.append((cost, replace(rule, strength=strength), own, f"{label}, with its own nudge"))
    _, rule, carrier, about = min(tried, key=lambda one: one[0])
    return Arm(carrier, rule, rule.weights, f"{about}, at strength {rule.strength}")
