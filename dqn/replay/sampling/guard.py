"""Holds a user's sampler to the shapes of its draws, and each seed to its own rows."""

import torch
from torch import Tensor

from dqn.common.errors import FaultyPart
from dqn.common.shapes import shown
from dqn.replay.sampling.samplers import Sampler
from dqn.replay.storage.ring import Ring


class DrawGuard:
    """Sees every draw of `sampler` from `ring`. For a shipped sampler it does nothing."""

    def __init__(self, sampler: Sampler, ring: Ring) -> None:
        kinds = [type(part) for part in sampler.modules() if isinstance(part, Sampler)]
        own = [kind.__name__ for kind in kinds if not kind.__module__.startswith("dqn.")]
        self._name, self._ring = next(iter(own), None), ring
        self._keeps_seeds_apart = bool(own) and ring.width > ring.envs
        # A draw may be part of a graph, which cannot raise. So it leaves a flag for the host.
        self._strayed = torch.zeros((), dtype=torch.bool, device=ring.device)

    def note(self, rows: Tensor, weights: Tensor | None) -> None:
        if self._name is None:
            return
        ring = self._ring
        if rows.shape[:-1] != (ring.members,) or not (
            weights is None or weights.numel() == rows.numel()
        ):
            raise FaultyPart(
                f"{self._name}.sample must return rows of shape [seeds, batch], and a weight for "
                f"each or None. With seeds={ring.members} it returned {shown(rows)} and "
                f"{shown(weights)}."
            )
        if self._keeps_seeds_apart:
            self._strayed.logical_or_((ring.from_local(ring.to_local(rows)) != rows).any())

    def require_own_rows(self) -> None:
        if self._keeps_seeds_apart and self._strayed:
            raise FaultyPart(
                f"{self._name} drew rows for one seed that belong to another. Seed s may draw only "
                "what `admit` has shown it in `new.rows[s]`."
            )
