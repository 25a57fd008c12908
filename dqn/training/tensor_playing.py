"""Experience from an env of tensors. A tick only queues work on the device."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from dqn.acting import State, Timestep
from dqn.common.errors import UserError, first_line
from dqn.envs import Step
from dqn.envs.batch import Purpose, derive_seed
from dqn.envs.stepping.calls import env_call
from dqn.envs.tensors.backend import TensorBackend
from dqn.envs.tensors.handover import Stepped, View
from dqn.envs.tensors.spec import Stateful
from dqn.schedules import Clock
from dqn.training.callbacks.state import restored_state, stored_state
from dqn.training.episode_log import TICKS, EpisodeLog
from dqn.training.sources import EnvSource, Episode

if TYPE_CHECKING:
    from dqn.training.loop import Loop

_FAULTS = (
    "a reward or an observation holds NaN or infinity",
    "an action mask allows nothing, yet the episode goes on",
    'an episode met its time limit without info["final_obs"]. Set env.final_obs=false',
)


class TensorPlaying(EnvSource):
    """Acting and the env's step are a graph each. Every env counts one step in every tick.

    Args:
        backend: That of the loop's envs.
        clip_rewards: Whether rewards are clipped to ±1.
        log_every: The steps between the times when the host looks at the episodes and for faults.
        info_keys: The numbers in `info` that an episode is to carry.
    """

    def __init__(
        self,
        backend: TensorBackend,
        clip_rewards: bool = False,
        log_every: int = 10**15,
        info_keys: Sequence[str] = (),
    ) -> None:
        self._handover, self._clip_rewards = backend.handover, clip_rewards
        self._same_step, self._gives_final, _ = backend.endings
        self._log_every, self._info_keys = log_every, ("is_success", *info_keys)
        self._steps, self._unanswered = 0, False
        self._displaced = False  # the env is not where training left it
        self._env_state: Any = None  # what puts it back there, if anything can
        self._resumed = False

    def start(self, loop: "Loop") -> None:
        self._loop, learner, envs = loop, loop.learner, loop.envs
        spaces, count, device = envs.spaces, envs.count, learner.device
        self._state = learner.q_function.start(spaces, count, device, training=True)
        self._log = EpisodeLog(len(envs.seeds), envs.per_seed, self._info_keys).to(device)
        self._faults = torch.zeros(len(_FAULTS), dtype=torch.bool, device=device)
        shape = (count, *spaces.actions.index_shape)
        self._actions = torch.zeros(shape, dtype=torch.int64, device=device)
        self._now = _blank_timestep(loop, self._same_step, self._gives_final)
        self._choose = loop.graphed(self._act, "Acting", learner.components)
        self._naming_the_step(self._reset)
        self._saved_env()  # One that a checkpoint cannot hold is refused before work starts.

    @property
    def steps(self) -> int:
        return self._steps

    @property
    def unanswered(self) -> bool:
        return self._unanswered

    def tick(self, clock: Clock, learn: Callable[[], None]) -> list[Episode]:
        self.catch_up()
        if not self._unanswered:
            self.can_be_saved = False
            self._choose()
            clock.ticks += 1
            self.can_be_saved = self._unanswered = True
            learn()
            self._naming_the_step(self._advance)
        self._unanswered, count = False, self._loop.envs.per_seed
        self._steps += count
        logs = (clock.steps + count) // self._log_every > clock.steps // self._log_every
        if logs or clock.ticks % TICKS == 0 or clock.steps + count >= clock.total_steps:
            self._naming_the_step(self._require_no_fault)
            return self._log.take()
        return []

    @torch.no_grad()
    def _act(self) -> None:
        actions, state = self._loop.learner.act(self._state, self._now)
        self._actions.copy_(actions)
        self._state.copy_(state)

    @torch.no_grad()
    def _step(self) -> None:
        outcome, now = self._handover.step(self._actions), self._now
        ended = (outcome.terminated | outcome.truncated).to(now.first.device)
        if now.truncated is not None:
            now.first.copy_(ended)
            now.truncated.copy_(outcome.truncated)
        else:
            now.first.copy_(now.last)
            now.last.copy_(ended)
        now.reward.copy_(outcome.reward.clamp(-1, 1) if self._clip_rewards else outcome.reward)
        now.discount.copy_(~outcome.terminated)
        self._show(outcome)
        played = torch.ones_like(ended) if self._same_step else ~now.first
        self._log.note(outcome.reward, played, ended, outcome.numbers(self._info_keys))

    def _show(self, outcome: Stepped) -> None:
        """Put the observations where acting reads them, and note any faults for the host."""
        now, (not_finite, stuck, lost) = self._now, self._faults
        _copy(outcome.view, now.view)
        if now.final is not None:
            # Elsewhere than at an ending, the env may leave anything in them.
            for kept, final, shown in zip(
                now.final, outcome.final or now.view, now.view, strict=True
            ):
                ended = now.first.view(-1, *[1] * (kept.ndim - 1))
                kept.copy_(torch.where(ended, final.to(kept.device), shown))
            if outcome.final is None:
                lost |= (outcome.truncated & ~outcome.terminated).any().to(lost.device)
        for values in (outcome.reward, *now.frames, *(now.final or ())):
            if values.is_floating_point():  # 0 · x is 0 for every finite x.
                not_finite |= (values * 0).sum().isnan().to(not_finite.device)
        if now.mask is not None:
            is_empty = ~now.mask.any(-1).view(len(now.last), -1).all(1)
            stuck |= (is_empty & ~now.last).any()
            for mask in (now.mask, *(now.final or ())[-1:]):
                mask |= ~mask.any(-1, keepdim=True)

    def _require_no_fault(self) -> None:
        for fault, found in zip(_FAULTS, self._faults.tolist(), strict=True):
            if found:
                raise UserError(fault)

    def _naming_the_step(self, call: Callable[[], None]) -> None:
        try:
            env_call(call)
        except UserError as error:
            raise UserError(
                f"{self._loop.envs.spec.name}, by step {self._steps}: {error}"
            ) from None

    @torch.no_grad()
    def _reset(self) -> None:
        """Start new episodes. The old ones end at their newest rows, and are not logged."""
        loop, now = self._loop, self._now
        seed = derive_seed(*loop.envs.seeds, Purpose.TRAINING, loop.clock.ticks)
        outcome = self._handover.reset(seed)
        loop.learner.ring.end_episodes(now.first.fill_(True))
        for tensor in (now.reward, now.last, now.truncated, self._log.totals):
            if tensor is not None:
                tensor.zero_()
        now.discount.fill_(1)
        self._show(outcome)
        self._new_graph()

    def _new_graph(self) -> None:
        """Outside `step`, the env may well have replaced the tensors that the old one used."""
        self._advance = self._loop.graphed(self._step, "The env", lambda: [self._handover.env])

    def shown(self) -> Step:
        now = self._now
        frames = [frame.cpu().numpy() for frame in now.frames]
        reward, first, last = (x.cpu().numpy() for x in (now.reward, now.first, now.last))
        mask, no = None if now.mask is None else now.mask.cpu().numpy(), np.zeros_like(first)
        return Step(frames, reward, no, last, first, no, mask)

    def lend(self) -> None:
        """The episodes end here, unless the env can be put back afterwards."""
        self._env_state, self._displaced = self._saved_env(), True

    def catch_up(self) -> None:
        if not self._displaced:
            return
        state, reason = self._env_state, "cannot give its state"
        self._env_state, self._displaced = None, False
        if self._unanswered:
            reason = "did not finish its last step"
        elif state is not None and isinstance(env := self._handover.env, Stateful):
            try:
                env.load_state_dict(restored_state(state))
            except Exception as error:  # It may be on another device now.
                reason = f"could not load its state ({first_line(error)})"
            else:
                self._resumed = False
                return self._new_graph()
        if self._resumed:
            self._resumed = False
            self._loop.say(f"The env {reason}, so its episodes end here, and are not logged.")
        self._naming_the_step(self._reset)

    def _saved_env(self) -> Any:
        if self._displaced or self._unanswered or not isinstance(self._handover.env, Stateful):
            return self._env_state
        return stored_state(f"the env {self._loop.envs.spec.name}", self._handover.env)

    def state_dict(self) -> dict[str, Any]:
        state = {"steps": self._steps, "unanswered": self._unanswered, "env": self._saved_env()}
        state |= {"step": _tensors(self._now), "faults": self._faults}
        return {"tensors": state | {"log": self._log.state_dict()}, "acting": self._state._asdict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        own = state["tensors"]
        self._steps, self._unanswered, self._env_state = own["steps"], own["unanswered"], own["env"]
        _copy((*own["step"], own["faults"]), (*_tensors(self._now), self._faults))
        self._log.load_state_dict(own["log"])
        self._state.copy_(State(**state["acting"]))
        self._displaced = self._resumed = True


def _blank_timestep(loop: "Loop", same_step: bool, with_final: bool) -> Timestep:
    """Tensors that never move, as a graph needs them."""
    spaces = loop.envs.spaces

    def zeros(dtype: str, *shape: int) -> Tensor:
        size = loop.envs.count, *shape
        return torch.zeros(size, dtype=getattr(torch, dtype), device=loop.learner.device)

    frames = tuple(zeros(field.dtype, *field.shape) for field in spaces.fields)
    mask = zeros("bool", *spaces.actions.options) if spaces.has_masks else None
    step = Timestep(frames, zeros("float32"), zeros("float32"), zeros("bool"), zeros("bool"), mask)
    step = step._replace(truncated=zeros("bool")) if same_step else step
    return step._replace(final=tuple(map(torch.clone, step.view))) if with_final else step


def _tensors(step: Timestep) -> View:
    return tuple(x for x in tree_leaves(tuple(step)) if x is not None)


def _copy(sources: View, targets: View) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
