"""The one training loop: take a tick from a source, and run the updates that are due."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from dqn.common.errors import UserError
from dqn.envs import Envs
from dqn.envs.batch import Purpose, derive_seed
from dqn.learners import Learner
from dqn.schedules import Clock
from dqn.training.graphs import Graphed, graphed
from dqn.training.playing import Playing
from dqn.training.sources import EnvSource, Episode, Source

__all__ = ["Episode", "Loop"]


class Loop:
    """It seeds torch's generators, from which every part draws, and keeps them in its state.

    A graph repeats tensor operations alone, and none of the Python around them.

    Args:
        envs: What the agent plays.
        learner: The agent.
        total_steps: When to stop.
        clip_rewards: Whether the rewards of play are clipped to ±1.
        cuda_graphs: Whether acting and updating run as graphs on a GPU.
        say: Gets lines for the user.
        cpu_graphs: The same for a CPU.
        sources: Where the steps come from, in turn. The default is play alone.
    """

    def __init__(
        self,
        envs: Envs,
        learner: Learner,
        total_steps: int,
        clip_rewards: bool = False,
        cuda_graphs: bool = True,
        say: Callable[[str], None] = print,
        cpu_graphs: bool = False,
        sources: Sequence[Source] | None = None,
    ) -> None:
        self.envs, self.learner, self.clock = envs, learner, Clock(total_steps)
        self.after_update: Callable[[], None] | None = None
        self.check: Callable[[], None] = lambda: None  # may interrupt a playback
        self.sources = list(sources or [Playing(clip_rewards)])
        self.playing = next((each for each in self.sources if isinstance(each, EnvSource)), None)
        self.say, self._say_once = say, functools.cache(say)
        self._uses_graphs = cuda_graphs if learner.device.type == "cuda" else cpu_graphs
        self._update: Callable[[], None] = learner.update
        if learner.update_fits_a_graph:
            self._update = self.graphed(learner.update, "The update", learner.components)
        self._generators: dict[str, torch.Tensor] | None = None
        self._seed_draws()
        for source in self.sources:
            source.start(self)

    @property
    def finished(self) -> bool:
        return self.clock.steps >= self.clock.total_steps

    @property
    def can_be_saved(self) -> bool:
        return all(source.can_be_saved for source in self.sources)

    def graphed(
        self, function: Callable[[], None], name: str, parts: Callable[[], Iterable[object]]
    ) -> Callable[[], None]:
        """`function`, as a graph if this run uses them. See `graphs.graphed` for the arguments."""
        if not self._uses_graphs:
            return function
        return graphed(function, name, parts, self.learner.device, self._say_once)

    def tick(self) -> list[Episode]:
        """Make some steps, and the updates that they earn. Returns the episodes that ended."""
        source = next(source for source in self.sources if not source.used_up)
        self.learner.follow_schedules(self.clock)
        episodes = source.tick(self.clock, self._learn)
        self._count_steps()
        return episodes

    def _count_steps(self) -> None:
        self.clock.steps = sum(source.steps for source in self.sources)

    def _learn(self) -> None:
        update = self._update
        for _ in range(self.learner.prepare(self.clock)):
            self.learner.replay.prefetch()
            update()
            self.learner.finish_update()
            if self.after_update:
                self.after_update()
            elif isinstance(update, Graphed):
                update = update.again

    def run(self) -> list[Episode]:
        """Train to the end, with no logs or checkpoints."""
        episodes = []
        while not self.finished:
            episodes += self.tick()
        return episodes

    def check_weights(self) -> None:
        """Raise if training has diverged."""
        if not all(weight.isfinite().all() for weight in self.learner.network.parameters()):
            raise UserError(
                f"training diverged: by step {self.clock.steps:,} the weights hold NaN or "
                "infinity, and they were not saved. Try a lower lr, or smaller units if the env "
                "gives numbers beyond 1e15."
            )

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For work that swaps torch's generators: a save from within it still gets training's."""
        earlier, self._generators = self._generators, self._generator_states()
        try:
            yield
        finally:
            self._generators = earlier

    def _seed_draws(self) -> None:
        torch.manual_seed(derive_seed(*self.envs.seeds, Purpose.DRAWS, self.clock.ticks))

    def _generator_states(self) -> dict[str, torch.Tensor]:
        if self._generators is not None:
            return self._generators
        device = self.learner.device
        generators = {"cpu": torch.get_rng_state()}
        if device.type == "cuda":
            generators["cuda"] = torch.cuda.get_rng_state(device)
        return generators

    def state_dict(self) -> dict[str, Any]:
        state = {
            "ticks": self.clock.ticks,
            "plans": self.clock.plans(),
            "learner": self.learner.state_dict(),
            "generators": self._generator_states(),
        }
        for source in self.sources:
            state |= source.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for source in self.sources:
            source.load_state_dict(state)
        self._count_steps()
        self.clock.ticks = state["ticks"]
        self.clock.follow_on_from(state["plans"])
        self.learner.load_state_dict(state["learner"])
        # A device that the checkpoint has no stream for gets a new one.
        self._seed_draws()
        torch.set_rng_state(state["generators"]["cpu"].clone())
        if self.learner.device.type == "cuda" and "cuda" in state["generators"]:
            torch.cuda.set_rng_state(state["generators"]["cuda"].clone(), self.learner.device)
