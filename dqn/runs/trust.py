"""Whose code a stored config may run, and which files it may read.

A config that names only what ships with dqn opens anywhere. Any other opens for the user who
trained it, or on their explicit word. Training gives such a run a random id, and leaves a note in
the user's own data folder under a digest of that id and of all that the config says about the code.
Its logged data and its `init_from` get a note each.
"""

import hashlib
import os
import re
import secrets
import sys
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import platformdirs

from dqn.common.errors import UserError
from dqn.common.import_path import allow_imports_from, is_installed
from dqn.common.links import is_within, require_inside
from dqn.runs.config_file import config_bytes
from dqn.runs.folder import RunFolder
from dqn.runs.foreign import Node, Place, foreign_code, foreign_names, refusal
from dqn.runs.migrations.notes import noted_in_1
from dqn.runs.storage import replacing

_ID_FILE = "run.id"


def remember(config: dict[str, Any], run: Path) -> None:
    """Note that this user trained `config`, and in which folders its modules are."""
    nodes = foreign_code(config)
    subjects = [[node] for node in _outside_files(config, run).values()]
    subjects += [list(nodes.values())] if nodes else []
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


def require_own_files(config: dict[str, Any], run: Path, named: Container[str] = ()) -> None:
    """Refuse a file that somebody else chose for a resume. Its content would end up in their run.

    Args:
        config: The dump of the run's validated settings.
        run: The run's folder.
        named: The keys that the user has just given, such as `data.source`.
    """
    for key, node in _outside_files(config, run).items():
        [path] = node.values()
        require_inside(Path(os.path.expanduser(path)))  # noqa: PTH111
        if key not in named and _noted_folders([node], run) is None:
            mend = ", or name the file yourself: data.source=FILE, or data=FILE in Python"
            raise UserError(
                f"{run} would read {key}={path[:200]!a}, which lies outside it, and it was not "
                "started like this from this account. If you trust it, add --trust, or trust=True "
                f"in Python{mend if key == 'data.source' else ''}."
            )


def _outside_files(config: dict[str, Any], run: Path) -> dict[str, Node]:
    """For each key that would make a resume read something else than the run, what to note."""
    files = {}
    if isinstance(source := (config.get("data") or {}).get("source"), str):
        # A folder of Minari's may refer to other files, which a table cannot.
        file = Path(os.path.expanduser(source))  # noqa: PTH111
        if not (file.is_file() and is_within(file, run)):
            files["data.source"] = {"source": source}
    if config.get("init_from"):
        folder = RunFolder(run)
        # Beside a checkpoint it is not read, so nobody has vouched for it, and it gets no note.
        if not any(each and each.checkpoint.exists() for each in (folder, folder.group)):
            files["init_from"] = {"init_from": config["init_from"]}
    return files


def _names(nodes: dict[Place, Node]) -> frozenset[str]:
    return frozenset(name for place, node in nodes.items() for name in foreign_names(node, place))


def _module_folders(names: Iterable[str]) -> list[Path]:
    """Where the modules of `names` were found unless they are installed, and the working folder."""
    folders = []
    for name in sorted({re.split(r"[.:]", name)[0] for name in names} - {"dqn"}):
        module = sys.modules.get(name)
        places = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)]
        if places[0] and not is_installed(place := Path(places[0]).absolute()):
            folders.append(place.parent)
    return list(dict.fromkeys([*folders, Path.cwd()]))


def _noted_folders(nodes: Iterable[Node], run: Path) -> list[Path] | None:
    """The folders that this user trained the run from, if they did."""
    if (run / _ID_FILE).is_symlink():  # It would borrow the id of another run.
        return None
    if not (run / _ID_FILE).is_file() or not (note := _note(nodes, run)).is_file():
        return None
    return [Path(os.fsdecode(folder)) for folder in note.read_bytes().split(b"\0")]


def _note(nodes: Iterable[Node], run: Path) -> Path:
    # Sorted, so that the order of keys in the file does not count.
    parts = sorted(config_bytes(node, sort_keys=True) for node in nodes)
    digest = hashlib.sha256(b"\0".join([(run / _ID_FILE).read_bytes().strip(), *parts]))
    return platformdirs.user_data_path("dqn") / "trusted" / digest.hexdigest()
