"""The sum that an update minimizes."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dqn.common.errors import UserError
from dqn.networks import Population
from dqn.objectives.loss_term import LossTerm, Prediction
from dqn.replay import Batch
from dqn.values import ActionValues, Atoms


class Losses(NamedTuple):
    """One number per row of a batch in each."""

    total: Tensor
    priority: Tensor
    figures: dict[str, Tensor]  # to log


class Objective:
    """The head's loss against the target, plus each of `terms`.

    Args:
        network: The network in training.
        terms: Each term's copies, one for each seed, by name.
    """

    def __init__(self, network: Population, terms: Mapping[str, Population] | None = None) -> None:
        self._network, self._frozen = network, network.view()
        self._terms = dict(terms or {})
        self.terms = nn.ModuleList(self._terms.values())
        self._bonuses = [
            term
            for term in self._terms.values()
            if getattr(type(term.network), "bonus", LossTerm.bonus) is not LossTerm.bonus
        ]

    @property
    def has_bonus(self) -> bool:
        return bool(self._bonuses)

    def reward(self, batch: Batch) -> Tensor:
        """The batch's rewards [B], with the terms' bonuses."""
        if not self._bonuses:
            return batch.reward
        seen = self._as_the_torso_sees(batch)
        bonuses = (_per_row(term, term.call("bonus", seen), batch) for term in self._bonuses)
        return sum(bonuses, batch.reward)

    def __call__(self, batch: Batch, target: Atoms, weights: Tensor | None = None) -> Losses:
        """The losses of moving Q(`batch.obs`, `batch.action`) towards `target` [B, M].

        The head is told the rows' `weights` [B], but it is the caller who multiplies by them.
        """
        network, head = self._network, self._network.network.head
        with torch.no_grad():
            scaled_target = head.update_scale(target)
        with torch.enable_grad():
            if self._terms:
                every_output, features = network.call("with_features", batch.obs)
            else:
                every_output = network(batch.obs)
            values = ActionValues(head, every_output)
            outputs = values.outputs_of(batch.action)
            total = td_loss = head.loss(outputs, scaled_target)
            if weights is not None:
                total = head.loss_before_weights(td_loss, outputs, scaled_target, weights)
            extra = self._extra(batch, features, values, target) if self._terms else {}
            for losses in extra.values():
                total = total + losses
        with torch.no_grad():
            q = head.expected(outputs)
            error = head.error(outputs, scaled_target)
            priority = head.priority(td_loss, error)
            if (scale := head.return_scale) is not None:
                q, error = scale.to_returns(q), error * scale.unit_of(error)
            figures = {"loss": td_loss, "q": q, "td_error": error} | extra
            return Losses(total, priority, figures | head.diagnostics(scaled_target))

    def _extra(
        self, batch: Batch, features: Tensor, values: ActionValues, target: Atoms
    ) -> dict[str, Tensor]:
        q = values.q
        seen = self._as_the_torso_sees(batch)
        prediction = Prediction(features, q, values.in_units(q), target.mean())
        return {
            f"loss_{name}": _per_row(term, term.call("__call__", seen, prediction), batch)
            for name, term in self._terms.items()
        }

    def _as_the_torso_sees(self, batch: Batch) -> Batch:
        obs, next_obs = (self._frozen.call("scaled", x) for x in (batch.obs, batch.next_obs))
        return batch._replace(obs=obs, next_obs=next_obs)


def _per_row(term: Population, result: Tensor, batch: Batch) -> Tensor:
    # Any other shape could broadcast, and silently give another loss.
    if (shape := getattr(result, "shape", None)) != batch.reward.shape:
        given = repr(result) if shape is None else f"shape {list(shape)}"
        raise UserError(
            f"{type(term.network).__name__} must return one number for each row of the batch, as "
            f"a tensor of shape [batch], but it returned {given}."
        )
    return result
