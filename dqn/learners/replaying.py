"""What the deep and the tabular learner share: a ring, a sampler, a rule and a target network."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from dqn.exploration import Exploration
from dqn.learners.base import Learner
from dqn.learners.staging import Stage
from dqn.networks import Population
from dqn.networks.heads.return_scale import ReturnScale
from dqn.networks.input_scale import InputScale
from dqn.replay import Batch, Cadence, Reader, Ring, Sampler, Timestep
from dqn.replay.batch import moved
from dqn.replay.ring import MakeRing
from dqn.replay.samplers import drop
from dqn.schedules import Clock
from dqn.target_sync import TargetSync, WeightCopier
from dqn.targets import Estimates, TargetRule
from dqn.values import ActionValues, only_legal


class ReplayLearner(Learner):
    """One update: sample, gather, `learn`, new priorities; then the target network follows."""

    def __init__(
        self,
        network: Population,
        encoder: nn.Module,
        exploration: Exploration,
        target: TargetRule,
        target_sync: TargetSync | None,
        replay: Sampler,
        make_ring: MakeRing,
        cadence: Cadence,
        num_envs: int,
        device: torch.device,
        reader: Reader | None = None,
    ) -> None:
        """With no `target_sync`, there is no target network."""
        super().__init__(network, encoder, exploration, device)
        self.sync, self.sampler = target_sync, replay
        self.rule = exploration.wrap_rule(target, network)
        self.register("rule", target)
        # An on-policy rule is to learn what exploring earns.
        whole = {"cut_returns": False} if getattr(target, "on_policy", False) else {}
        self.register("reader", reader)
        self.reader = Reader() if reader is None else reader
        options = whole | self.reader.ring_options()
        self.ring: Ring = make_ring(replay.plan(cadence, num_envs), **options)
        for part in (replay, self.reader):
            part.attach(self.ring)
            part.to(self.ring.device)
        staged = self.reader.on_host or (self.ring.on_host and device.type != "cpu")
        self._stage = Stage(device) if staged else None
        self.target_network = self.acting
        if self.sync is not None:
            self.target_network = copy.deepcopy(self.acting).requires_grad_(False)
            self._follower = WeightCopier(self.target_network, self.network)
        self._components += [replay, self.target_network]
        self._is_scaled = any(isinstance(m, InputScale | ReturnScale) for m in network.modules())
        self.estimates = Estimates(self.acting.values, self.target_network.values, exploration)

    def learn(self, batch: Batch, weights: Tensor | None) -> Tensor:
        """Improve the network on `batch`, with rows weighted by `weights` [B] unless it is None.

        Returns each row's new priority in replay, [B].
        """
        raise NotImplementedError

    def store(self, step: Timestep, action: Tensor, values: ActionValues | None = None) -> None:
        columns = self.reader.note(step, action)
        if self.ring.cut_returns and values is not None:
            q = only_legal(values.head.expected(values.outputs), step.mask)
            columns["explored"] = q.gather(1, action.unsqueeze(1)).squeeze(1) < q.amax(1)
        self.sampler.admit(*self.ring.add(step, action, **columns))

    def prepare(self, clock: Clock) -> int:
        drop(self.sampler, self.ring.settle())
        self.sampler.advance(clock)
        return self.sampler.updates_earned(clock) - self.updates

    def draw(self) -> None:
        if self._stage:
            self._stage.put(self._drawn())

    def _drawn(self) -> tuple[Tensor, Tensor | None, Batch]:
        rows, weights = self.sampler.sample()
        return rows, weights, self.reader.read(rows.view(-1))

    def update(self) -> None:
        rows, weights, batch = self._stage.content if self._stage else self._drawn()
        if self.ring.device != self.device:
            weights, batch = moved((weights, batch), self.device)
        priorities = self.learn(self.encoded(batch), None if weights is None else weights.view(-1))
        place = self.ring.device
        self.sampler.reprioritize(rows.to(place), priorities.view_as(rows).to(place))

    def encoded(self, batch: Batch) -> Batch:
        """The reader's `batch`, with the network's inputs in place of raw frames."""
        return batch._replace(obs=self.encoder(batch.obs), next_obs=self.encoder(batch.next_obs))

    def finish_update(self) -> None:
        super().finish_update()
        if self.sync is not None:
            # Counted from the updates, so that the number of envs cannot distort the period.
            steps = self.sampler.cadence.steps_per_update
            rate = self.sync.rate((self.updates - 1) * steps, self.updates * steps)
            # The first update gives the scales their first values, which cannot be averaged in.
            rate = 1 if self.updates == 1 and self._is_scaled else rate
            if 0 < rate < 1:
                # An average of last layers that are in different units would be in neither.
                with torch.no_grad():
                    self.target_network.network.head.take_scale_of(self.network.network.head)
            self._follower.move(rate)

    def describe(self) -> str:
        cadence = self.sampler.cadence
        steps = "step" if cadence.steps_per_update == 1 else f"{cadence.steps_per_update} steps"
        text = f"a batch of {cadence.batch_size} every {steps}"
        return text + (f" from step {cadence.warmup_steps:,}" if cadence.warmup_steps else "")

    def schedules(self) -> dict[str, float]:
        return super().schedules() | self.sampler.metrics()

    def parts(self) -> dict[str, Any]:
        parts = super().parts() | {"sampler": self.sampler}
        if self.sync is not None:
            parts["target_network"] = self.target_network
        return parts
