"""Heads say what a network's outputs mean, and score them against a target made of atoms."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from dqn.common.checks import Positive, checked
from dqn.common.errors import UserError
from dqn.networks.readout import MakeReadout
from dqn.values import Atoms


class Head(nn.Module):
    """Subclasses give `atoms` and `loss`, which treat each row alone and use no learnt weights."""

    def __init__(self, features: int, readout: MakeReadout, per_action: int = 1) -> None:
        super().__init__()
        self.readout = readout(features, per_action)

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
        """How surprising each row was, from its loss and its |δ|."""
        return error

    def diagnostics(self, target: Atoms) -> dict[str, Tensor]:
        """Further figures to log, one per row."""
        return {}

    def complaint(self, metrics: dict[str, float]) -> str | None:
        """What the user should hear, given the averages of `diagnostics`."""
        return None


class ScalarHead(Head):
    """One number per action. The loss is δ²/2, which `huber` makes linear beyond `delta`."""

    @checked
    def __init__(
        self,
        features: int,
        readout: MakeReadout,
        loss: Literal["huber", "squared"] = "huber",
        delta: Positive = 1.0,
    ) -> None:
        super().__init__(features, readout)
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
    """The base of heads that can only express returns from `low` to `high`."""

    def __init__(
        self, features: int, readout: MakeReadout, low: float, high: float, per_action: int = 1
    ) -> None:
        super().__init__(features, readout, per_action)
        if low >= high:
            raise UserError(f"head.low={low} must be below head.high={high}.")
        self.low, self.high = low, high

    def diagnostics(self, target: Atoms) -> dict[str, Tensor]:
        # The margin forgives rounding, and the step past an edge that a return at the edge takes.
        margin = 0.005 * (self.high - self.low)
        mean = target.mean()
        return {"out_of_range": ((mean < self.low - margin) | (mean > self.high + margin)).float()}

    def complaint(self, metrics: dict[str, float]) -> str | None:
        if metrics["out_of_range"] <= 0.01:
            return None
        return (
            f"{metrics['out_of_range']:.0%} of targets lie outside the head's range of "
            f"[{self.low:g}, {self.high:g}] and are cut off. Widen head.low and head.high."
        )


class LogisticHead(BoundedHead):
    """Q = low + (high − low) · σ(output), trained by cross-entropy against the scaled target."""

    @checked
    def __init__(
        self, features: int, readout: MakeReadout, low: float = 0.0, high: float = 1.0
    ) -> None:
        super().__init__(features, readout, low, high)

    def atoms(self, outputs: Tensor) -> Atoms:
        return Atoms(self.low + (self.high - self.low) * outputs.sigmoid())

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        share = ((target.mean() - self.low) / (self.high - self.low)).clamp(0, 1)
        return functional.binary_cross_entropy_with_logits(
            outputs.squeeze(-1), share, reduction="none"
        )
