"""The processes that share a training run: each plays some of the episodes, and all take the same steps.

For one process, `team.mean(x)` is just the mean of x, `team.share(x)` is 1, and the rest changes nothing.
With several, every process must make the same calls in the same order, since each call waits for all of them.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Team:
    """The processes that train one policy together."""

    accelerator: Any = None  # an `accelerate.Accelerator`, or None for this process alone

    @property
    def size(self) -> int:
        """How many processes there are."""
        return self.accelerator.num_processes if self.accelerator else 1

    @property
    def rank(self) -> int:
        """Which of them this is, from 0."""
        return self.accelerator.process_index if self.accelerator else 0

    def portion(self, count: int) -> int:
        """How many of `count` things fall to this process, when they are dealt out in turn."""
        return len(range(self.rank, count, self.size))

    def total(self, values: Tensor) -> Tensor:
        """The sum of every process's `values`, which must have one shape."""
        if self.size == 1:
            return values
        return self.accelerator.reduce(values.to(self.accelerator.device), "sum").cpu()

    def count(self, values: Tensor) -> Tensor:
        """How many numbers there are in every process's `values`."""
        return self.total(torch.tensor(values.numel()))

    def mean(self, values: Tensor) -> Tensor:
        """The mean of all the numbers in every process's `values`, however many each has."""
        return self.total(values.sum()) / self.count(values)

    def variance(self, values: Tensor) -> Tensor:
        """The sample variance of all the numbers in every process's `values`."""
        squares = (values - self.mean(values)).square()
        return self.total(squares.sum()) / (self.count(values) - 1)

    def share(self, values: Tensor) -> Tensor:
        """The weight of a mean over this process's `values` in the mean over everyone's."""
        return values.numel() / self.count(values)

    def first(self, value: Tensor) -> Tensor:
        """The first process's `value`."""
        return self.total(value if self.rank == 0 else torch.zeros_like(value))

    def copy_first_weights(self, network: nn.Module) -> None:
        """Give every process's `network` the first one's weights."""
        for weight in network.parameters():
            weight.data = self.first(weight.data)

    def add_gradients(self, network: nn.Module) -> None:
        """Replace each of `network`'s gradients with its sum over the processes."""
        for weight in network.parameters():
            if weight.grad is not None:
                weight.grad = self.total(weight.grad)


ALONE = Team()
