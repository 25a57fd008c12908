"""PQN (Gallici et al., 2025): λ-returns of parallel rollouts, with no replay or target network."""

import math
from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field, SkipValidation
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from dqn.acting import Need, State, Timestep
from dqn.common.checks import Fraction, checked
from dqn.common.errors import UserError
from dqn.exploration import Exploration
from dqn.learners.deep import Augmentation, DeepLearner
from dqn.learners.return_range import BoundTargets
from dqn.networks import Population
from dqn.optimizers import ScheduledOptimizer
from dqn.replay import Batch, Replay, Steps
from dqn.replay.batch import moved
from dqn.replay.hindsight import RELABELLED
from dqn.replay.sampling.rollouts import Rollouts
from dqn.replay.steps import EXTRAS
from dqn.returns.lambda_returns import lambda_returns
from dqn.schedules import Clock
from dqn.targets import Estimates, TargetRule
from dqn.values import ActionValues, Atoms


class PQNLearner(DeepLearner):
    """Collects a rollout, fixes its targets, and passes over it in shuffled batches.

    The cadence means what it does with replay, so there are batch_size / steps_per_update epochs.
    With a memory, a batch is the whole rollouts of some envs, each from its stored state. The other
    arguments are as for `DeepLearner`.

    Args:
        rollout_steps: The steps of one rollout, over all of a seed's envs.
        lambda_: How far the returns reach, from 0 for one step to 1 for the whole rollout.
    """

    unused_keys = ("replay", "compress_replay", "cut_returns", "sequence_length", "burn_in")
    lacks = Need.REPLAY, Need.TARGET_NETWORK
    bytes_per_weight = 16  # there is no target copy

    @checked
    def __init__(
        self,
        network: Population,
        encoder: nn.Module,
        exploration: Exploration,
        target: SkipValidation[TargetRule],
        replay: Replay,
        optimizer: ScheduledOptimizer,
        device: torch.device,
        augmentation: Augmentation | None = None,
        losses: Mapping[str, Population] | None = None,
        bound_targets: BoundTargets = "auto",
        rollout_steps: Annotated[int, Field(ge=1, le=2**20)] = 1024,
        lambda_: Fraction = 0.8,
    ) -> None:
        if replay.reader.longest != 1:
            raise UserError(
                f"learner=pqn has no use for n_step={replay.reader.longest}: learner.lambda_ says "
                "how far its returns reach. Set n_step=1."
            )
        self.lambda_, self.rollouts = lambda_, Rollouts(math.ceil(rollout_steps / replay.envs))
        replay.sampler, replay.reader = (
            self.rollouts,
            replay.reader.of_rollouts(self.rollouts.ticks),
        )
        # The weights stand still during a rollout, so the values seen in acting serve its targets,
        # unless something needs the observations themselves.
        self._reuses_values = not (losses or target.changes_reward)
        self.reads_next_obs = not self._reuses_values or bool(replay.reader.transforms)
        parts = network, encoder, exploration, target, None, replay, optimizer, device
        super().__init__(*parts, None, augmentation, losses, bound_targets)
        if self.losses.window_steps > 1:
            raise UserError(
                "learner=pqn learns from a rollout as soon as it ends, so a loss term cannot have "
                "a window of the steps that follow. Use learner=deep."
            )

    def store(
        self,
        step: Timestep,
        action: Tensor,
        values: ActionValues,
        state: State,
        extras: Mapping[str, Tensor],
    ) -> None:
        self.ring.write("outputs", self.ring.next_rows(), values.outputs)
        super().store(step, action, values, state, extras)

    def prepare(self, clock: Clock) -> int:
        super().prepare(clock)
        if (first := self.rollouts.completed(clock)) is None:
            return 0
        steps = Steps(self.ring, self.ring.around(first, 0, self.rollouts.ticks + 1))
        rows = steps.rows[:, :-1].flatten()
        for name, part in self._returns(steps)._asdict().items():
            if part is not None:
                self.ring.write(f"{EXTRAS}target_{name}", rows, part)
        self.rollouts.shuffle(first)
        return self.rollouts.updates

    def targets(self, batch: Batch) -> Atoms:
        fixed = Atoms(batch.extras["target_values"], batch.extras.get("target_weights"))
        if (relabelled := batch.extras.get(RELABELLED)) is None:
            return fixed
        # The rollout's returns are for the real goals, as its later actions were.
        fresh = self._one_step(batch, self.estimates)[0]
        return tree_map(
            lambda new, old: old if old is None else new.where(relabelled.unsqueeze(1), old),
            fresh,
            fixed,
        )

    @torch.no_grad()
    def _one_step(self, batch: Batch, estimates: Estimates) -> tuple[Atoms, Tensor]:
        """The one-step targets [B, M], and the rewards [B] in them."""
        batch = self.losses.with_bonuses(batch)
        one_step, reward = self.rule.target_and_reward(batch, estimates)
        one_step = self.return_range.follow(reward, batch.discount, one_step)
        if self.ring.data["outputs"].shape[-1] == 1:
            one_step = Atoms(one_step.mean().unsqueeze(-1))
        return one_step, reward

    @torch.no_grad()
    def _returns(self, rollout: Steps) -> Atoms:
        """The λ-returns [envs · T, M] of `rollout` [envs, T + 1]."""
        batch, estimates = self._transitions(rollout)
        one_step, reward = self._one_step(batch, estimates)
        goes_on = ~rollout.between(1, self.rollouts.ticks + 1)["last"].to(self.device)
        return lambda_returns(one_step, reward, batch.discount, self.lambda_ * goes_on)

    def _transitions(self, rollout: Steps) -> tuple[Batch, Estimates]:
        """Those of `rollout`, one env after another, and what gives their values."""
        reader, head = self.replay.reader, self.acting.network.head
        if not self._reuses_values:
            rows = rollout.rows[:, :-1].flatten()
            content = moved(reader.read(rows, transformed=False), self.device)
            return content.encoded(self.encoder, self.acting, self.acting), self.estimates
        pairs = rollout.map(lambda x: x.unfold(1, 2, 1).movedim(-1, 2).flatten(0, 1))
        batch = moved(reader.batch(pairs, lambda steps: None), self.device)

        def values(outputs: Tensor) -> ActionValues:
            return ActionValues(head, outputs)

        now, then = (pairs.at(index)["outputs"].to(self.device) for index in (0, 1))
        estimates = self.estimates._replace(online=values, target=values)
        return batch._replace(obs=now, next_obs=then), estimates

    def describe(self) -> str:
        size, warmup = self.replay.cadence.batch_size, self.replay.cadence.warmup_steps
        updates, steps = self.rollouts.updates, self.rollouts.capacity
        text = (
            f"{updates:,} batches of {size} after each rollout of {steps:,} steps (epochs: "
            f"{updates * size / steps:.3g})"
        )
        return text + (f" from step {warmup:,}" if warmup else "")
