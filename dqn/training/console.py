"""Lines for the user, which stay clear of the progress bar."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from tqdm import tqdm

from dqn.common.terminal import printable

_listeners: list[Callable[[str], None]] = []


class Bar(tqdm):
    """With a lock for threads only.

    For tqdm's own lock, macOS starts a Python that imports from the working folder.
    """


Bar.set_lock(threading.RLock())


def say(message: str) -> None:
    """Print a line, as text. A closed terminal or pipe must not cost the run."""
    if _listeners:
        _listeners[-1](message)
    elif sys.stdout is not None:
        encoding = sys.stdout.encoding or "utf-8"
        line = printable(message).encode(encoding, "backslashreplace").decode(encoding)
        with contextlib.suppress(OSError, ValueError):
            Bar.write(line, sys.stdout)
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
