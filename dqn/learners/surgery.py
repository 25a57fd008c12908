"""Changes to a network in training, carried to all that depends on its weights."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn, optim

from dqn.common.errors import UserError, suggestion
from dqn.networks import Population
from dqn.networks.snapshot import Snapshot, build_of, require_same_build

Networks = Mapping[str, nn.Module]  # one seed's: the network under "", a term under "losses.NAME"


def _no_maker() -> Networks:
    raise UserError("this learner was not built from a config, so reset_layers needs `new`.")


class Surgery:
    """Resets layers, and lends the networks to a user's code.

    Args:
        network: The network in training.
        acting: Its view in evaluation mode.
        target: Its target network, or `acting` if it has none.

    Attributes:
        trained: The network under "", and each loss term under "losses.NAME".
        make: Builds new ones for one seed, with weights drawn from torch's generator.
    """

    def __init__(self, network: Population, acting: Population, target: Population) -> None:
        self.trained = {"": network}
        self.make: Callable[[], Networks] = _no_maker
        self._acting, self._target = acting, None if target is acting else target
        self._snapshots: dict[Population, Snapshot] = {}
        self._flags: list[tuple[dict[str, bool], str]] = []
        self._optimizer: optim.Optimizer | None = None
        self._users_buffers = [
            (layer, name, buffer)
            for layer in network.modules()
            if not type(layer).__module__.startswith(("dqn.", "torch."))
            for name, buffer in layer.named_buffers(recurse=False)
        ]
        self._first_state: dict[Tensor, dict[str, Any]] = {}

    def attach(self, optimizer: optim.Optimizer, terms: Mapping[str, Population]) -> None:
        """Take in the `optimizer`, before its first step, and the loss `terms` that it trains."""
        self.trained |= {f"losses.{name}": term for name, term in terms.items()}
        self._optimizer = optimizer
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            self._first_state[weight] = copy.deepcopy(optimizer.state.get(weight, {}))

    def layer(self, name: str) -> tuple[str, str]:
        """The key in `trained` that holds the layer `name`, and the layer's name within that."""
        known = {
            f"{key}.{path}".strip("."): (key, path)
            for key, population in self.trained.items()
            for path, layer in population.network.named_modules()
            if any(weight.requires_grad for weight in layer.parameters())
        }
        if name not in known:
            names = ", ".join(filter(None, known)) or "none"
            hint = suggestion(name, known) or f" Those that have are {names}."
            raise UserError(f"no layer called {name!r} has weights that are trained.{hint}")
        return known[name]

    def reset(
        self, names: Collection[str], keep: float, add: float, new: Callable[[], nn.Module] | None
    ) -> None:
        """As `Learner.reset_layers`."""
        layers = [self.layer(name) for name in names]
        for seed in range(self.trained[""].size if layers else 0):
            made = {} if new else self.make()
            for_target = {} if new or self._target is None else self.make()
            for name, (key, path) in zip(names, layers, strict=True):
                copies = [(self.trained[key], made)]
                if self._target is not None and not key:
                    copies.append((self._target, for_target))
                trained = self.trained[key].network.get_submodule(path)
                for population, source in copies:
                    old = population.members()[seed].get_submodule(path)
                    fresh = new() if new else source[key].get_submodule(path)
                    require_same_build(build_of(old), build_of(fresh), name)
                    _blend(old, fresh, trained, keep, add)
        for key, path in layers:
            self._forget(self.trained[key].network.get_submodule(path).parameters())

    def _forget(self, weights: Iterable[Tensor], seed: int | None = None) -> None:
        """Let the optimizer start again on `weights`, for all seeds or for one."""
        if self._optimizer is None:
            return
        state = self._optimizer.state
        for weight in filter(state.__contains__, weights):
            if seed is not None:  # The seeds share a count of steps, which has to stay.
                for average in state[weight].values():
                    if isinstance(average, Tensor) and average.shape == weight.shape:
                        average[seed] = 0
            elif first := self._first_state[weight]:
                state[weight] = copy.deepcopy(first)
            else:
                del state[weight]

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Within this, a pass through a network leaves no trace. What is assigned takes effect."""
        self.watch()
        before = [layer[flag] for layer, flag in self._flags]
        for layer, flag in self._flags:
            layer[flag] = False
        for population in self._snapshots:
            for stand_in in population.stand_ins:
                stand_in.catch_up()
        try:
            yield
        finally:
            for (layer, flag), value in zip(self._flags, before, strict=True):
                layer[flag] = value
            self.settle()

    def watch(self) -> None:
        """Note what the networks consist of now, for `settle`."""
        if self._snapshots and self.is_intact():
            return
        every = [*self.trained.values(), self._acting, self._target]
        self._snapshots = {each: Snapshot(each.network) for each in every if each is not None}
        layers = [vars(layer) for each in self._snapshots for layer in each.modules()]
        self._flags = [(x, flag) for x in layers for flag in ("training", "noisy") if flag in x]

    def is_intact(self) -> bool:
        """Whether the networks have changed only in place since `watch`."""
        return all(snapshot.is_intact() for snapshot in self._snapshots.values())

    def settle(self) -> None:
        """Let all that was assigned since `watch` take effect, or refuse it."""
        with contextlib.ExitStack() as steps:  # All are put right, even if one is refused.
            steps.callback(self._refuse_untrained)
            for population, whole in self._snapshots.items():
                if population.stand_ins:
                    steps.callback(_follow_stand_ins, population)
                for seed, snapshot in [(None, whole), *enumerate(population.stand_ins)]:
                    if not snapshot.is_intact():
                        steps.callback(self._absorb, population, snapshot, seed)

    @torch.no_grad()
    def _absorb(self, population: Population, snapshot: Snapshot, seed: int | None) -> None:
        in_use = set[int]().union(*(each.storages() for each in self._snapshots.values()))
        replaced, tensors = snapshot.absorb(in_use), self._snapshots[population].tensors
        weights = [name for name in replaced if isinstance(tensors[name], nn.Parameter)]
        self._forget([tensors[name] for name in weights], seed)
        if weights and population is self.trained[""] and self._target is not None:
            lagging, own = self._snapshots[self._target].tensors, ... if seed is None else seed
            for name in self._target.network.state_dict().keys() & replaced:
                lagging[name][own] = tensors[name][own]

    def _refuse_untrained(self) -> None:
        for key, population in self.trained.items():
            for name, weight in self._snapshots[population].tensors.items():
                if weight.requires_grad and self._optimizer and weight not in self._first_state:
                    weight.requires_grad_(False)
                    raise UserError(
                        f"{f'{key}.{name}'.strip('.')} was frozen when the run began, so the "
                        "optimizer does not hold it. Build it unfrozen, and freeze it in on_start."
                    )

    def keep_buffers(self) -> None:
        """Make a layer's `self.mean = ...` a change in place, which the other copies can see."""
        for layer, name, old in self._users_buffers:
            if (new := layer.get_buffer(name)) is not old and new.shape == old.shape:
                setattr(layer, name, old.copy_(new.detach()))

    def frozen(self) -> list[int]:
        """Which of the optimizer's weights have been frozen since it was made."""
        return [index for index, weight in enumerate(self._first_state) if not weight.requires_grad]

    def freeze(self, indices: Collection[int]) -> None:
        """Go back to a result of `frozen`."""
        for index, weight in enumerate(self._first_state):
            weight.requires_grad_(index not in indices)


@torch.no_grad()
def _blend(old: nn.Module, fresh: nn.Module, trained: nn.Module, keep: float, add: float) -> None:
    for ours, theirs, model in zip(old.modules(), fresh.modules(), trained.modules(), strict=True):
        names = [name for name, x in model.named_parameters(recurse=False) if x.requires_grad]
        for name in names:
            weight = ours.get_parameter(name)
            weight.mul_(keep).add_(theirs.get_parameter(name).to(weight.device), alpha=add)
        # Batch norm's statistics belong to its weights. Those of inputs and returns belong to none.
        for name, buffer in ours.named_buffers(recurse=False) if names else ():
            if buffer.is_floating_point():
                buffer.lerp_(theirs.get_buffer(name).to(buffer.device), 1 - keep)


def _follow_stand_ins(population: Population) -> None:
    votes = Counter[Tensor]()
    for stand_in in population.stand_ins:
        stand_in.refuse_stray_changes()
        votes.update(stand_in.switched())
    if any(count < population.size for count in votes.values()):
        raise UserError(
            "a callback froze or unfroze a weight for some seeds only. The seeds train as one "
            "batched network, so do it for all of members() at once."
        )
    for weight in votes:
        weight.requires_grad_(not weight.requires_grad)
