"""Where the user's own modules are looked for."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

_added: list[str] = []


def allow_imports_from(folder: Path) -> None:
    # At the end, so that a stray file cannot stand in for an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added.append(str(folder))


@contextlib.contextmanager
def keeping_import_path() -> Iterator[None]:
    """Takes back what `allow_imports_from` adds within the block. The user's own changes stay."""
    before = len(_added)
    try:
        yield
    finally:
        while len(_added) > before:
            with contextlib.suppress(ValueError):
                sys.path.remove(_added.pop())
