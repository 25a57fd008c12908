"""What lets a head work with numbers of about 1, whatever the units of reward are."""

import torch
from torch import Tensor, nn

from dqn.common.ranks import max_over_ranks, mean_over_ranks
from dqn.values import Atoms

_SLOWEST_RATE = 0.003
_LEAST_SPREAD = 1e-3  # of the mean; float32 could not tell finer differences apart for long
_HEADROOM = 1.25
# A smaller spread has a square that float32 rounds to 0, so no unit is divided by less.
LEAST_UNIT = 1e-19


class ReturnScale(nn.Module):
    """return = offset + unit · output. Both are 0 until the first update, and so is every value.

    With several seeds each buffer has one number per seed, and a batch one block of rows per seed.
    """

    def __init__(self, offset: float = 0.0) -> None:
        super().__init__()
        self.offset, self.unit = nn.Buffer(torch.tensor(offset)), nn.Buffer(torch.zeros(()))
        self.has_followed = False  # any targets, in this process

    def update(self, target: Atoms) -> None:
        """Follow a batch of targets [B, K], which are in the user's units."""
        raise NotImplementedError

    def start_at(self, value: float) -> None:
        """Let every return be `value` rather than 0 until the first update, if that is to come."""
        self.offset.masked_fill_(self.unit == 0, value)

    def to_returns(self, outputs: Tensor) -> Tensor:
        """From the head's units to the user's, for any shape [B, ...]."""
        return torch.addcmul(self._rows(self.offset, outputs), outputs, self.unit_of(outputs))

    def to_outputs(self, returns: Tensor) -> Tensor:
        """From the user's units to the head's, for any shape [B, ...]."""
        unit = self.unit_of(returns).clamp(min=LEAST_UNIT)
        return (returns - self._rows(self.offset, returns)) / unit

    def unit_of(self, like: Tensor) -> Tensor:
        """The unit, in a shape that broadcasts against `like` [B, ...]."""
        return self._rows(self.unit, like)

    def _rows(self, by_seed: Tensor, like: Tensor) -> Tensor:
        if not by_seed.ndim:
            return by_seed
        rows = by_seed.unsqueeze(1).expand(-1, len(like) // len(by_seed))
        return rows.reshape(-1, *[1] * (like.ndim - 1))

    def _by_seed(self, rows: Tensor) -> Tensor:
        return rows.reshape(*self.offset.shape, -1)


class RunningMoments(ReturnScale):
    """PopArt's statistics (van Hasselt et al., 2016): the mean and the spread of recent targets."""

    def __init__(self) -> None:
        super().__init__()
        self.variance, self.count = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(()))

    def update(self, target: Atoms) -> None:
        rate = self.count.add_(1).reciprocal().clamp_(min=_SLOWEST_RATE)
        self.offset.lerp_(self._batch_mean(target), rate)
        squares = (target.values - self._rows(self.offset, target.values)).square_()
        self.variance.lerp_(self._batch_mean(Atoms(squares, target.weights)), rate)
        least = torch.addcmul(self.variance, self.offset, self.offset, value=_LEAST_SPREAD**2)
        torch.sqrt(least, out=self.unit)

    def _batch_mean(self, atoms: Atoms) -> Tensor:
        return mean_over_ranks(self._by_seed(atoms.mean()).mean(-1))


class GrowingRange(ReturnScale):
    """Outputs from 0 to 1 stand for a range of returns that grows before it would cut a target off.

    An edge moves by the most that any target's mean would lose to it. So a new prize widens the
    range at once, and the thin tail of a distribution hardly does. An edge that is given stays.
    """

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        super().__init__(float(next((edge for edge in (low, high) if edge is not None), 0)))
        self.grows_down, self.grows_up = low is None, high is None

    def start_at(self, value: float) -> None:
        if self.grows_down and self.grows_up:
            super().start_at(value)

    def update(self, target: Atoms) -> None:
        above_low = target.values - self._rows(self.offset, target.values)
        above_high = above_low - self.unit_of(above_low)
        if self.grows_up:
            self.unit.add_(self._worst_loss(above_high, target))
        if self.grows_down:
            growth = self._worst_loss(-above_low, target)
            self.unit.add_(growth)
            self.offset.sub_(growth)

    def _worst_loss(self, beyond: Tensor, target: Atoms) -> Tensor:
        lost = Atoms(beyond.clamp(min=0), target.weights).mean()
        return max_over_ranks(self._by_seed(lost).amax(-1)) * _HEADROOM
