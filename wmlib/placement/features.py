"""What a policy sees of a state: the paper's features, feedback from the detector, or both.

The bare numbers that shift and scale a feature only bring it to about -1 to 1, where a network learns best.
The shipped policies were trained on them, and on the features' order.
"""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib.placement.mdp import State
from wmlib.placement.rereading import Rereading
from wmlib.writer import entropy

PAPER_LENGTH = 512  # tokens in one of the paper's episodes
HISTORY = 32  # placements that the paper's state remembers one by one
HORIZONS = 5  # excerpts that windowed feedback watches at once
RECENT = 32  # tokens over which feedback looks for repetition
LONG = 2.5  # windows in a long text, which should survive about three times the edits that an excerpt does
FEEDBACK_LIMIT = 2.5  # feedback is clipped here, since a text far ahead or far behind gives extreme values

PAPER_FEATURES = 2 + HISTORY + 1 + 2  # position, history, density and confidence
READING_FEATURES = 4  # feedback on one reading: the whole text, or an excerpt
SHARED_FEATURES = 8  # feedback that is the same for every reading


@dataclass(frozen=True)
class Features:
    """Turns a `State` into a vector (B, size).

    With `hidden` set and no feedback, this is the paper's state s_t = [h_t; pos_t; w_hist; conf_t] (section 3.1).
    The paper takes h_t at the layer that it nudges; here it is always the last hidden state.
    Any callable with a `size` can take this class's place.
    """

    hidden: int = 0  # the width D of the model's hidden state; 0 leaves it out, and suits any model
    paper: bool = True  # position, placement history and confidence
    feedback: bool = False  # the running detection score, the tokens left and the goal
    window: int | None = None  # also feed back on excerpts of this many tokens
    # Below 1, this keeps the hidden state's hundreds of numbers from drowning the rest.
    hidden_scale: float = field(default=1.0, repr=False)

    def __repr__(self) -> str:
        # A checkpoint knows its features by this string, and format 1 names no scale of 1.
        shown = {name: value for name, value in vars(self).items() if (name, value) != ("hidden_scale", 1)}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    @property
    def size(self) -> int:
        """F, the number of features."""
        size = self.hidden
        if self.paper:
            size += PAPER_FEATURES
        if self.feedback:
            readings = 1 + HORIZONS if self.window else 1
            size += readings * READING_FEATURES + SHARED_FEATURES
        return size

    def __call__(self, state: State) -> Tensor:
        """The features (B, F) of `state`."""
        parts = []
        if self.hidden:
            parts.append(self._squashed(state.hidden))
        if self.paper:
            parts.append(paper_features(state))
        if self.feedback:
            parts.append(feedback_features(state, self.window))
        return torch.cat(parts, 1)

    def of_text(self, text: Rereading, placed: Tensor) -> Tensor:
        """The features (B, T, F) of every step of finished texts, all at once.

        Args:
            text: What the model offers at each step.
            placed: 1 where a mark is taken to have been placed, else 0 (B, T).
        """
        if self.feedback:
            raise ValueError(
                "a policy with feedback cannot weigh a text: its weights would depend on the scores, "
                "and the p-value would be wrong"
            )
        parts = []
        if self.hidden:
            parts.append(self._squashed(text.hidden))
        if self.paper:
            length = placed.shape[1]
            history = F.pad(placed, (HISTORY, -1)).unfold(1, HISTORY, 1)  # (B, T, HISTORY)
            earlier_marks = placed.cumsum(1) - placed
            steps = torch.arange(length).expand_as(placed)
            parts.append(_joined(steps, length, history, earlier_marks, text.probs))
        return torch.cat(parts, -1)

    def _squashed(self, hidden: Tensor) -> Tensor:
        """Hidden states (..., D), with the few coordinates that run to hundreds tamed."""
        if hidden.shape[-1] != self.hidden:
            raise ValueError(
                f"this policy reads hidden states of width {self.hidden}, not {hidden.shape[-1]}: "
                "use the model that it was trained for, and record traces with hidden=True"
            )
        return self.hidden_scale * hidden.float().asinh()


def paper_features(state: State) -> Tensor:
    """The paper's [pos_t; w_hist; conf_t] (section 3.1), as (B, PAPER_FEATURES).

    Its w_hist has an entry for every earlier step, so it grows with t. We keep the newest `HISTORY` entries
    and the density of all of them. It leaves conf_t open, and we use the top probability and the entropy.

    Args:
        state: The state at step t.
    """
    placed = (state.strengths > 0).float()  # (B, t)
    history = F.pad(placed, (HISTORY, 0))[:, -HISTORY:]  # (B, HISTORY), the newest last
    steps = torch.full((len(placed),), state.step)
    return _joined(steps, state.length, history, placed.sum(1), state.probs)


