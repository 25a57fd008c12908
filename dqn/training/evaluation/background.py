"""Evaluates a copy of the weights on a thread, while the run trains or saves."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from dqn.acting import Stepper
from dqn.networks.population import Weights
from dqn.training.device import flushes_denormals
from dqn.training.evaluation.evaluator import Evaluator
from dqn.training.evaluation.scorer import Result, Scorer
from dqn.training.live_run import LiveRun

Answer = TypeVar("Answer")

_SECONDS_PER_LOOK = 0.05
# Graphs are recorded in the first updates, and other work on a GPU could spoil that.
_FIRST_UPDATES = 16
# A callback expects these while the weights are those that are scored, and may stop the run there.
_EVENTS_OF_A_SCORE = "on_evaluation", "on_log", "on_training_end"


@dataclass
class _Job:
    """An evaluation during training, with all that a resume needs to make it again."""

    step: int
    episodes: int
    weights: list[Weights]
    lengths: list[int] = field(default_factory=list)  # of the training episodes since


def _set_thread_up(flush_denormals: bool, stream: torch.cuda.Stream | None) -> None:
    """Each thread has these settings for itself."""
    torch.set_flush_denormal(flush_denormals)
    if stream is not None:
        torch.cuda.set_device(stream.device)
        torch.cuda.set_stream(stream)


class BackgroundEvaluator(Evaluator):
    """Gives just what an `Evaluator` would, however long the thread takes.

    The thread works on a copy of the scorer, which takes the original's place when it is done.
    Until then, the budget hears of no training episode, and no other evaluation starts.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        device = self.scorer.device
        # On training's stream, each step of an evaluation would wait for the updates.
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._thread = futures.ThreadPoolExecutor(
            1, "dqn evaluation", _set_thread_up, (flushes_denormals(), self._stream)
        )
        self._closing = threading.Event()
        self._job: _Job | None = None
        self._playing: tuple[Scorer, futures.Future[Result]] | None = None

    def on_start(self, run: LiveRun) -> None:
        self._first_update = run.updates
        is_watched = run.is_watched_at(*_EVENTS_OF_A_SCORE)
        self._overlaps = not (is_watched or self.scorer.baseline or self._draws())
        if self._job:
            self._start(self._job)
            self._take_in(run, run.check)
        episodes = self.scorer.protocol.final_episodes
        if self._overlaps and isinstance(episodes, int) and not run.finished:
            # If this fails, the end plays them again, and reports why.
            self._submit(self._apart(), lambda scorer: scorer.random_play(episodes))
        super().on_start(run)

    def on_tick(self, run: LiveRun) -> None:
        if self._job and self._playing:
            if not (self._playing[1].done() or self._is_due(run) or run.finished):
                return
            self._take_in(run, run.check)
        super().on_tick(run)
        if self._overlaps and run.finished and not (self.done or self._playing or run.error):
            self._loop.check_weights()  # The last checkpoint is written meanwhile.
            ending, scorer = self._ending(run), self._apart()
            self._playing = scorer, self._submit(scorer, lambda own: own.judge(ending))

    def on_training_end(self, run: LiveRun) -> None:
        self.on_tick(run)  # A later callback may have stopped the run in its last tick.
        if self._playing:
            self._take_in(run, run.check)
        super().on_training_end(run)

    def on_end(self, run: LiveRun) -> None:
        # After a divergence, these may be the only good weights, and there is nothing to resume.
        if self._job and self._playing and isinstance(run.error, Exception):
            with contextlib.suppress(Exception):  # The run's own error is the one to pass on.
                self._take_in(run, run.signals.check)

    def _note_length(self, length: int) -> None:
        if self._job:
            self._job.lengths.append(length)
        else:
            super()._note_length(length)

    def _evaluate(self, run: LiveRun, episodes: int | None = None) -> None:
        if episodes is None or not self._overlaps:
            super()._evaluate(run, episodes)
            return
        self._loop.check_weights()
        weights = list(map(self.q_function.network.weights, range(len(self.best))))
        self._job, self._considered_at = _Job(run.step, episodes, weights), run.step
        self._start(self._job)
        if run.updates - self._first_update < _FIRST_UPDATES:
            self._take_in(run, run.check)

    def _start(self, job: _Job) -> None:
        scorer = self._apart(job.weights)
        future = self._submit(scorer, lambda own: own.choose_best(job.step, job.episodes))
        self._playing = scorer, future

    def _take_in(self, run: LiveRun, check: Callable[[], None]) -> None:
        """Wait for the thread, and report what it found. `check` may interrupt the wait."""
        assert self._playing
        (scorer, future), started = self._playing, time.monotonic()
        while futures.wait([future], _SECONDS_PER_LOOK).not_done:
            check()
        result, job = future.result(), self._job
        self.scorer.budget, self.scorer.best = scorer.budget, scorer.best
        self._playing = self._job = None
        for length in job.lengths if job else ():
            self._note_length(length)
        self._report(run, job.step if job else run.step, result, time.monotonic() - started)

    def _apart(self, weights: list[Weights] | None = None) -> Scorer:
        q_function = self.scorer.copy_with(weights) if weights else self.q_function
        return self.scorer.apart(q_function, self.envs.on_a_thread(self._check))

    def _submit(self, scorer: Scorer, work: Callable[[Scorer], Answer]) -> futures.Future[Answer]:
        if self._stream is not None:  # The weights may still be on their way.
            self._stream.wait_stream(torch.cuda.current_stream(scorer.device))
        return self._thread.submit(work, scorer)

    def _check(self) -> None:
        if self._closing.is_set():
            raise futures.CancelledError

    def _draws(self) -> bool:
        """Whether the greedy policy draws from torch's generators, which all threads share."""
        loop, device = self._loop, self.scorer.device
        assert loop.playing
        gpus, step = [device] if device.type == "cuda" else [], loop.playing.shown()

        def states() -> torch.Tensor:
            return torch.cat([torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)])

        with torch.random.fork_rng(gpus):
            stepper = Stepper(self.q_function, loop.envs.spaces, loop.envs.count, device)
            before = states()
            stepper.values(step.obs, step.first, step.reward)
            return not before.equal(states())

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown(cancel_futures=True)
        super().close()

    def state_dict(self) -> dict[str, Any]:
        job = self._job and vars(self._job) | {"lengths": list(self._job.lengths)}
        return super().state_dict() | ({"under_way": job} if job else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._job = _Job(**state["under_way"]) if "under_way" in state else None
