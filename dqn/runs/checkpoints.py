"""Saves a run now and then, and when it ends for any reason."""

import contextlib
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from dqn.common.errors import UserError
from dqn.common.ranks import Place
from dqn.data.holdout import Holdout
from dqn.replay.storage.compressed import CompressedRing
from dqn.runs.disk import require_disk
from dqn.runs.folder import RunFolder
from dqn.runs.storage import weights_sha256
from dqn.training.callbacks import Callback
from dqn.training.console import say
from dqn.training.estimation.chooser import Chooser, Weights
from dqn.training.live_run import LiveRun

_LEAST_SECONDS_BETWEEN_SAVES = 60
_WORK_PER_SAVE = 100  # times as long as the last save took
_TICKS_TO_JUDGE_FRAMES = 16


class Judge(Protocol):
    """An evaluator, or what takes its place in a run that has no env."""

    @property
    def done(self) -> bool:
        """Whether it has judged the final weights."""

    @property
    def best(self) -> Sequence[dict[str, Any] | None]:
        """For each seed, its best `weights` with their `step`, if any are known."""

    def summary(self, member: int, finished: bool) -> dict[str, Any]:
        """Its entries in `summary.json`."""


class OtherRanks(Protocol):
    """The processes that train with this one. Each saves its envs and replay in a file."""

    @property
    def can_be_saved(self) -> bool: ...

    def save(self, checkpoint: str) -> None:
        """Returns when all their files of the id `checkpoint` are whole."""


