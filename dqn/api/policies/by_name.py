"""Lets a policy that has learnt from a table play an env."""

import numpy as np

from dqn.acting import Stepper
from dqn.api.policies.policy import Policy
from dqn.data.matching import matched_actions, matched_entries
from dqn.data.rows import observations_of
from dqn.envs import Envs, Step
from dqn.envs.action_arrays import LEVELS
from dqn.training.evaluation.players import Generators, Player

_SLACK = 0.5 / (LEVELS - 1)  # With this, the env plays the level that is nearest to the answer.


class TablePlayer(Player):
    """Gives the policy each observation as a row of its table, matched by name where it can be."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self.device = policy, policy.device

    def start(self, envs: Envs) -> None:
        super().start(envs)
        policy = self._policy
        self._pairs = matched_entries(policy.spaces, envs.spaces)
        self._order = matched_actions(policy.spaces, envs.spaces, policy.listed_actions, (), _SLACK)
        self._stepper = Stepper(policy.q_function, policy.spaces, envs.count, self.device)

    def values(self, step: Step, playing: Generators) -> np.ndarray:
        q, rows, spaces = super().values(step, playing), list(playing), self._policy.spaces
        if not rows:
            return q
        flat = [field[rows].reshape(len(rows), -1) for field in step.obs]
        columns = {ours.name: flat[theirs.field][:, theirs.place] for ours, theirs in self._pairs}
        observations = observations_of(spaces, columns)
        frames = [field.pick(observations) for field in spaces.fields]
        q[rows] = self._stepper.values(frames, step.first[rows], step.reward[rows])[
            ..., self._order
        ]
        return q
