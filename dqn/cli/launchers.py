"""What each of Hydra's launchers needs so that jobs share cores, fail alone, and save on a stop.

`launch` runs in the process of the sweep. `run` is pickled, and runs wherever the job is sent.
"""

import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig

from dqn.common.errors import UserError
from dqn.common.hardware import usable_cores
from dqn.sweeps import job
from dqn.sweeps.supervisor import STOPPED, handling, supervise
from dqn.training.signals import SECONDS_OF_ONE_PRESS

Batch = Sequence[Sequence[str]]  # the overrides of each job

_STOPS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_AWAIT_THE_KILL = 300


class InProcess:
    """One job after another, in this terminal. It also serves launchers that are unknown here."""

    def launch(self, launcher: Any, batch: Batch, first: int) -> Sequence[JobReturn]:
        return launcher.launch(batch, first)

    def run(self, config: dict[str, Any]) -> str | None:
        """What went wrong, if anything."""
        try:
            job.train(config)
        except UserError as error:
            return str(error)
        except Exception as error:
            traceback.print_exc()
            return f"{type(error).__name__}: {error}"
        return None


class Joblib(InProcess):
    """joblib kills all workers if one of them, or the sweep, is interrupted. So none ever is."""

    def launch(self, launcher: Any, batch: Batch, first: int) -> Sequence[JobReturn]:
        asked, cores = launcher.config.hydra.launcher.n_jobs, usable_cores()
        # As for joblib, −1 is every core and −2 all but one.
        at_once = max(1, min(asked if asked > 0 else cores + 1 + asked, len(batch)))
        self._cores = max(1, cores // at_once)
        launcher.joblib |= {"n_jobs": at_once, "initializer": _disregard_stops}
        requests: list[tuple[int, float]] = []

        def request_stop(number: int) -> None:
            requests.append((number, time.monotonic()))
            if number == signal.SIGINT and requests[-1][1] - requests[0][1] > SECONDS_OF_ONE_PRESS:
                raise KeyboardInterrupt
            self._stop_file.touch()

        with tempfile.TemporaryDirectory() as scratch:
            self._stop_file = Path(scratch, "stop")
            try:
                with handling(_STOPS, request_stop):
                    return launcher.launch(batch, first)
            finally:
                if requests:
                    sys.exit(128 + requests[0][0])

    def run(self, config: dict[str, Any]) -> str | None:
        if not self._stop_file.exists():
            print(f"Training {config['run_dir']}", flush=True)
        return supervise(config, self._cores, self._stop_file.exists)


def _disregard_stops() -> None:
    for number in _STOPS:
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to the jobs.


class Submitit(InProcess):
    """submitit requeues a job before it has saved, and gives up at the first lost job."""

    _cores: int | None = None

    def launch(self, launcher: Any, batch: Batch, first: int) -> Sequence[JobReturn]:
        from submitit import AutoExecutor

        self._cores = launcher.params["cpus_per_task"]
        if type(launcher).__name__ == "LocalLauncher":  # which starts all jobs at once
            self._cores = self._cores or max(1, usable_cores() // len(batch))
        submitted, submit = [], AutoExecutor.map_array

        def map_array(*arguments: Any) -> list[_Awaited]:
            submitted.extend(submit(*arguments))
            print(f"Submitted as {', '.join(each.job_id for each in submitted)}", flush=True)
            return [_Awaited(each) for each in submitted]

        try:
            with mock.patch.object(AutoExecutor, "map_array", map_array):
                return launcher.launch(batch, first)
        except KeyboardInterrupt:
            for each in submitted:
                each.cancel(check=False)
            raise

    def run(self, config: dict[str, Any]) -> str | None:
        from submitit import JobEnvironment

        notice = JobEnvironment._usr_sig()  # of a pre-emption, or of the time limit
        requeue: Any = signal.getsignal(notice)
        received: list[int] = []
        with handling((*_STOPS, notice), received.append):
            while (trouble := supervise(config, self._cores, lambda: bool(received))) == STOPPED:
                if not received:
                    break
                # Slurm does not requeue a job that ends by itself in its grace time. So it waits,
                # saved, to be killed, and trains on if it is not.
                deadline = time.monotonic() + _SECONDS_TO_AWAIT_THE_KILL
                while set(received) == {signal.SIGTERM} and time.monotonic() < deadline:
                    time.sleep(0.2)
                if notice in received:
                    requeue(notice, None)
                if set(received) != {signal.SIGTERM}:
                    sys.exit(128 + received[0])  # A result would mark a requeued job as over.
                received.clear()
        return trouble


class _Awaited:
    def __init__(self, submitted: Any) -> None:
        self._submitted = submitted

    def results(self) -> list[JobReturn]:
        from submitit.core.utils import UncompletedJobError

        try:
            return self._submitted.results()
        except UncompletedJobError:
            reason = f"the scheduler's job ended early. Its log is {self._submitted.paths.stderr}"
            return [JobReturn(status=JobStatus.COMPLETED, _return_value=reason)]


@dataclass
class Task:
    """What a launcher calls. A job gets the settings that it had when it was queued."""

    adapter: InProcess = field(default_factory=InProcess)
    configs: dict[int, dict[str, Any]] = field(default_factory=dict)

    def __call__(self, config: DictConfig) -> str | None:
        return self.adapter.run(self.configs[HydraConfig.get().job.num])


def adapter_for(launcher: Any) -> InProcess:
    adapters = {"JoblibLauncher": Joblib, "SlurmLauncher": Submitit, "LocalLauncher": Submitit}
    return adapters.get(type(launcher).__name__, InProcess)()
