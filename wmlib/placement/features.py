"""What a policy sees of a state: the paper's features, feedback from the detector, or both."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from wmlib.placement.mdp import State

HISTORY = 32  # placements that the paper's state remembers one by one
HORIZONS = 5  # excerpts that windowed feedback watches at once
LONG = 2.5  # windows in a long text, which should survive about three times the edits that an excerpt does


@dataclass(frozen=True)
class Features:
    """Turns a `State` into a vector (B, size). Any callable with a `size` can take its place."""

    hidden: int = 0  # the width D of the model's hidden state; 0 leaves it out, and suits any model
    paper: bool = True  # position, placement history and confidence
    feedback: bool = False  # the running detection score, the tokens left and the goal
    window: int | None = None  # also feed back on excerpts of this many tokens

    @property
    def size(self) -> int:
        feedback = 8 + 4 * (1 + HORIZONS * bool(self.window))
        return self.hidden + self.paper * (HISTORY + 5) + self.feedback * feedback

    def __call__(self, state: State) -> Tensor:
        parts = []
        if self.hidden:
            if state.hidden.shape[1] != self.hidden:
                raise ValueError(
                    f"this policy reads hidden states of width {self.hidden}, not {state.hidden.shape[1]}: "
                    "use the model that it was trained for, and record traces with hidden=True"
                )
            parts.append(state.hidden.float().asinh())  # tames the few coordinates that run to hundreds
        if self.paper:
            parts.append(paper_features(state))
        if self.feedback:
            parts.append(feedback_features(state, self.window))
        return torch.cat(parts, 1)


def paper_features(state: State) -> Tensor:
    """The paper's [pos; w_hist; conf]. Its history grows with t, so we keep the newest part and the density."""
    placed, t = (state.strengths > 0).float(), state.step
    position = torch.tensor([t / 512, t / state.length]).expand(len(placed), 2)
    recent = F.pad(placed, (HISTORY, 0))[:, -HISTORY:]
    rest = torch.stack([placed.sum(1) / max(t, 1), state.probs[:, 0], state.entropy / 4], 1)
    return torch.cat([position, recent, rest], 1)


def surviving_share(edits: Tensor, context: int, tokens: Tensor | int, window: int | None) -> Tensor:
    """The share of its scores on which a reading of this many `tokens` must still be detected.

    A score survives if its token and all its context escape the `edits`. A reading longer than the window
    must survive more: as much more as its length pays for at the same strength, up to `LONG` windows.
    """
    longer = torch.as_tensor(tokens / window if window else 1.0).clamp(1, LONG)
    return (1 - edits) ** (context + 1) / longer.sqrt()


def feedback_features(state: State, window: int | None) -> Tensor:
    """How far each text is from being detected, and how many tokens remain to get there.

    Four numbers describe the whole text. With a window, four more describe each of several excerpts of that
    length that are still being written.
    """
    t, length, null, goals = state.step, state.length, state.null, state.goals
    spans = [(0, length)]
    if window:
        closing = (min(t + math.ceil(window * (i / HORIZONS) ** 1.5), length) for i in range(1, HORIZONS + 1))
        spans += [(max(end - window, 0), end) for end in closing]
    starts, ends = torch.tensor(spans).T
    left = ends - t  # (H,) tokens still to come in each reading
    surviving = surviving_share(goals.edits[:, None], state.context, ends - starts, window)

    total = state.totals[:, -1:] - state.totals.index_select(1, starts)  # (B, H) its score so far
    count = state.counts[:, -1:] - state.counts.index_select(1, starts) + left  # its tokens, if all count
    chance = count * null.mean
    excess = (goals.thresholds.gather(1, count) - chance) / surviving
    missing = (chance + excess - total) / null.std  # the score still to be made
    deficit = missing - left * (null.mean / null.std)  # the part of it that luck will not supply on average
    luck = (left + count * (1 - surviving) / surviving**2).sqrt()  # of tokens to come, and of the edits

    per_reading = [
        deficit / luck / 3,
        deficit / left,
        missing / 6,
        (left.log() / 2 - 1).expand_as(total),
    ]
    shared = [
        state.fresh.float(),
        (state.counts[:, -1] - state.counts[:, max(t - 32, 0)]) / 16 - 1,  # low in repetitive text
        1 - 2 * state.probs.square().sum(1),  # low where one token is nearly certain
        torch.full_like(goals.alpha, math.log(min(t + 1, window or length)) / 2 - 1),
        torch.full_like(goals.alpha, math.log(length / 128)),
        goals.alpha.log() / 4 + 1.5,
        goals.edits.sqrt() * 3 - 1,
        (goals.worth / 100).log(),
    ]
    return torch.cat([*per_reading, torch.stack(shared, 1)], 1).clamp(-2.5, 2.5)
