"""How a part keeps something from acting for learning."""

from typing import Any, NamedTuple

from torch import Tensor

from dqn.acting.pairing import Pairing


class Decision(NamedTuple):
    """What the agent has just done in each of B envs.

    Attributes:
        obs: The observations as floats in the env's own units, before any standardizing.
        action: The index of the action taken, [B].
        q: The expected return of each of the A actions, [B, A].
        chance: The true probability with which that action was taken, [B].
        mask: Which actions are legal, [B, A], or None if the env has no masks.
        first: An episode starts here, [B].
        last: An episode ends here, so the env ignores the action, [B].
    """

    obs: Any
    action: Tensor
    q: Tensor
    chance: Tensor
    mask: Tensor | None
    first: Tensor
    last: Tensor


class Part(Pairing):
    """The base of the parts that may store extras: explorations, rules, returns and loss terms."""

    def extras(self, decision: Decision) -> dict[str, Tensor]:
        """What to store with this step, by name, each [B, ...].

        It is called once for each step of the envs, so it may also count visits. What it returns
        comes back as `batch.extras` and `batch.window.extras`. Logged data has none, and where a
        batch mixes demonstrations with play, theirs are 0.
        """
        return {}

    @property
    def stores_extras(self) -> bool:
        return type(self).extras is not Part.extras
