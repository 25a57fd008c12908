"""An action's dimensions one by one, as the columns of a table show them."""

from typing import Any, NamedTuple

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.actions import Actions


class Dimension(NamedTuple):
    """One number or label in an action.

    Attributes:
        name: Its keys and its position, as in `pedals_0`.
        options: What each of its indices stands for.
        ordered: Whether those are quantities, rather than labels.
    """

    name: str
    options: list[Any]
    ordered: bool

    @property
    def is_numbered(self) -> bool:
        """Whether it has only a position, and no key."""
        return self.name.replace("_", "").isdecimal()

    def __str__(self) -> str:
        first, last = self.options[0], self.options[-1]
        if self.ordered:
            return f"{self.name} from {first:.6g} to {last:.6g}"
        return f"{self.name} with {len(self.options):,} options ({first} to {last})"


def dimensions_of(actions: Actions) -> list[Dimension]:
    found = []
    for array in actions.parts:
        every = np.minimum(np.arange(max(array.sizes))[:, None], np.array(array.sizes) - 1)
        values = array.values(every).reshape(every.shape)
        for at, size in enumerate(array.sizes):
            path = (*array.path, at) if array.shape or not array.path else array.path
            name = "_".join(map(str, path)).removeprefix("action_")
            found.append(Dimension(name, values[:size, at].tolist(), array.ordered))
    return found


def require_same_dimensions(agent: Actions, other: Actions, slack: float = 1e-6) -> None:
    """Refuse unless each index means the same in both. A range may move by `slack` of its width."""

    def same(one: Dimension, two: Dimension) -> bool:
        if one.name != two.name and not (one.is_numbered or two.is_numbered):
            return False
        if not (one.ordered and two.ordered and len(one.options) == len(two.options)):
            return one.options == two.options
        return np.allclose(one.options, two.options, 1e-6, slack * np.ptp(one.options))

    ours, theirs = dimensions_of(agent), dimensions_of(other)
    if len(ours) != len(theirs) or not all(map(same, ours, theirs)):
        raise UserError(
            f"the agent's actions are {', '.join(map(str, ours))}, and now they are "
            f"{', '.join(map(str, theirs))}. A table takes its actions' order and ranges from the "
            "env, if the run on it has one. To play a policy as it is, evaluate policy.act."
        )
