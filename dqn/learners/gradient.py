"""What the learners with a network share: an objective, and descent on it."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from dqn.common.errors import UserError
from dqn.learners.base import Learner
from dqn.learners.descent import Descent
from dqn.learners.return_range import BoundTargets, ReturnRange
from dqn.networks import Population, Readout
from dqn.networks.encoder import Inputs
from dqn.objectives import Objective
from dqn.replay import Batch
from dqn.values import Atoms

Augmentation = Callable[[Inputs], Inputs]
Terms = Mapping[str, Population]


class GradientLearner(Learner):
    """A learner that improves its network by `fit`."""

    rule: Any

    def set_up_descent(
        self,
        descent: Descent,
        augmentation: Augmentation | None,
        losses: Terms | None,
        bound_targets: BoundTargets = "auto",
    ) -> None:
        self.descent, self.augmentation = descent, augmentation
        self.register("augmentation", augmentation)
        self.objective = Objective(self.network, losses)
        terms = self.objective.terms
        if terms:
            self.register("losses", terms, trained=True)
        weights = itertools.chain(self.network.parameters(), terms.parameters())
        readouts = [module for module in self.network.modules() if isinstance(module, Readout)]
        descent.attach(weights, self.network.size, readouts)
        self.return_range = ReturnRange(self.network, self.ring.spaces, self.rule, bound_targets)
        self.return_range.to(self.device)
        if self.return_range.bounds:  # Otherwise training does not depend on it.
            self.register("return_range", self.return_range)
        self.update_fits_a_graph = descent.fits_a_graph
        self._components.append(descent.optimizer)

    def augmented(self, batch: Batch) -> Batch:
        """`batch`, with the augmentation applied to `obs` and to `next_obs`."""
        # With a memory, it has had its turn before the unroll.
        if (augment := self.augmentation) is None or self.recurrence is not None:
            return batch
        obs = augment(batch.obs)
        next_obs = None if batch.next_obs is None else augment(batch.next_obs)
        return batch._replace(obs=obs, next_obs=next_obs)

    def fit(self, batch: Batch, target: Atoms, weights: Tensor | None) -> Tensor:
        """One step of descent towards `target` [B, M], which is in the user's units.

        Rows are weighted by `weights` [B] unless it is None. Returns their priorities [B].
        """
        if self.return_range.is_required and not self.return_range.has_followed:
            raise UserError(
                f"{type(self).__name__} makes its own targets, which bound_targets=true would not "
                "reach. Leave that key out, or pass them through "
                "`self.return_range.follow(batch.reward, batch.discount, target)`."
            )
        total, priority, figures = self.objective(batch, target, weights)
        norms = self.descent.step(total, weights)
        if weights is not None:
            figures = self.averages.without_padding(weights, **figures)
        self.averages.add(grad_norm=norms, **figures)
        return priority

    def finish_update(self) -> None:
        super().finish_update()
        scale = self.network.network.head.return_scale
        if scale is None or scale.has_followed:
            return
        if any(weight.grad is not None for weight in self.network.parameters()):
            raise UserError(
                f"{type(self).__name__} made an update without `self.fit`, so its values have no "
                "scale and would all stay 0. Call `self.fit(batch, target, weights)`, or set "
                "scale_values=false and any head.low and head.high."
            )

    def schedules(self) -> dict[str, float]:
        return super().schedules() | {"lr": self.descent.lr}

    def parts(self) -> dict[str, Any]:
        return super().parts() | {"optimizer": self.descent}
