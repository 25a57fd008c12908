"""Some of a ring's rows, whose columns are read on demand."""

from collections.abc import Callable, Mapping

from torch import Tensor

from dqn.replay.storage.ring import Ring

EXTRAS = "extras."  # starts the names of the columns that a batch shows as its `extras`


class Steps:
    """Stored steps. Frames are large, so nothing is copied until it is asked for.

    Args:
        ring: Where they are stored.
        rows: Their rows, in any shape. A window has [B, T]: T steps in a row of each of B envs.
        changed: Columns that take the place of the ring's, each [*rows.shape, ...]. Changed frames
            are whole stacks.
    """

    def __init__(
        self, ring: Ring, rows: Tensor, changed: Mapping[str, Tensor] | None = None
    ) -> None:
        self.ring, self.rows, self.changed = ring, rows, dict(changed or {})

    def __contains__(self, name: str) -> bool:
        return name in self.changed or name in self.ring.data

    def __getitem__(self, name: str) -> Tensor:
        """A column, such as `reward`, as [*rows.shape, ...]."""
        return self.changed[name] if name in self.changed else self.ring.take(name, self.rows)

    def get(self, name: str) -> Tensor | None:
        return self[name] if name in self else None  # noqa: SIM401 (This is `get`.)

    def stack(self, name: str) -> Tensor:
        """One field of the observations, as [*rows.shape, stack, ...]."""
        return self.changed[name] if name in self.changed else self.ring.stack_of(name, self.rows)

    def stacks(self) -> tuple[Tensor, ...]:
        """The observations: each field as `stack` gives it."""
        return tuple(map(self.stack, self.ring.fields))

    def extras(self) -> dict[str, Tensor]:
        names = sorted(name for name in self.ring.data if name.startswith(EXTRAS))
        return {name.removeprefix(EXTRAS): self[name] for name in names}

    def replace(self, **columns: Tensor) -> "Steps":
        return type(self)(self.ring, self.rows, self.changed | columns)

    def map(self, select: Callable[[Tensor], Tensor]) -> "Steps":
        """The steps that `select` picks, by the leading axes of whatever it is given."""
        changed = {name: select(column) for name, column in self.changed.items()}
        return type(self)(self.ring, select(self.rows), changed)

    def between(self, start: int, stop: int) -> "Steps":
        """A part of each window."""
        return self.map(lambda x: x[:, start:stop])

    def at(self, index: int | Tensor) -> "Steps":
        """One step of each window: the same of all, or that of `index` [B]."""
        if isinstance(index, int):
            return self.map(lambda x: x[:, index])

        def select(x: Tensor) -> Tensor:
            places = index.view(-1, *[1] * (x.ndim - 1)).expand(-1, 1, *x.shape[2:])
            return x.gather(1, places).squeeze(1)

        return self.map(select)
