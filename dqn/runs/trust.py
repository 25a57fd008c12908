"""Whose code a stored config may run.

A config that names only what ships with dqn opens anywhere. Any other opens for the user who
trained it, or on their explicit word. Training gives such a run a random id, and leaves a note in
the user's own data folder under a digest of that id and of all that the config says about the code.
"""

import functools
import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import gymnasium
import platformdirs

from dqn.common.errors import UserError
from dqn.common.import_path import allow_imports_from
from dqn.runs.config_file import config_bytes
from dqn.runs.storage import replacing

_ID_FILE = "run.id"
_TARGET = re.compile(r"_target_: ([\w.]+)")
_OPTIMIZER = re.compile(r"torch\.optim\.[A-Z][A-Za-z]*")
_GYMNASIUM_ENVS = tuple(
    f"gymnasium.envs.{kind}" for kind in ("classic_control", "toy_text", "box2d")
)


def foreign_code(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The nodes of `config` that name code from outside dqn."""
    return [node for node in _nodes(config) if _foreign_name(node)]


def remember(config: dict[str, Any], run: Path) -> None:
    """Note that this user trained `config`, and in which folder its modules are."""
    if not (nodes := foreign_code(config)):
        return
    if (home := _home(nodes, run)) is None:
        # Never an id that came with the run, which its sender could use again.
        with replacing(run / _ID_FILE) as file:
            file.write(f"{secrets.token_hex(16)}\n".encode())
    if home is None or not home.is_dir():
        note = _note(nodes, run)
        note.parent.mkdir(parents=True, exist_ok=True)
        with replacing(note) as file:
            file.write(bytes(Path.cwd()))


def admit(config: dict[str, Any], run: Path, trust: bool = False) -> None:
    """Make the foreign code of a stored config importable, or refuse it."""
    if not (nodes := foreign_code(config)):
        return
    if home := _home(nodes, run):
        allow_imports_from(home)
    elif not trust:
        names = ", ".join(sorted({ascii(_foreign_name(node)) for node in nodes}))
        raise UserError(
            f"{run} names code from outside dqn ({names}), and was not trained like this from this "
            "account. Opening it would run that code. If you trust it, add --trust, or trust=True "
            "in Python."
        )
    allow_imports_from(Path.cwd())


def _nodes(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "_target_" in value:
        yield value
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _nodes(child)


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


def _home(nodes: list[dict[str, Any]], run: Path) -> Path | None:
    """The folder that this user trained the run from, if they did."""
    if not (run / _ID_FILE).is_file() or not (note := _note(nodes, run)).is_file():
        return None
    return Path(os.fsdecode(note.read_bytes()))


def _note(nodes: list[dict[str, Any]], run: Path) -> Path:
    # Sorted, so that the order of keys in the file does not count.
    parts = sorted(config_bytes(node, sort_keys=True) for node in nodes)
    digest = hashlib.sha256(b"\0".join([(run / _ID_FILE).read_bytes().strip(), *parts]))
    return platformdirs.user_data_path("dqn") / "trusted" / digest.hexdigest()
