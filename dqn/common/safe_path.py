"""Importing this keeps a stranger's files from standing in for the libraries that dqn imports.

Python puts the working folder first on `sys.path` for `python -m dqn`, a prompt or a notebook. So
this comes before any other import, and uses only modules that Python has loaded by then.
"""

import os
import sys

_RUN_FILES = ("policy.pt", "checkpoint.pt", "summary.json", "seed_0")


def _is_the_command() -> bool:
    """Whether Python is starting `python -m dqn`, which may be typed as `-mdqn`."""
    return sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)].rpartition("m")[2] == "dqn"


def _in_a_run() -> bool:
    return os.path.lexists("config.yaml") and any(map(os.path.lexists, _RUN_FILES))


def _is_here(entry: str) -> bool:
    return os.path.realpath(entry) == os.path.realpath(os.curdir)


def _take_off_the_working_folder() -> None:
    if _is_the_command():
        # That leaves it as the `dqn` command has it. `python -P` has added nothing.
        if not sys.flags.safe_path and _is_here(sys.path[0]):
            del sys.path[0]
    elif _in_a_run():
        others = [entry for entry in sys.path if not _is_here(entry)]
        if others != sys.path:
            sys.path[:] = others

            from pathlib import Path

            from dqn.common.import_path import open_to_users_code

            open_to_users_code(Path.cwd())


_take_off_the_working_folder()
