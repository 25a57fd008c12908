"""Action values for several dimensions at once (DecQN; Seyde et al., 2023)."""

import itertools

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebvander
from torch import Tensor, nn

from dqn.envs.actions import Actions
from dqn.networks.encoder import Inputs
from dqn.networks.forms.base import ActionForm

KNOTS = 5
# Among several continuous dimensions, the effect of each is faint, and a free curve fits noise.
# Each degree of the polynomial is damped by this once more, so a slope is learnt before a bend.
_DAMPING = 2 / 3


class Factored(ActionForm):
    """Gives outputs [B, D, A, K]: a row of A options for each of D dimensions.

    The head has outputs for each option of a discrete dimension. For a continuous one it has them
    at a few knots, and a polynomial made from those gives the rest. So each step teaches it about
    the values nearby, and the best value may lie anywhere.

    Attributes:
        anchors: How many outputs of the head each dimension takes.
    """

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        pairs = zip(actions.sizes, actions.ordered, strict=True)
        levels = [size if ordered and size > KNOTS else 0 for size, ordered in pairs]
        own = [KNOTS if n else size for n, size in zip(levels, actions.sizes, strict=True)]
        self.anchors, self.options = own, actions.options
        runs = [
            (n, [size for _, size in run])
            for n, run in itertools.groupby(zip(levels, own, strict=True), lambda pair: pair[0])
        ]
        self._splits = [sum(sizes) for _, sizes in runs]
        damping = _DAMPING if np.count_nonzero(levels) > 1 else 1.0
        self.curves = nn.ModuleList(_Curve(n, damping) if n else nn.Identity() for n, _ in runs)
        # A narrow dimension is filled up with its first option, and the mask forbids those.
        starts = np.cumsum((0, *actions.sizes[:-1]))[:, None]
        places = starts + np.arange(self.options[1]) * actions.existing
        self._is_even = bool(actions.existing.all())
        self.places = nn.Buffer(torch.from_numpy(places), persistent=False)

    def forward(self, outputs: Tensor, features: Tensor, inputs: Inputs) -> Tensor:
        if len(self.curves) == 1:
            outputs = self.curves[0](outputs)
        else:
            parts = zip(self.curves, outputs.split(self._splits, 1), strict=True)
            outputs = torch.cat([curve(part) for curve, part in parts], 1)
        if not self._is_even:
            outputs = outputs.index_select(1, self.places.flatten())
        return outputs.unflatten(1, self.options)


class _Curve(nn.Module):
    """From outputs at the knots [B, D · KNOTS, K] to those at even steps [B, D · levels, K].

    With a `damping` of 1, the curve passes through the outputs. With any, a constant stays as it
    is, so a shift of the outputs shifts the values by as much.
    """

    def __init__(self, levels: int, damping: float) -> None:
        super().__init__()
        # Chebyshev's knots, which include the ends, keep a polynomial from swinging between them.
        knots, steps = -np.cos(np.linspace(0, np.pi, KNOTS)), np.linspace(-1, 1, levels)
        terms = chebvander(steps, KNOTS - 1) * damping ** np.arange(KNOTS)
        weights = terms @ np.linalg.inv(chebvander(knots, KNOTS - 1))
        self.weights = nn.Buffer(torch.from_numpy(weights.T).float(), persistent=False)

    def forward(self, outputs: Tensor) -> Tensor:
        at_knots = outputs.unflatten(1, (-1, KNOTS)).mT
        return (at_knots @ self.weights).mT.flatten(1, 2)
