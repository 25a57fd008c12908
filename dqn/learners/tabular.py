"""Tabular learning: Q(s,a) ← Q(s,a) − α·δ, under any target rule and any replay."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dqn.acting import Need
from dqn.common.checks import Fraction, checked
from dqn.common.errors import UserError
from dqn.exploration import Exploration
from dqn.learners.base import Learner
from dqn.networks import Population
from dqn.networks.table import Table
from dqn.replay import Batch, Replay
from dqn.returns import Returns
from dqn.schedules.linear import LearningRate
from dqn.targets import Estimates, TargetRule
from dqn.values import ActionValues

_TINY = 1e-30


class StepSizes(nn.Module):
    """Moves cells towards targets with α = `rate` · weight / n^`power`, on a cell's n-th visit.

    The k rows of a batch that share a cell move it towards the weighted mean of their targets,
    by the share 1 − Π(1 − α) that k steps in turn would cover. So none is lost, and no step
    overshoots. With α = 1/n a cell is exactly the mean of all its targets.
    """

    def __init__(self, cells: int, power: float) -> None:
        super().__init__()
        self.power = power
        self.visits = nn.Buffer(torch.zeros(cells if power else 0, dtype=torch.int64))

    def move(
        self, values: Tensor, cells: Tensor, targets: Tensor, weights: Tensor, rate: Tensor
    ) -> None:
        """Change the flat `values` in place. A row of weight 0 is no visit."""
        cells, order = cells.sort(stable=True)
        targets, weights = targets.take(order), weights.take(order)
        first = torch.searchsorted(cells, cells)  # of the rows that share each row's cell
        alpha = rate * weights
        if self.power:
            real = (weights > 0).long()
            earlier = real.cumsum(0) - real
            visit = self.visits.take(cells) + earlier - earlier.take(first) + 1
            alpha = alpha * visit.float() ** -self.power
            self.visits.index_add_(0, cells, real)
        alpha, old = alpha.clamp(max=1), values.take(cells)
        terms = torch.stack([weights, weights * (targets - old), torch.log1p(-alpha)], 1)
        sums = torch.zeros_like(terms).index_add_(0, first, terms).index_select(0, first)
        total, pull, log_kept = sums.unbind(1)
        # Rows that share a cell all write the same number.
        values.index_copy_(0, cells, old - log_kept.expm1() * (pull / total.clamp(min=_TINY)))


class TabularLearner(Learner):
    """α is `lr` times `lr_schedule`, divided by the cell's visits to the power `visit_power`.

    Under a rule that asks for two estimators, a coin picks the one that each transition updates,
    and the other stands in for the target network. The table that acts is their mean.
    """

    needs: Mapping[Need, str] = dict.fromkeys(
        (Need.FLAT_ACTIONS, Need.FIXED_SHAPES, Need.ONE_AGENT),
        "a table has one cell for each state and action, so use learner=deep",
    )
    lacks = (Need.NETWORK,)

    @checked
    def __init__(
        self,
        network: Population,
        encoder: nn.Module,
        exploration: Exploration,
        target: TargetRule,
        target_sync: Any,
        replay: Replay,
        device: torch.device,
        returns: Returns | None = None,
        lr: float = 0.5,
        lr_schedule: Any = 1.0,
        visit_power: Fraction = 0.0,
    ) -> None:
        if not isinstance(network.network, Table):
            raise UserError("learner=tabular needs a dqn.networks.Table as its network.")
        if not 0 <= lr <= 1:
            raise UserError(f"lr={lr} is impossible for a table: it must be from 0 to 1.")
        self._paired = target.two_estimators
        follows = target.uses_target_network and not self._paired
        sync = target_sync if follows else None
        super().__init__(network, encoder, exploration, target, sync, replay, device, returns)
        self._lr, self._factor = lr, LearningRate("lr_schedule", lr_schedule, high=1).to(device)

        # The members' tables lie end to end, and so do the two estimators.
        self._table = self.network.network.table.detach().flatten(0, -2)
        self._lagging = self.target_network.network.table.detach().flatten(0, -2)
        self._estimators = self._table.repeat(2, 1) if self._paired else self._table
        self._steps = StepSizes(self._estimators.numel(), visit_power).to(device)
        if self._paired:
            self._steps.estimators = nn.Buffer(self._estimators)
        self.register("steps", self._steps)
        self._components.append(self._factor)
        self.open_replay()
        starts = torch.arange(0, len(self._table), len(self._table) // network.size, device=device)
        self._first_rows = starts.repeat_interleave(replay.cadence.batch_size)
        copies = 1 + 2 * self._paired + follows
        self.bytes_per_weight = 4 * copies + self._steps.visits.nbytes // self._table.numel()

    def update(self) -> None:
        rows, weights, batch = self.replay.sample()
        self.replay.reprioritize(rows, self.learn(batch.map_obs(self.encoder), weights))

    @torch.no_grad()
    def learn(self, batch: Batch, weights: Tensor | None) -> Tensor:
        """Move the cells of `batch` towards their targets. Returns each row's error, [B]."""
        own = other = self._first_rows
        if self._paired:
            second = torch.randint_like(own, 2) * len(self._table)
            own, other = own + second, other + len(self._table) - second
        judge = self._estimators if self._paired else self._lagging
        estimates = Estimates(
            lambda states: self._read(self._estimators, own, states),
            lambda states: self._read(judge, other, states),
            self.estimates.behaviour,
        )
        targets = self.returns(batch, self.rule, estimates).mean()
        values = self._estimators.view(-1)
        cells = (own + batch.obs) * self._table.shape[1] + batch.action
        q = values.take(cells)
        weights = torch.ones_like(q) if weights is None else weights
        self._steps.move(values, cells, targets, weights, self._lr * self._factor.tensor)
        if self._paired:
            cells = cells % self._table.numel()
            mean = values.view(2, -1).index_select(1, cells).mean(0)
            self._table.view(-1).index_copy_(0, cells, mean)
        error = (q - targets).abs()
        self.averages.add(**self.averages.without_padding(weights, {"q": q, "td_error": error}))
        return error

    def _read(self, table: Tensor, first_rows: Tensor, states: Tensor) -> ActionValues:
        """`states` has one or more for each batch row, whose table starts at `first_rows`."""
        rows = (states.reshape(len(first_rows), -1) + first_rows.unsqueeze(1)).flatten()
        return ActionValues(self.network.network.head, table.index_select(0, rows).unsqueeze(-1))

    def schedules(self) -> dict[str, float]:
        return super().schedules() | {"lr": self._lr * self._factor.number}