class Checkpoints(Callback):
    """Writes the checkpoint, and with it each seed's policies and summary.

    Args:
        folder: The run's.
        members: One folder for each seed. For a lone seed, that is `folder` itself.
        evaluator: It has the scores and the best weights.
        every: Steps between saves. With None, time decides. With 0, it saves only at the end.
        agent: The settings that must be the same when a checkpoint is restored.
        resume_command: Gives what the user types to go on with a folder.
        save_first: Save before the first step too.
        chooser: That of an offline run. It has the critics.
        holdout: The rule that split the run's data, if it has any.

    Attributes:
        summaries: Each seed's, as of the last save.
        latest: The id of the checkpoint that stands, if there is one.
        others: The other ranks, if there are any.
    """

    def __init__(
        self,
        folder: RunFolder,
        members: list[RunFolder],
        evaluator: Judge,
        every: int | None,
        agent: dict[str, Any],
        resume_command: Callable[[RunFolder], str],
        save_first: bool = False,
        chooser: Chooser | None = None,
        holdout: Holdout | None = None,
    ) -> None:
        self._chooser, self._holdout = chooser, holdout
        self._folder, self._members, self._evaluator = folder, members, evaluator
        self._every, self._agent, self._save_first = every, agent, save_first
        self._command = resume_command
        self._ending: str | None = None  # the id of a checkpoint that holds the end of training
        self.summaries: list[dict[str, Any]] = []
        self.latest: str | None = None
        self.others: OtherRanks | None = None

    def restore(self, run: LiveRun) -> None:
        """Put `run` back to where the checkpoint is."""
        folder = self._folder
        try:
            state = folder.load_checkpoint()
            for key, value in state["agent"].items():
                if self._agent.get(key, value) != value:
                    raise UserError(
                        f"{key} in {folder.config} was {value} at the checkpoint. Put that "
                        f"back, or start a new run with init_from={folder.quoted}"
                    )
            self._require_same_ranks(state["loop"].get("ranks", {}))
            run.load_state_dict(state)
        except UserError:
            raise
        except (LookupError, RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"{folder.checkpoint} does not fit the agent of its config.yaml: "
                f"{' '.join(str(error).split())}"
            ) from error
        if self._chooser:
            self._chooser.restored(run)
        self.latest = state["id"]
        self._ending = self.latest if run.finished else None

    def _require_same_ranks(self, stored: dict[str, int]) -> None:
        then = Place(size=stored.get("size", 1), local_size=stored.get("local_size", 1))
        if then.size != (now := Place.here().size):
            raise UserError(
                f"this run was saved by {_processes(then.size)}, and cannot go on in "
                f"{_processes(now)}: each has envs and a replay of its own. Use "
                f"`{then.command(self._command(self._folder))}`, or start a new run with "
                f"init_from={self._folder.quoted}"
            )

    def on_start(self, run: LiveRun) -> None:
        self._saved_at, self._save_time = run.step, time.monotonic() + _LEAST_SECONDS_BETWEEN_SAVES
        self._size_is_assumed = isinstance(run.learner.ring, CompressedRing)
        if self._save_first:
            self.save(run)
        elif run.step:
            self._publish(run)  # the summary of a run that was extended still calls it finished

    def on_tick(self, run: LiveRun) -> None:
        if self._size_is_assumed and run.learner.ring.ticks > _TICKS_TO_JUDGE_FRAMES:
            self._size_is_assumed = False
            require_disk(run.loop, self._folder)
        if (every := self._every) is None:
            due = time.monotonic() >= self._save_time
        else:
            due = every > 0 and run.step // every > self._saved_at // every
        if due and not run.finished:
            try:
                self.save(run)
            except OSError as error:
                say(f"Could not save ({error}). The last checkpoint stands; training goes on.")

    def on_training_end(self, run: LiveRun) -> None:
        if self._ending is None:
            with contextlib.suppress(OSError):  # `on_end` tries again, and reports it.
                self.save(run)

    def on_end(self, run: LiveRun) -> None:
        try:
            self._save_at_exit(run)
        except Exception as problem:
            if not isinstance(run.error, Exception):
                raise
            # The error that ended the run is the one to pass on.
            if str(problem) != str(run.error):
                say(f"Not saved: {problem}")

    def _save_at_exit(self, run: LiveRun) -> None:
        whole = run.loop.can_be_saved and (self.others is None or self.others.can_be_saved)
        if run.signals.given_up or not whole:
            say(f"Not saved. The last checkpoint stands. To go on: {self._resume_command}")
            return
        try:
            self.save(run)
        except OSError as error:
            problem = f"could not save to {self._folder.path} ({error.strerror})."
            # The policy is far smaller than the replay, so it may still fit.
            if run.finished and self._evaluator.done:
                with contextlib.suppress(OSError):
                    self._publish(run)
                    raise UserError(
                        f"{problem} The final policy is saved, but not its checkpoint."
                    ) from None
            raise UserError(
                f"{problem} The last checkpoint stands. To go on: {self._resume_command}"
            ) from None
        if run.error is not None:
            say(f"Saved at step {run.step:,}. To go on: {self._resume_command}")

    @property
    def _resume_command(self) -> str:
        self._folder.follow()
        return Place.here().command(self._command(self._folder.group or self._folder))

    def save(self, run: LiveRun) -> None:
        """Write everything now, unless the weights have diverged."""
        try:
            run.loop.check_weights()
        except UserError:
            self._publish_best(run)  # These weights are from before it diverged.
            raise
        try:
            self._write(run)
        except FileNotFoundError:
            self._folder.make_again(self._members)
            say(f"The run's folder is gone, with its logs. It is saved in {self._folder.quoted}")
            self._ending = None
            self._write(run)

    def _write(self, run: LiveRun) -> None:
        self._saved_at, started = run.step, time.monotonic()
        try:
            state = run.state_dict() | {"agent": self._agent}
            if self._ending is None:
                self._write_checkpoint(state, uuid.uuid4().hex)
                self._ending = self.latest if run.finished else None
            else:  # The final evaluation is not worth writing gigabytes of replay again.
                self._folder.save_checkpoint_end(state | {"id": self._ending})
        finally:
            now = time.monotonic()
            pause = max(_LEAST_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (now - started))
            self._save_time = now + pause
        self._publish(run)

    def _write_checkpoint(self, state: dict[str, Any], new: str) -> None:
        """The other ranks' files come first, and count only once `checkpoint.pt` has their id."""
        folder, earlier = self._folder, self._file_number()
        try:
            if self.others:
                folder.keep_ranks_of(self.latest)  # A save that was killed may have left some.
                self.others.save(new)
            folder.save_checkpoint(state | {"id": new})
            self.latest = new
        finally:
            if self.others:
                # An error or a signal may also come just after the file has been replaced.
                self.latest = self.latest if self._file_number() == earlier else new
                folder.keep_ranks_of(self.latest)

    def _file_number(self) -> int | None:
        self._folder.follow()
        return self._folder.checkpoint.stat().st_ino if self._folder.checkpoint.exists() else None

    def _publish_best(self, run: LiveRun) -> None:
        for folder, best in zip(self._members, self._evaluator.best, strict=True):
            if best:
                self._save_policy(run, folder, best["weights"], best["step"], best=True)

    def _save_policy(
        self, run: LiveRun, folder: RunFolder, weights: Weights, step: int, best: bool = False
    ) -> None:
        more = {"holdout": self._holdout._asdict()} if self._holdout else {}
        if self._chooser and (critic := self._chooser.critic_of(weights)):
            more["critic"] = critic
        folder.save_policy(weights, run.loop.envs.spaces, step, best, **more)

    def _publish(self, run: LiveRun) -> None:
        """Write each member's policies and summary, all of which the checkpoint can give again."""
        evaluator, envs, seconds = self._evaluator, run.loop.envs, run.wall_seconds
        finished, summaries = run.finished and evaluator.done, []
        self._publish_best(run)
        for member, folder in enumerate(self._members):
            weights = run.learner.policy_network.weights(member)
            step = self._chooser.step_of(member) if self._chooser else run.step
            self._save_policy(run, folder, weights, step)
            summary = {
                "finished": finished,
                "stopped_by": run.stopped_by,
                "env": envs.spec.name,
                "env_steps": run.step,
                "total_steps": run.total_steps,
                "updates": run.updates,
                "wall_seconds": round(seconds, 3),
                "steps_per_second": round(run.step / seconds, 1),
                **evaluator.summary(member, finished),
                "weights_sha256": weights_sha256(weights),
            }
            if self._chooser:
                summary["chosen_step"] = step if finished else None
            if self.others:  # The config does not say it, and the weights depend on it.
                summary["ranks"] = Place.here().size
            folder.save_summary(summary)
            summaries.append(summary)
        self.summaries = summaries


def _processes(count: int) -> str:
    return "one process" if count == 1 else f"{count} ranks"
