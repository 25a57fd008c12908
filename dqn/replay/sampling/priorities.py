"""Prioritized replay (Schaul et al., 2016), proportional and by rank."""

from typing import Any

import torch
from torch import Tensor, nn

from dqn.common.checks import Count, Fraction, NonNegative, checked
from dqn.replay.sampling.samplers import Sampler
from dqn.replay.sampling.sum_tree import SumTree
from dqn.replay.storage.ring import Ring, Rows
from dqn.schedules import Clock, Scheduled


class Prioritized(Sampler):
    """p ∝ (|δ| + eps)^α. A loss weighs (N·p)^−β, scaled so that the batch's largest is 1.

    The share `uniform` of the draws ignores the priorities, and p in the weights allows for that.
    """

    unit = 2**20  # the integer mass that stands for 1

    @checked
    def __init__(
        self,
        capacity: Count = 100_000,
        alpha: Fraction = 0.6,
        beta: Any = 0.4,
        eps: NonNegative = 1e-6,
        uniform: Fraction = 0.0,
    ) -> None:
        super().__init__(capacity)
        self.alpha, self.eps, self.uniform = alpha, eps, uniform
        self._mixes = uniform > 0
        self.beta = Scheduled("replay.beta", beta, high=1)

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self.tree = SumTree(ring.members, ring.length * ring.envs)
        if self._mixes:
            self.even = SumTree(ring.members, ring.length * ring.envs)  # 1 for each valid row
        self.highest = nn.Buffer(torch.ones(ring.members, 1))  # the highest |δ| so far
        slices = torch.arange(self.cadence.batch_size, dtype=torch.float64)
        self.slices = nn.Buffer(slices.repeat(ring.members, 1), persistent=False)

    def mass(self, priorities: Tensor) -> Tensor:
        return (priorities.double() + self.eps) ** self.alpha

    def admit(self, new: Rows, expired: Rows) -> None:
        index = self.ring.to_local(torch.cat([new.rows, expired.rows], 1))
        masses = self._units(self.highest) * new.valid
        masses = torch.cat([masses, torch.zeros_like(expired.rows)], 1)
        self.tree.set(index, masses)
        if self._mixes:
            self.even.set(index, masses.sign())

    def sample(self) -> tuple[Tensor, Tensor]:
        # One draw from each of `batch_size` equal slices of the total mass.
        shares = (self.slices + torch.rand_like(self.slices)) / self.cadence.batch_size
        index = self.tree.find(shares)
        if self._mixes:
            index, masses = self._mixed_with_uniform(index)
        else:
            masses = self.tree.leaves.gather(1, index)
        weights = (masses.amin(1, keepdim=True) / masses) ** self.beta.tensor
        return self.ring.from_local(index), weights

    def reprioritize(self, rows: Tensor, priorities: Tensor) -> None:
        # A diverged network is reported elsewhere; here it must only not corrupt the tree.
        self._record(self.ring.to_local(rows), priorities.nan_to_num(0, 0))

    def metrics(self) -> dict[str, float]:
        return {"beta": self.beta.number}

    def _mixed_with_uniform(self, index: Tensor) -> tuple[Tensor, Tensor]:
        """`index` with some of its rows drawn again evenly, and each one's overall probability."""
        again = torch.rand_like(self.slices) < self.uniform
        index = torch.where(again, self.even.find(torch.rand_like(self.slices)), index)
        total, count = (tree.top.sum(1, keepdim=True) for tree in (self.tree, self.even))
        by_priority = self.tree.leaves.gather(1, index) / total
        return index, (1 - self.uniform) * by_priority + self.uniform / count

    def _record(self, index: Tensor, priorities: Tensor) -> None:
        self.highest.clamp_(min=priorities.amax(1, keepdim=True))
        self.tree.set(index, self._units(priorities))

    def _units(self, priorities: Tensor) -> Tensor:
        return (self.mass(priorities) * self.unit).clamp_(1, self.tree.max_mass).long()


class Rank(Prioritized):
    """p ∝ (1/rank)^α, where the largest |δ| has rank 1.

    All rows are sorted again whenever the share `refresh` of them is new. In between, a changed
    row takes the rank that its |δ| would have had in the last sort.
    """

    unit = 2**30

    @checked
    def __init__(
        self,
        capacity: Count = 100_000,
        alpha: Fraction = 0.7,
        beta: Any = 0.5,
        refresh: Fraction = 0.01,
    ) -> None:
        super().__init__(capacity, alpha, beta)
        self.refresh = refresh
        self._sorted_at = 0

    def attach(self, ring: Ring) -> None:
        super().attach(ring)
        self.priorities = nn.Buffer(torch.zeros(self.tree.leaves.shape))
        # Negated, since a search needs ascending order; rows that cannot be drawn come last.
        self.ladder = nn.Buffer(torch.full(self.tree.leaves.shape, torch.inf))

    def mass(self, priorities: Tensor) -> Tensor:
        return (torch.searchsorted(self.ladder, -priorities) + 1).double() ** -self.alpha

    def admit(self, new: Rows, expired: Rows) -> None:
        super().admit(new, expired)
        self.priorities.scatter_(1, self.ring.to_local(new.rows), self.highest.expand_as(new.rows))

    def advance(self, clock: Clock) -> None:
        super().advance(clock)
        stored = min(clock.ticks, self.ring.length)
        if clock.ticks - self._sorted_at > self.refresh * stored:
            self._sorted_at = clock.ticks
            self.sort(stored * self.ring.envs)

    def sort(self, filled: int) -> None:
        """Give each of the first `filled` rows its exact rank."""
        leaves = self.tree.leaves[:, :filled]
        live = leaves > 0
        ladder, order = torch.where(live, -self.priorities[:, :filled], torch.inf).sort(stable=True)
        self.ladder[:, :filled] = ladder
        ranks = torch.arange(1, filled + 1, dtype=torch.float64, device=ladder.device)
        masses = (ranks**-self.alpha * self.unit).clamp_(min=1).long()
        leaves.scatter_(1, order, masses.expand_as(order)).mul_(live)
        self.tree.rebuild()

    def _record(self, index: Tensor, priorities: Tensor) -> None:
        super()._record(index, priorities)
        self.priorities.scatter_reduce_(1, index, priorities, "amax", include_self=False)

    def get_extra_state(self) -> int:
        return self._sorted_at

    def set_extra_state(self, state: int) -> None:
        self._sorted_at = state
