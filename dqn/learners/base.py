"""What the loop asks of a learner."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from dqn.exploration import Exploration
from dqn.learners.recurrence import Recurrence
from dqn.networks import Population
from dqn.replay import Ring, Timestep
from dqn.schedules import Clock
from dqn.values import ActionValues


class Averages:
    """Per-member means of figures that accumulate on the device until somebody asks."""

    def __init__(self, members: int) -> None:
        self._members = members
        self._sums: dict[str, Tensor] = {}

    def without_padding(self, weights: Tensor, **figures: Tensor) -> dict[str, Tensor]:
        """`figures`, scaled so that their means leave out the rows of weight 0."""
        real = (weights > 0).float().view(self._members, -1)
        share = (real / real.mean(1, keepdim=True).clamp(min=1e-9)).view(-1)
        return {name: figure * share for name, figure in figures.items()}

    def add(self, **figures: Tensor) -> None:
        """Each figure has one value per row of the batch, or one per member."""
        if not self._sums:
            self._one = torch.ones((self._members,), device=next(iter(figures.values())).device)
            named = figures | {"count": self._one}
            self._sums = {name: torch.zeros_like(figure) for name, figure in named.items()}
        torch._foreach_add_(list(self._sums.values()), [*figures.values(), self._one])

    def pop(self) -> dict[str, list[float]]:
        """The means since the last call."""
        means = {name: sums.view(self._members, -1).mean(1) for name, sums in self._sums.items()}
        count = means.pop("count", None)
        if count is None or not count.any():
            return {}
        for sums in self._sums.values():
            sums.zero_()
        return {name: (mean / count).tolist() for name, mean in means.items()}


class Learner(ABC):
    """`store` and `update` may be captured as CUDA graphs; host work belongs in the others."""

    ring: Ring
    recurrence: Recurrence | None = None  # for a network with a memory
    bytes_per_weight = 20  # the weight, its target copy, its gradient and Adam's two averages
    update_fits_a_graph = True  # unless it uses a Python number that may change

    def __init__(
        self,
        network: Population,
        encoder: nn.Module,
        exploration: Exploration,
        device: torch.device,
    ) -> None:
        self.device = device
        self.network, self.encoder = network.to(device), encoder.to(device)
        self.exploration = exploration.to(device)
        self.acting = self.network.view()
        self.averages = Averages(network.size)
        self.updates = 0
        self._registered: dict[str, Any] = {}
        self._untrained: list[str] = []
        self._components: list[object] = [self, self.network, self.acting, encoder, exploration]

    def components(self) -> list[object]:
        """Every object whose Python runs in `store` or `update`, or in acting."""
        return self._components

    def register(self, name: str, part: Any, trained: bool = False) -> None:
        """Take in a part. Any state that it has then lives on the device and in checkpoints."""
        if part is not None:
            self._components.append(part)
        if isinstance(part, nn.Module):
            part.to(self.device)
            if not trained and any(weight.requires_grad for weight in part.parameters()):
                self._untrained.append(type(part).__name__)
        if hasattr(part, "state_dict"):
            self._registered[name] = part

    def act(self, step: Timestep, stacks: tuple[Tensor, ...]) -> Tensor:
        """Choose the actions [envs] for one tick, whose frames end `stacks`, and store it."""
        inputs, remember = self.encoder(stacks), None
        if self.recurrence is not None:
            inputs, remember = self.recurrence.recall(self.acting, inputs, step)
        values = self.acting.values(inputs)
        self.exploration.begin(step.first)
        actions = self.exploration.choose(self.exploration.read(values), step.mask)
        self.store(step, actions, values)
        if remember:
            remember(actions)
        return actions

    def warnings(self, averages: dict[str, list[float]]) -> list[str]:
        """What the user should know, given the result of `averages.pop()`."""
        found = [
            f"the weights of {name} are never trained, and all seeds share them. Put weights that "
            "are to learn into a dqn.LossTerm."
            for name in self._untrained
        ]
        worst = {name: max(values) for name, values in averages.items()}
        from_head = self.network.network.head.warning(worst) if worst else None
        return [*found, *filter(None, (from_head, self.ring.warning))]

    @abstractmethod
    def store(self, step: Timestep, action: Tensor, values: ActionValues) -> None:
        """Take in one tick, the actions chosen on seeing it, and the values behind that choice."""

    @abstractmethod
    def prepare(self, clock: Clock) -> int:
        """Catch up with the clock, and return the number of updates that are due."""

    def draw(self) -> None:  # noqa: B027
        """Do the host's part of the next update, if it has one."""

    @abstractmethod
    def update(self) -> None:
        """Learn from one batch."""

    def finish_update(self) -> None:
        self.updates += 1

    @abstractmethod
    def describe(self) -> str:
        """How often it learns, and from how much, for the lines shown at the start."""

    def schedules(self) -> dict[str, float]:
        """The present value of everything that follows a schedule."""
        return self.exploration.metrics()

    def parts(self) -> dict[str, Any]:
        """Everything with a `state_dict` that a checkpoint must hold."""
        own = {"network": self.network, "exploration": self.exploration, "ring": self.ring}
        return own | self._registered

    def state_dict(self) -> dict[str, Any]:
        states = {name: part.state_dict() for name, part in self.parts().items()}
        return states | {"updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        for name, part in self.parts().items():
            part.load_state_dict(state[name])
