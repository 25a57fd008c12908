"""Integer masses that can be changed and drawn from a whole batch at a time."""

import math

import torch
from torch import Tensor, nn


class SumTree(nn.Module):
    """One tree of three wide levels per member. Integer sums are exact, so they cannot drift."""

    def __init__(self, members: int, size: int) -> None:
        super().__init__()
        self.members = members
        self.fanout = fanout = math.ceil(size ** (1 / 3))
        self.max_mass = 2**62 // fanout**3
        self.leaves = nn.Buffer(torch.zeros(members, fanout**3, dtype=torch.int64))
        self.middle = nn.Buffer(torch.zeros(members, fanout**2, dtype=torch.int64))
        self.top = nn.Buffer(torch.zeros(members, fanout, dtype=torch.int64))
        self.roots = nn.Buffer(torch.arange(members).unsqueeze(1), persistent=False)

    def set(self, index: Tensor, masses: Tensor) -> None:
        """Set the leaves `index` [members, B]. A leaf named twice takes the larger mass."""
        self.leaves.scatter_reduce_(1, index, masses, "amax", include_self=False)
        for children, parents in ((self.leaves, self.middle), (self.middle, self.top)):
            index = index // self.fanout
            parents.scatter_(1, index, self._children(children, index).sum(-1))

    def rebuild(self) -> None:
        """Recompute the sums after the leaves were written directly."""
        self.middle.copy_(self.leaves.view(self.members, -1, self.fanout).sum(-1))
        self.top.copy_(self.middle.view(self.members, -1, self.fanout).sum(-1))

    def find(self, shares: Tensor) -> Tensor:
        """The leaves at `shares` [members, B] in [0, 1) of the total mass; never one of mass 0."""
        sums = self.top.cumsum(1)
        total = sums[:, -1:]
        offset = torch.minimum((shares * total).long(), total - 1)
        index = torch.searchsorted(sums, offset, right=True)
        offset = offset - (sums - self.top).gather(1, index)
        for level in (self.middle, self.leaves):
            masses = self._children(level, index)
            sums = masses.cumsum(-1)
            child = torch.searchsorted(sums, offset.unsqueeze(-1), right=True)
            offset = offset - (sums - masses).gather(-1, child).squeeze(-1)
            index = torch.add(child.squeeze(-1), index, alpha=self.fanout)
        return index

    def _children(self, level: Tensor, parents: Tensor) -> Tensor:
        flat = torch.add(parents, self.roots, alpha=level.shape[1] // self.fanout)
        return level.view(-1, self.fanout).index_select(0, flat.view(-1)).view(*parents.shape, -1)
