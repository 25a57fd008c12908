"""What open backends hold: their instances' indices, and env objects of the caller's.

It is kept for the whole process, since training and evaluation may come from different specs.
"""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from dqn.common.errors import UserError


class _Holding(NamedTuple):
    indices: Sequence[int]
    borrowed: Any


_HELD: "weakref.WeakKeyDictionary[Any, _Holding]" = weakref.WeakKeyDictionary()


def hold(backend: Any, indices: Sequence[int] = (), borrowed: Any = None) -> None:
    """Keep `indices` and the env `borrowed` from others until `backend.closed`."""
    _HELD[backend] = _Holding(indices, None if borrowed is None else borrowed.unwrapped)


def free_indices(count: int) -> list[int]:
    """The lowest `count` values of `env_index` that no open backend holds."""
    taken = {index for holding in _holdings() for index in holding.indices}
    return list(itertools.islice((n for n in itertools.count() if n not in taken), count))


def require_free(name: str, env: Any) -> None:
    if any(holding.borrowed is env.unwrapped for holding in _holdings()):
        raise UserError(
            f"this {name} object is already being played, and a second use would mix up their "
            "episodes. To evaluate with eval.env or from a callback, give the env as a class or "
            "a function that makes a new one."
        )


def _holdings() -> list[_Holding]:
    return [holding for backend, holding in _HELD.items() if not backend.closed]
