"""Gathers the figures of training, and hands them to `on_log`."""

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dqn.common.errors import suggestion
from dqn.training.callbacks.base import Callback
from dqn.training.console import say
from dqn.training.evaluation import Evaluation
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode

_EPISODES_TO_FIND_A_KEY = 50


class Metrics(Callback):
    """Logs every `every` steps. `info_keys` are read from each episode's last `info`."""

    def __init__(self, every: int, info_keys: Sequence[str] = ()) -> None:
        self._every = every
        self._tags = {
            key: f"info_{key}" if key in ("return", "length") else key
            for key in ("is_success", *info_keys)
        }
        self._missing, self._keys_seen, self._episodes = set(info_keys), set[str](), 0
        self._warned: set[str] = set()

    def on_start(self, run: LiveRun) -> None:
        self._logged_at, self._logged_time = run.step, time.monotonic()

    def on_episode(self, run: LiveRun, episode: Episode) -> None:
        run.log("train/return", episode.total_reward)
        run.log("train/length", episode.length)
        if episode.info:
            for tag, value in self._numbers(episode.info):
                run.log(f"train/{tag}", value)
        if self._missing:
            self._keys_seen.update(map(str, episode.info))
            self._episodes += 1
            if self._episodes == _EPISODES_TO_FIND_A_KEY:
                self._report_missing()

    def on_evaluation(self, run: LiveRun, evaluation: Evaluation) -> None:
        values: dict[str, list[float]] = {}
        for info in evaluation.infos:
            for tag, value in self._numbers(info):
                values.setdefault(tag, []).append(value)
        for tag, row in values.items():
            run.log(f"eval/{tag}", sum(row) / len(row))
        if evaluation.member == 0:
            self._logged_time += evaluation.seconds

    def on_tick(self, run: LiveRun) -> None:
        if run.step // self._every > self._logged_at // self._every:
            self._log(run)

    def on_training_end(self, run: LiveRun) -> None:
        if run.step > self._logged_at:
            self._log(run)
        if self._episodes:
            self._report_missing()

    def _log(self, run: LiveRun) -> None:
        learner, now = run.learner, time.monotonic()
        run.loop.check_weights()
        averages = learner.averages.pop()
        shared = {f"schedule/{name}": value for name, value in learner.schedules().items()}
        speed = (run.step - self._logged_at) / max(now - self._logged_time, 1e-6)
        shared |= {"speed/steps_per_second": speed}
        self._logged_at, self._logged_time = run.step, now
        for member in range(len(run.seeds)):
            learning = {f"learn/{name}": values[member] for name, values in averages.items()}
            run.report(member, run.take_logged(member) | learning | shared)
        for warning in learner.warnings(averages) if averages else ():
            if (kind := re.sub(r"[\d.,]+", "", warning)) not in self._warned:  # Its figures vary.
                self._warned.add(kind)
                say(f"Warning at step {run.step:,}: {warning}")

    def _numbers(self, info: dict[str, Any]) -> Iterator[tuple[str, float]]:
        for key, tag in self._tags.items():
            value = info.get(key)
            if isinstance(value, np.ndarray | np.generic) and value.size == 1:
                value = value.item()
            if isinstance(value, int | float):
                self._missing.discard(key)
                yield tag, float(value)

    def _report_missing(self) -> None:
        for key in sorted(self._missing):
            hint = "" if key in self._keys_seen else suggestion(key, self._keys_seen)
            say(f"log_info: no episode has ended with a number in info[{key!r}] so far.{hint}")
        self._missing = set()
