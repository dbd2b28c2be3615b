"""Training runs that survive a kill, and go on to the same result as if they had never stopped."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
lazy import pandas as pd

from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import load_tensors, save_tensors
from wmlib.writer import seeded

SAVE_EVERY = 100  # steps of `Run.repeat`


def describe(thing: Any) -> str:
    """A description that is the same in the next process, as a repr that holds an address is not.

    Args:
        thing: A function or a class, which gives its name, or any other value.
    """
    if name := getattr(thing, "__qualname__", None):
        return name
    before_address, _, _ = repr(thing).partition(" at 0x")
    return before_address


class Run:
    """All that a training run must remember. If there is a file at `path`, it starts from there.

    Args:
        network: What is trained, with Adam.
        rate: The learning rate at the start.
        settings: What the run depends on, as JSON can hold it. A file from other settings is refused.
        path: The checkpoint file, or None to save nothing.
        editions: A digest of each part that its name in `settings` does not pin down, such as a reader's
            reward. A file from before an edit to one is refused.
    """

    def __init__(
        self,
        network: nn.Module,
        rate: float,
        settings: dict[str, Any],
        path: str | Path | None,
        editions: dict[str, str] | None = None,
    ) -> None:
        self.network = network
        self.settings = settings
        self.path = path
        self.editions = editions or {}
        self.optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
        self.history: list[dict[str, float]] = []  # a row for each step that is done
        self.best: dict[str, Tensor] = {}  # the weights that did best on validation
        self.unit = 0.0  # the size of the first batch's returns: in this unit, any reward suits a value head
        if path and Path(path).exists():
            self._load(path)
        seconds_before = self.history[-1]["seconds"] if self.history else 0
        self._start = time.monotonic() - seconds_before

    @property
    def seconds(self) -> float:
        """How long the run has trained, in this process and before it."""
        return time.monotonic() - self._start

    def record(self, row: dict[str, float]) -> None:
        """Add a step to the history, with its number and the time.

        Args:
            row: What was measured at that step.
        """
        self.history.append({"iteration": len(self.history) + 1, **row, "seconds": self.seconds})

    def table(self) -> pd.DataFrame:
        """The history, with a row for each step."""
        return pd.DataFrame(self.history)

    def descend(self, loss: Tensor, max_grad_norm: float = 1.0) -> None:
        """Take one step of the optimizer.

        Args:
            loss: The number to lower.
            max_grad_norm: A longer gradient is scaled down to this length.
        """
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), max_grad_norm)
        self.optimizer.step()

    def repeat(self, step: Callable[[int], dict[str, float]], steps: int, seed: int) -> pd.DataFrame:
        """Take the steps that remain, as the learning rate falls in a line to 0, and return the history.

        Args:
            step: Trains once, given how many steps are done, and returns a row for the history.
            steps: How many steps the whole run has.
            seed: Each step gets its own random numbers from this, so it matters not where the run resumed.
        """
        first_rate = self.optimizer.defaults["lr"]
        for done in progress(range(len(self.history), steps), desc="training", unit="step"):
            self.optimizer.param_groups[0]["lr"] = first_rate * (1 - done / steps)
            with seeded(seed, done):
                self.record(step(done))
            if (done + 1) % SAVE_EVERY == 0 or done + 1 == steps:
                self.save()
        return self.table()

    def save(self) -> None:
        """Write the checkpoint, if the run has a path."""
        if not self.path:
            return
        groups = {"policy": self.network.state_dict(), "best": self.best}
        for number, state in self.optimizer.state_dict()["state"].items():  # Adam's, for each parameter
            groups[str(number)] = state
        info = {
            "settings": self.settings,
            "editions": self.editions,
            "history": self.history,
            "unit": self.unit,
        }
        save_tensors(self.path, "checkpoint", _flattened(groups), info)

    def _load(self, path: str | Path) -> None:
        """Take up what `save` wrote."""
        tensors, info = load_tensors(path, "checkpoint")
        self._require_same_run(info, path)
        self.history = info["history"]
        self.unit = info["unit"]

        groups = _grouped(tensors)
        self.network.load_state_dict(groups.pop("policy"))
        self.best = groups.pop("best", {})
        optimizer_state = self.optimizer.state_dict()
        optimizer_state["state"] = {int(number): state for number, state in groups.items()}
        self.optimizer.load_state_dict(optimizer_state)

    def _require_same_run(self, info: dict[str, Any], path: str | Path) -> None:
        """Refuse a checkpoint that was made with other settings or other code."""
        changed = [name for name, value in self.settings.items() if info["settings"].get(name) != value]
        if changed:
            raise ValueError(
                f"{path} is from a run with other settings ({', '.join(changed)}): restore them or use a new path"
            )
        saved_editions = info.get("editions", {})
        edited = [name for name, digest in saved_editions.items() if self.editions.get(name) != digest]
        if edited:
            raise ValueError(
                f"{path} is from before an edit to the {min(edited)}: undo the edit, or use a new path"
            )


def _flattened(groups: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
    """Groups of named tensors as one, each under "group/name", since a safetensors file has no nesting."""
    tensors = {}
    for group, members in groups.items():
        for name, tensor in members.items():
            tensors[f"{group}/{name}"] = tensor
    return tensors


def _grouped(tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """The inverse of `_flattened`, less any group that was empty."""
    groups: dict[str, dict[str, Tensor]] = {}
    for full_name, tensor in tensors.items():
        group, _, name = full_name.partition("/")
        groups.setdefault(group, {})[name] = tensor
    return groups
