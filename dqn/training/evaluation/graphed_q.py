"""An evaluation's Q-function as a graph. Launching its kernels one by one starves a GPU."""

import torch

from dqn.acting import QFunction
from dqn.acting.q_function import Stacks
from dqn.replay.staging import Stage
from dqn.training.loop import Loop
from dqn.values import ActionValues


class GraphedQ(QFunction):
    """Stands in for `q_function`, which has no memory, on stacks whose shapes never change."""

    def __init__(self, q_function: QFunction, loop: Loop) -> None:
        super().__init__(q_function.encoder, q_function.network)
        self._stacks, self._outputs = Stage(loop.learner.device), torch.empty(0)
        self.compute = loop.graphed(self._compute, "Evaluating", lambda: [q_function])

    @torch.no_grad()
    def values(self, stacks: Stacks) -> ActionValues:
        self._stacks.put(stacks)
        if self._outputs.numel():
            self.compute()
        else:
            self._outputs = super().values(self._stacks.content).outputs.clone()
        return ActionValues(self.network.network.head, self._outputs.clone())

    def _compute(self) -> None:
        self._outputs.copy_(super().values(self._stacks.content).outputs)
