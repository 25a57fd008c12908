"""Writes the files that a user asks for by name, without replacing any."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from dqn.common.errors import UserError


def require_new(path: Path) -> None:
    """Refuse a name that is taken, or that cannot be made."""
    if os.path.lexists(path):
        raise UserError(f"{path} already exists. Delete it, or choose another name.")
    if not (above := next(each for each in path.absolute().parents if each.exists())).is_dir():
        raise UserError(f"{path} cannot be written: {above} is a file, not a folder.")


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file that appears as `path` only once it is whole, and only if that is still free."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.unlink(missing_ok=True)  # It may be a link, in a stranger's folder.
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            raise UserError(f"{path} has been made meanwhile, and was left as it is.") from None
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
