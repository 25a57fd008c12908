"""A loop with what a run needs around it: logs, evaluation, checkpoints and a clean stop."""

import contextlib
import math
import time
from typing import Any

from dqn.common.errors import UserError
from dqn.runs.folder import RunFolder
from dqn.runs.storage import weights_sha256
from dqn.training.console import Progress, say
from dqn.training.examiner import Examiner, Figures
from dqn.training.loop import Loop
from dqn.training.recorder import Recorder, check_tables
from dqn.training.signals import Stopped, StopRequests

_LEAST_SECONDS_BETWEEN_SAVES = 60
_WORK_PER_SAVE = 100  # times as long as the last save took


class Trainer:
    """`members` has one folder per agent. For a lone agent, that is `folder` itself."""

    def __init__(
        self,
        loop: Loop,
        examiner: Examiner,
        folder: RunFolder,
        members: list[RunFolder],
        log_every: int,
        checkpoint_every: int | None,
        agent: dict[str, Any] | None = None,
    ) -> None:
        """With no `checkpoint_every`, time decides. With 0, it saves only when it stops.

        `agent` holds the settings that must be the same when a checkpoint is restored.
        """
        self._agent = agent or {}
        self.loop, self._examiner, self._folder, self._members = loop, examiner, folder, members
        self._log_every, self._checkpoint_every = log_every, checkpoint_every
        self._sizes: list[dict[str, int] | None] = [None] * len(members)
        self._earlier_seconds = 0.0
        self._complained = False

    def restore(self) -> None:
        state = self._folder.load_checkpoint()
        try:
            for key, value in state["agent"].items():
                if self._agent.get(key, value) != value:
                    raise UserError(
                        f"{key} in {self._folder.config} was {value} at the checkpoint. Put that "
                        f"back, or start a new run with init_from={self._folder.quoted}"
                    )
            self.loop.load_state_dict(state["loop"])
            self._examiner.load_state_dict(state["examiner"])
            self._sizes, self._earlier_seconds = state["table_sizes"], state["wall_seconds"]
            for member, sizes in zip(self._members, self._sizes, strict=True):
                check_tables(member.path, sizes)
        except UserError:
            raise
        except (LookupError, RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"{self._folder.checkpoint} does not fit the agent of its config.yaml: "
                f"{' '.join(str(error).split())}"
            ) from error

    def run(self, configs: list[dict[str, Any]], save_first: bool = False) -> list[dict[str, Any]]:
        """Train to the end, and return each member's summary. A signal raises `Stopped`."""
        clock = self.loop.clock
        self._started = self._logged_time = time.monotonic()
        self._logged_at = self._saved_at = clock.steps
        self._save_time = self._started + _LEAST_SECONDS_BETWEEN_SAVES
        with StopRequests() as stop, contextlib.ExitStack() as stack:
            self._recorders = [
                stack.enter_context(contextlib.closing(Recorder(member.path, sizes, clock.steps)))
                for member, sizes in zip(self._members, self._sizes, strict=True)
            ]
            for recorder, config in zip(self._recorders, configs, strict=True):
                recorder.hyperparameters(config)
            if save_first:
                self._save()
            elif clock.steps:
                self._publish()  # the summary of a run that was extended still calls it finished
            try:
                with contextlib.closing(Progress(clock)) as progress:
                    self._train(progress, stop)
            except Stopped:
                say("Saving. Ctrl-C now would give this checkpoint up.")
                self._save_at_exit()
                say(f"Saved at step {clock.steps:,}. To go on: {self._resume_command}")
                raise
            summaries = self._save_at_exit()
            stop.check()  # or a sweep would go on to its next run
            return summaries

    @property
    def _resume_command(self) -> str:
        return (self._folder.group or self._folder).command("resume")

    def _train(self, progress: Progress, stop: StopRequests) -> None:
        loop, clock = self.loop, self.loop.clock
        while True:
            if self._examiner.due:
                self._evaluate(stop)
            if loop.finished:
                return
            stop.check()
            if self._checkpoint_due():
                try:
                    self._save()
                except OSError as error:
                    say(f"Could not save ({error}). The last checkpoint stands; training goes on.")
            episodes = loop.tick()
            for episode in episodes:
                self._recorders[episode.member].episode(clock.steps, episode)
            if loop.finished or clock.steps // self._log_every > self._logged_at // self._log_every:
                self._log()
            progress.update(episode.total_reward for episode in episodes)

    def _log(self) -> None:
        learner, steps, now = self.loop.learner, self.loop.clock.steps, time.monotonic()
        self._check_weights()
        averages = learner.averages.pop()
        shared = {f"schedule/{name}": value for name, value in learner.schedules().items()}
        speed = (steps - self._logged_at) / max(now - self._logged_time, 1e-6)
        shared |= {"speed/steps_per_second": speed}
        self._logged_at, self._logged_time = steps, now
        for member, recorder in enumerate(self._recorders):
            learning = {f"learn/{name}": values[member] for name, values in averages.items()}
            recorder.scalars(steps, recorder.episode_means() | learning | shared)
        if averages and not self._complained:
            worst = {name: max(values) for name, values in averages.items()}
            if complaint := learner.network.network.head.complaint(worst):
                self._complained = True
                say(f"Warning at step {steps:,}: {complaint}")

    def _evaluate(self, stop: StopRequests) -> None:
        self._check_weights()
        steps, started = self.loop.clock.steps, time.monotonic()
        scores, figures = self._examiner.examine(stop.check)
        for member, (recorder, score) in enumerate(zip(self._recorders, scores, strict=True)):
            recorder.evaluation(steps, self._wall_seconds, score)
            recorder.scalars(steps, _of_member(figures, member))
        for member, gif in enumerate(self._examiner.clips(stop.check)):
            self._recorders[member].clip(steps, gif)
        self._logged_time += time.monotonic() - started
        if self.loop.finished and (capped := sum(score.capped for score in scores)):
            say(f"{capped} evaluation episodes were stopped at {self._examiner.cap:,} steps.")

    def _check_weights(self) -> None:
        weights = self.loop.learner.network.parameters()
        if not all(weight.isfinite().all() for weight in weights):
            raise UserError(
                f"training diverged: by step {self.loop.clock.steps:,} the weights hold NaN or "
                "infinity, and they were not saved. Try a lower lr, or smaller rewards."
            )

    @property
    def _wall_seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def _checkpoint_due(self) -> bool:
        if (every := self._checkpoint_every) is None:
            return time.monotonic() >= self._save_time
        return every > 0 and self.loop.clock.steps // every > self._saved_at // every

    def _save_at_exit(self) -> list[dict[str, Any]]:
        try:
            return self._save()
        except OSError as error:
            problem = f"could not save to {self._folder.path} ({error.strerror})."
            # The policy is far smaller than the replay, so it may still fit.
            if self.loop.finished and not self._examiner.due:
                with contextlib.suppress(OSError):
                    self._publish()
                    raise UserError(
                        f"{problem} The final policy is saved, but not its checkpoint."
                    ) from None
            raise UserError(
                f"{problem} The last checkpoint stands. To go on: {self._resume_command}"
            ) from None

    def _save(self) -> list[dict[str, Any]]:
        self._check_weights()
        self._saved_at, started = self.loop.clock.steps, time.monotonic()
        try:
            self._folder.save_checkpoint(
                {
                    "agent": self._agent,
                    "loop": self.loop.state_dict(),
                    "examiner": self._examiner.state_dict(),
                    "table_sizes": [recorder.sync() for recorder in self._recorders],
                    "wall_seconds": self._wall_seconds,
                }
            )
        finally:
            now = time.monotonic()
            pause = max(_LEAST_SECONDS_BETWEEN_SAVES, _WORK_PER_SAVE * (now - started))
            self._save_time = now + pause
        return self._publish()

    def _publish(self) -> list[dict[str, Any]]:
        """Write each member's policies and summary, all of which the checkpoint can give again."""
        loop, examiner = self.loop, self._examiner
        finished, seconds = loop.finished and not examiner.due, self._wall_seconds
        summaries = []
        for member, (folder, best) in enumerate(zip(self._members, examiner.best, strict=True)):
            weights = loop.learner.network.weights(member)
            folder.save_policy(weights, loop.envs.spaces, loop.clock.steps)
            if best:
                folder.save_policy(best["weights"], loop.envs.spaces, best["step"], best=True)
            summary = {
                "finished": finished,
                "env": loop.envs.spec.name,
                "env_steps": loop.clock.steps,
                "updates": loop.learner.updates,
                "wall_seconds": round(seconds, 3),
                "steps_per_second": round(loop.clock.steps / seconds, 1),
                "eval_return_mean": examiner.latest[member] if finished else None,
                "best_eval_return_mean": best and best["return_mean"],
                "weights_sha256": weights_sha256(weights),
            }
            folder.save_summary(summary)
            summaries.append(summary)
        return summaries


def _of_member(figures: Figures, member: int) -> dict[str, float]:
    return {tag: row[member] for tag, row in figures.items() if not math.isnan(row[member])}
