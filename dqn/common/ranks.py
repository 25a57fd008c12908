"""What any part may know of the ranks: the processes that train one run together."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from dqn.common.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

Reduction = Literal["mean", "max"]
Reduce = Callable[[list["Tensor"], Reduction], None]  # in place, with the same result on all ranks

_reduce: Reduce | None = None


class Place(NamedTuple):
    """This process is `rank` of `size`, and `local_rank` of the `local_size` on its machine."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @classmethod
    def here(cls) -> "Place":
        """From the variables that `torchrun` sets. Without them, a process is alone."""
        given = os.environ
        if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(given):
            return cls()
        texts = [given["RANK"], given["WORLD_SIZE"]]
        texts += [given.get("LOCAL_RANK", "0"), given.get("LOCAL_WORLD_SIZE", "1")]
        with contextlib.suppress(ValueError):
            place = cls(*map(int, texts))
            if 0 <= place.rank < place.size and 0 <= place.local_rank < place.local_size:
                return place
        raise UserError(
            "the variables RANK and LOCAL_RANK must be whole numbers below WORLD_SIZE and "
            "LOCAL_WORLD_SIZE, as torchrun sets them. Unset WORLD_SIZE to train in one process."
        )

    def command(self, command: str) -> str:
        """A `dqn` command line, as it is typed for these ranks."""
        if self.size == 1 or not command.startswith("dqn "):
            return command
        machines = self.size // self.local_size
        nodes = f"--nnodes {machines} ... " if machines > 1 else ""
        return f"torchrun {nodes}--nproc-per-node {self.local_size} -m {command}"


def mean_over_ranks(statistic: "Tensor") -> "Tensor":
    """Turn a mean over this rank's rows of an update's batch into that over all rows, in place.

    In a lone process, and outside an update, this does nothing.
    """
    if _reduce is not None:
        _reduce([statistic], "mean")
    return statistic


def max_over_ranks(statistic: "Tensor") -> "Tensor":
    """As `mean_over_ranks`, for a maximum."""
    if _reduce is not None:
        _reduce([statistic], "max")
    return statistic


@contextlib.contextmanager
def reducing(reduce: Reduce | None) -> Iterator[None]:
    """Within this, statistics go through `reduce`. All ranks must then ask for the same ones."""
    global _reduce
    earlier, _reduce = _reduce, reduce
    try:
        yield
    finally:
        _reduce = earlier
