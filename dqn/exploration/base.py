"""What every behaviour policy must give."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dqn.acting import Part, Timestep
from dqn.networks import Head, Population
from dqn.networks.encoder import InputShape
from dqn.schedules import Clock, Scheduled
from dqn.values import ActionValues, at

_TINY = 1e-30


class Exploration(Part, nn.Module):
    """Chooses the actions in training, from their values.

    A subclass gives `probabilities`. Any attribute that is a `dqn.schedules.Scheduled` follows its
    schedule, and is logged. B is the number of rows, one for each env, and A of actions. With
    factored actions there is a row for each dimension of each env, and A is that of its options.

    Attributes:
        linear: Makes each of the head's last layers from its numbers of inputs and outputs, so
            that noise can live in the weights.
    """

    linear: Callable[[int, int], nn.Module] = nn.Linear

    def make_head(
        self,
        features: int,
        head: Callable[[int], Head],
        torso: Callable[[], nn.Module],
        input_shape: InputShape,
        num_actions: int,
    ) -> Head:
        """The network's head: by default, the chosen one.

        Args:
            features: How many numbers the torso gives for a state.
            head: Makes the chosen head from its number of inputs.
            torso: Makes a further torso, with weights of its own.
            input_shape: That of one input of a torso.
            num_actions: A.
        """
        return head(features)

    def wrap_rule(self, rule: Any, network: Population) -> Any:
        """What gives the targets of `network`, which has that head: by default, the chosen rule."""
        return rule

    def begin(self, first: Tensor) -> None:
        """Take note of the envs that start an episode, `first` [B], before each choice."""

    def read(self, values: ActionValues) -> Tensor:
        """The `q` [B, A] that the other methods get: by default, in the user's units."""
        return values.q

    def probabilities(self, q: Tensor, mask: Tensor | None) -> Tensor:
        """How likely each action is to be taken by the next `choose`.

        Args:
            q: The value of each action, [B, A].
            mask: Which actions are legal, [B, A], or None if all are.

        Returns:
            Probabilities [B, A], which are 0 for illegal actions and sum to 1 in each row.
        """
        raise NotImplementedError

    def on_average(self) -> "Exploration":
        """The policy that it amounts to over time, whose `probabilities` take any number of rows.

        That is itself, unless its choices depend on what it has chosen before.
        """
        return self

    def choose(self, q: Tensor, mask: Tensor | None) -> Tensor:
        """The index of an action for each row [B], drawn from `probabilities(q, mask)`."""
        probabilities = self.probabilities(q, mask)
        # A race of exponentials: unlike torch.multinomial, it never waits for the host.
        times = torch.empty_like(probabilities).exponential_().clamp_(min=_TINY)
        return (probabilities / times).argmax(-1)

    def policy(self, values: ActionValues, mask: Tensor | None) -> Tensor:
        """`probabilities` for `values`, in the shape of their `q`, whether factored or not."""
        q = self.read(values)
        return self.probabilities(*_rows(q, mask)).view_as(q)

    def act(
        self, values: ActionValues, step: Timestep, with_chance: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The action of each env, and if asked for, the true chance [envs] that it had."""
        first, shape = step.first, values.outputs.shape[:-2]
        self.begin(first if len(shape) == 1 else first.unsqueeze(1).expand(shape).flatten())
        q, mask = _rows(self.read(values), step.mask)
        chances = self.probabilities(q, mask) if with_chance else None
        action = self.choose(q, mask)
        chance = None if chances is None else at(chances, action)
        if len(shape) == 1:
            return action, chance
        joint = None if chance is None else chance.view(shape).prod(1).clamp(min=_TINY)
        return action.view(shape), joint

    def advance(self, clock: Clock) -> None:
        """Follow the schedules. This is called before each step of the envs."""
        for child in self.children():
            if isinstance(child, Scheduled):
                child.advance(clock)

    def metrics(self) -> dict[str, float]:
        """Figures to log, by name: by default, the present value of each schedule."""
        children = self.named_children()
        return {name: child.number for name, child in children if isinstance(child, Scheduled)}


def _rows(q: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if q.ndim == 2:
        return q, mask
    return q.flatten(0, 1), None if mask is None else mask.flatten(0, 1)
