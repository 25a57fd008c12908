"""Fits several networks to a fixed policy's values, each on its own reweighting of the data."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dqn.envs import Spaces
from dqn.envs.none import NoEnv
from dqn.exploration import EpsilonGreedy
from dqn.learners import DeepLearner, Descent
from dqn.networks import Encoder, Population, QNetwork, Readout, ScalarHead, auto
from dqn.replay import Batch, Cadence
from dqn.replay.logged import Evenly, Logged
from dqn.schedules import Linear
from dqn.target_sync import PeriodicCopy
from dqn.targets import Estimates, TargetRule
from dqn.training.estimation.transitions import Following
from dqn.training.loop import Loop
from dqn.training.sources import Reading
from dqn.values import Atoms

HIDDEN = (64, 64)
BATCH_SIZE = 64
LR = 3e-3
UPDATES_PER_TARGET = 3
_LONGEST_BLOCK, _FEWEST_BLOCKS = 50, 200


class Reweighted(Evenly):
    """The Bayesian bootstrap: each member gives each block of consecutive rows a random weight.

    Blocks, since returns of several steps overlap. Not episodes, since a log may hold only one.
    A block's weights have a mean of 1, so the members' mean gains little noise from them. Their
    variance is then members / (members + 1) of what it would be.
    """

    def __init__(self, members: int, rows: int) -> None:
        super().__init__()
        self._block = max(1, min(_LONGEST_BLOCK, rows // _FEWEST_BLOCKS))
        table = torch.empty(members, rows // self._block + 1).exponential_()
        self.table = nn.Buffer(table / table.mean(0))

    def of(self, member: int, rows: Tensor) -> Tensor:
        """One member's weights of `rows` [N]."""
        return self.table[member, rows // self._block]

    def sample(self) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        rows, _ = super().sample()
        return rows, self.table.gather(1, rows // self._block)


class _NextAction(TargetRule):
    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        return estimates.target(batch.next_obs).atoms_of(batch.next_action)


def small_network(spaces: Spaces, encoder: Encoder) -> QNetwork:
    readout = functools.partial(Readout, num_actions=spaces.actions.count, dueling="mean")
    return QNetwork(
        encoder.shape,
        auto(encoder.shape, HIDDEN, layer_norm=True, pad_to_fit=True),
        functools.partial(ScalarHead, readout=readout, scale_values=True),
        scale_inputs=True,
        newest=encoder.newest,
    )


def fit(
    following: Following,
    sampler: Reweighted,
    encoder: Encoder,
    updates: int,
    device: torch.device,
    check: Callable[[], None],
) -> list[QNetwork]:
    """A network for each member of `sampler`, on the CPU. `check` may interrupt."""
    log, members = following.log, len(sampler.table)
    following.ring.members = members
    learner = DeepLearner(
        Population([small_network(log.spaces, encoder) for _ in range(members)]),
        encoder,
        EpsilonGreedy(0.0),
        _NextAction(),
        PeriodicCopy(UPDATES_PER_TARGET),
        Logged(sampler),
        lambda *_, **__: following.ring,
        Cadence(BATCH_SIZE, 1),
        1,
        Descent(lr=LR, lr_schedule=Linear(1, 0)),
        device,
        reader=following,
    )
    envs = NoEnv().stand_in("", log.spaces, [int(torch.randint(2**31, ()))])
    loop = Loop(
        envs,
        learner,
        updates,
        cuda_graphs=False,
        say=lambda line: None,
        cpu_graphs=True,
        reading=Reading(log, 1),
    )
    while not loop.finished:
        check()
        loop.tick()
    encoder.cpu()
    return [member.cpu().eval() for member in learner.network.members()]
