"""A policy as a module of tensors alone, which can be traced."""

import functools
import re

import numpy as np
import torch
from torch import Tensor, nn

from dqn.acting import State
from dqn.api.policies.policy import Policy
from dqn.api.policies.team import TeamPolicy
from dqn.envs import Spaces
from dqn.envs.fields import Field, SetField
from dqn.envs.tensors.actions import Decoder, Unjoiner
from dqn.values import given_the_best_others, greedy

_WIDEST_DRAW = 1e6
# The action for a row that has no answer. −1 may be a real action, and indexes a Python list.
# This is neither, and stays what it is as a 32-bit integer.
NO_ACTION = -(2**31)


class ExportedAgent(nn.Module):
    """Takes each field of a batch of observations, then the masks if they come apart.

    An agent with a memory also takes its state and the last reward, and gives its next state.
    A set is [B, rows, numbers], filled up with rows of NaN.
    A model cannot raise, so a row that `Policy` would refuse gets `NO_ACTION`, and NaN elsewhere.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.q_function, self.spaces, self.critic = policy.q_function, policy.spaces, policy.critic
        self.to_returns = policy.to_returns
        self.state_size = policy.q_function.state_size
        actions = policy.spaces.actions
        self.decoder, self.unjoiner = Decoder(actions), Unjoiner(actions)
        self.existing = nn.Buffer(torch.tensor(actions.existing))
        self.checks = nn.ModuleList(_Check(field) for field in policy.observations.fields)
        if fills := policy.spaces.fills:
            flags = [at in fills for at in range(policy.spaces.fields[0].shape[0])]
            self.may_be_nan = nn.Buffer(torch.tensor(flags))
        self.output_names = ["q_values", *self.decoder.names]
        self.output_names += ["next_state"] if self.state_size else []

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        spaces, count = self.spaces, len(self.spaces.fields)
        stacks = inputs[:count]
        if spaces.frame_stack == 1:
            stacks = tuple(frame.unsqueeze(1) for frame in stacks)
        mask = self._legal(stacks, inputs[count:]) if spaces.masked else None
        pairs = zip(spaces.fields, stacks, strict=True)
        stacks = tuple(
            _with_flags(field, x, mask, at == spaces.candidates)
            if isinstance(field, SetField)
            else x
            for at, (field, x) in enumerate(pairs)
        )
        if spaces.candidates is not None:
            exists = stacks[spaces.candidates][:, 0, :, -1] != 0
            mask = exists if mask is None else mask & exists
        elif spaces.actions.index_shape:
            mask = self.existing if mask is None else mask & self.existing
        checked = list(stacks)
        if spaces.fills:
            checked[0] = torch.where(self.may_be_nan & stacks[0].isnan(), 0, stacks[0])
        valid = [check(stack) for check, stack in zip(self.checks, checked, strict=True)]
        if mask is not None and spaces.takes_masks:
            valid.append(_whole(mask.any(-1)))
        memory, reward = inputs[-2:] if self.state_size else (None, torch.empty(0))
        if memory is not None:
            valid += [memory.isfinite().all(1), ~reward.isinf()]
        # The caller starts an episode by passing a blank state.
        values, seen = self.q_function.see(
            State((), memory), stacks, reward, torch.zeros_like(valid[0])
        )
        q = values.q
        best, answered = greedy(q, mask), functools.reduce(torch.logical_and, valid)
        answered = answered & _whole(~q.isnan())
        if self.critic is not None:
            q = self.critic.returns(stacks, q)
        elif self.to_returns is not None:
            q = self.to_returns(q, mask)
        outputs = [given_the_best_others(q, self.existing) if q.ndim == 3 else q]
        outputs += self.decoder(best)
        if (next_state := self.q_function.taking(seen, best).memory) is not None:
            outputs.append(next_state)
        return tuple(_answered(answered, output) for output in outputs)

    def sample_inputs(self, rows: int) -> dict[str, Tensor]:
        """Random inputs, by name and in order. Every action is legal."""
        spaces, inputs = self.spaces, sample_observations(self.spaces, rows)
        if spaces.masked and not spaces.mask_fields:
            flags = self.unjoiner.flags if self._is_joined else spaces.actions.count
            flags = flags if spaces.candidates is None else rows + 1
            inputs["action_mask"] = torch.ones(rows, flags, dtype=torch.bool)
        if self.state_size:
            rng = torch.Generator().manual_seed(rows)
            inputs["state"] = torch.rand(rows, self.state_size, generator=rng)
            inputs["reward"] = torch.rand(rows, generator=rng)
            inputs["reward"][0] = torch.nan
        return inputs

    def axes(self) -> list[tuple[str, ...]]:
        """For each input, the names of its first axes, which may have any length."""
        sets = {f.name: _word(f.name) for f in self.spaces.fields if isinstance(f, SetField)}
        if self.spaces.candidates is not None:
            sets["action_mask"] = sets[self.spaces.fields[self.spaces.candidates].name]
        names = self.sample_inputs(1)
        return [("batch", f"{sets[name]}_rows") if name in sets else ("batch",) for name in names]

    @property
    def _is_joined(self) -> bool:
        actions, parts = self.spaces.actions, len(self.spaces.mask_fields)
        return parts > 1 or actions.mask_layout == "joined" or bool(actions.index_shape)

    def _legal(self, stacks: tuple[Tensor, ...], others: tuple[Tensor, ...]) -> Tensor:
        """One flag for each action."""
        if parts := [stacks[at][:, -1].flatten(1) for at in self.spaces.mask_fields]:
            mask = torch.cat([part.float() for part in parts], 1) != 0
        else:
            mask = others[0]
        return self.unjoiner(mask) if self._is_joined else mask


class ExportedTeam(nn.Module):
    """A batch of agents of each kind. Inputs and outputs start with the name of their kind."""

    def __init__(self, kinds: dict[str, Policy]) -> None:
        super().__init__()
        self._agents = {name: ExportedAgent(policy) for name, policy in kinds.items()}
        self.agents = nn.ModuleList(self._agents.values())
        self._counts = [len(agent.axes()) for agent in self._agents.values()]
        self.output_names = [
            f"{kind}.{name}" for kind, agent in self._agents.items() for name in agent.output_names
        ]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given, outputs = iter(inputs), list[Tensor]()
        for agent, count in zip(self.agents, self._counts, strict=True):
            outputs += agent(*(next(given) for _ in range(count)))
        return tuple(outputs)

    def sample_inputs(self, rows: int) -> dict[str, Tensor]:
        return {
            f"{kind}.{name}": values
            for kind, agent in self._agents.items()
            for name, values in agent.sample_inputs(rows).items()
        }

    def axes(self) -> list[tuple[str, ...]]:
        return [
            tuple(f"{axis}_{_word(kind)}" for axis in axes)
            for kind, agent in self._agents.items()
            for axes in agent.axes()
        ]


Exported = ExportedAgent | ExportedTeam


def exported(policy: Policy) -> Exported:
    if not isinstance(policy, TeamPolicy):
        return ExportedAgent(policy)
    first, *others = policy.kinds.values()
    return ExportedTeam(policy.kinds) if others else ExportedAgent(first)


class _Check(nn.Module):
    """Which rows [B] of a field's stacks [B, stack, ...] pass `Field.check`."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.categorical = field.categorical
        if self.categorical:
            self.low, self.high = (
                nn.Buffer(torch.tensor(end.ravel()).long()) for end in (field.low, field.high)
            )

    def forward(self, stacks: Tensor) -> Tensor:
        if not self.categorical:
            # Integers are all finite, and one of them is enough to give the batch's size.
            values = stacks if stacks.is_floating_point() else stacks.flatten(1)[:, :1].float()
            return values.flatten(1).isfinite().all(1)
        labels = stacks.unsqueeze(-1).flatten(2)
        labels = labels if labels.is_floating_point() else labels.long()
        known = (labels >= self.low) & (labels <= self.high)
        # The zeros that pad a stack need not be a label of the space.
        return known[:, -1].all(1) & (known | (labels == 0)).flatten(1).all(1)


