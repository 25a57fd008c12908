"""Files that are either whole or absent, and that run no code when they are read."""

import contextlib
import functools
import hashlib
import os
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

from dqn.common.errors import UserError
from dqn.runs import FORMAT_VERSION, check_version


def partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


@contextlib.contextmanager
def replacing(path: Path, folder: int | None = None) -> Iterator[BinaryIO]:
    """Write a new `path`. The old one stays until the new one is whole and on disk.

    `folder` is an open handle of the folder that holds `path`. With one, the file goes into that
    very folder, wherever it has been moved and whatever has taken its place.
    """
    target = path if folder is None else Path(path.name)
    partial = partial_of(target)
    remove(partial, folder)
    try:
        opener = functools.partial(os.open, mode=0o666, dir_fd=folder)
        with open(partial, "xb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        remove(partial, folder)
    if os.name == "posix":  # The new name is durable only once its folder is.
        parent = os.open(target.parent, os.O_RDONLY, dir_fd=folder)
        try:
            os.fsync(parent)
        finally:
            os.close(parent)


def remove(path: Path, folder: int | None = None) -> None:
    """Delete `path` if it exists. `folder` is as for `replacing`."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path if folder is None else path.name, dir_fd=folder)


def save_tensors(path: Path, content: dict[str, Any], folder: int | None = None) -> None:
    with replacing(path, folder) as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, **content}, file)
        except RuntimeError as error:
            # After a failed write, torch's error about the archive hides the cause.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load_tensors(path: Path) -> dict[str, Any]:
    """The tensors are mapped from the file, so a replay is never in memory twice."""
    try:
        with zipfile.ZipFile(path) as archive:
            # torch stores checksums, but does not compare them.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile("a checksum is wrong")
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} is damaged, or holds pickled objects that could run code. It was not loaded."
        ) from None
    except PermissionError:
        raise
    except Exception as error:
        raise UserError(f"{path} is damaged ({error}).") from None
    check_version(content, path)
    return content


def weights_sha256(weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