def _joined(steps: Tensor, length: int, history: Tensor, earlier_marks: Tensor, probs: Tensor) -> Tensor:
    """The paper's features (..., PAPER_FEATURES) at `steps` (...), whether one of each text or all of them."""
    position = torch.stack([steps / PAPER_LENGTH, steps / length], -1)
    density = earlier_marks / steps.clamp_min(1)
    top_probability = probs[..., 0]
    summaries = torch.stack([density, top_probability, entropy(probs) / 4], -1)
    return torch.cat([position, history, summaries], -1)


def surviving_share(edits: Tensor, context: int, tokens: Tensor | int, window: int | None) -> Tensor:
    """The share of its scores on which a reading must still be detected: (1 - edits)^(context + 1) / sqrt(m).

    A score survives if its token and all its context escape the edits. A reading of m windows has sqrt(m) times
    the z of one window at the same strength, so it must pass on that much smaller a share. Here m is kept
    between 1 and `LONG`.

    Args:
        edits: The share of tokens that are edited.
        context: Tokens in a context.
        tokens: The reading's length.
        window: Tokens in an excerpt. With None, m = 1.
    """
    windows = torch.as_tensor(tokens / window if window else 1.0).clamp(1, LONG)
    unspoiled = (1 - edits) ** (context + 1)
    return unspoiled / windows.sqrt()


def feedback_features(state: State, window: int | None) -> Tensor:
    """How far each text is from being detected, and how many tokens remain to get there.

    The paper's state has none of this. It lets a policy push when it is behind and rest when it is ahead.

    Args:
        state: The state at step t.
        window: Tokens in an excerpt, to watch `HORIZONS` unfinished excerpts as well as the whole text.

    Returns:
        (B, H * READING_FEATURES + SHARED_FEATURES), for H readings.
    """
    features = torch.cat([*_reading_features(state, window), _shared_features(state, window)], 1)
    return features.clamp(-FEEDBACK_LIMIT, FEEDBACK_LIMIT)


def _spans(t: int, length: int, window: int | None) -> list[tuple[int, int]]:
    """Where each reading starts and ends: the whole text, then excerpts that are unfinished at step t."""
    spans = [(0, length)]
    if window:
        for horizon in range(1, HORIZONS + 1):
            # The power spaces them more closely where they are about to end, and so are most urgent.
            ahead = math.ceil(window * (horizon / HORIZONS) ** 1.5)
            end = min(t + ahead, length)
            spans.append((max(end - window, 0), end))
    return spans


def _reading_features(state: State, window: int | None) -> list[Tensor]:
    """`READING_FEATURES` tensors (B, H) that say how each of H readings stands."""
    null = state.null
    starts, ends = torch.tensor(_spans(state.step, state.length, window)).T
    left = ends - state.step  # (H,) tokens still to come
    total = state.totals[:, -1:] - state.totals.index_select(1, starts)  # (B, H) the score so far
    counted = state.counts[:, -1:] - state.counts.index_select(1, starts)  # (B, H)
    count = counted + left  # at the reading's end, if every token to come counts

    # Edits shrink a score's excess over chance to the surviving share, so the writer must aim that much higher.
    surviving = surviving_share(state.goals.edits[:, None], state.context, ends - starts, window)
    chance = count * null.mean
    excess = (state.goals.thresholds.gather(1, count) - chance) / surviving

    # These three are in standard deviations of one token's score.
    missing = (chance + excess - total) / null.std  # the score still to be made
    deficit = missing - left * (null.mean / null.std)  # the part of it that chance will not supply on average
    luck = (left + count * (1 - surviving) / surviving**2).sqrt()  # the noise of tokens to come, and of edits
    return [
        deficit / luck / 3,  # how unlikely detection is with no more marks
        deficit / left,  # the gain that each remaining token must bring
        missing / 6,
        (left.log() / 2 - 1).expand_as(total),
    ]


def _shared_features(state: State, window: int | None) -> Tensor:
    """(B, SHARED_FEATURES) on this step's prospects, the place in the text, and the goal."""
    t = state.step
    goals = state.goals
    recently_counted = state.counts[:, -1] - state.counts[:, max(t - RECENT, 0)]
    tokens_in_view = min(t + 1, window or state.length)
    features = [
        state.fresh.float(),
        recently_counted / (RECENT / 2) - 1,  # low in repetitive text
        1 - 2 * state.probs.square().sum(1),  # low where one token is nearly certain
        torch.full_like(goals.alpha, math.log(tokens_in_view) / 2 - 1),
        torch.full_like(goals.alpha, math.log(state.length / 128)),
        goals.alpha.log() / 4 + 1.5,
        goals.edits.sqrt() * 3 - 1,
        (goals.worth / 100).log(),
    ]
    return torch.stack(features, 1)
