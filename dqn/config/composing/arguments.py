"""Turns Python arguments into config: plain data, names to import, and objects kept aside.

What a file cannot name gets a label in its place, such as `<torso: Mine>`. Nothing is pickled.
"""

import copy
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig, ListConfig, OmegaConf

from dqn.common.errors import UserError
from dqn.config.building.parts import FUNCTIONS
from dqn.config.settings import Settings
from dqn.config.sources import Copies
from dqn.envs import as_spec
from dqn.runs.foreign import Node

PARTS = tuple(
    key for key, field in Settings.model_fields.items() if field.annotation in (Node, Node | None)
)
LISTS = ("losses", "callbacks")
# The builder hands these what it has built, so they cannot exist before it.
_NEVER_READY_MADE = ("learner", "optimizer")
_PLAIN = (type(None), bool, int, float, str)


class Arguments:
    """Python values for top-level keys of a config.

    Attributes:
        values: The same as plain data.
        objects: What makes the object behind each label in `values`.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.objects: dict[str, Callable[..., Any]] = {}
        self.values = {key: self._top(key, _ordinary(value)) for key, value in given.items()}

    def _top(self, key: str, value: Any) -> Any:
        if key == "env":
            return self._env(key, value)
        if key == "data" and value is not None:
            return self._logged(value)
        if key in LISTS:
            named = _named(value).items()
            return {name: self._part(f"{key}.{name}", each) for name, each in named}
        if key in (*PARTS, *FUNCTIONS):
            return self._part(key, value)
        if key == "eval" and isinstance(value, Mapping):
            makers = {"env": self._env, "baseline": self._data}
            own = {name: value[name] for name in makers if value.get(name) is not None}
            rest = self._plain(key, {name: value[name] for name in value if name not in own})
            return rest | {n: makers[n](f"eval.{n}", _ordinary(each)) for n, each in own.items()}
        return self._plain(key, value)

    def _plain(self, key: str, value: Any) -> Any:
        before, plain = len(self.objects), self._data(key, value)
        if len(self.objects) > before:
            raise UserError(f"{key} takes numbers, text, lists and dicts, and not {value!r}.")
        return plain

    def _env(self, key: str, env: Any) -> Node:
        node = dict(env) if isinstance(env, Mapping) else {"id": env}
        if not isinstance(source := node.get("id", ""), str):
            name = _import_name(source)
            if name and "." not in source.__qualname__:
                node["id"] = f"{source.__module__}:{source.__qualname__}"
            else:
                node["id"] = self._label(key, _env_title(source), _env_maker(source))
        plain: Node = self._data(key, node)
        return plain

    def _logged(self, data: Any) -> Node:
        """A dict without `source` is a table by columns. A table is kept aside, and not copied."""
        node = dict(data) if isinstance(data, Mapping) and "source" in data else {"source": data}
        if not isinstance(source := _ordinary(node["source"]), str):
            node["source"] = {"_target_": self._label("data", _title(source), lambda: source)}
        plain: Node = self._data("data", node)
        return plain

    def _part(self, key: str, value: Any) -> Any:
        if isinstance(value, (*_PLAIN, Mapping)):
            return self._data(key, value)
        function, keywords = value, {}
        if isinstance(value, functools.partial) and not value.args and _is_plain(value.keywords):
            function, keywords = value.func, value.keywords
        is_factory = _is_factory(value, key)
        if name := _import_name(function):
            return {"_target_": name, **keywords} | ({} if is_factory else {"_partial_": True})
        if not is_factory and key in _NEVER_READY_MADE:
            raise UserError(
                f"{key} takes a class, not an object, since dqn has yet to build the network that "
                f"it works on. Write {key}={_title(value)}, or functools.partial({_title(value)}, "
                "...) to give it arguments."
            )
        make = value if is_factory else _supplier(key, value)
        return {"_target_": self._label(key, _title(value), make)}

    def _data(self, key: str, value: Any) -> Any:
        value = _ordinary(value)
        if isinstance(value, np.ndarray) and not _belongs_to_env(key):
            value = value.tolist()
        if type(value) in _PLAIN:
            return value
        if type(value) in (list, tuple):
            return [self._data(f"{key}.{index}", item) for index, item in enumerate(value)]
        if isinstance(value, Mapping) and all(type(name) in (str, int) for name in value):
            if "_target_" in value and (target := _import_name(value["_target_"])):
                value = {**value, "_target_": target}
            return {name: self._entry(key, name, item) for name, item in value.items()}
        if name := _import_name(value):
            return {"_target_": name, "_partial_": True}
        return {"_target_": self._label(key, _title(value), _supplier(key, value))}

    def _entry(self, key: str, name: str | int, value: Any) -> Any:
        if name == "_target_" and callable(value):
            return self._label(key, _title(value), value)
        return self._data(f"{key}.{name}", value)

    def _label(self, key: str, title: str, make: Callable[..., Any]) -> str:
        self.objects[label := f"<{key}: {title}>"] = make
        return label


def _supplier(key: str, value: Any) -> Callable[[], Any]:
    if _belongs_to_env(key) or key.startswith("callbacks."):
        return lambda: value
    try:
        copies = Copies(value)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise UserError(
            f"{key} is copied for each seed, and this {_title(value)} cannot be: {error}. Pass a "
            "class or function that makes it."
        ) from None
    if isinstance(value, torch.nn.Module):
        copies.original.cpu()  # where the builder puts a network together
    return copies


def _env_maker(env: Any) -> Callable[..., Any]:
    def make(**keys: Any) -> Any:
        return as_spec(env, **keys)

    return make


def _belongs_to_env(key: str) -> bool:
    return key.startswith(("env.", "eval."))


def _is_factory(value: Any, key: str) -> bool:
    function = value.func if isinstance(value, functools.partial) else value
    return inspect.isclass(function) or (inspect.isroutine(function) and key not in FUNCTIONS)


def _ordinary(value: Any) -> Any:
    """The built-in value that `value` stands for, if there is one."""
    if isinstance(value, DictConfig | ListConfig):
        return OmegaConf.to_container(value, resolve=True)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return str(value) if isinstance(value, torch.device) else value


def _is_plain(value: Any) -> bool:
    """Whether a file gives `value` back as it is."""
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    return all(map(_is_plain, value)) if type(value) is list else type(value) in _PLAIN


def _import_name(value: Any) -> str | None:
    """The name under which another process finds this class or function, if there is one."""
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return None
    home, name = value.__module__, value.__qualname__
    found: Any = sys.modules.get(home)
    if home == "__main__" or getattr(found, "__spec__", None) is None:
        return None
    for step in name.split("."):
        found = getattr(found, step, None)
    if found is not value:
        return None
    # The shortest of its names, which is the public one: torch.optim.Adam, dqn.networks.MLP.
    packages = home.split(".")
    for depth in range(2, len(packages)):
        package = ".".join(packages[:depth])
        if getattr(sys.modules.get(package), name, None) is value:
            return f"{package}.{name}"
    return f"{home}.{name}"


def _title(value: Any) -> str:
    value = value.func if isinstance(value, functools.partial) else value
    named = inspect.isclass(value) or inspect.isroutine(value)
    return str((value if named else type(value)).__name__).strip("<>")


def _env_title(env: Any) -> str:
    return _title(env if inspect.isclass(env) else getattr(env, "unwrapped", env))


def _named(parts: Any) -> dict[str, Any]:
    """Loss terms or callbacks by name. In a list, `KeepSmall` is called `keep_small`."""
    if isinstance(parts, Mapping):
        return {name: _ordinary(part) for name, part in parts.items()}
    if not isinstance(parts, list | tuple):
        parts = [] if parts is None else [parts]
    named: dict[str, Any] = {}
    for part in parts:
        title = str(part.get("_target_")).split(".")[-1] if isinstance(part, Mapping) else None
        name = stem = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", title or _title(part)).lower()
        for number in range(2, len(parts) + 1):
            name = f"{stem}_{number}" if name in named else name
        named[name] = part
    return named
