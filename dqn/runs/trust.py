"""Whose code a stored config may run.

A config that names only what ships with dqn opens anywhere. Any other opens for the user who
trained it, or on their explicit word. Training gives such a run a random id, and leaves a note in
the user's own data folder under a digest of that id and of all that the config says about the code.
A run on a file of logged data gets a second note, for that file.
"""

import hashlib
import os
import re
import secrets
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

from dqn.common.errors import UserError
from dqn.common.import_path import allow_imports_from
from dqn.runs.config_file import config_bytes
from dqn.runs.foreign import Node, Place, foreign_code, foreign_names, refusal
from dqn.runs.migrations.notes import noted_in_1
from dqn.runs.storage import replacing

_ID_FILE = "run.id"


def remember(config: dict[str, Any], run: Path) -> None:
    """Note that this user trained `config`, and in which folders its modules are."""
    nodes = foreign_code(config)
    subjects = [each for each in (list(nodes.values()), _data_file(config)) if each]
    noted = [_noted_folders(each, run) for each in subjects]
    if None in noted:
        # Never an id that came with the run, which its sender could use again.
        with replacing(run / _ID_FILE) as file:
            file.write(f"{secrets.token_hex(16)}\n".encode())
    if not all(folders and all(map(Path.is_dir, folders)) for folders in noted):
        for note in (_note(each, run) for each in subjects):
            note.parent.mkdir(parents=True, exist_ok=True)
            with replacing(note) as file:
                file.write(b"\0".join(map(bytes, _module_folders(_names(nodes)))))


def trusted_names(config: dict[str, Any], run: Path, trust: bool = False) -> frozenset[str]:
    """Make the foreign code of a stored run importable, or refuse it.

    Args:
        config: The dump of the run's validated settings, which are what will be built.
        run: The run's folder.
        trust: The user's word that the run may execute what it names.

    Returns:
        All that the builder may bring in from outside dqn for this run.
    """
    if not (nodes := foreign_code(config)):
        return frozenset()
    folders = _noted_folders(nodes.values(), run)
    if folders is None and (earlier := noted_in_1(run, config, nodes)):
        folders = _noted_folders(earlier, run)
    if folders is None and not trust:
        raise refusal(_names(nodes), run)
    for folder in (*(folders or ()), Path.cwd()):
        allow_imports_from(folder)
    return _names(nodes)


def require_own_data(config: dict[str, Any], run: Path) -> None:
    """Refuse a file of data that somebody else chose. Its content would end up in their run."""
    if (named := _data_file(config)) and _noted_folders(named, run) is None:
        raise UserError(
            f"{run} has no checkpoint, so it would start again on {named[0]['source'][:200]!a}, "
            "and it was not started from this account. To train on that file, name it yourself: "
            "data.source=FILE, or data=FILE in Python."
        )


def _data_file(config: dict[str, Any]) -> list[Node]:
    source = (config.get("data") or {}).get("source")
    return [{"source": source}] if isinstance(source, str) else []


def _names(nodes: dict[Place, Node]) -> frozenset[str]:
    return frozenset(name for place, node in nodes.items() for name in foreign_names(node, place))


def _module_folders(names: Iterable[str]) -> list[Path]:
    """Where the modules of `names` were found unless they are installed, and the working folder."""
    folders = []
    for name in sorted({re.split(r"[.:]", name)[0] for name in names} - {"dqn"}):
        module = sys.modules.get(name)
        places = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)]
        if places[0] and not {"site-packages", "dist-packages"} & set(Path(places[0]).parts):
            folders.append(Path(places[0]).absolute().parent)
    own = [folder for folder in folders if not folder.is_relative_to(Path(os.__file__).parent)]
    return list(dict.fromkeys([*own, Path.cwd()]))


def _noted_folders(nodes: Iterable[Node], run: Path) -> list[Path] | None:
    """The folders that this user trained the run from, if they did."""
    if not (run / _ID_FILE).is_file() or not (note := _note(nodes, run)).is_file():
        return None
    return [Path(os.fsdecode(folder)) for folder in note.read_bytes().split(b"\0")]


def _note(nodes: Iterable[Node], run: Path) -> Path:
    # Sorted, so that the order of keys in the file does not count.
    parts = sorted(config_bytes(node, sort_keys=True) for node in nodes)
    digest = hashlib.sha256(b"\0".join([(run / _ID_FILE).read_bytes().strip(), *parts]))
    return platformdirs.user_data_path("dqn") / "trusted" / digest.hexdigest()
