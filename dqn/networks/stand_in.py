"""One seed's slice of a batched network, as an ordinary module."""

import copy
import math
from itertools import chain

from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.networks.snapshot import Snapshot

_ALONE = "Or give each seed a run of its own, with `dqn train -m seed=0,1,2`."


def _slice(stacked: Tensor, seed: int) -> Tensor:
    own = stacked.detach()[seed]
    return nn.Parameter(own, stacked.requires_grad) if isinstance(stacked, nn.Parameter) else own


class StandIn(Snapshot):
    """Its `module` shares the memory of seed number `seed` in `network`, but never trains."""

    def __init__(self, network: nn.Module, seed: int) -> None:
        stacked = network.state_dict(keep_vars=True).values()
        shared = {id(x): x for x in network.buffers()} | {id(x): _slice(x, seed) for x in stacked}
        super().__init__(copy.deepcopy(network, shared))
        self._layers = dict(self.module.named_modules())
        self._pairs = list(zip(self.module.parameters(), network.parameters(), strict=True))
        held = chain.from_iterable(vars(layer).items() for layer in self._layers.values())
        self._hook_tables = [x for key, x in held if key.endswith("_hooks") and isinstance(x, dict)]
        self._shared = {
            name: buffer for name, buffer in network.named_buffers() if shared[id(buffer)] is buffer
        }
        self._seed, self._hooks = seed, self._count_hooks()
        self._numbers = [
            (name, key, value)
            for name, layer in self._layers.items()
            for key, value in vars(layer).items()
            if type(value) is float and not math.isnan(value)
        ]
        self.catch_up()

    def catch_up(self) -> None:
        """Show the seed's present gradients and frozen weights, in evaluation mode."""
        for own, stacked in self._pairs:
            own.requires_grad = stacked.requires_grad
            own.grad = None if stacked.grad is None else stacked.grad[self._seed]
        self._trained = [own.requires_grad for own, _ in self._pairs]
        self._versions = [buffer._version for buffer in self._shared.values()]
        for layer in self._layers.values():
            for flag in vars(layer).keys() & {"training", "noisy"}:
                vars(layer)[flag] = False

    def switched(self) -> set[Tensor]:
        """The batched weights whose slices were frozen or unfrozen since `catch_up`."""
        pairs = zip(self._pairs, self._trained, strict=True)
        return {stacked for (own, stacked), trained in pairs if own.requires_grad != trained}

    def refuse_stray_changes(self) -> None:
        """Raise if it was changed in a way that cannot reach its seed's training, and no other."""
        if self._count_hooks() > self._hooks:
            raise UserError(
                "a callback left a hook on a network from members(). Several seeds train as one "
                "batched network, so it would never fire. Call the member yourself, and remove the "
                f"hook before the callback returns. {_ALONE}"
            )
        for name, key, value in self._numbers:
            if getattr(self._layers[name], key) != value:
                raise UserError(
                    f"a callback set {name}.{key} on a network from members(). Several seeds train "
                    f"as one batched network, which would not see it. Keep it in a buffer. {_ALONE}"
                )

        for (name, buffer), version in zip(self._shared.items(), self._versions, strict=True):
            if buffer._version != version:
                raise UserError(
                    f"a callback changed the buffer {name} of a network from members(). The seeds "
                    f"share it, because it is not persistent. Make it persistent. {_ALONE}"
                )

    def _count_hooks(self) -> int:
        on_weights = ((x._backward_hooks, x._post_accumulate_grad_hooks) for x, _ in self._pairs)
        return sum(map(len, filter(None, chain(self._hook_tables, *on_weights))))
