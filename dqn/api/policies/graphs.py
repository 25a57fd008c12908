"""Runs a policy's network as a graph. For one observation, its Python outweighs its arithmetic."""

import threading
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dqn.acting import QFunction, State, Stepper
from dqn.envs import Spaces
from dqn.training.graphs import Graphed
from dqn.training.graphs.cpu import CpuRecorder

_CALLS_BEFORE_A_GRAPH = 30  # with the same shapes, so that a few calls do not pay for recording
# A graph keeps every tensor that it makes, and saves nothing on large inputs.
_MOST_GRAPHS, _MOST_ROWS, _MOST_BYTES = 64, 64, 32 << 10

Arrays = Sequence[np.ndarray]
Shapes = tuple[tuple[int, ...], ...]


@torch.no_grad()
def _see(q_function: QFunction, inputs: Sequence[Tensor]) -> list[Tensor]:
    """From stacks to values. A memory also takes its state, `reward` and `first`, and gives one."""
    if not q_function.state_size:
        unread = torch.empty(0)
        return [q_function.see(State(()), tuple(inputs), unread, unread)[0].q]
    *stacks, memory, reward, first = inputs
    values, seen = q_function.see(State((), memory), tuple(stacks), reward, first)
    assert seen.memory is not None
    return [values.q, seen.memory]


class _Graph:
    """`_see` on arrays of fixed shapes."""

    @torch.inference_mode(False)  # or its tensors could be written to in that mode alone
    def __init__(self, q_function: QFunction, arrays: Arrays) -> None:
        self._inputs = [array.copy() for array in arrays]
        inputs = [torch.from_numpy(array) for array in self._inputs]
        outputs = [output.clone() for output in _see(q_function, inputs)]
        self._outputs = [output.numpy() for output in outputs]

        @torch.inference_mode(False)
        def see() -> None:
            for kept, new in zip(outputs, _see(q_function, inputs), strict=True):
                kept.copy_(new)

        self._run = Graphed(
            see, "Acting", lambda: [q_function], CpuRecorder(), lambda _: None, shared=True
        )

    def __call__(self, arrays: Arrays) -> Arrays:
        for kept, new in zip(self._inputs, arrays, strict=True):
            kept[...] = new
        self._run()
        return [output.copy() for output in self._outputs]


class Graphs:
    """`_see` on arrays, by a graph for those shapes that come often. A graph gives the same bits.

    It has one set of tensors, so a thread that finds the graphs in use does without them.
    """

    def __init__(self, q_function: QFunction) -> None:
        self.q_function, self._lock = q_function, threading.Lock()
        self._calls = Counter[Shapes]()
        self._graphs: dict[Shapes, _Graph] = {}

    def __call__(self, arrays: Arrays) -> Arrays:
        if self._lock.acquire(blocking=False):
            try:
                shapes = tuple([array.shape for array in arrays])
                if graph := self._graphs.get(shapes) or self._new_graph(shapes, arrays):
                    return graph(arrays)
            finally:
                self._lock.release()
        outputs = _see(self.q_function, [torch.from_numpy(array) for array in arrays])
        return [output.numpy() for output in outputs]

    def _new_graph(self, shapes: Shapes, arrays: Arrays) -> _Graph | None:
        is_small = len(arrays[0]) <= _MOST_ROWS and sum(x.nbytes for x in arrays) <= _MOST_BYTES
        if is_small and len(self._graphs) < _MOST_GRAPHS:
            self._calls[shapes] += 1
            if self._calls[shapes] > _CALLS_BEFORE_A_GRAPH:
                self._graphs[shapes] = _Graph(self.q_function, arrays)
        return self._graphs.get(shapes)

    def __reduce__(self) -> tuple[type["Graphs"], tuple[QFunction]]:
        """A deep or pickled copy has other weights, and so needs graphs of its own."""
        return Graphs, (self.q_function,)


class GraphedStepper(Stepper):
    """A stepper on the CPU, for one player. All those of a policy share its `graphs`."""

    def __init__(self, graphs: Graphs, spaces: Spaces, count: int) -> None:
        super().__init__(graphs.q_function, spaces, count, torch.device("cpu"))
        self._graphs = graphs

    def values(
        self,
        frames: Arrays,
        first: np.ndarray,
        reward: np.ndarray,
        stacked: bool = False,
        passed: np.ndarray | None = None,
    ) -> np.ndarray:
        seen = self._state
        if seen.frames and not stacked:
            seen = seen._replace(frames=self.stacks(frames, first, stacked))
            stacks = [stack.numpy() for stack in seen.frames]
        else:
            stacks = [frame if stacked else frame[:, None] for frame in frames]
        if seen.memory is None:
            [q] = self._graphs(stacks)
        else:
            recall = seen.memory.numpy(), reward.astype(np.float32), first
            q, memory = self._graphs([*stacks, *recall])
            seen = seen._replace(memory=torch.from_numpy(memory))
        self._seen = seen
        return q
