"""Fitted Q evaluation (Le et al., 2019): the values of a fixed policy, from some rows of a log."""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dqn.envs.none import NoEnv
from dqn.exploration import EpsilonGreedy
from dqn.learners import DeepLearner
from dqn.networks import Population, QNetwork, Readout, ScalarHead, auto
from dqn.networks.embedding import Preparation, preparation
from dqn.networks.forms.factored import Factored
from dqn.objectives.conservative import repeats
from dqn.optimizers import ScheduledOptimizer
from dqn.replay import Batch, Cadence, Reader, Steps, Transform, Uniform
from dqn.replay.logged import Logged, LoggedRing, LogReplay
from dqn.schedules import Linear
from dqn.target_sync import PeriodicCopy
from dqn.targets import Estimates, TargetRule
from dqn.training.estimation.last_layer import Backups, correction
from dqn.training.estimation.transitions import Transitions
from dqn.training.loop import Loop
from dqn.training.sources import Reading
from dqn.values import ActionValues, Atoms

_HIDDEN, _BATCH_SIZE, _LR, _UPDATES_PER_TARGET = (64, 64), 64, 3e-3, 3
# Longer returns lean less on the network, but add noise. Where the log holds each observation many
# times, the network is as good as a table, and so there is nothing to gain.
_N_STEP, _MANY_REPEATS = 4, 20


class _OnPolicy(Transform):
    """Gives each window the policy's actions after its first step.

    A return runs on only while the log takes the policy's actions, so its length adds no bias.
    """

    def __init__(self, data: Transitions, chosen: Tensor, rows: Tensor) -> None:
        super().__init__()
        stops = torch.ones(len(chosen), dtype=torch.bool)
        stops[rows] = ~data.agrees(chosen)[rows]
        self.chosen, self.stops = (nn.Buffer(x, persistent=False) for x in (chosen, stops))

    def forward(self, steps: Steps) -> Steps:
        later = steps.rows[:, 1:]
        chosen = self.chosen.index_select(0, later.flatten()).unflatten(0, later.shape)
        action = torch.cat([steps["action"][:, :1], chosen], 1)
        return steps.replace(action=action, last=steps["last"] | self.stops.take(steps.rows))


def _replay(data: Transitions, chosen: Tensor, rows: Tensor) -> LogReplay:
    """Draws only `rows`, and stays on the CPU."""
    n_step = 1 if repeats(data.log) >= _MANY_REPEATS else _N_STEP
    ring = LoggedRing(data.log, n_step)
    ring.starts = rows
    reader = Reader(n_step, data.gamma, transforms=[_OnPolicy(data, chosen, rows)])
    return LogReplay(data.log, lambda *_: ring, Logged(Uniform()), Cadence(_BATCH_SIZE, 1), reader)


class _NextAction(TargetRule):
    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        return estimates.target(batch.next_obs).atoms_of(batch.next_action)


def backed_up(data: Transitions, chosen: Tensor, rows: Tensor, updates: int) -> Tensor:
    """What the step from each of `rows` [N] earned, with the policy's value from there on.

    Args:
        data: The log, of which no other rows are read.
        chosen: The policy's action on each of its rows, [R].
        rows: Those to learn from.
        updates: Of the network.
    """
    _, reward, discount = data.steps_from(rows)
    if not np.any(discount.numpy()):
        return reward
    replay, inputs = _replay(data, chosen, rows), preparation(data.log.spaces)
    network = _trained(data, replay, inputs, updates)

    def read(stacks: tuple[Tensor, ...], action: Tensor) -> tuple[Tensor, Tensor]:
        outputs, features = network.with_features(inputs.encoder(stacks))
        q = ActionValues(network.head, outputs).atoms_of(action).mean()
        return q.double(), functional.pad(features, (0, 1), value=1.0)

    # Factored actions have too many combinations for a correction each, so they share one.
    kinds = 1 if chosen.ndim > 1 else data.log.spaces.actions.count

    def kind(action: Tensor) -> Tensor:
        return action if action.ndim == 1 else action.new_zeros(len(action))

    def backups() -> Iterator[tuple[Tensor, Backups]]:
        for batch in map(replay.reader.read, data.in_parts(rows)):
            q, features = read(batch.obs, batch.action)
            next_q, next_features = read(batch.next_obs, batch.next_action)
            target = batch.reward + batch.discount * next_q
            onward = batch.discount, next_features, kind(batch.next_action)
            yield target, Backups(features, kind(batch.action), target - q, *onward)

    sizes = kinds, network.num_features + 1
    last_layer = correction((part for _, part in backups()), *sizes, data.gamma)
    targets = [
        target + part.discount * (part.next_features * last_layer[part.next_action]).sum(1)
        for target, part in backups()
    ]
    return torch.cat(targets).float()


def _trained(data: Transitions, replay: LogReplay, inputs: Preparation, updates: int) -> QNetwork:
    """The network, on the CPU."""
    spaces, encoder = data.log.spaces, inputs.encoder
    form = Factored(spaces.actions) if spaces.actions.index_shape else None
    anchors = form.anchors if form else [spaces.actions.count]
    readout = functools.partial(
        Readout, num_actions=sum(anchors), dueling="mean", rivals=max(anchors)
    )
    network = QNetwork(
        encoder.shape,
        nn.Sequential(inputs.scale, auto(inputs.shape, _HIDDEN, layer_norm=True, pad_to_fit=True)),
        functools.partial(ScalarHead, readout=readout, scale_values=True),
        form=(lambda features: form) if form else None,
    )
    learner = DeepLearner(
        Population([network]),
        encoder,
        EpsilonGreedy(0.0),
        _NextAction(),
        PeriodicCopy(_UPDATES_PER_TARGET),
        replay,
        ScheduledOptimizer(lr=_LR, lr_schedule=Linear(1, 0)),
        data.device,
    )
    envs = NoEnv().stand_in("", spaces, [int(torch.randint(2**31, ()))])
    loop = Loop(
        envs,
        learner,
        updates,
        cuda_graphs=False,
        say=lambda line: None,
        cpu_graphs=True,
        sources=[Reading(data.log, 1)],
    )
    while not loop.finished:
        data.check()
        loop.tick()
    encoder.cpu()
    return network.cpu().eval()
