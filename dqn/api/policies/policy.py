"""A trained agent, for use outside training."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.acting import QFunction, Stepper
from dqn.api.policies.episodes import OneCaller, Remembered, ThreadCallers
from dqn.api.policies.graphs import GraphedStepper, Graphs
from dqn.api.policies.masks import (
    are_plain_flags,
    candidates_on_offer,
    is_all,
    no_mask,
    require_flags,
)
from dqn.api.policies.observations import ObservationReader
from dqn.common.errors import UserError
from dqn.data.holdout import Holdout
from dqn.data.masks import RowMask, mask_of_row, masks_of_rows
from dqn.data.rows import as_cells
from dqn.envs import Spaces
from dqn.networks import StateIndex
from dqn.networks.critic import Critic
from dqn.values import given_the_best_others


class Policy:
    """A trained agent that takes the action of the highest value. `dqn.load` returns one.

    It takes observations as the env gives them, and answers in the env's own action space. An
    agent that stacks frames takes either a whole stack, oldest frame first, or one frame at a
    time; in that case `act` remembers the frames, and `reset` starts an episode. An agent with a
    memory always remembers, so call `reset` before each of its episodes. Threads may share a
    policy: each has an episode of its own, which it starts with `reset`.

    An agent that has learnt from a table, with no env, takes a row's features in the table's order
    or by name, and answers as the table's `action` column does. With several such columns, the
    answer is a dict by their names.
    """

    def __init__(
        self,
        q_function: QFunction,
        spaces: Spaces,
        device: torch.device,
        masks_agree: bool = False,
        critic: Critic | None = None,
        holdout: Holdout | None = None,
        to_returns: Callable[[Tensor, Tensor | None], Tensor] | None = None,
        listed_actions: Sequence[str] = (),
    ) -> None:
        # `masks_agree` says that an observation's mask is the same as the one in `info`.
        self.q_function, self.spaces, self.device = q_function, spaces, device
        # Caution bends an offline agent's own values, so a critic gives its returns. `holdout`
        # tells which episodes it has learnt from.
        self.critic, self.holdout = critic, holdout
        # From values [B, A] that the target rule has bent, and the mask, to returns.
        self.to_returns = to_returns
        self.listed_actions = listed_actions  # by `data.actions`, which gives an env's order
        in_observation = spaces.mask_in_observation or (spaces.masked and masks_agree)
        self._mask_fields = replace(spaces, mask_in_observation=in_observation).mask_fields
        self.observations = ObservationReader(spaces, isinstance(q_function.encoder, StateIndex))
        self._has_memory = bool(q_function.state_size)
        self._callers: OneCaller | ThreadCallers = ThreadCallers()
        self._graphs = Graphs(q_function)
        self._stateless = self._blank()

    def reset(self) -> None:
        """Start an episode. Only an agent that stacks frames or has a memory needs this."""
        self._callers.start(self._blank())

    def episode(self) -> "Policy":
        """The same weights at the start of a new episode, which is not tied to any thread.

        It serves one caller whose steps may each run in another thread, as a server's do.
        """
        policy = copy.copy(self)
        policy._callers = OneCaller(self._blank())
        return policy

    def __copy__(self) -> "Policy":
        """A shallow copy shares the weights, but no episode."""
        policy = object.__new__(type(self))
        vars(policy).update(vars(self), _callers=ThreadCallers())
        return policy

    def act(self, obs: Any, action_mask: Any = None, *, reward: float | None = None) -> Any:
        """The best action for one observation.

        Args:
            obs: An observation, or a stack of them as `[frame_stack, ...]` for each array.
            action_mask: The legal actions, in any form that the env may give them: pass
                `info["action_mask"]` or `env.action_masks()`. The agent also keeps to
                `observation["action_mask"]` if it was trained on that, and to the `action_mask_`
                columns of a table's row. If it was trained with masks it must get one of these,
                or `"all"`, which allows every action.
            reward: The reward that came with `obs`. An agent with a memory uses it if it is given,
                and has also learnt to do without. Other agents ignore it.

        Returns:
            An action of the env's own space: an int, an array, or a dict or tuple of those. If it
            has learnt from a table that names its actions, the name.
        """
        arrays, stacked = self.observations.one(obs)
        legal = self._legal_one(action_mask, obs, arrays, stacked)
        kept = self._remembered(stacked)
        q = kept.single.values(arrays, kept.first, _rewards(reward, ()), stacked)
        kept.single.advance(best := _best(q, legal))
        kept.first = np.zeros(1, bool)
        action = self.spaces.actions.decode(best[0].tolist())
        return as_cells(action) if self.spaces.columns else action

    def act_batch(
        self, observations: Any, action_masks: Any = None, *, rewards: Any = None, first: Any = None
    ) -> Any:
        """The best action for each of B observations, from one pass through the network.

        It keeps no frames, so an agent that stacks them needs whole stacks, oldest first. An agent
        with a memory takes each row for one env, and keeps a state for it, apart from `act`'s.

        Args:
            observations: A list of B observations, or a batch as a vector env gives it: an array
                `[B, ...]`, or a dict or tuple of such. With stacks, `[B, frame_stack, ...]`.
                An agent that has learnt from a table also takes a DataFrame.
            action_masks: B masks, each as for `act`: an array `[B, flags]`, or a list. One
                `"all"` allows every action in every row.
            rewards: For an agent with a memory, the rewards that came with the observations, `[B]`.
            first: For such an agent, which observations start an episode, `[B]`. After `reset`,
                all do.

        Returns:
            The actions as a vector env takes them: `[B, ...]`, or a dict or tuple of such.
        """
        best = self.best_indices(observations, action_masks, rewards, first)
        return self.spaces.actions.decode_batch(best)

    def best_indices(
        self, observations: Any, action_masks: Any, rewards: Any = None, first: Any = None
    ) -> np.ndarray:
        """As `act_batch`, but the actions are places in what `q_values` gives."""
        nothing = np.zeros((0, *self.spaces.actions.index_shape), np.int64)
        if isinstance(observations, list) and not observations:
            return nothing
        arrays, stacked = self.observations.batch(observations), self.spaces.frame_stack > 1
        rows = len(arrays[0])
        legal = self._legal_rows(action_masks, observations, arrays, stacked)
        if not rows:
            return nothing
        kept = self._remembered(stacked=True)
        told, (stepper, starts) = _rewards(rewards, (rows,)), self._continued(kept, rows, first)
        if not stacked:
            arrays = [array[:, None] for array in arrays]
        q = stepper.values(arrays, starts, told, stacked=True)
        stepper.advance(best := _best(q, legal))
        kept.rows = stepper
        return best

    def q_values(
        self, obs: Any, action_mask: Any = None, *, reward: float | None = None
    ) -> np.ndarray:
        """The expected return of each action. It remembers nothing, so call it before `act`.

        Args:
            obs: As for `act`.
            action_mask: As for `act`. An agent with candidates may need it. So does one with
                Munchausen's target, whose values hold a bonus that depends on the legal actions.
            reward: As for `act`.

        Returns:
            One value for each action, legal or not, as `[actions]`. The combinations of a
            `MultiDiscrete` space are in order, with the last dimension counting fastest.
            Factored actions give `[dimensions, options]`: the return of each option, if the other
            dimensions take their best. Options that a dimension lacks have −∞. Candidates give
            one value for each row.
        """
        arrays, stacked = self.observations.one(obs)
        if self.spaces.candidates is not None:  # Which rows exist is a part of what it sees.
            self._legal_one(action_mask, obs, arrays, stacked)
        kept = self._remembered(stacked)
        q = kept.single.values(arrays, kept.first, _rewards(reward, ()), stacked)
        values = torch.from_numpy(q).to(self.device)
        if self.critic is not None:
            stacks = kept.single.stacks(arrays, kept.first, stacked)
            values = self.critic.returns(stacks, values)
        elif self.to_returns is not None:
            legal = self._legal_one(action_mask, obs, arrays, stacked)
            values = self.to_returns(values, torch.tensor(legal, device=self.device))
        if values.ndim == 3:
            existing = torch.tensor(self.spaces.actions.existing, device=self.device)
            values = given_the_best_others(values, existing)
        return values[0].cpu().numpy()

    def _legal_one(self, given: Any, obs: Any, arrays: Sequence[np.ndarray], stacked: bool) -> Any:
        if self.spaces.candidates is not None:
            return candidates_on_offer(self.spaces, [obs], arrays, [given])
        in_row = mask_of_row(self.spaces.actions, obs) if self.spaces.columns else None
        return self._legal(given, in_row, arrays, 0, stacked)

    def _stepper(self, count: int) -> Stepper:
        if self.device.type == "cpu":
            return GraphedStepper(self._graphs, self.spaces, count)
        return Stepper(self.q_function, self.spaces, count, self.device)

    def _blank(self) -> Remembered:
        return Remembered(self._stepper(1))

    def _remembered(self, stacked: bool) -> Remembered:
        """The caller's episode, if the answer depends on one."""
        if self._has_memory or (self.spaces.frame_stack > 1 and not stacked):
            return self._callers.current(self._blank)
        return self._stateless

    def _continued(self, kept: Remembered, rows: int, first: Any) -> tuple[Stepper, np.ndarray]:
        """The stepper of `act_batch`, and which of its rows start an episode."""
        starts = np.zeros(rows, bool) if first is None else np.array(first)
        if starts.shape != (rows,) or not np.isin(starts, (0, 1)).all():
            raise UserError(f"first must hold True or False for each of the {rows} observations.")
        stepper = kept.rows
        if stepper is not None and stepper.count == rows:
            return stepper, starts.astype(bool)
        if stepper is not None and self._has_memory and not starts.all():
            raise UserError(
                f"this agent remembers the episodes of {stepper.count} rows, and now there are "
                f"{rows}. Keep each env in its row, or call reset() to start anew."
            )
        return self._stepper(rows), np.ones(rows, bool)

    def _legal_rows(
        self, masks: Any, observations: Any, arrays: Sequence[np.ndarray], stacked: bool
    ) -> np.ndarray:
        """As `_legal`, for a batch: [B, A]."""
        spaces, rows = self.spaces, len(arrays[0])
        legal = spaces.actions.all_legal(rows)
        if masks is None and not (spaces.takes_masks or spaces.columns):
            return legal
        if masks is None or isinstance(masks, str):
            masks = [masks] * rows
        if len(masks) != rows:
            raise UserError(f"there are {rows} observations, but {len(masks)} action masks.")
        if spaces.candidates is not None:
            return candidates_on_offer(spaces, observations, arrays, masks)
        if are_plain_flags(spaces, masks):
            return np.asarray(masks)
        in_rows: Iterator[RowMask | None] = itertools.repeat(None)
        if spaces.columns:
            in_rows = masks_of_rows(spaces.actions, observations, rows)
        # A DataFrame of masks would be iterated by its columns' names.
        for row, mask in enumerate(masks if isinstance(masks, list | tuple) else np.asarray(masks)):
            try:
                legal[row] = self._legal(mask, next(in_rows), arrays, row, stacked)
            except UserError as error:
                raise UserError(f"row {row}: {error}") from None
        return legal

    def _legal(
        self,
        given: Any,
        in_row: RowMask | None,
        arrays: Sequence[np.ndarray],
        row: int,
        stacked: bool,
    ) -> Any:
        """The actions that every mask at hand allows, as flags in the shape of the values."""
        actions = self.spaces.actions
        if is_all(given):
            return actions.existing
        require_flags(given)
        masks = [] if given is None else [actions.legal(given)]
        if self._mask_fields and (given is None or self.spaces.mask_in_observation):
            parts = [
                arrays[at][row, -1] if stacked else arrays[at][row] for at in self._mask_fields
            ]
            masks.append(actions.legal(parts if len(parts) > 1 else parts[0]))
        if self.spaces.masked and not (masks or (in_row and in_row.whole)):
            raise UserError(no_mask(self.spaces))
        if in_row:
            masks.append(in_row.legal)
        if not masks:
            return actions.existing
        if not (legal := functools.reduce(np.logical_and, masks)).any(-1).all():
            raise UserError("the action mask allows nothing.")
        return legal


def _best(q: np.ndarray, legal: Any) -> np.ndarray:
    """The legal action [B] of the highest value in `q` [B, A]."""
    if math.isnan(q.max()):
        raise UserError("the agent's values for this observation are NaN, so it has no answer.")
    return np.where(legal, q, -np.inf).argmax(-1)


def _rewards(given: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`given` as [B], with NaN for what is not known."""
    count = math.prod(shape)
    if given is None:
        return np.full(count, np.nan)
    rewards = np.asarray(given)
    if rewards.dtype.kind not in "biuf" or rewards.size != count or np.isinf(rewards).any():
        wanted = f"rewards must be {shape[0]} numbers" if shape else "reward must be a number"
        raise UserError(f"{wanted}, not {given!r:.80}.")
    return rewards.reshape(-1)