def _with_flags(field: SetField, rows: Tensor, mask: Tensor | None, are_actions: bool) -> Tensor:
    """A set [B, 1, rows, numbers] as it is stored."""
    exists = ~rows.isnan().all(-1, keepdim=True)
    if field.padded and mask is not None:
        exists = exists & mask[:, None, :, None]
    stored = torch.cat([torch.where(exists, rows, 0), exists.float()], -1)
    # A set may be empty, and there is no maximum over no rows.
    return stored if are_actions else nn.functional.pad(stored, (0, 0, 0, 1))


def _whole(flags: Tensor) -> Tensor:
    return flags if flags.ndim == 1 else flags.flatten(1).all(1)


def _answered(kept: Tensor, rows: Tensor) -> Tensor:
    other = torch.nan if rows.is_floating_point() else NO_ACTION
    return torch.where(kept.view(-1, *[1] * (rows.ndim - 1)), rows, other)


def _word(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def sample_observations(spaces: Spaces, rows: int) -> dict[str, Tensor]:
    """Random ones within the env's bounds, by name and in order. Sets have `rows` + 1 rows."""
    rng = np.random.default_rng(rows)

    def drawn(field: Field, *leading: int) -> np.ndarray:
        if isinstance(field, SetField):
            parts = [drawn(part, rows, rows + 1).reshape(rows, rows + 1, -1) for part in field.row]
            return np.concatenate(parts, 2, dtype=np.float32)
        low = np.where(field.low < -_WIDEST_DRAW, np.minimum(field.high, 1) - 2, field.low)
        high = np.where(field.high > _WIDEST_DRAW, low + 2, field.high)
        values = rng.uniform(low, high, (*leading, *field.shape))
        whole = field.whole or field.dtype != "float32"
        return (values.round() if whole else values).astype(field.dtype)

    leading = (rows,) if spaces.frame_stack == 1 else (rows, spaces.frame_stack)
    inputs = {field.name: torch.from_numpy(drawn(field, *leading)) for field in spaces.fields}
    for at in spaces.mask_fields:
        inputs[spaces.fields[at].name].fill_(1)
    return inputs
