"""The envs that evaluations play on."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

from dqn.common.errors import UserError
from dqn.envs import Envs, EnvSpec, Spaces
from dqn.envs.fit import require_fit
from dqn.training.evaluation.budget import Budget
from dqn.training.evaluation.cap import Cap
from dqn.training.evaluation.play import Move, evaluate
from dqn.training.evaluation.players import Player, Rule
from dqn.training.evaluation.results import Scores
from dqn.training.loop import Loop

Play = Callable[..., list[Scores]]  # as `EvaluationEnvs.play`


@contextlib.contextmanager
def envs_for(agent: Spaces | None, spec: EnvSpec, count: int, seed: int) -> Iterator[Envs]:
    """Envs outside a run: `count` of them if there can be, which the `agent` is able to play."""
    count = spec.evaluated_count or count
    with contextlib.closing(Envs(spec, count, [seed])) as envs:
        if agent is not None:
            require_fit(agent, envs.spaces, spec.name)
            envs.spaces = dataclasses.replace(envs.spaces, frame_stack=agent.frame_stack)
        yield envs


class EvaluationEnvs:
    """A run's own, made on first use; or those of training, where no others can exist."""

    def __init__(self, loop: Loop, budget: Budget, spec: EnvSpec | None = None) -> None:
        """`spec` is the env of `eval.env`, which is made and checked at once."""
        self._loop, training = loop, loop.envs
        self.spec = spec or training.spec
        self._fixed = self.spec.evaluated_count
        self._per_seed = self._fixed or budget.envs(training.per_seed)
        self.count = self._per_seed * len(training.seeds)
        # With eval.env too, which may be a wrapper around the very same thing.
        self.cuts_episodes = bool(training.spec.fixed_count)
        self.of_self_play = training.spaces.two_player
        self._own: Envs | None = None
        if spec is not None:
            self._own = Envs(spec, self._per_seed, training.seeds)
            try:
                require_fit(training.spaces, self._own.spaces, "eval.env")
                if self._own.spaces.frame_stack != training.spaces.frame_stack:
                    raise UserError("eval.env cannot change frame_stack, which the agent reads.")
            except UserError:
                self.close()
                raise

    def play(
        self,
        player: Player,
        stream: tuple[int, ...],
        episodes: int,
        cap: Cap,
        epsilon: float,
        watch: Callable[[Move], None] = lambda move: None,
        most_steps: float = math.inf,
    ) -> list[Scores]:
        """As `evaluate`. A signal interrupts it."""
        loop = self._loop
        loop.check()
        envs = self._envs()
        play = functools.partial(evaluate, watch=watch, check=loop.check, most_steps=most_steps)
        try:
            with loop.paused():
                if not isinstance(player, Rule) or self._fixed:
                    return play(player, envs, stream, episodes, cap, epsilon)
                scores = []
                for seed in envs.seeds:  # A function may remember, so it plays one at a time.
                    with envs_for(None, self.spec, 1, seed) as one:
                        scores += play(player, one, stream, episodes, cap, epsilon)
                return scores
        finally:
            loop.envs.in_doubt |= envs.in_doubt  # One simulator may be behind both.

    def on_a_thread(self, check: Callable[[], None]) -> Play:
        """A `play` that leaves the loop and torch's generators alone. `check` may interrupt it."""

        play: Play = functools.partial(evaluate, check=check, seeds_torch=False)
        return lambda player, *rest, **options: play(player, self._envs(), *rest, **options)

    def _envs(self) -> Envs:
        training = self._loop.envs
        if self.cuts_episodes:
            if playing := self._loop.playing:
                playing.lend()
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
