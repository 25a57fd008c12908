"""Turns an env id or a factory into a function that makes the env, here or in a worker."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator

from dqn.common.errors import UserError, suggestion
from dqn.common.import_path import locate
from dqn.envs.kinds import GYM, TENSOR, TWO_PLAYER, WrongKind, kind_of
from dqn.envs.objects import Borrowed, EnvCopies
from dqn.envs.stepping.generators import fixed_draws

Factory = Callable[..., Any]


def find(name: str) -> Registration | Factory:
    """What `Id`, `module:Id` or `module:factory` stands for."""
    module_name, _, env_id = name.rpartition(":")
    locate(module_name)
    if not module_name and env_id.startswith("popgym-") and env_id not in gymnasium.registry:
        module_name = "popgym"  # Its ids carry the name of the package that registers them.
    module = _import(module_name, name) if module_name else None
    if env_id in gymnasium.registry:
        return _loaded(gymnasium.registry[env_id])
    factories = dict(inspect.getmembers(module, callable)) if module else {}
    if env_id in factories:
        return factories[env_id]
    if name.startswith("classic/"):  # PettingZoo's board and card games
        raise WrongKind(name, TWO_PLAYER)
    hint = suggestion(env_id, [*gymnasium.registry, *factories])
    if module:
        raise UserError(
            f"unknown env {name!r}: {module_name} neither registers nor defines {env_id!r}.{hint}"
        )
    raise UserError(f"unknown env {name!r}.{hint} An env of your own is named as module:Id.")


def registered_game(name: str, interface: Literal["aec", "parallel"]) -> Factory | None:
    """The maker of a game in PettingZoo's registry, if it is there with that interface."""
    try:
        import pettingzoo
        from pettingzoo.env_registry.exceptions import PettingZooRegistryError
    except ImportError:
        raise UserError(f'{name} needs: pip install "dqn[games]"') from None
    try:
        entry_point = pettingzoo.spec(interface, name).entry_point
    except (PettingZooRegistryError, ValueError):
        return None
    if isinstance(entry_point, str):
        find(entry_point)  # It explains a missing package.
    return functools.partial(pettingzoo.make, interface, name)


def _import(module: str, name: str) -> Any:
    if module.endswith(".py") or not all(module.split(".")) or any(c in module for c in "/\\:"):
        raise UserError(
            f"unknown env {name!r}: before the colon goes a module as `import` names it, such as "
            "my_env for my_env.py in the working folder."
        )
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        is_shipped_game = module.startswith("pettingzoo.") and error.name == "pygame"
        if error.name == "pettingzoo" or is_shipped_game:
            raise UserError(f'{name} needs: pip install "dqn[games]"') from None
        if module.startswith("pettingzoo.") and not str(error.name).startswith("pettingzoo."):
            raise UserError(f"{name} needs a package that is missing: {error}") from None
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and one of its own imports failed
        raise UserError(
            f"unknown env {name!r}: there is no module {module!r}, installed or in the working "
            "folder."
        ) from None


def _loaded(registration: Registration) -> Registration:
    """With the class in place of its name, which a worker may be unable to look up."""
    creator: Any = registration.entry_point
    if creator is None:
        raise UserError(f"{registration.id} is registered only as a vector env.")
    if isinstance(creator, str):
        locate(creator)
        try:
            creator = load_env_creator(creator)
        except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
            for extra in ("box2d", "mujoco"):
                if f"gymnasium.envs.{extra}" in str(creator):
                    raise UserError(
                        f'{registration.id} needs: pip install "dqn[{extra}]"'
                    ) from None
            raise UserError(f"{registration.id} needs a package that is missing: {error}") from None
    # Backends keep the order of calls, and check what comes back, more cheaply than wrappers do.
    return dataclasses.replace(
        registration, entry_point=creator, order_enforce=False, disable_env_checker=True
    )


