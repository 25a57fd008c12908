"""An evaluation's Q-function as a graph. Launching its kernels one by one starves a GPU."""

import torch
from torch import Tensor

from dqn.learners.staging import Stage
from dqn.networks import QFunction
from dqn.training.loop import Loop


class GraphedQ:
    """Stands in for `q_function`, which has no memory, on stacks whose shapes never change."""

    def __init__(self, q_function: QFunction, loop: Loop) -> None:
        self._q_function, self._stacks = q_function, Stage(loop.learner.device)
        self._q = torch.empty(0)
        self.compute = loop.graphed(self._compute, "Evaluating", lambda: [q_function])

    @torch.no_grad()
    def __call__(self, stacks: tuple[Tensor, ...]) -> Tensor:
        self._stacks.put(stacks)
        if self._q.numel():
            self.compute()
        else:
            self._q = self._q_function(self._stacks.content).clone()
        return self._q.clone()

    def _compute(self) -> None:
        self._q.copy_(self._q_function(self._stacks.content))
