"""`hydra/launcher=submitit_slurm` and `submitit_local`, with the plugin's settings.

Jobs go to submitit directly, since the plugin keeps them to itself: it gives up at the first lost
job, cannot cancel the others, and requeues a job before it has saved.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import submitit
from hydra.types import HydraContext
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from omegaconf import DictConfig, OmegaConf
from submitit.core.utils import FailedJobError, UncompletedJobError

from dqn.common.errors import UserError
from dqn.common.hardware import usable_cores
from dqn.sweeps.gpus import gpu_variables
from dqn.sweeps.launchers import Due
from dqn.sweeps.supervisor import STOPPED, STOPS, handling, supervise

_SECONDS_TO_AWAIT_THE_KILL = 300
_SAFE_PATH, _SET_BY_US = "PYTHONSAFEPATH", "dqn"


def submit(context: HydraContext, config: DictConfig, jobs: Sequence[Due]) -> list[str | None]:
    settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
    local = settings.pop("_target_").endswith(".LocalLauncher")
    if not (local or shutil.which("srun")):
        raise UserError("hydra/launcher=submitit_slurm needs Slurm, and there is no srun here.")
    cores, ranks = settings["cpus_per_task"], settings["nodes"] * settings["tasks_per_node"]
    if local and not cores:  # It starts all jobs at once.
        cores = max(1, usable_cores() // (len(jobs) * ranks))
    turns = {each.config["run_dir"]: turn for turn, each in enumerate(jobs)} if local else {}
    allocation = Allocation(cores, ranks, turns)
    executor = _executor("local" if local else "slurm", settings)
    try:
        with _safe_path():
            submitted = executor.map_array(allocation, [each.config for each in jobs])
    except FailedJobError as error:
        raise UserError(f"the scheduler refused the jobs: {str(error).strip()}") from None
    try:
        print(f"Submitted as {', '.join(each.job_id for each in submitted)}", flush=True)
        return [_trouble(each) for each in submitted]
    except KeyboardInterrupt:
        for each in submitted:
            each.cancel(check=False)
        raise


@contextlib.contextmanager
def _safe_path() -> Iterator[None]:
    """submitit starts `python -m`, which would import libraries from the working folder."""
    os.environ.setdefault(_SAFE_PATH, _SET_BY_US)
    try:
        yield
    finally:
        _end_safe_path()


def _end_safe_path() -> None:
    """A Python program that an env starts has to find the modules beside it."""
    if os.environ.get(_SAFE_PATH) == _SET_BY_US:
        del os.environ[_SAFE_PATH]


def _executor(cluster: str, settings: dict[str, Any]) -> submitit.AutoExecutor:
    # submitit wants the cluster's name before each setting that not all clusters have.
    common = {each.name for each in fields(BaseQueueConf)}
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
    """What runs on the node. submitit queues a `Checkpointable` again with the same arguments.

    Attributes:
        cores: For each process.
        ranks: The tasks of the allocation. Each runs this, and all train one run together.
        turns: For jobs that share a machine's GPUs, each one's turn, by its folder.
    """

    cores: int | None
    ranks: int = 1
    turns: dict[str, int] = field(default_factory=dict)

    def __call__(self, config: dict[str, Any]) -> str | None:
        _end_safe_path()
        # Of a pre-emption, or of the time limit.
        notice = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        requeue: Any = signal.getsignal(notice)
        received: list[int] = []
        variables = self._variables(config)

        def train() -> str | None:
            trouble = supervise(config, self.cores, lambda: bool(received), variables=variables)
            # A rank that is stopped while it starts looks dead to the others.
            return STOPPED if trouble and received and self.ranks > 1 else trouble

        with handling((*STOPS, notice), received.append):
            while (trouble := train()) == STOPPED:
                if not received:
                    break
                # Slurm does not requeue a job that ends by itself in its grace time. So it waits,
                # saved, to be killed, and trains on if it is not.
                deadline = time.monotonic() + _SECONDS_TO_AWAIT_THE_KILL
                while set(received) == {signal.SIGTERM} and time.monotonic() < deadline:
                    time.sleep(0.2)
                if notice in received:
                    requeue(notice, None)
                    if variables.get("RANK", "0") != "0":
                        # Only task 0 queues the job again, and an exit here could kill it first.
                        time.sleep(_SECONDS_TO_AWAIT_THE_KILL)
                if set(received) != {signal.SIGTERM}:
                    sys.exit(128 + received[0])  # A result would mark a requeued job as over.
                received.clear()
        return trouble

    def _variables(self, config: dict[str, Any]) -> dict[str, str]:
        if self.ranks == 1:
            return gpu_variables(config, self.turns[config["run_dir"]]) if self.turns else {}
        task = submitit.helpers.TorchDistributedEnvironment()
        one_node = task.local_world_size == task.world_size
        meeting = {"MASTER_ADDR": task.master_addr}
        if one_node:  # Whoever reaches a rank's port can run code in it.
            loopback = "lo0" if sys.platform == "darwin" else "lo"
            meeting = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback)
            meeting["MASTER_ADDR"] = "127.0.0.1"
        return meeting | {
            "MASTER_PORT": str(task.master_port),
            "RANK": str(task.rank),
            "WORLD_SIZE": str(task.world_size),
            "LOCAL_RANK": str(task.local_rank),
            "LOCAL_WORLD_SIZE": str(task.local_world_size),
        }
