"""What `train` needs besides PPO: a checkpoint that knows its task, a time limit, and a team that starts alike."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from wmlib._plumbing.checkpoints import Run, describe
from wmlib._plumbing.progress import progress
from wmlib._plumbing.storage import checksum
from wmlib.placement.policy import Policy
from wmlib.placement.ppo import PPO
from wmlib.placement.replay import Live
from wmlib.placement.team import Team
lazy from wmlib._plumbing.digests import editions


class PolicyRun(Run):
    """The optimiser, history and best weights of one call to `train`, resumed from its checkpoint if any.

    Args:
        policy: The policy to train. It takes the checkpoint's weights, or else the first process's.
        task_parts: The `Task`'s fields by name.
        ppo: The settings.
        seed: The run's seed.
        checkpoint: The file to resume from and to save to, or None for neither.
        team: The processes that share the run.
    """

    def __init__(
        self,
        policy: Policy,
        task_parts: Mapping[str, Any],
        ppo: PPO,
        seed: int,
        checkpoint: str | Path | None,
        team: Team,
    ) -> None:
        if ppo.episodes // team.size < ppo.minibatches:
            raise ValueError(
                f"{team.size} processes need {team.size * ppo.minibatches} episodes, not {ppo.episodes}"
            )
        team.copy_first_weights(policy)
        self.policy = policy
        self.task_parts = task_parts
        self.ppo = ppo
        self.team = team

        parts = {"policy": policy, "features": policy.features, **task_parts}
        settings: dict[str, Any] = {name: describe(part) for name, part in parts.items()}
        settings.update(asdict(ppo), seed=seed)
        digests = self._digests() if checkpoint else {}
        super().__init__(policy, ppo.learning_rate, settings, checkpoint, digests)
        self._resumed_at = len(self.history)

    def iterations(self, minutes: float) -> Iterator[int]:
        """The iterations that remain, counted from 0, until the run has lasted `minutes` in all."""
        remaining = range(self._resumed_at, self.ppo.iterations)
        for iteration in progress(remaining, desc="training", unit="iteration"):
            # All go by one clock: a process that stopped alone would leave the others waiting.
            seconds = self.team.first(torch.tensor(self.seconds))
            if seconds > 60 * minutes:
                return
            yield iteration

    def finish_iteration(self, row: dict[str, float]) -> None:
        """Add an iteration's `row` of diagnostics to the history, and save the checkpoint."""
        self.record(row)
        if self.path and len(self.history) == self._resumed_at + 1:
            # Values that training itself changes, such as a reward's own log, are no sign of an edit.
            now = self._digests()
            self.editions = {
                name: digest for name, digest in self.editions.items() if now.get(name) == digest
            }
        if self.team.rank == 0:
            self.save()

    def _digests(self) -> dict[str, str]:
        """What the parts' names do not pin down: the reader's own code, and a live source's prompts."""
        parts = {
            "policy": type(self.policy),
            "features": self.policy.features,
            "reward": self.task_parts["reward"],
            "carrier": self.task_parts["carrier"],
        }
        digests = {}
        for name, part in parts.items():
            for aspect, digest in editions(part).items():
                digests[f"{name}'s {aspect}"] = digest
        source = self.task_parts["source"]
        if isinstance(source, Live):
            digests["prompts"] = checksum({}, repr(source.prompts))
        return digests
