"""A torch optimizer with its learning rate's schedule, and the clipping of gradients."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import torch
from pydantic import ValidationError
from torch import Tensor, optim

from dqn.common.checks import explain
from dqn.common.errors import UserError
from dqn.networks.heads.readout import FEW_ACTIONS, Readout
from dqn.networks.population import CannotBatch
from dqn.optimizers.centred_rmsprop import CentredRMSprop
from dqn.optimizers.muon import Muon
from dqn.optimizers.unguarded import unguarded
from dqn.schedules import Clock, ScheduleLike
from dqn.schedules.linear import LearningRate

MakeOptimizer = Callable[..., optim.Optimizer]

_KEEP_SEEDS_APART = (
    *(optim.Adadelta, optim.Adagrad, optim.Adam, optim.Adamax, optim.AdamW, optim.NAdam),
    *(optim.RAdam, optim.RMSprop, optim.SGD, CentredRMSprop, Muon),
)


def clip_gradients(gradients: list[Tensor], limit: float | None, members: int) -> Tensor:
    """Scale each member's gradient down to the norm `limit`. Returns the norms from before."""
    if members == 1:
        parts = torch.stack(torch._foreach_norm(gradients)).unsqueeze(1)
    else:
        parts = torch.stack([g.reshape(members, -1).norm(dim=1) for g in gradients])
    norms = torch.linalg.vector_norm(parts, dim=0)
    if limit is not None:
        scale = norms.reciprocal().mul_(limit).clamp_(max=1)
        if members == 1:
            torch._foreach_mul_(gradients, scale.squeeze(0))
        else:
            for gradient in gradients:
                gradient.mul_(scale.view(-1, *[1] * (gradient.ndim - 1)))
    return norms


def _takes_a_tensor_lr(optimizer: Any) -> bool:
    """On a CPU, where torch's unfused optimizers would read it back or refuse it."""
    kind = type(optimizer)
    fused = kind.__module__.startswith("torch.") and optimizer.defaults.get("fused")
    return bool(fused or getattr(optimizer, "capturable", False)) or kind is CentredRMSprop


class ScheduledOptimizer:
    """Takes the steps of gradient descent, for every learner that has a network.

    Args:
        optimizer: Makes a torch optimizer from the weights and `lr`.
        lr: The learning rate.
        lr_schedule: A factor on `lr`.
        max_grad_norm: Each seed's gradient is scaled down to this norm, unless it is None.
        action_lr: A factor on the steps of the weights that serve one action alone. `auto` is 1 up
            to 32 actions, and 32 / actions beyond. Adam makes steps of one size however seldom a
            weight has a gradient, so the rarer an action is, the further one sample throws its
            value. The target takes the largest of these errors, which widens the unit of the
            values, and with it the next errors.

    Attributes:
        inner: The torch optimizer.
        share_gradients: Gets the weights before their gradients are used. Processes that train
            together average them here.
    """

    def __init__(
        self,
        optimizer: MakeOptimizer = optim.Adam,
        lr: float = 1e-3,
        lr_schedule: ScheduleLike = 1.0,
        max_grad_norm: float | None = 10.0,
        action_lr: float | Literal["auto"] = "auto",
    ) -> None:
        self._action_lr = action_lr
        self.share_gradients: Callable[[list[Tensor]], None] = lambda weights: None
        self._make_optimizer, self._peak_lr, self._limit = optimizer, lr, max_grad_norm
        self._factor = LearningRate("lr_schedule", lr_schedule)
        self.lr = lr * self._factor.number

    def attach(
        self, weights: Iterable[Tensor], members: int, readouts: Sequence[Readout] = ()
    ) -> None:
        """Make the optimizer. With several `members`, each weight has them on its first axis."""
        self._members = members
        factors = ((readout, self._factor_of(readout)) for readout in readouts)
        self._slowed = [(readout, factor) for readout, factor in factors if factor != 1]
        self._weights = [weight for weight in weights if weight.requires_grad]
        on_gpu = not self._weights[0].is_cpu
        parameters = inspect.signature(self._make_optimizer).parameters
        unset = {name for name, parameter in parameters.items() if not parameter.default}
        chosen = getattr(self._make_optimizer, "keywords", {})
        kind = getattr(self._make_optimizer, "func", self._make_optimizer)
        # In torch 2.11, Adagrad is fused only on a CPU.
        unfused = chosen.get("foreach") or (on_gpu and kind is optim.Adagrad)
        wanted = {"fused": not unfused, "capturable": on_gpu}
        options: dict[str, Any] = {
            key: on for key, on in wanted.items() if on and key in unset - set(chosen)
        }
        if "seeds" in parameters:
            options["seeds"] = members
        if "last_layers" in parameters:
            layers = (layer for readout in readouts for layer in readout.last_layers())
            options["last_layers"] = [weight for layer in layers for weight in layer.parameters()]
        try:
            self.inner = unguarded(self._make_optimizer, self._weights, lr=self.lr, **options)
        except ValidationError as error:
            raise UserError(explain(error, "optimizer")) from None
        except (ValueError, TypeError) as error:
            raise UserError(f"optimizer: {error}") from None
        name = type(self.inner).__name__
        if isinstance(self.inner, optim.LBFGS | optim.SparseAdam):
            raise UserError(f"optimizer: {name} cannot take a step from one dense gradient.")
        if members > 1 and type(self.inner) not in _KEEP_SEEDS_APART:
            raise CannotBatch(f"{name} is not known to treat each weight on its own")
        self._lr_tensor = None
        if on_gpu or _takes_a_tensor_lr(self.inner):
            dtype = torch.float32 if on_gpu else torch.float64
            self._lr_tensor = torch.zeros((), dtype=dtype, device=self._weights[0].device)
        # A graph sees the learning rate change only in a tensor.
        self.fits_a_graph = self._lr_tensor is not None
        self._publish_lr()

    def _factor_of(self, readout: Readout) -> float:
        auto = min(1.0, FEW_ACTIONS / readout.rivals)
        return auto if self._action_lr == "auto" else self._action_lr

    def advance(self, clock: Clock) -> None:
        self._factor.advance(clock)
        if (lr := self._peak_lr * self._factor.number) != self.lr:
            self.lr = lr
            self._publish_lr()

    def _publish_lr(self) -> None:
        for group in self.inner.param_groups:
            group["lr"] = self.lr if self._lr_tensor is None else self._lr_tensor.fill_(self.lr)

    def zero_grad(self) -> None:
        for weight in self._weights:
            weight.grad = None

    def clip_gradients(self) -> Tensor:
        """Apply `max_grad_norm`. Returns each seed's norm from before."""
        self.share_gradients(self._weights)
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        return clip_gradients(gradients, self._limit, self._members)

    def step(self) -> None:
        # A layer holds the state value's rows too, so no group of parameters would do.
        slowed = [
            (rows, rows.clone(), factor)
            for readout, factor in self._slowed
            for rows in readout.action_weights(stacked=self._members > 1)
        ]
        self.inner.step()
        for rows, before, factor in slowed:
            rows.lerp_(before, 1 - factor)

    def state_dict(self) -> dict[str, Any]:
        # Not the options: `fused`, `capturable` and the learning rate's form depend on the device.
        return self.inner.state_dict()["state"]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        groups = self.inner.state_dict()["param_groups"]
        self.inner.load_state_dict({"state": copy.deepcopy(state), "param_groups": groups})
        self._publish_lr()
