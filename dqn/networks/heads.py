"""Heads say what a network's outputs mean, and score them against a target made of atoms."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from dqn.common.checks import Positive, checked
from dqn.common.errors import UserError
from dqn.networks.readout import MakeReadout
from dqn.networks.return_scale import GrowingRange, ReturnScale, RunningMoments
from dqn.values import Atoms

_TINY = 1e-30

Edge = float | Literal["auto"]


class Head(nn.Module):
    """Subclasses give `atoms` and `loss`, which treat each row alone and use no learnt weights.

    A head that sets `scale` works in that scale's units throughout. Any other works in the user's.

    Args:
        features: How many numbers the torso gives for a state.
        readout: Makes the last layers, from `features` and `per_action`.
        per_action: How many outputs each action has: K below.
        scale_values: Keeps the outputs near 0 ± 1 by PopArt. It suits a head whose readout gives
            returns as they are.
    """

    def __init__(
        self, features: int, readout: MakeReadout, per_action: int = 1, scale_values: bool = False
    ) -> None:
        super().__init__()
        self.readout = readout(features, per_action)
        self.scale: ReturnScale | None = RunningMoments() if scale_values else None

    def update_scale(self, target: Atoms) -> Atoms:
        """Let the scale follow `target` [B, M], and return the target in the head's units."""
        if (scale := self.scale) is None:
            return target
        offset, unit = scale.offset.clone(), scale.unit.clone()
        scale.update(target)
        if isinstance(scale, RunningMoments):
            # The last layer makes up for the change, so that no value moves.
            new = scale.unit.clamp(min=_TINY)
            self.readout.transform(unit / new, (offset - scale.offset) / new)
        return Atoms(scale.to_outputs(target.values), target.weights)

    def forward(self, features: Tensor) -> Tensor:
        """Raw outputs [B, A, K]."""
        return self.readout(features, self.expected)

    def atoms(self, outputs: Tensor) -> Atoms:
        """The returns that `outputs` [..., K] stand for."""
        raise NotImplementedError

    def expected(self, outputs: Tensor) -> Tensor:
        return self.atoms(outputs).mean()

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        """One loss per row of `outputs` [B, K]."""
        raise NotImplementedError

    def priority(self, loss: Tensor, error: Tensor) -> Tensor:
        """Each row's priority in replay [B], from its loss [B] and its |δ| [B]."""
        return error

    def diagnostics(self, target: Atoms) -> dict[str, Tensor]:
        """Further figures to log, one per row."""
        return {}

    def warning(self, metrics: dict[str, float]) -> str | None:
        """A message for the user, if one is due, given the averages of `diagnostics`."""
        return None


class ScalarHead(Head):
    """One number per action. The loss is δ²/2, which `huber` makes linear beyond `delta`."""

    @checked
    def __init__(
        self,
        features: int,
        readout: MakeReadout,
        loss: Literal["huber", "squared"] = "squared",
        delta: Positive = 1.0,
        scale_values: bool = False,
    ) -> None:
        super().__init__(features, readout, 1, scale_values)
        self.huber, self.delta = loss == "huber", delta

    def atoms(self, outputs: Tensor) -> Atoms:
        return Atoms(outputs)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        q, y = outputs.squeeze(-1), target.mean()
        if self.huber:
            return functional.huber_loss(q, y, reduction="none", delta=self.delta)
        return functional.mse_loss(q, y, reduction="none") / 2


class BoundedHead(Head):
    """The base of heads that can only express returns from `low` to `high`.

    Where an edge is "auto", the head works from 0 to 1, and a growing range gives that its meaning.
    """

    def __init__(
        self, features: int, readout: MakeReadout, low: Edge, high: Edge, per_action: int = 1
    ) -> None:
        super().__init__(features, readout, per_action)
        if low == "auto" or high == "auto":
            self.scale = GrowingRange(*(None if edge == "auto" else edge for edge in (low, high)))
            low, high = 0.0, 1.0
        if low >= high:
            raise UserError(f"head.low={low} must be below head.high={high}.")
        self.low, self.high = low, high

    def diagnostics(self, target: Atoms) -> dict[str, Tensor]:
        # The margin forgives rounding, and the step past an edge that a return at the edge takes.
        margin = 0.005 * (self.high - self.low)
        mean = target.mean()
        return {"out_of_range": ((mean < self.low - margin) | (mean > self.high + margin)).float()}

    def warning(self, metrics: dict[str, float]) -> str | None:
        if metrics["out_of_range"] <= 0.01:
            return None
        return self._cut_off(f"{metrics['out_of_range']:.0%} of targets are")

    def _cut_off(self, what: str) -> str | None:
        if isinstance(self.scale, GrowingRange) and self.scale.grows_down and self.scale.grows_up:
            return None
        edges = "" if self.scale else f" of [{self.low:g}, {self.high:g}]"
        return (
            f"{what} outside the head's range{edges}, and cut off. Widen head.low and head.high, "
            "or set them to auto."
        )


class LogisticHead(BoundedHead):
    """Q = low + (high − low) · σ(output), trained by cross-entropy against the scaled target."""

    @checked
    def __init__(
        self, features: int, readout: MakeReadout, low: Edge = 0.0, high: Edge = 1.0
    ) -> None:
        super().__init__(features, readout, low, high)

    def atoms(self, outputs: Tensor) -> Atoms:
        return Atoms(self.low + (self.high - self.low) * outputs.sigmoid())

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        share = ((target.mean() - self.low) / (self.high - self.low)).clamp(0, 1)
        return functional.binary_cross_entropy_with_logits(
            outputs.squeeze(-1), share, reduction="none"
        )
