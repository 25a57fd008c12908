"""The dicts and tuples that observations and actions may come in."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from gymnasium import spaces

from dqn.common.errors import UserError

Path = tuple[str | int, ...]  # the keys and positions that lead to a part


def require_gymnasium_space(space: Any, name: str) -> None:
    if not isinstance(space, spaces.Space):
        kind = type(space)
        is_old = kind.__module__.partition(".")[0] == "gym"
        origin = "the old gym's" if is_old else f"a {kind.__module__}.{kind.__name__}"
        raise UserError(
            f"the {name} space {space} is {origin}, and not Gymnasium's. Make it with "
            "gymnasium.spaces."
        )


def leaves_of(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces within `space` that are no `Dict` or `Tuple`, in a fixed order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in space if isinstance(space, spaces.Dict) else range(len(space)):
            yield from leaves_of(space[key], (*path, key))  # type: ignore[index]
    else:
        yield path, space


def picked(value: Any, path: Path) -> Any:
    return reduce(lambda part, key: part[key], path, value)


def nested(leaves: Sequence[tuple[Path, Any]]) -> Any:
    """The dicts and tuples that hold each value at its path."""
    if not leaves[0][0]:
        return leaves[0][1]
    keys = dict.fromkeys(path[0] for path, _ in leaves)
    parts = {key: nested([(p[1:], value) for p, value in leaves if p[0] == key]) for key in keys}
    return tuple(parts.values()) if list(keys) == list(range(len(keys))) else parts


def tupled(data: dict[str, Any]) -> dict[str, Any]:
    """JSON and YAML give tuples back as lists."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
