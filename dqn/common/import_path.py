"""Where the user's own modules are looked for.

Libraries try to import optional packages, so a folder on `sys.path` runs any file of such a name,
and the working folder may be a stranger's. So a folder gives only the modules that the user names,
and those that the user's code imports. Installed packages come first.
"""

import contextlib
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Iterator, Mapping
from importlib import machinery
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_MACHINERY = ("importlib", "_frozen_importlib", "_frozen_importlib_external", "pkgutil")
# The user's script or notebook, and what imports only the names that it is given.
_NAMING = ("__main__", "gymnasium.envs.registration", "hydra._internal.utils")

_allowed: list[Path] = []
_opened: list[str] = []  # our entries of `sys.path`
_found: dict[str, Path] = {}  # the folder of each top-level module that came from one


def allow_imports_from(folder: Path) -> None:
    """Let `resolve` and `locate` look in `folder`. This alone imports nothing from it."""
    if folder not in _allowed:
        _allowed.append(folder)


def resolve(name: str) -> Any:
    """What `module.attribute` or `module:attribute` stands for. The user must have named it."""
    locate(name)
    return pkgutil.resolve_name(name)


def locate(name: str) -> None:
    """Make the module that `name` starts with importable, if only an allowed folder has it."""
    top = re.split(r"[.:]", name)[0]
    if top not in sys.modules:
        _found.pop(top, None)
        for folder in _allowed if top and not importlib.util.find_spec(top) else ():
            if machinery.FileFinder(str(folder), *_LOADERS).find_spec(top):
                _found[top] = folder
                break
    if top in _found:
        open_to_users_code(_found[top])


def open_to_users_code(folder: Path) -> None:
    """Let the user's code import from `folder`, which stays hidden from libraries."""
    # It is on `sys.path` for the sake of processes that the user's code starts. The separator
    # keeps it apart from an entry that the user adds.
    if (entry := f"{folder}{os.sep}") not in sys.path:
        sys.path_importer_cache[entry] = _OwnModules(folder)
        sys.path.append(entry)
        _opened.append(entry)


@contextlib.contextmanager
def keeping_import_path() -> Iterator[None]:
    """Takes back the folders that are added within the block. The user's own changes stay."""
    allowed, opened = len(_allowed), len(_opened)
    try:
        yield
    finally:
        del _allowed[allowed:]
        while len(_opened) > opened:
            with contextlib.suppress(ValueError):
                sys.path.remove(entry := _opened.pop())
            sys.path_importer_cache.pop(entry, None)


def path_for_a_child() -> str:
    """The `PYTHONPATH` of a process of ours, which gets `own_modules` by way of `adopt`."""
    return os.pathsep.join(str(entry) for entry in sys.path if entry not in _opened)


def own_modules() -> dict[str, Path]:
    """The folder of each module of the user's that is in use."""
    return {name: folder for name, folder in _found.items() if name in sys.modules}


def adopt(modules: Mapping[str, Path]) -> None:
    """Make another process's `own_modules` importable here."""
    _found.update(modules)
    for folder in modules.values():
        open_to_users_code(folder)


def is_installed(path: Path) -> bool:
    """Whether an absolute `path` belongs to Python's own library or to an installed package."""
    in_packages = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(in_packages) or path.is_relative_to(Path(os.__file__).parent)


class _OwnModules(machinery.FileFinder):
    """Answers for a folder on `sys.path`, and finds nothing that the user did not ask for."""

    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder), *_LOADERS)
        self._folder = folder

    def find_spec(
        self, fullname: str, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        is_named = _found.get(fullname) == self._folder
        if not (is_named or _is_the_users(sys._getframe(1), self._folder)):
            return None
        if spec := super().find_spec(fullname, target):
            _found[fullname] = self._folder
        return spec


def _is_the_users(frame: FrameType, folder: Path) -> bool:
    """Whether the user's code asked for the import from `folder` that is under way in `frame`."""
    # Text that `exec` runs may have no name, and is then its caller's.
    while frame.f_back and (_package(frame) in _MACHINERY or "__name__" not in frame.f_globals):
        frame = frame.f_back
    if frame.f_globals.get("__name__") in _NAMING or frame.f_code.co_name == "find_class":
        return True  # `find_class` is how every unpickler imports.
    file = Path(frame.f_globals.get("__file__") or os.devnull).absolute()
    # Python itself, or a virtual environment, may lie within the user's folder.
    if folder in file.parents and not is_installed(file):
        return True
    homes = [Path(entry, _package(frame)) for entry in _opened]
    return any(home in (file.parent / file.stem, *file.parents) for home in homes)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
