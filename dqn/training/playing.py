"""Experience from envs: act, store, step."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from dqn.acting import State
from dqn.common.errors import UserError
from dqn.common.shapes import copy_into_corner
from dqn.envs import Spaces, Step
from dqn.envs.batch import Purpose
from dqn.envs.fields import SetField
from dqn.schedules import Clock
from dqn.training.actor import Actor
from dqn.training.sources import EnvSource, Episode

if TYPE_CHECKING:
    from dqn.training.loop import Loop


class Playing(EnvSource):
    """The source that steps every env once in a tick."""

    def __init__(self, clip_rewards: bool = False) -> None:
        self._clip_rewards = clip_rewards
        self.can_be_saved = True  # but not with a tick half stored
        self._actions: np.ndarray | None = None  # chosen and stored, and not answered yet
        self._behind = False  # the envs are not yet where the loaded state says
        self._steps_of_all = 0

    def start(self, loop: "Loop") -> None:
        self._loop, self._envs, envs, learner = loop, loop.envs, loop.envs, loop.learner
        self.actor = Actor(learner, envs.spaces, envs.count, self._clip_rewards)
        self.actor.choose = loop.graphed(self.actor.choose, "Acting", learner.components)
        self._returns, self._lengths = np.zeros(envs.count), np.zeros(envs.count, np.int64)
        self.step = self._naming_the_step(lambda: envs.reset(Purpose.TRAINING), 0)

    @property
    def steps(self) -> int:
        return self._steps_of_all // len(self._envs.seeds)

    @property
    def unanswered(self) -> bool:
        return self._actions is not None

    @property
    def steps_to_play_back(self) -> int:
        return self._envs.steps_to_play_back if self._behind and self.play_back else 0

    def tick(self, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        """If the envs fail, all else has been done, and a resume has only to ask them again."""
        self.catch_up()
        if self._actions is None:
            self.can_be_saved = False
            self._actions = self.actor.act(self.step)
            clock.ticks += 1
            self.can_be_saved = True
            self._envs.send(self._actions)
            learn()  # The envs step meanwhile, where they have threads or processes of their own.
        else:
            self._send_again(self._actions)
        self.step, self._actions = self._naming_the_step(self._envs.recv, clock.steps), None
        return self._count(self.step)

    def shown(self) -> Step:
        return self.step

    def lend(self) -> None:
        self.end_episodes(np.ones(self._envs.count, bool))

    def end_episodes(self, which: np.ndarray) -> None:
        """Cut the episodes of the envs flagged in `which` [envs] short. They are not logged."""
        self.step.truncated = self.step.truncated | (which & ~self.step.terminated)
        self._returns[which] = self._lengths[which] = 0
        self._envs.restart(which)

    def catch_up(self) -> None:
        """Play the envs back to the loaded state, unless they are there."""
        if not self._behind:
            return
        lost, reason = self._envs.play_back(self.step, self.play_back, self._loop.check)
        self._behind = False
        if lost.any():
            self.end_episodes(lost)
            self._loop.say(
                f"{lost.sum()} of {len(lost)} envs {reason}. "
                "Their episodes end here as truncated, and are not logged."
            )

    def _send_again(self, actions: np.ndarray) -> None:
        # The step is in the ring already, so an episode that was cut since must end there too.
        self._loop.learner.ring.end_episodes(torch.from_numpy(self.step.ended))
        self._envs.send(actions)

    def _count(self, step: Step) -> list[Episode]:
        played = ~step.first
        self._steps_of_all += int(np.count_nonzero(played))
        self._returns += step.reward if step.score is None else step.score
        self._lengths += played
        episodes = []
        for env in step.ended.nonzero()[0].tolist():
            member, index = divmod(env, self._envs.per_seed)
            totals = self._returns.item(env), self._lengths.item(env)
            episodes.append(Episode(member, index, *totals, (step.infos or {}).get(env, {})))
            self._returns[env] = self._lengths[env] = 0
        return episodes

    def _naming_the_step(self, receive: Callable[[], Step], step: int) -> Step:
        try:
            return receive()
        except UserError as error:
            raise UserError(f"{self._envs.spec.name}, step {step}, {error}") from error

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps_of_all": self._steps_of_all,
            "envs": {key: _as_tensor(value) for key, value in self._envs.state_dict().items()},
            "step": {
                key: _as_tensor(value)
                for key, value in vars(replace(self.step, infos=None)).items()
            },
            "actions": _as_tensor(self._actions),
            "acting": self.actor.state._asdict(),
            "returns": _as_tensor(self._returns),
            "lengths": _as_tensor(self._lengths),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The envs are played back at the next tick, so not at all if there is none."""
        self._steps_of_all = state["steps_of_all"]
        self.actor.state.copy_(State(**state["acting"]))
        self._returns, self._lengths = _as_array(state["returns"]), _as_array(state["lengths"])
        step, envs = state["step"], state["envs"]
        if _has_grown(self._envs.spaces, step["obs"]):
            step = _with_more_room(self._envs.spaces, step)
            envs = envs | {"checksums": envs["checksums"][:0]}  # They count the empty rows too.
        self.step = Step(**{key: _as_array(value) for key, value in step.items()})
        self._envs.load_state_dict({key: _as_array(value) for key, value in envs.items()})
        self._actions, self._behind = _as_array(state["actions"]), True


def _has_grown(spaces: Spaces, stored: list[Tensor]) -> bool:
    """Whether a set has more room for rows than it had in the `stored` observations."""
    triples = zip(spaces.of_one.fields, spaces.fields, stored, strict=True)
    sets = [(now, then) for own, now, then in triples if isinstance(own, SetField)]
    rooms = [(now.shape[-2], then.shape[-2]) for now, then in sets]
    if lost := [then for now, then in rooms if now < then]:
        raise UserError(
            f"the checkpoint has room for {max(lost):,} rows, so env.max_rows cannot be less."
        )
    return any(now > then for now, then in rooms)


def _with_more_room(spaces: Spaces, step: dict[str, Any]) -> dict[str, Any]:
    def grown(stored: Tensor, shape: tuple[int, ...]) -> Tensor:
        return copy_into_corner(stored.new_zeros(len(stored), *shape), stored)

    obs = [grown(x, field.shape) for x, field in zip(step["obs"], spaces.fields, strict=True)]
    mask = None if step["mask"] is None else grown(step["mask"], spaces.actions.options)
    if mask is not None and spaces.candidates is not None:
        mask[~obs[spaces.candidates][..., -1].any(1)] = True  # as at any ending with no rows
    return step | {"obs": obs, "mask": mask}


def _as_tensor(value: Any) -> Any:
    """A safe load accepts tensors, but no NumPy arrays."""
    if isinstance(value, list):
        return [_as_tensor(part) for part in value]
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value


def _as_array(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_array(part) for part in value]
    return value.numpy().copy() if isinstance(value, torch.Tensor) else value
