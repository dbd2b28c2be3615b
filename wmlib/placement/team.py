"""The processes that share a training run. Each plays some of the episodes, and all take the same steps."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Team:
    """The processes of an `accelerate.Accelerator`, or with None this one alone."""

    accelerator: Any = None

    @property
    def size(self) -> int:
        return self.accelerator.num_processes if self.accelerator else 1

    @property
    def rank(self) -> int:
        return self.accelerator.process_index if self.accelerator else 0

    def total(self, values: Tensor) -> Tensor:
        """The sum of every process's `values`."""
        return (
            self.accelerator.reduce(values.to(self.accelerator.device), "sum").cpu()
            if self.size > 1
            else values
        )

    def mean(self, values: Tensor) -> Tensor:
        """The mean of all the numbers in every process's `values`, however many each has."""
        return self.total(values.sum()) / self.total(torch.tensor(values.numel()))

    def variance(self, values: Tensor) -> Tensor:
        count = self.total(torch.tensor(values.numel()))
        return self.total((values - self.mean(values)).square().sum()) / (count - 1)

    def share(self, values: Tensor) -> Tensor:
        """The weight of a mean over this process's `values` in the mean over everyone's."""
        return values.numel() / self.total(torch.tensor(values.numel()))

    def first(self, value: Tensor) -> Tensor:
        """The first process's value."""
        return self.total(value * (self.rank == 0))

    def add_gradients(self, network: nn.Module) -> None:
        for weight in network.parameters():
            weight.grad = None if weight.grad is None else self.total(weight.grad)


ALONE = Team()
