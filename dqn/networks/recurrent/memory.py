"""What a recurrent network has between its torso and its head."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.envs.actions import Actions
from dqn.networks.encoder import Inputs
from dqn.networks.input_scale import InputScale
from dqn.networks.recurrent.cell import Cell
from dqn.networks.recurrent.last_action import LastAction
from dqn.networks.torsos.plain import dense_layers

_LEAST_SUMMARY = 32


class Context(NamedTuple):
    """What a memory needs beside the observations of T steps of B envs.

    Attributes:
        state: That before the first step, [B, S].
        reward: What came with each observation, [B, T].
        known: Whether the agent is told that reward, [B, T].
        first: Whether the observation starts an episode, [B, T].
        action: What was done on seeing it, [B, T].
        discount: That which came with it, [B, T]. It is −1 where the turn passed in a game.
    """

    state: Tensor
    reward: Tensor
    known: Tensor
    first: Tensor
    action: Tensor
    discount: Tensor


class Recalled(NamedTuple):
    """B observations that have been through the torso and the memory. A network takes it as inputs.

    Attributes:
        inputs: The observations as the torso got them.
        online: The features [B, F] of the network in training.
        target: Those of the target network, which has a state of its own.
    """

    inputs: Inputs
    online: Tensor
    target: Tensor


class Memory(nn.Module):
    """A cell, which gets a summary of the features, the last action and the last reward.

    A layer joins its outputs with the features, so what is in plain sight need not pass through it.

    A state [B, S] is the cell's own, and then the last action: as a rule, a flag for each action,
    of which the one taken is 1. It is all 0 at an episode's start.

    Args:
        cell: Makes the cell from its number of inputs.
        features: How many numbers the torso gives.
        actions: The env's.
        clip_rewards: Clips rewards to ±1, as training does, wherever the agent acts.
    """

    def __init__(
        self, cell: Callable[[int], Cell], features: int, actions: Actions, clip_rewards: bool
    ) -> None:
        super().__init__()
        # Fewer numbers, and centred: many positive ones move the gates too far at each update.
        width = max(_LEAST_SUMMARY, features // 4)
        self.summary = nn.Sequential(nn.Linear(features, width), nn.LayerNorm(width))
        self.last_action = LastAction(actions)
        inputs = width + 2 * self.last_action.size + 2
        self.cell, self.clip_rewards = cell(inputs), clip_rewards
        outputs = _count_outputs(self.cell, inputs)
        self.sizes = [self.cell.state_size, self.last_action.size]
        self.reward_scale = InputScale((1,))
        self.num_features = max(features, outputs)
        self.join = nn.Sequential(*dense_layers(features + outputs, [self.num_features], True))

    def forward(
        self, features: Tensor, state: Tensor, reward: Tensor, known: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One step: the head's features [B, F], and the cell's next state for `with_action`."""
        own, action = state.split(self.sizes, 1)
        outputs, own = self.cell(self._inputs(features, action, reward, known), own)
        return self.join(torch.cat([features, outputs], 1)), own

    @property
    def state_size(self) -> int:
        return sum(self.sizes)

    def turned(self, state: Tensor, discount: Tensor) -> Tensor:
        """The state [B, S] for the observation that came with `discount` [B]."""
        return state

    def with_action(self, cell_state: Tensor, action: Tensor) -> Tensor:
        """The next step's state [B, S], once `action` [B] has been taken."""
        return torch.cat([cell_state, self.last_action(action)], 1)

    def unroll(self, features: Tensor, context: Context) -> Tensor:
        """The head's features [B · T, F] for the torso's, as T calls of `forward` give them."""
        shape = context.first.shape
        # A cell takes the steps in order, so time goes first in here.
        features = features.unflatten(0, shape).transpose(0, 1).flatten(0, 1)
        context = Context(context.state, *(x.transpose(0, 1).flatten(0, 1) for x in context[1:]))
        own, action = context.state.split(self.sizes, 1)
        envs, keep = len(own), (~context.first).float().unsqueeze(1)
        actions = torch.cat([action, self.last_action(context.action[:-envs])]) * keep
        inputs = self._inputs(features, actions, context.reward, context.known)
        outputs = self.cell.unroll(inputs.unflatten(0, (-1, envs)), own, keep.view(-1, envs, 1))
        joined = self.join(torch.cat([features, outputs.flatten(0, 1)], 1))
        return joined.unflatten(0, shape[::-1]).transpose(0, 1).flatten(0, 1)

    def _inputs(self, features: Tensor, action: Tensor, reward: Tensor, known: Tensor) -> Tensor:
        reward = reward.clamp(-1, 1) if self.clip_rewards else reward
        flag, first = known.float().unsqueeze(1), (action == 0).all(1, keepdim=True).float()
        # The reward stands in its action's place, so that the cell need not learn to pair them.
        earned = action * (self.reward_scale(reward.unsqueeze(1)) * flag)
        return torch.cat([self.summary(features), action, earned, flag, first], 1)


def _count_outputs(cell: Cell, inputs: int) -> int:
    name, size, rows = type(cell).__name__, cell.state_size, 2
    if not isinstance(size, int) or size < 1:
        raise UserError(f"the state_size of {name} must be a whole number above 0, not {size!r}.")
    try:
        with torch.no_grad():
            result = cell.eval()(torch.zeros(rows, inputs), torch.zeros(rows, size))
    except (RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"the cell {name} needs a forward(inputs, state) that takes [batch, {inputs}] and "
            f"[batch, {size}]: {error!r}"
        ) from error
    cell.train()
    parts = result if isinstance(result, tuple) else (result,)
    shapes = [list(x.shape) if isinstance(x, Tensor) else type(x).__name__ for x in parts]
    if len(shapes) != 2 or shapes[0][:-1] != [rows] or shapes[1] != [rows, size]:
        raise UserError(
            f"a cell must return its outputs [batch, any] and its next state [batch, {size}], but "
            f"for a batch of {rows}, {name} returned {' and '.join(map(str, shapes))}."
        )
    return parts[0].shape[1]
