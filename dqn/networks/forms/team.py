"""One network for all the agents of a team, whose values are averaged (VDN; Sunehag et al., 2018).

Inputs and features have the N agents on their second axis. Each part gets them as B · N rows.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from dqn.envs import Spaces
from dqn.networks.encoder import Inputs
from dqn.networks.q_network import QNetwork
from dqn.networks.recurrent.memory import Context, Memory, Recalled


def _rows(tree: Any) -> Any:
    return tree_map(lambda x: x.flatten(0, 1), tree)


def _teams(tree: Any, agents: int) -> Any:
    return tree_map(lambda x: x.unflatten(0, (-1, agents)), tree)


def _vector(inputs: Inputs) -> Tensor:
    return inputs["vector"] if isinstance(inputs, dict) else inputs


class TeamEncoder(nn.Module):
    """From stacks [B, stack, N, ...] to inputs [B, N, ...]. Its `shape` is that of one agent's."""

    def __init__(self, encoder: Any, of_one: Spaces) -> None:
        super().__init__()
        self.encoder, self.shape, self.newest = encoder, encoder.shape, encoder.newest
        self._labels = [field.categorical for field in of_one.fields]

    def forward(self, stacks: tuple[Tensor, ...]) -> Inputs:
        kind, *others = (stack.transpose(1, 2).flatten(0, 1) for stack in stacks)
        rows = (kind[:, -1:].expand_as(kind), *others)  # What counts is who is there now.
        typed = (x.long() if label else x for x, label in zip(rows, self._labels, strict=True))
        return _teams(self.encoder(tuple(typed)), stacks[0].shape[2])


class TeamNetwork(QNetwork):
    """Its outputs are [B, N · D, A, K], so a team is an action of many dimensions.

    It takes teams of any size. With a memory, each agent has a state of its own, which is blank
    while that agent is not in the game.

    Args:
        agents: How many there are in training.
        kinds: How many kinds of them.
        parts: As for `QNetwork`, for one agent.
    """

    def __init__(self, agents: int, kinds: int, **parts: Any) -> None:
        super().__init__(**parts)
        self.agents, self.kinds, self.state_size = agents, kinds, agents * self.state_size

    def scaled(self, inputs: Inputs | Recalled) -> Inputs:
        if isinstance(inputs, Recalled):
            return inputs.inputs
        return _teams(super().scaled(_rows(inputs)), _vector(inputs).shape[1])

    def through_torso(self, inputs: Inputs) -> Tensor:
        return _teams(super().through_torso(_rows(inputs)), _vector(inputs).shape[1])

    def through_head(self, features: Tensor, scaled: Inputs) -> Tensor:
        outputs = super().through_head(_rows(features), _rows(scaled))
        return _teams(outputs, features.shape[1]).flatten(1, 2)

    def step(
        self, inputs: Inputs, state: Tensor, reward: Tensor, known: Tensor
    ) -> tuple[Recalled, Tensor]:
        scaled, there = self.scaled(inputs), self._there(inputs)
        agents = there.shape[1]
        own = _rows(state.unflatten(1, (agents, -1)))
        reward, known = (_rows(x.unsqueeze(1).expand_as(there)) for x in (reward, known))
        rows = _rows(self.through_torso(scaled))
        features, own = _teams(self.memory(rows, own, reward, known & (own != 0).any(1)), agents)
        return Recalled(scaled, features, features), torch.cat([own, there.unsqueeze(2)], 2)

    def unroll(self, inputs: Inputs, context: Context) -> tuple[Inputs, Tensor]:
        scaled, shape = self.scaled(inputs), context.first.shape

        def by_agent(x: Tensor) -> Tensor:
            """[B, T, N, ...] as [B · N, T, ...]."""
            return x.transpose(1, 2).flatten(0, 1)

        there = self._there(inputs).unflatten(0, shape)
        agents = there.shape[2]
        reward, known, first = (by_agent(x.unsqueeze(2).expand_as(there)) for x in context[1:4])
        state = _rows(context.state.unflatten(1, (agents, -1)))
        joins = torch.cat([(state == 0).all(1, keepdim=True), ~by_agent(there)[:, :-1]], 1)
        action = by_agent(context.action.unflatten(2, (agents, -1)))
        own = Context(state, reward, known & ~joins, first | joins, action, torch.ones_like(reward))
        rows = _rows(by_agent(self.through_torso(scaled).unflatten(0, shape)))
        features = self.memory.unroll(rows, own).unflatten(0, (shape[0], agents, shape[1]))
        return scaled, by_agent(features)

    def _there(self, inputs: Inputs) -> Tensor:
        """Which agents are in the game, [B, N]. The flags of the kinds start the vector."""
        return (_vector(inputs)[..., : self.kinds] > 0).any(2)


class TeamMemory(Memory):
    def with_action(self, cell_state: Tensor, action: Tensor) -> Tensor:
        """`cell_state` is [B, N, ...], and ends in a flag that says whether the agent is there."""
        own, there = _rows(cell_state[..., :-1]), cell_state[..., -1:]
        state = super().with_action(own, _rows(action.unflatten(1, (there.shape[1], -1))))
        return (_teams(state, there.shape[1]) * there).flatten(1)
