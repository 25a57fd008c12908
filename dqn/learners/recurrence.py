"""How a learner uses a network with a memory: step by step in acting, and unrolled in learning."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from dqn.networks import Population
from dqn.networks.encoder import Inputs
from dqn.networks.recurrent.memory import Recalled
from dqn.replay import Batch, Timestep
from dqn.replay.sequences import SequenceReader


class Recurrence(nn.Module):
    """Carries each env's state from tick to tick.

    The agent is told its rewards in every second episode only. So it learns to use them, and also
    to act where nobody has any to give it, as is usual once it is deployed.

    Args:
        state_size: S.
        envs: For each seed.
        members: The number of seeds.
    """

    def __init__(self, state_size: int, envs: int, members: int) -> None:
        super().__init__()
        self.state = nn.Buffer(torch.zeros(members * envs, state_size))
        self.told = nn.Buffer((torch.arange(envs) % 2 == 1).repeat(members))
        self.known = nn.Buffer(torch.zeros_like(self.told), persistent=False)

    def reader(self, length: int, burn_in: int) -> SequenceReader:
        """A reader that stores this state."""
        return SequenceReader(length, burn_in, self.state.shape[1], self._before_this_tick)

    def _before_this_tick(self) -> tuple[Tensor, Tensor]:
        return self.state, self.known

    def recall(
        self, network: Population, inputs: Inputs, step: Timestep
    ) -> tuple[Recalled, Callable[[Tensor], Any]]:
        """This tick's inputs for `network`, and what to call with the actions once it is stored."""
        self.state.masked_fill_(step.first.unsqueeze(1), 0)
        self.told.logical_xor_(step.first)
        torch.logical_and(self.told, ~step.first, out=self.known)
        recalled, cell_state = network.call("step", inputs, self.state, step.reward, self.known)
        memory = network.network.memory
        return recalled, lambda actions: self.state.copy_(memory.with_action(cell_state, actions))


def unrolled(
    batch: Batch,
    encode: Callable[[tuple[Tensor, ...]], Inputs],
    augment: Callable[[Inputs], Inputs] | None,
    online: Population,
    target: Population | None = None,
) -> Batch:
    """`batch` from a `SequenceReader`, with `Recalled` as its `obs` and `next_obs`.

    One pass of each network serves both. Gradients reach `online` through `obs` alone.
    """
    stacks, context, now, after = batch.obs
    with torch.no_grad():
        inputs = encode(stacks) if augment is None else augment(encode(stacks))
    scaled, features = online.call("unroll", inputs, context)
    with torch.no_grad():
        lagging = features.detach() if target is None else target.call("unroll", inputs, context)[1]
        next_obs = _rows(Recalled(scaled, features, lagging), after)
    return batch._replace(obs=_rows(Recalled(scaled, features, lagging), now), next_obs=next_obs)


def _rows(recalled: Recalled, places: Tensor) -> Recalled:
    return tree_map(lambda part: part.index_select(0, places), recalled)
