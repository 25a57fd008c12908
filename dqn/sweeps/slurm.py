"""`hydra/launcher=submitit_slurm` and `submitit_local`, with the plugin's settings.

Jobs go to submitit directly, since the plugin keeps them to itself: it gives up at the first lost
job, cannot cancel the others, and requeues a job before it has saved.
"""

import shutil
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import submitit
from hydra.types import HydraContext
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from omegaconf import DictConfig, OmegaConf
from submitit.core.utils import FailedJobError, UncompletedJobError

from dqn.common.errors import UserError
from dqn.common.hardware import usable_cores
from dqn.sweeps.launchers import Due
from dqn.sweeps.supervisor import STOPPED, STOPS, handling, supervise

_SECONDS_TO_AWAIT_THE_KILL = 300


def submit(context: HydraContext, config: DictConfig, jobs: Sequence[Due]) -> list[str | None]:
    settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    local = settings.pop("_target_").endswith(".LocalLauncher")
    if not (local or shutil.which("srun")):
        raise UserError("hydra/launcher=submitit_slurm needs Slurm, and there is no srun here.")
    cores = settings["cpus_per_task"]
    if local and not cores:  # It starts all jobs at once.
        cores = max(1, usable_cores() // len(jobs))
    executor = _executor("local" if local else "slurm", settings)
    try:
        submitted = executor.map_array(Allocation(cores), [each.config for each in jobs])
    except FailedJobError as error:
        raise UserError(f"the scheduler refused the jobs: {str(error).strip()}") from None
    try:
        print(f"Submitted as {', '.join(each.job_id for each in submitted)}", flush=True)
        return [_trouble(each) for each in submitted]
    except KeyboardInterrupt:
        for each in submitted:
            each.cancel(check=False)
        raise


def _executor(cluster: str, settings: dict[str, Any]) -> submitit.AutoExecutor:
    # submitit wants the cluster's name before each setting that not all clusters have.
    common = {field.name for field in fields(BaseQueueConf)}
    named = {key if key in common else f"{cluster}_{key}": settings[key] for key in settings}
    limit = f"{cluster}_max_num_timeout"
    fixed = {limit: named.pop(limit)} if limit in named else {}
    executor = submitit.AutoExecutor(named.pop("submitit_folder"), cluster, **fixed)
    executor.update_parameters(**named)
    return executor


def _trouble(job: submitit.Job[str | None]) -> str | None:
    try:
        return job.results()[0]
    except UncompletedJobError:
        return f"the scheduler's job ended early. Its log is {job.paths.stderr}"


@dataclass
class Allocation(submitit.helpers.Checkpointable):
    """What runs on the node. submitit queues a `Checkpointable` again with the same arguments."""

    cores: int | None

    def __call__(self, config: dict[str, Any]) -> str | None:
        # Of a pre-emption, or of the time limit.
        notice = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        requeue: Any = signal.getsignal(notice)
        received: list[int] = []
        with handling((*STOPS, notice), received.append):
            while (trouble := supervise(config, self.cores, lambda: bool(received))) == STOPPED:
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
