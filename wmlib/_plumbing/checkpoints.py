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


def describe(thing: Any) -> str:
    """A description that is the same in the next process: a function's repr holds its address."""
    return getattr(thing, "__qualname__", None) or repr(thing).split(" at 0x")[0]


class Run:
    """All that a training run must remember. If there is a file at `path`, it starts from there.

    `editions` has a digest of each part that its name in `settings` does not pin down, such as a reader's reward.
    """

    def __init__(
        self,
        network: nn.Module,
        rate: float,
        settings: dict[str, Any],
        path: str | Path | None,
        editions: dict[str, str] | None = None,
    ) -> None:
        self.network, self.settings, self.path, self.editions = network, settings, path, editions or {}
        self.optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}  # the weights that did best on validation
        self.unit = 0.0  # the size of the first batch's returns: in this unit, any reward suits a value head
        if path and Path(path).exists():
            self._load(path)
        self._start = time.monotonic() - (self.history[-1]["seconds"] if self.history else 0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def record(self, row: dict[str, float]) -> None:
        self.history.append({"iteration": len(self.history) + 1, **row, "seconds": self.seconds})

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.history)

    def save(self) -> None:
        if self.path:
            groups = {
                "policy": self.network.state_dict(),
                "best": self.best,
                **self.optimizer.state_dict()["state"],
            }
            tensors = {
                f"{group}/{name}": value for group, named in groups.items() for name, value in named.items()
            }
            info = {
                "settings": self.settings,
                "editions": self.editions,
                "history": self.history,
                "unit": self.unit,
            }
            save_tensors(self.path, "checkpoint", tensors, info)

    def _load(self, path: str | Path) -> None:
        tensors, info = load_tensors(path, "checkpoint")
        if changed := [name for name, value in self.settings.items() if info["settings"].get(name) != value]:
            raise ValueError(
                f"{path} is from a run with other settings ({', '.join(changed)}): restore them or use a new path"
            )
        if edited := [
            name for name, digest in info.get("editions", {}).items() if self.editions.get(name) != digest
        ]:
            raise ValueError(
                f"{path} is from before an edit to the {min(edited)}: undo the edit, or use a new path"
            )
        groups: dict[str, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            group, _, inner = name.partition("/")
            groups.setdefault(group, {})[inner] = value
        self.network.load_state_dict(groups.pop("policy"))
        self.best, self.history, self.unit = groups.pop("best", {}), info["history"], info["unit"]
        self.optimizer.load_state_dict(
            self.optimizer.state_dict() | {"state": {int(k): v for k, v in groups.items()}}
        )

    def descend(self, loss: Tensor, max_grad_norm: float = 1.0) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), max_grad_norm)
        self.optimizer.step()

    def repeat(self, step: Callable[[int], dict[str, float]], steps: int, seed: int) -> pd.DataFrame:
        """Take the steps that remain, each on its own random numbers, as the learning rate falls to 0."""
        for done in progress(range(len(self.history), steps), desc="training", unit="step"):
            self.optimizer.param_groups[0]["lr"] = self.optimizer.defaults["lr"] * (1 - done / steps)
            with seeded(seed, done):
                self.record(step(done))
            if (done + 1) % 100 == 0 or done + 1 == steps:
                self.save()
        return self.table()
