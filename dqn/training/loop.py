"""The one training loop: act, step, store, and run the updates that are due."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from dqn.common.errors import UserError
from dqn.envs import Envs, Step
from dqn.envs.batch import Purpose, derive_seed
from dqn.learners import Learner
from dqn.schedules import Clock
from dqn.training.actor import Actor
from dqn.training.graphs import Graphed, graphed


class Episode(NamedTuple):
    """A whole episode of training.

    Attributes:
        member: The index of the seed that played it.
        env: The index of its env, among that seed's.
        total_reward: The sum of its rewards, unclipped.
        length: Its steps.
        info: What the env's last `step` gave as `info`.
    """

    member: int
    env: int
    total_reward: float
    length: int
    info: dict[str, Any]


class Loop:
    """It seeds torch's generators, from which every part draws, and keeps them in its state."""

    def __init__(
        self,
        envs: Envs,
        learner: Learner,
        total_steps: int,
        clip_rewards: bool = False,
        cuda_graphs: bool = True,
        say: Callable[[str], None] = print,
        cpu_graphs: bool = False,
    ) -> None:
        """A graph repeats tensor operations alone, and none of the Python around them."""
        self.envs, self.learner, self.clock, self._say = envs, learner, Clock(total_steps), say
        self.actor = Actor(learner, envs.spaces, envs.count, clip_rewards)
        self._update: Callable[[], None] = learner.update
        if cuda_graphs if learner.device.type == "cuda" else cpu_graphs:
            where = learner.components, learner.device, say
            self.actor.choose = graphed(self.actor.choose, "Acting", *where)
            if learner.update_fits_a_graph:
                self._update = graphed(learner.update, "The update", *where)
        self.after_update: Callable[[], None] | None = None
        self.check: Callable[[], None] = lambda: None  # may interrupt a playback
        self.play_back = True
        self.can_be_saved = True  # but not with a tick half stored
        self._actions: np.ndarray | None = None  # chosen and stored, and not answered yet
        self._behind = False  # the envs are not yet where the loaded state says
        self._generators: dict[str, torch.Tensor] | None = None
        self._steps_of_all = 0
        self._returns, self._lengths = np.zeros(envs.count), np.zeros(envs.count, np.int64)
        self._seed_draws()
        self.step = self._naming_the_step(lambda: envs.reset(Purpose.TRAINING))

    @property
    def finished(self) -> bool:
        return self.clock.steps >= self.clock.total_steps

    def tick(self) -> list[Episode]:
        """Step every env once. Returns the episodes that ended.

        If the envs fail, all else has been done, and a resume has only to ask them again.
        """
        learner, clock = self.learner, self.clock
        if self._behind:
            self._catch_up()
        if self._actions is None:
            self.can_be_saved = False
            learner.exploration.advance(clock)
            self._actions = self.actor.act(self.step)
            clock.ticks += 1
            self.can_be_saved = True
            self.envs.send(self._actions)
            # The envs step meanwhile, where they have threads or processes of their own.
            self._learn(learner.prepare(clock))
        else:
            self._send_again(self._actions)
        self.step, self._actions = self._naming_the_step(self.envs.recv), None
        return self._count(self.step)

    def _learn(self, updates: int) -> None:
        update = self._update
        for _ in range(updates):
            self.learner.draw()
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

    def end_episodes(self, which: np.ndarray) -> None:
        """Cut the episodes of the envs flagged in `which` [envs] short. They are not logged."""
        self.step.truncated = self.step.truncated | (which & ~self.step.terminated)
        self._returns[which] = self._lengths[which] = 0
        self.envs.restart(which)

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

    def _catch_up(self) -> None:
        lost, reason = self.envs.play_back(self.step, self.play_back, self.check)
        self._behind = False
        if lost.any():
            self.end_episodes(lost)
            self._say(
                f"{lost.sum()} of {len(lost)} envs {reason}. "
                "Their episodes end here as truncated, and are not logged."
            )

    def _send_again(self, actions: np.ndarray) -> None:
        # The step is in the ring already, so an episode that was cut since must end there too.
        ring = self.learner.ring
        last = ring.data["last"].view(ring.length, ring.width)[(int(ring.ticks) - 1) % ring.length]
        last |= torch.from_numpy(self.step.ended).to(last.device)
        self.envs.send(actions)

    def _count(self, step: Step) -> list[Episode]:
        played = ~step.first
        self._steps_of_all += int(np.count_nonzero(played))
        self.clock.steps = self._steps_of_all // len(self.envs.seeds)
        self._returns += step.reward
        self._lengths += played
        episodes = []
        for env in step.ended.nonzero()[0].tolist():
            member, index = divmod(env, self.envs.per_seed)
            totals = self._returns.item(env), self._lengths.item(env)
            episodes.append(Episode(member, index, *totals, (step.infos or {}).get(env, {})))
            self._returns[env] = self._lengths[env] = 0
        return episodes

    def _naming_the_step(self, receive: Callable[[], Step]) -> Step:
        try:
            return receive()
        except UserError as error:
            raise UserError(f"{self.envs.spec.name}, step {self.clock.steps}, {error}") from error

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
        return {
            "steps_of_all": self._steps_of_all,
            "ticks": self.clock.ticks,
            "learner": self.learner.state_dict(),
            "generators": self._generator_states(),
            "envs": {key: _as_tensor(value) for key, value in self.envs.state_dict().items()},
            "step": {
                key: _as_tensor(value)
                for key, value in vars(replace(self.step, infos=None)).items()
            },
            "actions": _as_tensor(self._actions),
            "history": self.actor.history.stacks,
            "returns": _as_tensor(self._returns),
            "lengths": _as_tensor(self._lengths),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The envs are played back at the next tick, so not at all if there is none."""
        self._steps_of_all, self.clock.ticks = state["steps_of_all"], state["ticks"]
        self.clock.steps = self._steps_of_all // len(self.envs.seeds)
        self.learner.load_state_dict(state["learner"])
        self.actor.history.load(state["history"])
        self._returns, self._lengths = _as_array(state["returns"]), _as_array(state["lengths"])
        self.step = Step(**{key: _as_array(value) for key, value in state["step"].items()})
        self.envs.load_state_dict({key: _as_array(value) for key, value in state["envs"].items()})
        self._actions, self._behind = _as_array(state["actions"]), True
        # A device that the checkpoint has no stream for gets a new one.
        self._seed_draws()
        torch.set_rng_state(state["generators"]["cpu"].clone())
        if self.learner.device.type == "cuda" and "cuda" in state["generators"]:
            torch.cuda.set_rng_state(state["generators"]["cuda"].clone(), self.learner.device)


def _as_tensor(value: Any) -> Any:
    """A safe load accepts tensors, but no NumPy arrays."""
    if isinstance(value, list):
        return [_as_tensor(part) for part in value]
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value


def _as_array(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_array(part) for part in value]
    return value.numpy().copy() if isinstance(value, torch.Tensor) else value
