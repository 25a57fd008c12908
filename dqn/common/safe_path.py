"""Importing this keeps a stranger's files from standing in for the libraries that dqn imports.

Python puts the working folder first on `sys.path` for `python -m dqn`, a prompt or a notebook. So
this comes before any other import, and uses only modules that Python has loaded by then.
"""

# ruff: noqa: PTH113, PTH114, PTH118, PTH120, PTH123
import os
import sys

_RUN_FILES = ("policy.pt", "best.pt", "checkpoint.pt", "episodes.csv", "summary.json", "seed_0")


def is_run(folder: str) -> bool:
    """Whether `folder` looks like a run's. Many a project has a `config.yaml` too."""
    if not os.path.lexists(config := os.path.join(folder, "config.yaml")):
        return False
    if any(os.path.lexists(f"{folder}/{name}") for name in _RUN_FILES):
        return True
    if os.path.islink(config) or not (os.path.isfile(config) and os.access(config, os.R_OK)):
        return False
    with open(config, "rb") as file:
        return b"format_version" in file.read()


def _is_the_command() -> bool:
    """Whether Python is starting `python -m dqn`, which may be typed as `-mdqn`."""
    return sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].rpartition("m")[2] == "dqn"


def _is_here(entry: str) -> bool:
    return os.path.realpath(entry) == os.path.realpath(os.curdir)


def _take_off_the_working_folder() -> None:
    if _is_the_command():
        # That leaves it as the `dqn` command has it. `python -P` has added nothing.
        if not sys.flags.safe_path and _is_here(sys.path[0]):
            del sys.path[0]
    elif is_run(os.curdir):
        others = [entry for entry in sys.path if not _is_here(entry)]
        if others != sys.path:
            sys.path[:] = others

            from pathlib import Path

            from dqn.common.import_path import open_to_users_code

            open_to_users_code(Path.cwd())


def _pass_over_matplotlibrc() -> None:
    """matplotlib reads that of the working folder when it is imported. It can start LaTeX."""
    if os.path.lexists("matplotlibrc") and is_run(os.curdir):
        import contextlib

        with contextlib.chdir(os.path.dirname(__file__)):
            import matplotlib  # noqa: F401


_take_off_the_working_folder()
_pass_over_matplotlibrc()
