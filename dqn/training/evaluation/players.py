"""Who can be evaluated: a Q-function, a user's function of the observation, or random play."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from dqn.acting import QFunction, Stepper
from dqn.common.errors import UserError
from dqn.envs import Envs, Step
from dqn.envs.actions import Actions
from dqn.envs.backend import allows, copied
from dqn.envs.nesting import nested
from dqn.envs.stepping.serial import SerialBackend
from dqn.envs.teams.team import Team

Generators = dict[int, np.random.Generator]  # of the envs that are playing, one for each episode


class Player:
    """Gives a value to each action. This one has no preference, so it serves as random play."""

    device = torch.device("cpu")

    def start(self, envs: Envs) -> None:
        """All envs are about to be reset."""
        self._envs = envs

    def values(self, step: Step, playing: Generators) -> np.ndarray:
        """[envs, *options]. The best legal action is taken, unless a random one is."""
        return np.zeros((self._envs.count, *self._envs.spaces.actions.options))

    def advance(self, actions: np.ndarray) -> None:
        """`actions` [envs, ...] are taken on the step last given to `values`."""


class Greedy(Player):
    """An agent."""

    def __init__(self, q_function: QFunction, device: torch.device | str = "cpu") -> None:
        self._q_function, self.device = q_function, torch.device(device)

    def start(self, envs: Envs) -> None:
        self._stepper = Stepper(self._q_function, envs.spaces, envs.count, self.device)

    def values(self, step: Step, playing: Generators) -> np.ndarray:
        return self._stepper.values(step.obs, step.first, step.reward, passed=step.passed)

    def advance(self, actions: np.ndarray) -> None:
        self._stepper.advance(actions)


class Offering:
    """Calls `function(observation)`, with `action_mask`, `rng` and `more` if it has those names."""

    def __init__(self, function: Callable[..., Any], *more: str) -> None:
        offered = "action_mask", *more, "rng"
        try:
            signature = inspect.signature(function)
            self._names = [name for name in offered if name in signature.parameters]
            signature.bind(None, **dict.fromkeys(self._names))
        except ValueError:  # Compiled functions may have no signature to read.
            self._names = []
        except TypeError:
            raise UserError(
                "it must be a function of the observation. Its other arguments can be "
                f"`{'`, `'.join(offered[:-1])}` and `rng`."
            ) from None
        self._function = function

    def __call__(self, observation: Any, mask: Any, rng: np.random.Generator, **more: Any) -> Any:
        offered = {"action_mask": mask, "rng": rng, **more}
        return self._function(observation, **{name: offered[name] for name in self._names})


class Rule(Player):
    """A user's function from an observation to an action. Messages call it `name`."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            self._function, self._name = Offering(function, "first"), name
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
        self._playing: Generators = {}

    def values(self, step: Step, playing: Generators) -> np.ndarray:
        q, actions = super().values(step, playing), self._envs.spaces.actions
        for env, rng in playing.items():
            legal = actions.existing if step.mask is None else step.mask[env]
            # Each episode has a generator of its own.
            first, self._playing[env] = self._playing.get(env) is not rng, rng
            choose = functools.partial(self._function, rng=rng, first=first)
            if team := self._envs.spaces.team:
                index = self._of_team(choose, team, step, env)
            else:
                action = choose(self._observation(step, env), actions.mask_to_show(legal))
                index = self._index(actions, action, legal)
            np.put_along_axis(q[env], index[..., None], 1, -1)
        return q

    def _index(self, actions: Actions, action: Any, legal: np.ndarray) -> np.ndarray:
        if (choices := actions.encode(action)) is None:
            raise UserError(f"{self._name} chose {action!r}, which is no action of this env.")
        index = actions.index(choices.round().astype(np.int64))
        if not allows(legal[None], index[None]):
            raise UserError(
                f"{self._name} chose {action!r}, which the action mask forbids. To get the "
                "mask, give it an argument named action_mask."
            )
        return index

    def _of_team(self, choose: Callable[..., Any], team: Team, step: Step, env: int) -> np.ndarray:
        """The function gets, and gives, a dict by agent."""
        assert step.mask is not None
        legal = step.mask[env].reshape(len(team.agents), *team.actions.options)
        indices, observations, masks, places = np.zeros(legal.shape[:2], np.int64), {}, {}, {}
        for row, (agent, at) in enumerate(team.agents):
            if step.obs[0][env, row, at]:
                kind, frames = team.kinds[at], step.obs[team.field_slices[at]]
                pairs = zip(kind.fields, frames, strict=True)
                observations[agent] = nested(
                    [(f.path, f.raw(x[env, row].astype(f.dtype))) for f, x in pairs]
                )
                place, options = (row, team.dimension_slices[at]), kind.actions.options
                flags = legal[place][:, : options[-1]].reshape(options)
                masks[agent], places[agent] = kind.actions.mask_to_show(flags), (kind, place, flags)
        chosen = choose(observations, masks)
        for agent, (kind, place, flags) in places.items():
            if not isinstance(chosen, Mapping) or agent not in chosen:
                raise UserError(f"{self._name} must give a dict with an action for {agent!r}.")
            indices[place] = self._index(kind.actions, chosen[agent], flags)
        return indices.ravel()

    def _observation(self, step: Step, env: int) -> Any:
        backend = self._envs.backend
        if isinstance(backend, SerialBackend):
            return copied(backend.observations[env])
        fields = self._envs.spaces.fields
        return nested([(f.path, f.raw(x[env])) for f, x in zip(fields, step.obs, strict=True)])
