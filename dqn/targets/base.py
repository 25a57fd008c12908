"""What every target rule is given, and must give."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dqn.exploration import Exploration
from dqn.replay.ring import Batch
from dqn.values import ActionValues, Atoms

ValuesOf = Callable[[Any], ActionValues]


class Estimates(NamedTuple):
    """What a rule may consult."""

    online: ValuesOf
    target: ValuesOf  # the online network again, if the rule asks for no target network
    behaviour: Exploration


class TargetRule:
    uses_target_network = True
    on_policy = False  # learns the behaviour policy's values, so old data misleads it
    shapes_values = False  # converges to something other than an expected return
    two_estimators = False  # a table keeps two of them, in place of a target network

    def __call__(self, batch: Batch, estimates: Estimates) -> Atoms:
        return self.bootstrap(batch, estimates).backed_up(batch.reward, batch.discount)

    def bootstrap(self, batch: Batch, estimates: Estimates) -> Atoms:
        """B(s'), the return from `batch.next_obs` onward."""
        raise NotImplementedError
