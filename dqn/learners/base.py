"""What every learner does around its update: it acts, stores, follows schedules and is saved."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dqn.acting import Decision, Pairing, QFunction, State, Timestep
from dqn.common.errors import UserError
from dqn.exploration import Exploration
from dqn.learners.averages import Averages
from dqn.learners.surgery import Surgery
from dqn.networks import Population
from dqn.replay import Needs, Replay, Ring
from dqn.returns import NStep, Returns
from dqn.schedules import Clock, schedules_in
from dqn.schedules.linear import LearningRate
from dqn.target_sync import TargetFollower, TargetSync
from dqn.targets import Estimates, TargetRule
from dqn.values import ActionValues


class Learner(Pairing, ABC):
    """An agent in training. `act` and `update` may run as graphs; host work belongs in the rest.

    Args:
        network: One network for each seed.
        encoder: From raw observations to the network's inputs.
        exploration: Chooses the actions.
        target: The target rule.
        target_sync: How the target network follows, or None to have none.
        replay: Stores the steps, and gives the batches. A subclass calls `open_replay`.
        device: Where to train.
        returns: How the steps after a row make its target. The default is the n-step return.

    Attributes:
        unused_keys: The settings that this kind of learner has no use for.
        acting: The weights of `network`, in evaluation mode.
        policy_network: The one whose weights act, are evaluated and are saved as the policy.
        surgery: Carries a change of the network to all that depends on its weights.
    """

    unused_keys: tuple[str, ...] = ()
    bytes_per_weight = 20  # the weight, its target copy, its gradient and Adam's two averages
    update_fits_a_graph = True  # unless it uses a Python number that may change

    def __init__(
        self,
        network: Population,
        encoder: nn.Module,
        exploration: Exploration,
        target: TargetRule,
        target_sync: TargetSync | None,
        replay: Replay,
        device: torch.device,
        returns: Returns | None = None,
    ) -> None:
        self.device, self.replay, self.returns = device, replay, returns or NStep()
        self.network, self.encoder = network.to(device), encoder.to(device)
        self.exploration, self.policy_network = exploration.to(device), self.network
        self.target_network = self.acting = self.network.view()
        self.q_function = QFunction(self.encoder, self.acting)
        self.averages, self.updates = Averages(network.size), 0
        self._saved: dict[str, Any] = {"network": self.network, "exploration": self.exploration}
        self._components: list[object] = [self, self.network, self.q_function, exploration]
        self._untrained: list[str] = []
        self._extras: list[Callable[[Decision], dict[str, Tensor]]] = [
            part.extras for part in (exploration, target, self.returns) if part.stores_extras
        ]
        self.register("rule", target)
        self.register("returns", self.returns)
        self.rule: TargetRule = exploration.wrap_rule(target, network)
        self._follower = None
        if target_sync is not None:
            self.target_network = copy.deepcopy(self.acting).requires_grad_(False)
            self.target_network.network.is_target = True
            self.register("target_network", self.target_network)
            self._follower = TargetFollower(self.target_network, self.network, target_sync)
        # No target may have a gradient, whichever learner asks for it.
        online = torch.no_grad()(self.acting.values)
        lagging = online if target_sync is None else torch.no_grad()(self.target_network.values)
        self.surgery = Surgery(self.network, self.acting, self.target_network)
        self.estimates = Estimates(online, lagging, exploration.on_average())

    def open_replay(self, window_steps: int = 0, next_obs: bool = True) -> None:
        """Once all parts are registered. The arguments are as for `Needs`."""
        needs = Needs(window_steps, self.returns.reads_window, self.rule.on_policy, next_obs)
        self.replay.open(self.network.size, self.device, needs)
        self._saved |= self.replay.parts()
        self._components += self.replay.components()
        every = [*self._components, self._follower and self._follower.sync]
        found = {id(number): number for part in every for number in schedules_in(part)}
        self._schedules = [number for number in found.values() if not number.is_constant]

    @property
    def ring(self) -> Ring:
        return self.replay.ring

    def register(self, name: str, part: Any, trained: bool = False) -> None:
        """Take in a part. Any state that it has then lives on the device and in checkpoints."""
        if part is not None:
            self._components.append(part)
        for number in schedules_in(part):
            number.to(self.device)
        if isinstance(part, nn.Module):
            part.to(self.device)
            if not trained and any(weight.requires_grad for weight in part.parameters()):
                self._untrained.append(type(part).__name__)
        if hasattr(part, "state_dict"):
            self._saved[name] = part

    def act(self, state: State, step: Timestep) -> tuple[Tensor, State]:
        """Choose the actions [envs] for one tick, and store it. Returns the next state too."""
        extras = dict[str, Tensor]()

        def explore(values: ActionValues) -> Tensor:
            action, chance = self.exploration.act(values, step, with_chance=bool(self._extras))
            if chance is None:
                return action
            obs = self.encoder(state.stacks(step.frames, step.first))
            decision = Decision(obs, action, values.q, chance, step.mask, step.first, step.last)
            extras.update(self.extras_of(decision))
            return action

        action, values, after = self.q_function.act(state, step, explore)
        self.store(step, action, values, state, extras)
        return action, after

    def extras_of(self, decision: Decision) -> dict[str, Tensor]:
        """What the parts want stored with `decision`, by name."""
        extras: dict[str, Tensor] = {}
        for extras_of in self._extras:
            for name, value in extras_of(decision).items():
                if name in extras:
                    raise UserError(f"two parts store an extra named {name!r}. Rename one of them.")
                extras[name] = value
        return extras

    def store(
        self,
        step: Timestep,
        action: Tensor,
        values: ActionValues,
        state: State,
        extras: Mapping[str, Tensor],
    ) -> None:
        """Take in one tick. The arguments are as for `Replay.add`."""
        self.replay.add(step, action, values, state, extras)

    def follow_schedules(self, clock: Clock) -> None:
        """Before each step of the envs, so that a resumed run acts as an unbroken one would."""
        self.exploration.advance(clock)
        for number in self._schedules:
            number.advance(clock)

    def prepare(self, clock: Clock) -> int:
        """Catch up with the clock, and return the number of updates that are due."""
        for number in self._schedules:
            number.advance(clock)
        return self.replay.advance(clock) - self.updates

    @abstractmethod
    def update(self) -> None:
        """Learn from one batch."""

    def finish_update(self) -> None:
        """The host's part of an update: the target network follows."""
        self.updates += 1
        if self._follower:
            self._follower.follow(self.updates, self.replay.cadence.steps_per_update)

    def reset_layers(
        self,
        *names: str,
        keep: float = 0.0,
        add: float | None = None,
        new: Callable[[], nn.Module] | None = None,
    ) -> None:
        """Make each trained weight of some layers `keep` · itself + `add` · a fresh draw.

        Every seed and its target network get a draw of their own, and the optimizer starts again
        on these weights. The running scales of inputs and returns stay.

        Args:
            names: Such as "head" or "torso.1", as in `named_modules()` of a seed's network, or
                "losses.NAME" and the layers within that.
            keep: The factor on the present weights.
            add: The factor on the fresh ones. By default it is 1 − `keep`.
            new: Makes a layer of the same kind and sizes to draw from. By default, the weights
                are drawn as at the start of the run.
        """
        self.surgery.reset(names, keep, 1 - keep if add is None else add, new)

    def describe(self) -> str:
        """How often it learns, and from how much, for the lines shown at the start."""
        return self.replay.describe()

    def schedules(self) -> dict[str, float]:
        """The present value of everything that follows a schedule."""
        moving = {
            number.name.removeprefix("exploration.").removeprefix("replay."): number.number
            for number in self._schedules
            if not isinstance(number, LearningRate)
        }
        return moving | self.exploration.metrics() | self.replay.sampler.metrics()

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

    def components(self) -> list[object]:
        """Every object whose Python runs in `act` or `update`."""
        return self._components

    def parts(self) -> dict[str, Any]:
        """Everything with a `state_dict` that a checkpoint must hold."""
        return self._saved

    def state_dict(self) -> dict[str, Any]:
        states = {name: part.state_dict() for name, part in self.parts().items()}
        return states | {"updates": self.updates, "frozen": self.surgery.frozen()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.updates = state["updates"]
        self.surgery.freeze(state.get("frozen", ()))
        for name, part in self.parts().items():
            part.load_state_dict(state[name])
