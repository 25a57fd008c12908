"""The acting function on a copy of the weights, so that it need not wait for an update."""

import copy
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dqn.acting import QFunction, State, Timestep
from dqn.api.policies.policy import Policy
from dqn.api.service.journal import row_type
from dqn.common.errors import UserError
from dqn.envs import Spaces
from dqn.envs.batch import Purpose
from dqn.learners import Learner
from dqn.training.console import say
from dqn.training.graphs import graphed
from dqn.training.graphs.runner import WATCHED_CALLS
from dqn.values import ActionValues

_CPU = torch.device("cpu")
# A larger number can overflow an update. The journal would keep it, so no restart would help.
LARGEST = 1e15


class Decider(Policy):
    """Reads observations and masks as any policy does, and explores as the learner would.

    Its draws depend only on the `seed` and the decision's number, and leave torch's alone.
    """

    def __init__(self, learner: Learner, spaces: Spaces, seed: int, as_graph: bool) -> None:
        originals = nn.ModuleList([learner.encoder, learner.policy_network, learner.exploration])
        copies: Any = copy.deepcopy(originals).eval().requires_grad_(False).to(_CPU)
        self._originals = [x.detach() for x in (*originals.parameters(), *originals.buffers())]
        self._copies = [*copies.parameters(), *copies.buffers()]
        encoder, network, self._exploration = copies
        super().__init__(QFunction(encoder, network), spaces, _CPU)
        self._seed, self._row_type, self._lock = seed, row_type(spaces), threading.Lock()

        # A graph needs tensors that never move.
        frames = tuple(torch.from_numpy(field.blank(1)) for field in spaces.fields)
        mask, no = torch.from_numpy(spaces.actions.all_legal(1)), torch.tensor([False])
        self._step = Timestep(frames, torch.zeros(1), torch.ones(1), no, no, mask)
        self._times, self._chance = torch.ones(mask.shape), torch.ones(1)
        self._action = torch.zeros(mask.shape[:-1], dtype=torch.int64)
        names = self._row_type.names or ()
        tensors = *frames, mask, self._action, self._chance
        self._arrays = {name: x.numpy() for name, x in zip(names, tensors, strict=True)}
        self._run = self._act
        if as_graph:
            self._run = graphed(self._act, "Acting", lambda: [copies], _CPU, say)
            for _ in range(WATCHED_CALLS + 1):  # now, and not while a caller waits
                self._run()

    @torch.no_grad()
    def _act(self) -> None:
        self.q_function.act(State(()), self._step, self._explore)

    def _explore(self, values: ActionValues) -> Tensor:
        probabilities = self._exploration.policy(values, self._step.mask)
        self._action.copy_((probabilities / self._times).argmax(-1))
        self._chance.copy_(values.chance_of(self._action, probabilities))
        return self._action

    def refresh(self) -> None:
        """Take the learner's present weights and schedules."""
        with self._lock:
            torch._foreach_copy_(self._copies, self._originals)

    def read(self, observation: Any, action_mask: Any) -> np.ndarray:
        """The checked observation and mask, as one item of `row_type` with no action yet."""
        with np.errstate(over="ignore"):
            arrays, _ = self.observations.one(observation)
        legal = np.asarray(self._legal_one(action_mask, observation, arrays, False))
        row = np.zeros(1, self._row_type)
        for at, (field, array) in enumerate(zip(self.spaces.fields, arrays, strict=True)):
            if array.shape[1:] > field.shape:
                raise UserError(
                    f"{field.name} has {array.shape[1]:,} rows, and there is room for "
                    f"{field.shape[0]:,}. Give a new agent more, with env={{'max_rows': N}}."
                )
            if problem := field.check(array):  # A number may have been too large for float32.
                raise UserError(f"{problem}.")
            if array.dtype.kind == "f" and float(np.abs(array).max(initial=0)) > LARGEST:
                raise UserError(f"{field.name} holds a number beyond ±{LARGEST:g}.")
            row[str(at)][tuple(map(slice, array.shape))] = array
        row["mask"][..., : legal.shape[-1]] = legal
        return row

    def decide(self, row: np.ndarray, number: int) -> None:
        """Fill in the action of `row` and its chance, as the decision with this `number`."""
        # A race of exponentials, as in `Exploration.choose`.
        rng = np.random.default_rng([self._seed, Purpose.DRAWS, number])
        times = rng.standard_exponential(self._times.shape).clip(min=1e-30)
        *given, action, chance = self._arrays
        with self._lock:
            self._times.numpy()[:] = times
            for name in given:
                self._arrays[name][:] = row[name]
            self._run()
            for name in (action, chance):
                row[name] = self._arrays[name]
        if np.isnan(row["chance"][0]):
            raise UserError("the agent's values for this observation are NaN, so it has no answer.")
        row["chance"] = max(row["chance"][0], 1e-30)  # a product over many dimensions

    def repeated(self, row: np.ndarray, earlier: bytes) -> np.ndarray | None:
        """The `earlier` row, if it has the observation and the mask of `row`."""
        before = np.frombuffer(earlier, self._row_type)
        *given, _, _ = self._arrays
        return before if all(np.array_equal(row[name], before[name]) for name in given) else None
