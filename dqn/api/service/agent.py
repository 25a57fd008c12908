"""`dqn.Agent`."""

import atexit
import contextlib
import numbers
import os
import threading
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium
import numpy as np
import torch

from dqn.api.policies.policy import Policy
from dqn.api.running.launch import save_config
from dqn.api.service.deciding import LARGEST
from dqn.api.service.journal import FILE, Journal, Kind, row_type
from dqn.api.service.learning import Learning, learner_for
from dqn.api.service.ledger import Ledger
from dqn.api.service.settings import settings_for
from dqn.api.service.worker import InBackground, InLine
from dqn.common.errors import UserError
from dqn.common.import_path import keeping_import_path
from dqn.config.building.parts import part
from dqn.config.settings import Settings
from dqn.envs import Spaces
from dqn.envs.fields import as_array
from dqn.envs.fit import require_fit
from dqn.runs.folder import RunFolder
from dqn.runs.versions import note_versions, present_versions
from dqn.training.console import say
from dqn.training.device import choose_threads

_EVENTS_PER_WAKING = 32  # A thread that woke for every call would slow them all down.
_LEAST_KEPT = 1000  # decisions in the journal, so that a small replay is not saved all the time


class Agent:
    """An agent that learns while your program calls it. Any thread may use it.

    Use it in a `with` block, or call `close`. While it is open, it sets torch's thread count.

    Args:
        observation_space: A Gymnasium space, as an env would have it.
        action_space: Likewise.
        run_dir: Its run folder. One that exists is reopened, with its open episodes.
        background: Whether it learns in a thread of its own. If not, the calls make the updates
            themselves, and the same calls give the same result.
        patience: An episode is dropped once so many decisions have followed its latest one. The
            default is `replay.capacity`. The journal keeps the larger of the two.
        overrides: As for `dqn.train`.
        config_dir: As for `dqn.train`.
        trust: Let a folder from another account import the code that it names.
        **settings: As for `dqn.train`, such as `gamma=0.9`, `exploration={"epsilon": 0.05}` or
            `init_from=run`. `total_steps` is how long schedules take, and learning never ends.

    Raises:
        UserError: A setting is impossible or does not fit the folder, or the folder is in use.
    """

    def __init__(
        self,
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        run_dir: str | os.PathLike[str],
        *,
        background: bool = True,
        patience: int | None = None,
        overrides: Sequence[str] = (),
        config_dir: str | Path | None = None,
        trust: bool = False,
        **settings: Any,
    ) -> None:
        if patience is not None and not (isinstance(patience, numbers.Real) and patience >= 1):
            raise UserError(f"patience must be a number of decisions, from 1, not {patience!r}.")
        self._folder, self._process = RunFolder(Path(run_dir)), os.getpid()
        self._lock, self._closing = threading.Lock(), threading.RLock()
        self._closed, self._background, self._wake_at = False, background, 0
        self._error: BaseException | None = None
        with keeping_import_path(), torch.random.fork_rng([]), contextlib.ExitStack() as stack:
            checked = settings_for(
                self._folder, settings, overrides, config_dir, trust, action_space
            )
            spaces = part(checked, "env").spaces(observation_space, action_space)
            self._open(checked, spaces, patience, stack)
            self._worker = InBackground() if background else InLine()
            stack.callback(self._worker.close)
            self._worker.begin(self._learn)
            self._held = stack.pop_all()
        atexit.register(self.close)

    def _open(
        self, settings: Settings, spaces: Spaces, patience: int | None, stack: contextlib.ExitStack
    ) -> None:
        """The learner is built first, so that a wrong setting leaves no folder behind."""
        folder, versions = self._folder, present_versions()
        if is_new := not folder.config.exists():
            folder.require_unused()
        else:
            stack.enter_context(folder.held())
            _require_same_spaces(folder, spaces)
        learner, log = learner_for(settings, spaces, fresh=not folder.checkpoint.exists())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(
            choose_threads(settings.threads, learner.network, settings.batch_size)
        )
        if is_new:
            stack.enter_context(folder.held())
            folder.require_unused()  # again, now that nobody else can start here
        writer, reader = (
            stack.enter_context(contextlib.closing(Journal(folder.path / FILE, writes)))
            for writes in (True, False)
        )
        capacity = max(learner.replay.sampler.capacity, _LEAST_KEPT)
        patience = int(patience or capacity)
        self._ledger = ledger = Ledger(writer, patience, max(patience, capacity))
        self._learning = learning = Learning(settings, spaces, learner, log, folder, reader, ledger)
        if ledger.events < learning.feed.events:
            raise UserError(
                f"{folder.path / FILE} is missing or older than the checkpoint. Put it back, or "
                f"choose another run_dir and pass init_from={str(folder.path)!r}."
            )
        self._decider = learning.decider
        save_config(settings.model_dump(), folder)
        note_versions([folder], versions, learning.run.step)
        learning.start()

    def act(self, observation: Any, *, episode: str | int, action_mask: Any = None) -> Any:
        """Choose an action, exploring now and then. It is in the journal when this returns.

        An episode takes `act` and `observe` in turn. Until the reward has come, the same call
        again gives the same action and is not counted, so it is safe to retry.

        Args:
            observation: A member of the observation space.
            episode: Any name. One that is not open starts an episode.
            action_mask: The legal actions, as for `Policy.act`. By default, all are.

        Returns:
            An action of the action space.

        Raises:
            UserError: The call is refused, and has changed nothing.
        """
        name, row = _name_of(episode), self._decider.read(observation, action_mask)
        self._require_own_process()
        with self._lock:
            self._require_open()
            if (earlier := self._ledger.unrewarded(name)) is None:
                self._decider.decide(row, self._ledger.events)
                self._ledger.decide(name, row.tobytes(), self._learning.saved)
                self._wake_the_learner()
            elif (same := self._decider.repeated(row, earlier)) is not None:
                row = same
            else:
                raise UserError(
                    f"the episode {name!r} waits for the reward of its latest action. Call observe "
                    "first, with 0 if it earned nothing."
                )
        return self._decider.spaces.actions.decode(row["action"][0].tolist())

    def observe(
        self,
        reward: float,
        *,
        episode: str | int,
        terminated: bool = False,
        truncated: bool = False,
        observation: Any = None,
        action_mask: Any = None,
    ) -> None:
        """Report what an episode's latest action earned. It is in the journal when this returns.

        Args:
            reward: A number within ±1e15.
            episode: As it was given to `act`.
            terminated: The episode has really ended, so nothing more can be earned.
            truncated: It is cut short, and could have gone on.
            observation: The one at which it is cut. It is read only with `truncated`.
            action_mask: The legal actions there.

        Raises:
            UserError: The call is refused, and has changed nothing.
        """
        name, number, row = _name_of(episode), _finite(reward), None
        for flag in (terminated, truncated):
            if not isinstance(flag, numbers.Real | np.bool_) or flag not in (0, 1):
                raise UserError(f"terminated and truncated are True or False, not {flag!r:.80}.")
        kind = Kind.TERMINATED if terminated else Kind.TRUNCATED if truncated else Kind.REWARD
        if kind == Kind.TRUNCATED:
            if observation is None:
                raise UserError(
                    "truncated=True needs observation=, the last one, whose value stands for what "
                    "the episode would still have earned."
                )
            row = self._decider.read(observation, action_mask)
        self._require_own_process()
        with self._lock:
            self._require_open()
            if row is not None:  # Sarsa learns from the action that would have come next.
                self._decider.decide(row, self._ledger.events)
            self._ledger.reward(name, kind, number, b"" if row is None else row.tobytes())
            self._wake_the_learner()

    @property
    def policy(self) -> Policy:
        """The greedy policy, as `dqn.load` gives it. This waits until all calls are learnt from."""
        with self._closing:
            if self._closed:
                return self._learning.policy()
            self._require_own_process()
            self._worker.run(self._learn)
            return self._worker.run(self._learning.policy)

    @property
    def path(self) -> Path:
        """The run folder."""
        return self._folder.path

    def save(self) -> None:
        """Learn from all calls so far, and write the checkpoint and the policy now."""
        with self._closing:
            self._require_own_process()
            self._require_open()
            self._worker.run(self._learn)
            if self._error is not None:
                raise self._error
            self._worker.run(self._learning.save)

    def close(self) -> None:
        """Learn from all calls, save, and free the folder. Raises what stopped learning, if any."""
        if os.getpid() != self._process:
            return
        with self._closing:
            with self._lock:
                if self._closed:
                    return
                self._closed = True
            atexit.unregister(self.close)
            with self._held:
                self._worker.run(self._learn)
                self._worker.run(lambda: self._learning.end(self._error))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _wake_the_learner(self) -> None:
        if not self._background or self._ledger.events >= self._wake_at:
            self._wake_at = self._ledger.events + _EVENTS_PER_WAKING
            self._worker.begin(self._learn)

    def _learn(self) -> None:
        """A failure must not cost the callers their answers, so it waits for `save` or `close`."""
        if self._error is not None:
            return
        try:
            self._learning.catch_up()
        except BaseException as error:
            self._error = error
            if not isinstance(error, Exception):
                raise
            say(f"{self.path} has stopped learning, and answers with its last weights: {error}")

    def _require_open(self) -> None:
        if self._closed:
            raise UserError("this agent is closed. Open its folder again with dqn.Agent.")

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise UserError("this agent belongs to another process. Serve it from one, by threads.")


def _require_same_spaces(folder: RunFolder, spaces: Spaces) -> None:
    if not folder.policy().exists():
        return
    if not folder.checkpoint.exists():
        raise UserError(
            f"{folder.checkpoint} is missing, so the agent cannot go on. Choose another run_dir, "
            f"and pass init_from={str(folder.path)!r}."
        )
    stored = Spaces.from_description(folder.load_policy()["spaces"])
    require_fit(stored, spaces, "this call")
    if row_type(stored) != row_type(spaces):
        raise UserError(f"{folder.path} was made for spaces of other types or sizes than these.")


def _name_of(episode: Any) -> str:
    if not isinstance(episode, str | numbers.Integral | uuid.UUID):
        raise UserError(f"episode must be a text, a whole number or a UUID, not {episode!r:.80}.")
    return str(episode)


def _finite(reward: Any) -> float:
    with contextlib.suppress(AttributeError, OverflowError, TypeError, ValueError):
        given = as_array(reward)
        if given.dtype.kind in "biuf" and abs(number := float(given.item())) <= LARGEST:
            return number
    raise UserError(f"the reward must be a finite number within ±{LARGEST:g}, not {reward!r:.80}.")
