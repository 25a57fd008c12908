"""The life of a graph on either device: watch, capture, prove, launch, or give way."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Protocol

import torch

from dqn.training.graphs.parts import Assumptions, GraphParts
from dqn.training.graphs.proof import UndoLog
from dqn.training.graphs.trace import CannotCapture, Trace, obstacle_to_capture

Call = Callable[[], None]

WATCHED_CALLS = 3  # The first differs from the others: it makes the optimizer's state.
# Eager calls after the parts have changed, so that parts which keep changing cost few captures.
PAUSE = 200


class GraphRecorder(Protocol):
    """What a device adds."""

    device: torch.device
    tolerance: float  # how far a graph may stray from an eager step, as a share of that step

    def pays(self, trace: Trace) -> bool:
        """Whether a graph of such a call would be any faster."""

    def trace(self, last: bool) -> Trace:
        """A new trace for a watched call. The `last` is the one that `capture` gets."""

    def eager(self) -> contextlib.AbstractContextManager[object]:
        """The context of the eager calls around a capture."""

    def capture(self, function: Call, trace: Trace) -> Call:
        """The graph's launch. This changes no tensor, and may raise `CannotCapture`."""


class Graphed:
    """Three calls run eagerly and are watched, the fourth proves the graph, later ones launch it.

    Those four are real work rather than a warm-up, so capturing leaves no trace in a run.
    `shared` is as for `UndoLog`, and the other arguments as for `graphed`.
    """

    def __init__(
        self,
        function: Call,
        name: str,
        parts: Callable[[], Iterable[object]],
        recorder: GraphRecorder,
        say: Callable[[str], None],
        shared: bool = False,
    ) -> None:
        self._function, self._name, self._parts = function, name, parts
        self._recorder, self._say, self._shared = recorder, say, shared
        self._said: set[str] = set()
        self._traces: list[Trace] = []
        self._graph: tuple[Call, Assumptions] | None = None
        self._eager_calls_left = 0.0

    @property
    def captured(self) -> bool:
        """Whether it has a graph that has proved itself."""
        return self._graph is not None

    def __call__(self) -> None:
        if self._graph is not None:
            launch, layout = self._graph
            if layout.unchanged():
                launch()
                return
            self._give_way(GraphParts(self._parts()).obstacle, PAUSE)
        elif not self._eager_calls_left:
            parts = GraphParts(self._parts())
            if parts.obstacle:
                self._give_way(parts.obstacle, PAUSE)
            elif len(self._traces) < WATCHED_CALLS:
                self._watch()
                return
            else:
                self._capture(parts)
                return
        self._eager_calls_left -= 1
        self._function()

    def again(self) -> None:
        """Another call, with no code in between that could have changed the parts."""
        if self._graph is None:
            self()
        else:
            self._graph[0]()

    def _give_way(self, reason: str | None, calls: float = float("inf")) -> None:
        self._graph, self._traces, self._eager_calls_left = None, [], calls
        if reason and reason not in self._said:
            self._said.add(reason)
            self._say(f"{self._name} runs without a graph, and so more slowly: {reason}.")

    def _watch(self) -> None:
        last = len(self._traces) == WATCHED_CALLS - 1
        with self._recorder.eager(), self._recorder.trace(last) as trace:
            self._function()
        self._traces.append(trace)
        if not self._recorder.pays(trace):
            self._give_way(None)
        elif last and (obstacle := obstacle_to_capture(*self._traces[-2:])):
            self._give_way(obstacle)

    def _capture(self, parts: GraphParts) -> None:
        recorder, watched = self._recorder, self._traces[-1]
        try:
            launch = recorder.capture(self._function, watched)
        except CannotCapture as error:
            self._give_way(str(error))
            self._function()
            return
        gradients = [(weight, weight.grad) for weight in parts.weights]
        with recorder.eager(), UndoLog(recorder.device, self._shared) as journal:
            self._function()
        obstacle = obstacle_to_capture(watched, journal) or journal.disproves(
            launch, recorder.tolerance
        )
        if obstacle:
            self._give_way(obstacle)
            return
        # The eager step put new tensors here, and the graph goes on writing to its own.
        for weight, gradient in gradients:
            if weight.grad is not gradient:
                weight.grad = gradient
        self._graph, self._traces = (launch, parts.layout(journal.inputs)), []
