"""What the names in one run's settings may stand for."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dqn.common.errors import UserError
from dqn.common.import_path import resolve
from dqn.runs.foreign import Node, Place, foreign_names, is_object, key_of_label, refusal


class Copies:
    """Gives each seed a copy of `original`, so that the caller's own is never trained."""

    def __init__(self, original: Any) -> None:
        self.original = copy.deepcopy(original)

    def __call__(self) -> Any:
        return copy.deepcopy(self.original)


@dataclass(frozen=True)
class Sources:
    """Travels with `Settings`, but is never stored, and does not count when they are compared.

    Args:
        allowed: For settings read from a run folder, all that may come from outside dqn. None
            allows anything, for settings that the user has just typed.
        objects: What makes each part that was passed from Python, by its label.
        run: The folder that the settings were read from.
        recognised: The env that was built to learn its kind, by the `repr` of its node. The run
            takes it over.
    """

    allowed: frozenset[str] | None = field(default=None, compare=False)
    objects: Mapping[str, Callable[..., Any]] = field(default_factory=dict, compare=False)
    run: Path | None = field(default=None, compare=False)
    recognised: dict[str, Any] = field(default_factory=dict, compare=False)

    def target(self, node: Node, place: Place) -> Callable[..., Any]:
        """The class or function that `node` names. The builder imports nothing but through here."""
        key = ".".join(map(str, place))
        if "_target_" not in node:
            raise UserError(f"{key} has no _target_.")
        if self.allowed is not None and (names := foreign_names(node, place) - self.allowed):
            raise refusal(names, self.run)
        name = str(node["_target_"])
        if place == ("env",) and is_object(node.get("id")):
            name = node["id"]
        if name in self.objects:
            return self.objects[name]
        if is_object(name):
            raise self.missing([name])
        try:
            target = resolve(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"{key}._target_ names {name!r}, which cannot be imported: {error}."
            ) from None
        if not callable(target):
            raise UserError(
                f"{key}._target_ names {name!r}, which is neither a class nor a function."
            )
        return target

    def missing(self, names: list[str]) -> UserError:
        """The error for objects that the caller has to pass again."""
        keys = dict.fromkeys(map(key_of_label, names))
        again = ", ".join([repr(str(self.run or "RUN")), *(f"{ascii(k)[1:-1]}=..." for k in keys)])
        calls = f"dqn.resume({again})"
        if "env" in keys or "eval" in keys:
            calls += ", or dqn.evaluate(policy, env)"
        elif "losses" not in keys:
            calls += f", or dqn.load({again})"
        return UserError(
            f"this run was given {', '.join(map(ascii, names))} in Python, which a run folder "
            f"cannot name. Pass the same again, in Python: {calls}."
        )
