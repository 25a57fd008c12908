"""Numbers the instances that live at the same time, for envs that take an `env_index`."""

import itertools
import weakref
from typing import Any

# For the whole process, since training and evaluation may come from different specs.
_HELD: "weakref.WeakKeyDictionary[Any, list[int]]" = weakref.WeakKeyDictionary()


def free_indices(count: int) -> list[int]:
    """The lowest `count` numbers that no open backend holds."""
    taken = {index for backend, held in _HELD.items() if not backend.closed for index in held}
    return list(itertools.islice((n for n in itertools.count() if n not in taken), count))


def hold(backend: Any, indices: list[int]) -> None:
    """Keep `indices` from others until `backend` is closed."""
    _HELD[backend] = indices