@dataclasses.dataclass(frozen=True)
class Maker:
    name: str
    source: Registration | Factory
    kwargs: dict[str, Any]
    wrappers: Sequence[Factory]
    max_episode_steps: int | None
    module: str = ""  # the one that the id names
    gives_index: bool = True
    generators: tuple[str, ...] = ()  # the global ones that the constructor draws from
    borrowed: bool = False  # it gives the caller's own object, which is never to be closed

    @property
    def original(self) -> gymnasium.Env[Any, Any] | None:
        """The env object that it copies, if that is what it does."""
        return self.source.original if isinstance(self.source, EnvCopies) else None

    @property
    def gives_gym_env(self) -> bool:
        """Whether that is known without calling it."""
        source = self.source
        is_env_class = inspect.isclass(source) and issubclass(source, gymnasium.Env)
        return is_env_class or isinstance(source, Registration | EnvCopies)

    @property
    def takes_index(self) -> bool:
        """Whether the constructor has an `env_index` that nobody else gives a value."""
        given = self._defaults | self.kwargs | getattr(self.creator, "keywords", {})
        named = "env_index" in inspect.signature(self.creator).parameters
        return self.gives_index and named and "env_index" not in given

    def at(self, indices: Sequence[int]) -> list[Callable[[], gymnasium.Env[Any, Any]]]:
        """A function for each instance."""
        return [functools.partial(self, index) for index in indices]

    @property
    def creator(self) -> Any:
        return self.source.entry_point if isinstance(self.source, Registration) else self.source

    @property
    def _defaults(self) -> dict[str, Any]:
        return self.source.kwargs if isinstance(self.source, Registration) else {}

    @property
    def package(self) -> str:
        """The top-level package that defines the env."""
        return str(getattr(self.creator, "__module__", "")).partition(".")[0]

    def rendering(self) -> "Maker":
        """The same env, drawing RGB frames if it can be asked to."""
        kwargs = self.kwargs | {"render_mode": "rgb_array"}
        if misfit(self.creator, **self._defaults | kwargs):
            return self
        return dataclasses.replace(self, kwargs=kwargs)

    def __call__(self, index: int = 0) -> gymnasium.Env[Any, Any]:
        with fixed_draws(self.generators) if self.generators else contextlib.nullcontext():
            env = self._checked(self._create(index), self.name)
            for position, wrap in enumerate(self.wrappers):
                key = f"env.wrappers.{position}"
                if problem := misfit(wrap, env):
                    raise UserError(f"{key} cannot be called with an env: {problem}")
                env = self._checked(wrap(env), key)
        return env

    def _create(self, index: int) -> Any:
        source, limit = self.source, self.max_episode_steps
        kwargs = self._defaults | self.kwargs | ({"env_index": index} if self.takes_index else {})
        if problem := misfit(self.creator, **kwargs):
            if "missing a required argument: 'num_envs'" in problem and not self.gives_gym_env:
                raise WrongKind(self.name, TENSOR)
            raise UserError(f"env.kwargs do not fit {self.name}: {problem}")
        try:
            if isinstance(source, Registration):
                env, limit = gymnasium.make(dataclasses.replace(source, kwargs=kwargs), limit), None
            elif self.borrowed and self.original is not None:
                env = self.original
            else:
                env = self._checked(source(**kwargs), self.name)
        except UserError:
            raise
        except gymnasium.error.DependencyNotInstalled as error:
            raise UserError(f"{self.name} needs a package that is missing: {error}") from None
        except Exception as error:
            if not self.kwargs or self.package not in ("gymnasium", "ale_py", "pettingzoo"):
                raise  # in the user's own code, the traceback is what helps
            raise UserError(f"{self.name} refuses env.kwargs={self.kwargs}: {error!r}") from None
        return self._enclosed(env, limit)

    def _enclosed(self, env: Any, limit: int | None) -> Any:
        env = Borrowed(env) if self.borrowed else env
        return gymnasium.wrappers.TimeLimit(env, limit) if limit else env

    @staticmethod
    def _checked(env: Any, origin: str) -> gymnasium.Env[Any, Any]:
        if (kind := kind_of(env)) != GYM:
            raise WrongKind(origin, kind)
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise WrongKind(origin, TENSOR)
        if not isinstance(env, gymnasium.Env):
            is_old = any(base.__module__ == "gym.core" for base in type(env).__mro__)
            old = ", which is an env of the old gym" if is_old else ""
            raise UserError(f"{origin} must give a gymnasium.Env, not {type(env).__name__}{old}.")
        for space in ("observation_space", "action_space"):
            if getattr(env, space, None) is None:
                raise UserError(f"{origin} gives an env with no {space}.")
        return env


def misfit(function: Factory, /, *args: Any, **kwargs: Any) -> str | None:
    """Why `function` cannot take these arguments, if it cannot."""
    signature = inspect.signature(function)
    try:
        signature.bind_partial(*args, **kwargs)  # a misspelt name explains a missing one
        signature.bind(*args, **kwargs)
    except TypeError as error:
        unknown = next((key for key in kwargs if key not in signature.parameters), "")
        if unknown == "max_episode_steps":
            return f"{error}. Set env.max_episode_steps instead."
        return f"{error}.{suggestion(unknown, signature.parameters)}"
    return None
