"""Keeps the links in a run's folder from leading to the files of whoever opens it."""

import os
from pathlib import Path

from dqn.common.errors import UserError
from dqn.common.safe_path import is_run


def run_left_by(path: Path) -> Path | None:
    """The run that `path` is written as a part of, if a link leads it out of there.

    A link that is in no run, such as `runs/latest`, is the user's own.
    """
    written = Path(os.path.abspath(path))  # noqa: PTH100
    left = (above for above in written.parents if not is_within(path, above))
    return next((above for above in left if is_run(str(above))), None)


def is_within(path: Path, folder: Path) -> bool:
    """Whether `path` really lies in `folder`, once all links are followed."""
    # `Path.resolve` raises at a loop of links.
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def require_readable(file: Path, run: Path) -> None:
    """Refuse one of a run's own files if it is really somewhere else, or would be waited on."""
    require_inside(file)
    if not is_within(file, run):
        raise _leads_out(file, run)
    if file.exists() and not (file.is_file() or file.is_dir()):
        raise UserError(f"{file} is not a plain file.")


def require_inside(path: Path) -> None:
    """Refuse to read or write any path by way of a link that leads out of a run."""
    if run := run_left_by(path):
        raise _leads_out(path, run)


def _leads_out(path: Path, run: Path) -> UserError:
    return UserError(
        f"{path} is a link, or lies behind one, that leads out of the run {run}. If you trust it, "
        "name the real place, or work on a copy made with `cp -rL`. With --trust, a run's own "
        "files are read through links."
    )
