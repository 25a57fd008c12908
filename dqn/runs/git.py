"""The commit of a checkout, found without running anything that the checkout names.

`git status` runs commands from a repository's config, such as `core.fsmonitor` and filters, and the
repository may be a stranger's. So the files are compared in an empty repository of our own, which
borrows only the index and the objects.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import TypedDict

from dqn.common.safe_path import is_run

_SECONDS = 2
_FAILURES = (OSError, ValueError, subprocess.SubprocessError)


class Commit(TypedDict):
    commit: str
    dirty: bool | None  # whether tracked files differ from it; None if git could not tell


def working_checkout() -> Path | None:
    """The top of the checkout around the working folder. A `.git` within a run does not count."""
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        return None
    tops = (top for top in (folder, *folder.parents) if os.path.lexists(top / ".git"))
    return next((top for top in tops if not is_run(str(top))), None)


def commit_of(top: Path | None) -> Commit | None:
    """None unless `top` is the top of a checkout with a commit, and git is installed."""
    if top is None or not os.path.lexists(top / ".git"):
        return None
    try:
        paths = ("--git-path", "index", "--git-path", "objects")
        index, objects, commit = _git(top, "rev-parse", *paths, "--verify", "HEAD").splitlines()
    except _FAILURES:
        return None
    try:
        return Commit(commit=commit, dirty=_is_dirty(top, commit, top / index, top / objects))
    except _FAILURES:
        return Commit(commit=commit, dirty=None)


def _is_dirty(top: Path, commit: str, index: Path, objects: Path) -> bool:
    with tempfile.TemporaryDirectory() as empty:
        Path(empty, "refs").mkdir()
        Path(empty, "HEAD").write_text(commit)
        changes = _git(
            top,
            # Some file systems keep no modes, and a submodule has a config of its own.
            *("-c", "core.fileMode=false", "status", "--ignore-submodules=dirty"),
            *("--porcelain", "--untracked-files=no", "--no-renames"),
            GIT_DIR=empty,
            GIT_WORK_TREE=str(top),
            GIT_INDEX_FILE=str(index),
            GIT_OBJECT_DIRECTORY=str(objects),
            GIT_OPTIONAL_LOCKS="0",  # or it would write to the index
            # The checkout's .gitattributes could choose any filter that these define.
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
        )
    return bool(changes)


def _git(top: Path, *arguments: str, **variables: str) -> str:
    # A relative entry of PATH would find a program in the checkout.
    if not Path(git := shutil.which("git") or "").is_absolute():
        raise FileNotFoundError("git")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    ended = subprocess.run(
        [git, *arguments],
        cwd=top,
        env=inherited | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_SECONDS,
        check=True,
    )
    return os.fsdecode(ended.stdout)
