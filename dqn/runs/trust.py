"""Whose code a stored config may run.

A config that names only what ships with dqn opens anywhere. Any other opens for the user who
trained it, as a note in that user's own data folder records, or on their explicit word.
"""

import functools
import hashlib
import json
import re
import sys
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import gymnasium
import platformdirs

from dqn.errors import UserError

_TARGET = re.compile(r"_target_: ([\w.]+)")
_OPTIMIZER = re.compile(r"torch\.optim\.[A-Z][A-Za-z]*")
_GYMNASIUM_ENVS = tuple(
    f"gymnasium.envs.{kind}" for kind in ("classic_control", "toy_text", "box2d")
)


def foreign_code(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The nodes of `config` that name code from outside dqn."""
    return [node for node in _nodes(config, set()) if _foreign_name(node)]


def remember(config: dict[str, Any], run: Path) -> None:
    """Note that this user trained `config`, and in which folder its modules are."""
    if nodes := foreign_code(config):
        _notes(nodes).mkdir(parents=True, exist_ok=True)
        (_notes(nodes) / _digest(str(run.resolve()))).write_bytes(bytes(Path.cwd()))


def admit(config: dict[str, Any], run: Path, trust: bool = False) -> None:
    """Make the foreign code of a stored config importable, or refuse it."""
    if not (nodes := foreign_code(config)):
        return
    notes = sorted(_notes(nodes).glob("*"), key=lambda note: note.stat().st_mtime)
    if not notes and not trust:
        names = ", ".join(sorted({ascii(_foreign_name(node)) for node in nodes}))
        raise UserError(
            f"{run} names code from outside dqn ({names}), and was not trained from this account. "
            "Opening it would run that code. If you trust it, add --trust, or trust=True in Python."
        )
    # A run that was moved has no note under its own path.
    own = [note for note in notes if note.name == _digest(str(run.resolve()))]
    for note in own or notes[-1:]:
        allow_imports_from(Path(note.read_bytes().decode()))
    allow_imports_from(Path.cwd())


def allow_imports_from(folder: Path) -> None:
    # At the end, so that a stray file cannot stand in for an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _nodes(value: Any, seen: set[int]) -> Iterator[dict[str, Any]]:
    # Aliases can repeat a part of a YAML file any number of times.
    if not isinstance(value, dict | list) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict) and "_target_" in value:
        yield value
    for child in value.values() if isinstance(value, dict) else value:
        yield from _nodes(child, seen)


def _foreign_name(node: dict[str, Any]) -> str | None:
    target = str(node["_target_"])
    if target not in _shipped_targets() and not _OPTIMIZER.fullmatch(target):
        return target or "''"
    if node.get("wrappers"):
        return str(node["wrappers"])
    if "id" in node:
        spec = gymnasium.registry.get(str(node["id"]))
        if spec is None or not str(spec.entry_point).startswith(_GYMNASIUM_ENVS):
            return str(node["id"]) or "''"
    return None


@functools.cache
def _shipped_targets() -> frozenset[str]:
    files = Path(str(resources.files("dqn.configs"))).rglob("*.yaml")
    names = (name for file in files for name in _TARGET.findall(file.read_text(encoding="utf-8")))
    return frozenset(name for name in names if name.startswith("dqn."))


def _notes(nodes: list[dict[str, Any]]) -> Path:
    return platformdirs.user_data_path("dqn") / "trusted" / _digest(json.dumps(nodes, default=str))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
