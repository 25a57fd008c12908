"""Who can be evaluated: a Q-function, a user's function of the observation, or random play."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from dqn.acting import QFunction, Stepper
from dqn.common.errors import UserError
from dqn.envs import Envs, Step
from dqn.envs.backend import copied
from dqn.envs.spaces import Actions, Field
from dqn.envs.stepping.serial import SerialBackend

Generators = dict[int, np.random.Generator]  # of the envs that are playing, one for each episode


class Player:
    """Gives a value to each action. This one has no preference, so it serves as random play."""

    device = torch.device("cpu")

    def start(self, envs: Envs) -> None:
        """All envs are about to be reset."""
        self._envs = envs

    def values(self, step: Step, playing: Generators) -> np.ndarray:
        """[envs, actions]. The best legal action is taken, unless a random one is."""
        return np.zeros((self._envs.count, self._envs.spaces.actions.count))

    def advance(self, actions: np.ndarray) -> None:
        """`actions` [envs] are taken on the step last given to `values`."""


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
            legal = np.ones(actions.count, bool) if step.mask is None else step.mask[env]
            # Each episode has a generator of its own.
            first, self._playing[env] = self._playing.get(env) is not rng, rng
            action = self._function(self._observation(step, env), legal.copy(), rng, first=first)
            if (index := _index(actions, action)) is None:
                raise UserError(f"{self._name} chose {action!r}, which is no action of this env.")
            if not legal[index]:
                raise UserError(
                    f"{self._name} chose {action!r}, which the action mask forbids. To get the "
                    "mask, give it an argument named action_mask."
                )
            q[env, index] = 1
        return q

    def _observation(self, step: Step, env: int) -> Any:
        backend = self._envs.backend
        if isinstance(backend, SerialBackend):
            return copied(backend.observations[env])
        fields = self._envs.spaces.fields
        return _nested([(f.path, _raw(f, x[env])) for f, x in zip(fields, step.obs, strict=True)])


def _index(actions: Actions, action: Any) -> int | None:
    """The number of an action of the env's own space."""
    given = np.asarray(action)
    if given.dtype.kind not in "biuf" or given.size != len(actions.sizes):
        return None
    choices = given.ravel() - np.array(actions.starts)
    if not ((choices >= 0) & (choices < actions.sizes) & (choices == choices.round())).all():
        return None
    return int(np.ravel_multi_index(tuple(choices.astype(int)), actions.sizes))


def _raw(field: Field, stored: np.ndarray) -> Any:
    return stored.astype(np.int64) if field.whole and field.dtype == "float32" else stored.copy()


def _nested(leaves: Sequence[tuple[tuple[str | int, ...], Any]]) -> Any:
    """The dicts and tuples that hold each value at its path."""
    if not leaves[0][0]:
        return leaves[0][1]
    keys = dict.fromkeys(path[0] for path, _ in leaves)
    parts = {key: _nested([(p[1:], value) for p, value in leaves if p[0] == key]) for key in keys}
    return tuple(parts.values()) if list(keys) == list(range(len(keys))) else parts
