"""Files that are either whole or absent, and that run no code when they are read."""

import contextlib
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
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a new `path`. The old one stays until the new one is whole and on disk."""
    partial = partial_of(path)
    partial.unlink(missing_ok=True)
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # The new name is durable only once its folder is.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save({"format_version": FORMAT_VERSION, **content}, file)
        except RuntimeError as error:
            # After a failed write, torch's complaint about the archive hides the cause.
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
