"""PQN (Gallici et al., 2025): λ-returns of parallel rollouts, with no replay or target network."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any

import torch
from pydantic import Field, SkipValidation
from torch import Tensor, nn

from dqn.common.checks import Fraction, checked
from dqn.common.errors import UserError
from dqn.exploration import Exploration
from dqn.learners.descent import Descent
from dqn.learners.gradient import Augmentation, GradientLearner, Terms
from dqn.learners.lambda_returns import lambda_returns
from dqn.learners.recurrence import Recurrence, unrolled
from dqn.learners.return_range import BoundTargets
from dqn.networks import Population
from dqn.replay import Batch, Cadence, Reader, Timestep
from dqn.replay.batch import moved
from dqn.replay.ring import MakeRing
from dqn.schedules import Clock
from dqn.targets import Estimates, TargetRule
from dqn.values import ActionValues, Atoms

_MOST_DRAWS = 10**8  # from one rollout; their order is kept in memory


class PQNLearner(GradientLearner):
    """Collects a rollout, fixes its targets, and passes over it in shuffled batches.

    The cadence means what it does with replay, so there are batch_size / steps_per_update epochs.
    The weights stand still during a rollout, so its targets come from the values seen in acting.
    With a memory, a batch is the whole rollouts of some envs, each from its stored state.
    """

    bytes_per_weight = 16  # there is no target copy

    @checked
    def __init__(
        self,
        network: Population,
        encoder: nn.Module,
        exploration: Exploration,
        target: SkipValidation[TargetRule],
        make_ring: MakeRing,
        cadence: SkipValidation[Cadence],
        num_envs: int,
        gamma: float,
        descent: Descent,
        device: torch.device,
        augmentation: Augmentation | None = None,
        rollout_steps: Annotated[int, Field(ge=1, le=2**20)] = 1024,
        lambda_: Fraction = 0.8,
        losses: Terms | None = None,
        recurrence: Recurrence | None = None,
        bound_targets: BoundTargets = "auto",
    ) -> None:
        super().__init__(network, encoder, exploration, device)
        if getattr(target, "uses_target_network", True):
            raise UserError(
                f"learner=pqn has no target network, and the target rule {type(target).__name__} "
                "needs one. Use target=online, sarsa or expected_sarsa."
            )
        self.rule = target
        self.register("rule", target)
        self.cadence, self.gamma, self.lambda_ = cadence, gamma, lambda_
        self.rollout_ticks = math.ceil(rollout_steps / num_envs)
        self.rollout_steps = self.rollout_ticks * num_envs
        self.rollout_updates = math.ceil(self.rollout_steps / cadence.steps_per_update)
        if network.size * self.rollout_updates * cadence.batch_size > _MOST_DRAWS:
            raise UserError(
                f"a rollout would be drawn from more than {_MOST_DRAWS:,} times. Raise "
                "steps_per_update, or lower batch_size or learner.rollout_steps."
            )
        self.recurrence, self.reader = recurrence, Reader()
        self._together = 1  # how many of an env's ticks are drawn as one
        if recurrence is not None:
            self._together = self.rollout_ticks
            self.reader = recurrence.reader(self._together, burn_in=0)
            size = math.ceil(cadence.batch_size / self._together) * self._together
            self.cadence = dataclasses.replace(cadence, batch_size=size)
            self.register("recurrence", recurrence)
            self.register("reader", self.reader)
        options = self.reader.ring_options() | {"capacity_key": "learner.rollout_steps"}
        self.ring = ring = make_ring(self.rollout_steps, **options)
        self.reader.attach(ring)
        self.reader.to(ring.device)
        if ring.n_step != 1:
            raise UserError(
                f"learner=pqn has no use for n_step={ring.n_step}: learner.lambda_ says how far "
                "its returns reach. Set n_step=1."
            )
        self.set_up_descent(descent, augmentation, losses, bound_targets)

        # Everything that `store` and `update` touch is made here and never moves.
        outputs = self._first_outputs(self._rows_from(0))
        self._outputs = outputs.new_zeros(ring.length, *outputs.shape)
        self._rows = self._rows_from(0)[:-1].flatten()
        self._targets = self._returns(self._rows_from(0))
        self._batches = self._shuffled()
        self._cursor = torch.zeros(1, dtype=torch.int64, device=device)

    def store(self, step: Timestep, action: Tensor, values: ActionValues) -> None:
        slot = (self.ring.ticks % self.ring.length).view(1).to(self.device)
        self._outputs.index_copy_(0, slot, values.outputs.unsqueeze(0))
        self.ring.add(step, action, **self.reader.note(step, action))

    def prepare(self, clock: Clock) -> int:
        self.descent.advance(clock)
        # A rollout is whole one tick late, when its last transitions have their outcome.
        rollouts, into_next = divmod(clock.ticks - 1, self.rollout_ticks)
        if into_next or rollouts < 1 or clock.steps < self.cadence.warmup_steps:
            return 0
        rows = self._rows_from((rollouts - 1) * self.rollout_ticks)
        self._rows.copy_(rows[:-1].flatten())
        for kept, new in zip(self._targets, self._returns(rows), strict=True):
            if kept is not None and new is not None:
                kept.copy_(new)
        self._batches.copy_(self._shuffled())
        self._cursor.zero_()
        return self.rollout_updates

    @torch.no_grad()
    def update(self) -> None:
        places = self._batches.index_select(0, self._cursor).squeeze(0)
        self._cursor.add_(1)
        rows = self._rows.take(places.to(self.ring.device))
        batch = self._transitions(rows, learning=True)
        values, weights = self._targets
        target = Atoms(values[places], None if weights is None else weights[places])
        # An episode's last observation starts no transition. It stays in, to keep shapes fixed.
        real = self.ring.can_start(rows).to(self.device, torch.float32)
        self.fit(batch, target, real)

    def _transitions(self, rows: Tensor, learning: bool = False) -> Batch:
        batch = moved(self.reader.read(rows), self.device)
        if self.recurrence is not None:
            parts = (self.augmentation, self.network) if learning else (None, self.acting)
            with torch.set_grad_enabled(learning):
                return unrolled(batch, self.encoder, *parts)
        # The targets are known, so only a further loss term can want the next observations.
        next_obs = self.encoder(batch.next_obs) if self.objective.terms else None
        batch = batch._replace(obs=self.encoder(batch.obs), next_obs=next_obs)
        return self.augmented(batch) if learning else batch

    @torch.no_grad()
    def _first_outputs(self, rows: Tensor) -> Tensor:
        """What the present weights make of the first tick of the rollout in `rows`."""
        if self.recurrence is None:
            return self.acting(self.encoder(moved(self.ring.stacks(rows[0]), self.device)))
        by_seed = rows[:-1].unflatten(1, (self.ring.members, -1)).transpose(0, 1)
        outputs = self.acting(self._transitions(by_seed.flatten()).obs)
        return outputs.unflatten(0, by_seed.shape)[:, 0].flatten(0, 1)

    def _rows_from(self, tick: int) -> Tensor:
        """The ring's rows [T + 1, N] of the rollout that starts at `tick`."""
        first = torch.arange(self.ring.width, device=self.ring.device)
        return self.ring.around(first, tick, tick + self.rollout_ticks + 1).T.contiguous()

    def _read(self, name: str, rows: Tensor) -> Tensor:
        return self.ring.data[name][rows].to(self.device)

    def _state(self, rows: Tensor) -> tuple[ActionValues, Tensor, Tensor | None]:
        outputs = self._outputs.flatten(0, 1)[rows.to(self.device)]
        mask = moved(self.ring.mask(rows), self.device)
        return ActionValues(self.acting.network.head, outputs), self._read("action", rows), mask

    @torch.no_grad()
    def _returns(self, rows: Tensor) -> Atoms:
        """The targets [T · N, K] of the rollout in `rows`."""
        # Everything that knows of seeds expects one block of rows for each.
        by_seed = rows.view(len(rows), self.ring.members, -1).transpose(0, 1)
        now, after = by_seed[:, :-1].flatten(), by_seed[:, 1:].flatten()
        has_own_target = type(self.rule).__call__ is not TargetRule.__call__
        if has_own_target:
            # It may read the first tick's values, which are from before the last updates and scale.
            self._outputs.flatten(0, 1)[rows[0].to(self.device)] = self._first_outputs(rows)
        values, action, mask = self._state(now)
        next_values, next_action, next_mask = self._state(after)
        reward, terminal = self._read("reward", after), self._read("terminal", after)
        if self.objective.has_bonus:
            reward = self.objective.reward(self._transitions(now))
        discount = self.gamma * ~terminal
        if "passed" in self.ring.data:  # What the other player gains from there on, this one loses.
            discount = torch.where(self._read("passed", after), -discount, discount)
        # The rule gets the values from acting in the place of observations.
        batch = Batch(values, action, reward, discount, next_values, next_action, mask, next_mask)
        estimates = Estimates(_as_they_are, _as_they_are, self.exploration)
        one_step = self.rule(batch._replace(reward=reward.clone()), estimates)
        if has_own_target:
            # Such a rule may change the reward, which is all that a discount of 0 leaves.
            reward = self.rule(
                batch._replace(discount=torch.zeros_like(discount)), estimates
            ).mean()
        one_step = self.return_range.follow(reward, discount, one_step)
        trace = self.lambda_ * ~(terminal | self._read("last", after))

        def by_tick(flat: Tensor) -> Tensor:
            blocks = flat.unflatten(0, (self.ring.members, self.rollout_ticks, -1))
            return blocks.transpose(0, 1).flatten(1, 2)

        trace = by_tick(trace)
        if values.outputs.shape[-1] == 1:
            one_step = Atoms(one_step.mean().unsqueeze(-1))
        else:
            trace = torch.bernoulli(trace)
        one_step = _reshaped(one_step, by_tick)
        returns = lambda_returns(one_step, by_tick(reward), by_tick(discount), trace)
        return _reshaped(returns, lambda part: part.flatten(0, 1))

    def _shuffled(self) -> Tensor:
        """Places in the rollout, [updates, members · batch]: one permutation after another."""
        ring, together = self.ring, self._together
        per_batch, choices = self.cadence.batch_size // together, self.rollout_steps // together
        draws = self.rollout_updates * per_batch
        shape = (ring.members, math.ceil(draws / choices), choices)
        local = torch.rand(shape, device=self.device).argsort(-1).flatten(1)[:, :draws]
        starts = ring.from_local(local.to(ring.device)).to(self.device)
        ticks = torch.arange(together, device=self.device).unsqueeze(1) * ring.width
        places = starts.unflatten(1, (-1, 1, per_batch)) + ticks
        return places.transpose(0, 1).flatten(1).contiguous()

    def describe(self) -> str:
        size, warmup = self.cadence.batch_size, self.cadence.warmup_steps
        text = (
            f"{self.rollout_updates:,} batches of {size} after each rollout of "
            f"{self.rollout_steps:,} steps (epochs: "
            f"{self.rollout_updates * size / self.rollout_steps:.3g})"
        )
        return text + (f" from step {warmup:,}" if warmup else "")

    def state_dict(self) -> dict[str, Any]:
        # A rollout's updates all fall within one tick, so its targets and order need no saving.
        return super().state_dict() | {"outputs": self._outputs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._outputs.copy_(state["outputs"])


def _as_they_are(values: ActionValues) -> ActionValues:
    return values


def _reshaped(atoms: Atoms, change: Callable[[Tensor], Tensor]) -> Atoms:
    return Atoms(change(atoms.values), None if atoms.weights is None else change(atoms.weights))
