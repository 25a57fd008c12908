"""An agent's values against the exact ones, on envs that have a model.

`dqn.mdp` is imported on use, because it brings SciPy.
"""

import contextlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from dqn.acting import QFunction
from dqn.common.errors import UserError
from dqn.exploration import EpsilonGreedy
from dqn.training.evaluation.scorer import Figures, Gauge
from dqn.training.loop import Loop

if TYPE_CHECKING:
    from dqn.mdp import MDP

# States × inputs: a one-hot network's work grows with the square of the number of states.
MAX_INPUTS = 400_000_000
_INPUTS_PER_PASS = 2**22


def truth_gauges(
    loop: Loop, gamma: float, clip_rewards: bool, say: Callable[[str], None] = print
) -> list[Gauge]:
    """None for an env with no model. Where a model gives no right figure, it says why."""
    try:
        mdp = _model(loop)
        return [] if mdp is None else [Truth(loop, mdp, gamma, clip_rewards, say)]
    except UserError as reason:
        say(f"No truth/ figures: {reason}")
        return []


def _model(loop: Loop) -> "MDP | None":
    spaces, spec = loop.envs.spaces, loop.envs.spec
    field, *others = spaces.fields
    if others or field.shape or not field.categorical:
        return None
    # With a fixed count, no other instance can be made to look at.
    if spec.fixed_count or (env := spec.make_one()) is None:
        return None
    with contextlib.closing(env):
        if not any(hasattr(env.unwrapped, name) for name in ("P", "mdp")):
            return None
        from dqn.mdp import MDPEnv, require_model

        if loop.learner.q_function.state_size:
            raise UserError("the values of an agent with a memory depend on more than the state.")
        mdp = require_model(env, masked=spaces.masked)
        knows_masks = callable(getattr(env.unwrapped, "action_mask", None))
        if spaces.masked and not (knows_masks or isinstance(env.unwrapped, MDPEnv)):
            raise UserError("the env masks actions, but has no method `action_mask(state)`.")
    return mdp


class Truth:
    """Errors cover the legal actions of every state that can be reached, with equal weight.

    They are in the rewards that the learner sees. Regret is in the env's own, as scores are.
    """

    def __init__(
        self,
        loop: Loop,
        mdp: "MDP",
        gamma: float,
        clip_rewards: bool = False,
        say: Callable[[str], None] = print,
    ) -> None:
        from dqn.mdp import policy_iteration
        from dqn.mdp.variants import over_stacks, with_clipped_rewards

        self._loop, self._gamma = loop, gamma
        self._mdp, stacks = over_stacks(mdp, loop.envs.spaces.frame_stack)
        self._reachable = self._mdp.reachable
        shape = getattr(loop.learner.encoder, "shape", ())
        self._inputs = sum(map(math.prod, shape.values() if isinstance(shape, dict) else [shape]))
        if self._reachable.sum() * self._inputs > MAX_INPUTS:
            raise UserError(f"{self._reachable.sum():,} states are too many to ask a network.")
        self._stacks = torch.from_numpy(stacks[self._reachable]).to(loop.learner.device)
        self._optimal = policy_iteration(self._mdp, gamma)
        self._seen = with_clipped_rewards(self._mdp) if clip_rewards else self._mdp
        self._q_star = (policy_iteration(self._seen, gamma) if clip_rewards else self._optimal).q

        rule = loop.learner.rule
        self._on_policy, self._has_reference = rule.on_policy, not rule.shapes_values
        if self._on_policy and type(loop.learner.exploration) is not EpsilonGreedy:
            self._has_reference = False
        if not self._has_reference:
            say(
                "Of the truth/ figures only regret is logged: this agent's values do not aim at Q*."
            )

    def __call__(self, q_function: QFunction) -> Figures:
        legal = self._mdp.legal
        q = np.zeros((self._loop.learner.network.size, *legal.shape))
        q[:, self._reachable] = self._ask(q_function)
        policies = np.where(legal, q, -np.inf).argmax(-1)
        figures = {"truth/regret": [self._regret(policy) for policy in policies]}
        if (reference := self._reference()) is None:
            return figures
        counted = legal & self._reachable[:, None]
        errors = q[:, counted] - reference[counted]
        excess = np.where(legal, q, -np.inf).max(-1) - reference.max(-1)
        return figures | {
            "truth/error_rms": np.sqrt(np.square(errors).mean(1)).tolist(),
            "truth/error_max": np.abs(errors).max(1).tolist(),
            "truth/overestimation": excess[:, self._reachable].mean(1).tolist(),
            "truth/overestimation_at_start": (excess @ self._mdp.start).tolist(),
        }

    def _ask(self, q_function: QFunction) -> np.ndarray:
        """Q as [members, reachable states, actions]."""
        members, device = self._loop.learner.network.size, self._stacks.device
        width = members * max(self._inputs, self._mdp.num_actions, 256)
        # A head that samples must not move the random streams of training.
        with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.no_grad():
            parts = [
                q_function((stacks.repeat(members, 1),)).unflatten(0, (members, -1))
                for stacks in self._stacks.split(max(1, _INPUTS_PER_PASS // width))
            ]
        return torch.cat(parts, 1).double().cpu().numpy()

    def _regret(self, policy: np.ndarray) -> float:
        from dqn.mdp import regret

        # A model too ill-conditioned to solve costs one point of a curve, not the run.
        with contextlib.suppress(UserError):
            return regret(self._mdp, policy, self._optimal)
        return math.nan

    def _reference(self) -> np.ndarray | None:
        """The Q [S, A] that the agent's rule converges to."""
        from dqn.mdp import epsilon_greedy_q

        exploration = self._loop.learner.exploration
        if not self._has_reference:
            return None
        if not (self._on_policy and isinstance(exploration, EpsilonGreedy)):
            return self._q_star
        # From the clock, since a run that has just resumed has not advanced its schedules yet.
        epsilon = exploration.epsilon.schedule(self._loop.clock)
        with contextlib.suppress(UserError):
            return epsilon_greedy_q(self._seen, self._gamma, epsilon)
        return None
