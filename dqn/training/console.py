"""Lines for the user, which stay clear of the progress bar."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

_listeners: list[Callable[[str], None]] = []


def say(message: str) -> None:
    """Print a line. A closed terminal or pipe must not cost the run."""
    if _listeners:
        _listeners[-1](message)
    elif sys.stdout is not None:
        with contextlib.suppress(OSError, ValueError):
            tqdm.write(message, sys.stdout)
            sys.stdout.flush()


@contextlib.contextmanager
def diverted(listener: Callable[[str], None]) -> Iterator[None]:
    """Within this, `listener` gets the lines, and none is printed."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def in_notebook() -> bool:
    """Whether output goes to a Jupyter kernel."""
    return type(sys.stdout).__module__.startswith("ipykernel")
