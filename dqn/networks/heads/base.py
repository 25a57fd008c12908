"""Heads say what a network's outputs mean, and score them against a target made of atoms."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from dqn.common.checks import Positive, checked
from dqn.common.errors import FaultyPart, UserError
from dqn.networks.heads.readout import MakeReadout
from dqn.networks.heads.return_scale import LEAST_UNIT, GrowingRange, ReturnScale, RunningMoments
from dqn.values import Atoms

# Only the first targets can be this many units from the values, which start at 0. Nearly equal
# ones would otherwise leave the network a way of up to 1,000 units to go, in steps of about `lr`.
_LONGEST_SHIFT = 10.0

Edge = float | Literal["auto"]


class Head(nn.Module):
    """Turns features into outputs, says what returns they stand for, and scores them.

    Subclasses give `atoms` and `loss`, which treat each row alone and use no learnt weights. B is
    the number of rows, A of actions, and M of atoms in a target.

    Args:
        features: How many numbers the torso gives for a state.
        readout: Makes the last layers, from `features` and `per_action`.
        per_action: How many outputs each action has: K below.
        pop_art: Makes the head work with returns of about 0 ± 1, rather than in the user's units.
            It suits only a head whose outputs are returns as they are. So it is not called
            `scale_values`, which a subclass with no constructor would be given unasked.

    Attributes:
        reads_inputs: Whether `forward` also takes the torso's inputs, after the features.
    """

    reads_inputs = False

    def __init__(
        self, features: int, readout: MakeReadout, per_action: int = 1, pop_art: bool = False
    ) -> None:
        super().__init__()
        self.readout = readout(features, per_action)
        if pop_art:
            self.scale: ReturnScale = RunningMoments()

    @property
    def return_scale(self) -> ReturnScale | None:
        """From the head's units to the user's, if they differ."""
        # A subclass is free to keep a `scale` of its own, with another meaning.
        return scale if isinstance(scale := getattr(self, "scale", None), ReturnScale) else None

    def update_scale(self, target: Atoms) -> Atoms:
        """Let the scale follow `target` [B, M], and return the target in the head's units."""
        if (scale := self.return_scale) is None:
            return target
        offset, unit = scale.offset.clone(), scale.unit.clone()
        scale.update(target)
        scale.has_followed = True
        self._keep_values(offset, unit)
        return Atoms(scale.to_outputs(target.values), target.weights)

    def take_scale_of(self, other: "Head") -> None:
        """Work in the units of `other` from now on, if that can be done with no value moving."""
        if isinstance(scale := self.return_scale, RunningMoments):
            offset, unit = scale.offset.clone(), scale.unit.clone()
            scale.offset.copy_(other.scale.offset)
            scale.unit.copy_(other.scale.unit)
            self._keep_values(offset, unit)

    def _keep_values(self, old_offset: Tensor, old_unit: Tensor) -> None:
        """Let the last layer make up for a change of scale."""
        if isinstance(scale := self.return_scale, RunningMoments):
            unit = scale.unit.clamp(min=LEAST_UNIT)
            shift = ((old_offset - scale.offset) / unit).clamp_(-_LONGEST_SHIFT, _LONGEST_SHIFT)
            self.readout.transform(old_unit / unit, shift)

    def forward(self, features: Tensor) -> Tensor:
        """The raw outputs [B, A, K] for `features` [B, F]."""
        return self.readout(features, self.expected)

    def after_form(self, outputs: Tensor) -> Tensor:
        """The outputs, once a form has mixed them. A head that compares actions does so here."""
        return outputs

    def atoms(self, outputs: Tensor) -> Atoms:
        """The returns that `outputs` [..., K] stand for."""
        raise NotImplementedError

    def expected(self, outputs: Tensor) -> Tensor:
        """The mean return [...] that `outputs` [..., K] stand for."""
        if (mean := self.atoms(outputs).mean()).shape != outputs.shape[:-1]:
            raise FaultyPart(
                f"{type(self).__name__}.atoms must keep the leading axes of its outputs "
                f"{list(outputs.shape)}, and put the atoms on a last one. Plain numbers y become "
                "Atoms(y.unsqueeze(-1))."
            )
        return mean

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        """The loss [B] of the `outputs` [B, K] of the actions taken, against `target` [B, M]."""
        raise NotImplementedError

    def loss_before_weights(
        self, loss: Tensor, outputs: Tensor, target: Atoms, weights: Tensor
    ) -> Tensor:
        """What the replay's `weights` [B] will multiply: by default, `loss` [B] as it is."""
        return loss

    def error(self, outputs: Tensor, target: Atoms) -> Tensor:
        """|δ| [B] of the `outputs` [B, K] of the actions taken, against `target` [B, M]."""
        return (self.expected(outputs) - target.mean()).abs()

    def priority(self, loss: Tensor, error: Tensor) -> Tensor:
        """Each row's priority in replay [B], from its loss [B] and its |δ| [B]."""
        return error

    def diagnostics(self, target: Atoms) -> dict[str, Tensor]:
        """Further figures to log, each [B], given `target` [B, M]."""
        return {}

    def warning(self, metrics: dict[str, float]) -> str | None:
        """A message for the user, if one is due, given the averages of `diagnostics`."""
        return None


class ScalarHead(Head):
    """One number per action. The loss is δ²/2, which `huber` makes linear beyond `delta`.

    Huber's gradient under a replay's weight w is w · clip(δ). With `clip_weighted` it is
    clip(w · δ), as in DeepMind's prioritized DQN.
    """

    @checked
    def __init__(
        self,
        features: int,
        readout: MakeReadout,
        loss: Literal["huber", "squared"] = "squared",
        delta: Positive = 1.0,
        scale_values: bool = False,
        clip_weighted: bool = False,
    ) -> None:
        super().__init__(features, readout, 1, scale_values)
        self.huber, self.delta, self.clip_weighted = loss == "huber", delta, clip_weighted

    def atoms(self, outputs: Tensor) -> Atoms:
        return Atoms(outputs)

    def expected(self, outputs: Tensor) -> Tensor:
        return outputs.squeeze(-1)

    def loss(self, outputs: Tensor, target: Atoms) -> Tensor:
        q, y = outputs.squeeze(-1), target.mean()
        if self.huber:
            return functional.huber_loss(q, y, reduction="none", delta=self.delta)
        return functional.mse_loss(q, y, reduction="none") / 2

    def loss_before_weights(
        self, loss: Tensor, outputs: Tensor, target: Atoms, weights: Tensor
    ) -> Tensor:
        if not (self.huber and self.clip_weighted):
            return loss
        # Huber's loss again, with a threshold of delta / w in each row.
        error, limit = outputs.squeeze(-1) - target.mean(), self.delta / weights
        clipped = error.detach().clamp(-limit, limit)
        return clipped * (error - clipped / 2)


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
        scale = self.return_scale
        if isinstance(scale, GrowingRange) and scale.grows_down and scale.grows_up:
            return None
        edges = "" if scale else f" of [{self.low:g}, {self.high:g}]"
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
