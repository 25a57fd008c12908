"""Reads the steps of envs that reset within an episode's last step.

Such an env has no tick to spare for an episode's last observation, so the ring has no row for it.
The next episode's first row holds the last reward and discount instead.
"""

import torch
from torch import Tensor, nn

from dqn.acting import Timestep
from dqn.replay.reader import Transform
from dqn.replay.steps import Steps

_FINAL = "final."  # starts the names of the columns that hold what an ended episode showed last


class SameStepResets(Transform):
    """Ends each window at the first row of a new episode.

    After a termination nothing more is needed, as the discount is 0. After a time limit, the value
    of the last observation is.

    Args:
        keeps_final: Whether to store last observations, and show them in place of the new starts.
            If not, an episode that meets a time limit ends one step sooner, where all is known.
    """

    def __init__(self, keeps_final: bool) -> None:
        super().__init__()
        self.keeps_final = keeps_final
        self.has_limit = nn.Buffer(torch.tensor(False))

    def note(self, step: Timestep) -> dict[str, Tensor]:
        columns = {"first": step.first}
        if not self.keeps_final:
            self.ring.end_episodes(self._left_out(step))
            return columns
        final = step.final or step.view
        names = [*self.ring.fields, "mask"][: len(final)]
        return columns | {_FINAL + name: x for name, x in zip(names, final, strict=True)}

    def _left_out(self, step: Timestep) -> Tensor:
        """Where an episode's last step is not to be learnt from, [B]."""
        cut = step.first & (step.discount != 0)
        if step.truncated is None:
            return cut
        # Of the steps at the limit, to keep only those that terminate would make endings look
        # likelier than they are. But some envs call every ending a time limit as well.
        self.has_limit.logical_or_((cut & step.truncated).any())
        return cut | (step.truncated & self.has_limit)

    def forward(self, steps: Steps) -> Steps:
        restarted = steps["first"]
        restarted[:, 0].fill_(False)
        changed = steps.changed | {"last": steps["last"] | restarted, "restarted": restarted}
        if not self.keeps_final:
            return Steps(self.ring, steps.rows, changed)
        if "mask" in steps:
            changed["mask"] = _where(restarted, steps[_FINAL + "mask"], steps["mask"])
        return _WithFinals(self.ring, steps.rows, changed)

    def on_sequences(self, steps: Steps) -> Steps:
        """Every episode counts here, and the reader starts its memory anew by `first`."""
        return steps


class _WithFinals(Steps):
    """Only the few observations of a window that are read get put together."""

    def stack(self, name: str) -> Tensor:
        ring, axis = self.ring, self.rows.ndim
        final = self[_FINAL + name].unsqueeze(axis)
        if ring.stack > 1:
            before = ring.stack_of(name, (self.rows - ring.width) % ring.size)
            final = torch.cat([before.narrow(axis, 1, ring.stack - 1), final], axis)
        return _where(self["restarted"], final, super().stack(name))


def _where(flags: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    flags = flags.view(*flags.shape, *[1] * (chosen.ndim - flags.ndim))
    return torch.where(flags, chosen, otherwise)
