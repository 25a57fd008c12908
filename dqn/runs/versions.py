"""`versions.json`: the code and the packages that a run was trained with."""

import functools
import glob
import platform
import re
import sys
from pathlib import Path
from typing import Any

import pydantic

from dqn.runs.folder import RunFolder
from dqn.runs.git import Commit, commit_of, working_checkout
from dqn.runs.storage import replacing
from dqn.training.console import say

_FILE = "versions.json"
_INSTALLED = re.compile(r"([^-]+)-([^-]+)(-py.+)?\.(dist|egg)-info")
_MOST_NAMED = 4


class Versions(pydantic.BaseModel):
    """What a run was trained with from `step` on. It holds no path, branch or remote."""

    step: int
    python: str
    git: dict[str, dict[str, str | bool | None] | None]
    packages: dict[str, str]

    def changes_since(self, earlier: "Versions") -> list[str]:
        now, then = self._by_name(), earlier._by_name()
        return [name for name in now | then if now.get(name) != then.get(name)]

    def _by_name(self) -> dict[str, Any]:
        commits = {f"git.{name}": commit for name, commit in self.git.items()}
        return {"Python": self.python, **commits, **self.packages}


_HISTORY = pydantic.TypeAdapter(list[Versions])


def load_versions(folder: RunFolder) -> list[Versions]:
    """Nothing if the file is missing or damaged, which is no reason to refuse a run."""
    try:
        return _HISTORY.validate_json(folder.readable(folder.path / _FILE).read_bytes())
    except (FileNotFoundError, pydantic.ValidationError):
        return []


def present_versions() -> Versions:
    """Call this before an env is made, since many a simulator changes the working folder."""
    git = {"working_folder": commit_of(working_checkout()), "dqn": _commit_of_dqn()}
    return Versions.model_validate(
        {"step": 0, "python": platform.python_version(), "git": git, "packages": _packages()}
    )


def note_versions(members: list[RunFolder], present: Versions, step: int) -> None:
    """Add `present` to each seed's file, unless that ends with the same versions."""
    changes = []
    for member in members:
        member.follow()
        # Whatever was trained beyond the checkpoint is lost.
        history = [entry for entry in load_versions(member) if entry.step < step]
        changes = present.changes_since(history[-1]) if history else []
        if changes or not history:
            history.append(present.model_copy(update={"step": step}))
        with replacing(member.path / _FILE) as file:
            file.write(_HISTORY.dump_json(history, indent=2) + b"\n")
        member.note_files()
    if changes:
        more = f" and {len(changes) - _MOST_NAMED} more" if changes[_MOST_NAMED:] else ""
        say(f"Changed since this run was saved: {', '.join(changes[:_MOST_NAMED])}{more}.")


@functools.cache  # The code that runs is that which was imported, whatever is edited later.
def _commit_of_dqn() -> Commit | None:
    return commit_of(Path(__file__).parents[2])


def _packages() -> dict[str, str]:
    """From the names of their folders, since `importlib.metadata` parses a file for each."""
    packages: dict[str, str] = {}
    for folder in sys.path:
        for name in glob.glob("*-info", root_dir=folder):  # noqa: PTH207 (it raises no OSError)
            if match := _INSTALLED.fullmatch(name):
                packages.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return dict(sorted(packages.items()))
