"""Bootstrapped DQN with random priors (Osband et al., 2016 and 2018)."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from dqn.acting import Need
from dqn.common.checks import Width, checked
from dqn.exploration.epsilon_greedy import EpsilonGreedy
from dqn.networks import Head, Population
from dqn.networks.encoder import InputShape
from dqn.networks.heads.ensemble import EnsembleHead, Prior, mixed
from dqn.networks.heads.readout import FEW_ACTIONS
from dqn.schedules import Scheduled
from dqn.values import ActionValues, Atoms

# Each backup adds the largest uncancelled prior. With many actions it has to be less than one
# step's reward, or it hides the returns, and that is thousands of times below the usual size.
_SHRINKING_POWER = 4


class Ensemble(EpsilonGreedy):
    """Each env follows one of several value functions, the members, for a whole episode.

    Each member is a trained function plus a frozen random one, its prior, and learns from targets
    of its own. So members agree where there is data, and elsewhere some of them expect a prize.

    Args:
        envs: The number of envs, over all seeds.
        members: The number of value functions.
        prior: The spread of the priors, as a multiple of an early episode's return, or a schedule.
        hidden: The width of each member's own layer, which follows the torso that all share.
        epsilon: The chance of a random action.
        shrink_prior: Whether each doubling of the actions beyond 32 divides `prior` by 16.
    """

    needs: Mapping[Need, str] = {
        Need.NETWORK: "its priors are networks, and a table has none",
        Need.REPLAY: "without a replay, the network forgets where it has been",
        Need.OWN_PLAY: "it favours what the data lacks, which an offline run must avoid",
        Need.OWN_ENVS: "each env follows one member for an episode, and a service has no envs",
    }

    @checked
    def __init__(
        self,
        envs: int,
        members: Annotated[int, Field(ge=1, le=256)] = 10,
        prior: Any = 10.0,
        hidden: Width = 32,
        epsilon: Any = 0.0,
        shrink_prior: bool = True,
    ) -> None:
        super().__init__(epsilon)
        self.members, self.hidden, self.shrink_prior = members, hidden, shrink_prior
        self.prior = Scheduled("exploration.prior", prior)
        self.followed = nn.Buffer(torch.zeros(envs, dtype=torch.int64))

    def make_head(
        self,
        features: int,
        head: Callable[[int], Head],
        torso: Callable[[], nn.Module],
        input_shape: InputShape,
        num_actions: int,
    ) -> Head:
        prior = Prior(torso(), input_shape, self.members * num_actions)
        return EnsembleHead(features, head, prior, self.members, self.hidden)

    def wrap_rule(self, rule: Any, network: Population) -> Any:
        head = network.network.head
        share = min(1.0, FEW_ACTIONS / head.head.readout.rivals) if self.shrink_prior else 1.0
        return ForEachMember(rule, head, self.prior, share**_SHRINKING_POWER)

    def begin(self, first: Tensor) -> None:
        drawn = torch.randint_like(self.followed, self.members)
        self.followed.copy_(torch.where(first, drawn, self.followed))

    def read(self, values: ActionValues) -> Tensor:
        if not isinstance(head := values.head, EnsembleHead):
            return values.q  # A target rule asks about rows that each belong to one member.
        each = head.each(values.outputs)
        # In the head's units, since in the user's all values are 0 until the first update.
        q = each.head.expected(each.outputs).unflatten(0, (-1, self.members))
        # All dimensions of an action follow the member of the first.
        followed = self.followed.view(len(q), -1)[:, 0].view(-1, *[1] * (q.ndim - 1))
        return q.take_along_dim(followed, 1).squeeze(1)


class ForEachMember:
    """Shows a target rule one row for each member, so that each backs up only its own values."""

    def __init__(self, rule: Any, head: EnsembleHead, prior: Scheduled, factor: float) -> None:
        self.wrapped, self._head, self._prior, self._factor = rule, head, prior, factor

    @property
    def prior_spread(self) -> Tensor:
        """The present spread of each seed's priors in the user's units, [seeds, 1]."""
        return self._head.prior_scale.unit.view(-1, 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)

    def __call__(self, batch: Any, estimates: Any) -> Atoms:
        return self.each(self.wrapped, batch, estimates)

    def each(self, target_of: Callable[[Any, Any], Atoms], batch: Any, estimates: Any) -> Atoms:
        """The mixture of each member's `target_of(batch, estimates)`."""
        members, size = self._head.members, self._prior.tensor * self._factor
        self._head.prior_scale.follow(batch.reward, batch.discount, size)
        online, target = (_each(values_of, len(batch.reward)) for values_of in estimates[:2])
        same = estimates.target == estimates.online
        own = estimates._replace(online=online, target=online if same else target)
        atoms = target_of(_repeated(batch, members), own)
        weights = None if atoms.weights is None else atoms.weights.unflatten(0, (-1, members))
        return mixed(Atoms(atoms.values.unflatten(0, (-1, members)), weights))


def _repeated(batch: Any, members: int) -> Any:
    """Each row for each member, but not its observations: one pass answers for all members."""

    def repeat(rows: Tensor) -> Tensor:
        return rows.unsqueeze(1).expand(-1, members, *rows.shape[1:]).flatten(0, 1)

    bare = batch._replace(obs=None, next_obs=None)
    if (window := batch.window) is not None:
        bare = bare._replace(window=window._replace(obs=None))
    repeated = tree_map_only(Tensor, repeat, bare)
    window = window and repeated.window._replace(obs=window.obs)
    return repeated._replace(obs=batch.obs, next_obs=batch.next_obs, window=window)


def _each(values_of: Callable[[Any], Any], rows: int) -> Callable[[Any], ActionValues]:
    def each(observations: Any) -> ActionValues:
        values = values_of(observations)
        own = values.head.each(values.outputs)
        # A row may have a window of observations, which must stay together for each member.
        by_member = own.outputs.unflatten(0, (rows, -1, values.head.members)).transpose(1, 2)
        return ActionValues(own.head, by_member.flatten(0, 2))

    return each
