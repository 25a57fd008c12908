"""The envs that a run's evaluations play on."""

from collections.abc import Callable

import numpy as np
import torch

from dqn.common.errors import UserError
from dqn.envs import Envs, EnvSpec, Spaces
from dqn.training.evaluation.budget import Budget
from dqn.training.evaluation.play import Move, evaluate
from dqn.training.evaluation.results import Scores
from dqn.training.loop import Loop


class EvaluationEnvs:
    """Envs of their own, made on first use; or those of training, where no others can exist."""

    def __init__(self, loop: Loop, budget: Budget, spec: EnvSpec | None = None) -> None:
        """`spec` is the env of `eval.env`, which is made and checked at once."""
        self._loop, self._budget, training = loop, budget, loop.envs
        self.spec = spec or training.spec
        self._per_seed = getattr(self.spec, "fixed_count", None) or budget.envs(training.per_seed)
        self.count = self._per_seed * len(training.seeds)
        # With eval.env too, which may be a wrapper around the very same thing.
        self.cuts_episodes = bool(getattr(training.spec, "fixed_count", None))
        self._own: Envs | None = None
        if spec is not None:
            self._own = Envs(spec, self._per_seed, training.seeds)
            ours, theirs = _outline(self._own.spaces), _outline(training.spaces)
            if ours != theirs:
                self.close()
                raise UserError(
                    "eval.env must keep the observations and actions of the training env. "
                    f"It has {ours}, and training has {theirs}."
                )

    def play(
        self,
        q_function: Callable[[tuple[torch.Tensor, ...]], torch.Tensor],
        stream: tuple[int, ...],
        episodes: int,
        epsilon: float,
        watch: Callable[[Move], None] = lambda move: None,
    ) -> list[Scores]:
        """As `evaluate`, under the run's cap. A signal interrupts it."""
        loop, cap = self._loop, self._budget.cap

        def checking(move: Move) -> None:
            loop.check()
            watch(move)

        loop.check()
        envs, device = self._envs(), loop.learner.device
        try:
            with loop.paused():
                return evaluate(q_function, envs, stream, episodes, cap, epsilon, device, checking)
        finally:
            loop.envs.in_doubt |= envs.in_doubt  # One simulator may be behind both.

    def _envs(self) -> Envs:
        training = self._loop.envs
        if self.cuts_episodes:
            self._loop.end_episodes(np.ones(training.count, bool))
            return self._own or Envs(self.spec, self._per_seed, training.seeds, training.backend)
        if self._own is None:
            try:
                self._own = Envs(self.spec, self._per_seed, training.seeds)
            except Exception as error:
                error.add_note(
                    f"This happened in making {self.count} more envs for evaluation. To have "
                    "fewer, lower eval.num_envs in the run's config.yaml."
                )
                raise
        return self._own

    def close(self) -> None:
        if self._own is not None:
            self._own.in_doubt |= self._loop.envs.in_doubt
            self._own.close()


def _outline(spaces: Spaces) -> str:
    """What a network depends on. The bounds of numbers may differ, but not those of labels."""
    fields = [
        f"{field.name} of shape {field.shape} in {field.dtype}"
        + f" from {field.low} to {field.high}" * field.categorical
        for field in spaces.fields
    ]
    actions = f"actions of sizes {spaces.actions.sizes} from {spaces.actions.starts}"
    return f"{', '.join(fields)}, frame_stack={spaces.frame_stack}, and {actions}"
