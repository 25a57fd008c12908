"""What a worker process needs to make envs as this process would."""

import contextlib
import dataclasses
import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import load_env_creator

from dqn.common.import_path import adopt, own_modules
from dqn.envs.stepping.generators import fixed_draws, loaded_generators
from dqn.envs.stepping.serial import MakeEnv

Recipe = tuple[dict[str, Path], str, bytes, dict[str, Any]]


def pack(makers: Sequence[MakeEnv]) -> Recipe:
    """The user's modules, the one that the id names, the makers, and the ids that they may use."""
    module = getattr(getattr(makers[0], "func", None), "module", "")
    registered = {}
    for name, registration in gymnasium.registry.items():
        creator: Any = registration.entry_point
        if creator is None:
            continue
        with contextlib.suppress(Exception):  # most ids have nothing to do with this env
            if isinstance(creator, str) and creator.startswith("__main__:"):
                creator = load_env_creator(creator)
            if callable(creator) or registration.kwargs:
                creator = _Deferred(cloudpickle.dumps((creator, registration.kwargs)))
            plain = dataclasses.replace(
                registration, entry_point=creator, kwargs={}, vector_entry_point=None
            )
            registered[name] = cloudpickle.dumps(plain)
    return own_modules(), module, cloudpickle.dumps(list(makers)), registered


def unpack(recipe: Recipe) -> list[MakeEnv]:
    own, module, makers, registered = recipe
    adopt(own)
    with fixed_draws(loaded_generators()):  # as when the parent imported it
        if module:
            importlib.import_module(module)
        unpacked: list[MakeEnv] = cloudpickle.loads(makers)
    for name in registered.keys() - gymnasium.registry.keys():
        with contextlib.suppress(Exception):
            gymnasium.registry[name] = cloudpickle.loads(registered[name])
    return unpacked


@dataclasses.dataclass(frozen=True)
class _Deferred:
    """An entry point with its arguments. Their modules are imported only if it is used."""

    pickled: bytes

    def __call__(self, **kwargs: Any) -> Any:
        creator, defaults = cloudpickle.loads(self.pickled)
        creator = load_env_creator(creator) if isinstance(creator, str) else creator
        return creator(**defaults | kwargs)
