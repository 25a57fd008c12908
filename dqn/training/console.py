"""Lines for the user, which stay clear of the progress bar."""

import contextlib
import sys

from tqdm import tqdm


def say(message: str) -> None:
    """Print a line. A closed terminal or pipe must not cost the run."""
    if sys.stdout is not None:
        with contextlib.suppress(OSError, ValueError):
            tqdm.write(message, sys.stdout)
            sys.stdout.flush()


def in_notebook() -> bool:
    """Whether output goes to a Jupyter kernel."""
    return type(sys.stdout).__module__.startswith("ipykernel")
