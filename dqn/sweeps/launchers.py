"""Runs a batch of jobs as Hydra's launcher is set up to: they fail alone, and save on a stop."""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from dqn.common.errors import UserError
from dqn.common.hardware import usable_cores
from dqn.config.composing.syntax import key_of
from dqn.sweeps import job
from dqn.sweeps.gpus import Gpus
from dqn.sweeps.supervisor import STOPS, handling, supervise
from dqn.training.signals import SECONDS_OF_ONE_PRESS


class Due(NamedTuple):
    """A job to be run. It gets the settings that it had when it was queued."""

    number: int
    overrides: list[str]
    config: dict[str, Any]


# What went wrong with each job, if anything.
Launch = Callable[[HydraContext, DictConfig, Sequence[Due]], list[str | None]]


def through_plugin(
    context: HydraContext, config: DictConfig, jobs: Sequence[Due]
) -> list[str | None]:
    """Hydra's default launcher, which runs one job after another, or any that is unknown here."""
    task = _Task({each.number: each.config for each in jobs})
    launcher = Plugins.instance().instantiate_launcher(context, task, config)
    returns = launcher.launch([each.overrides for each in jobs], jobs[0].number)
    return [each.return_value for each in returns]


@dataclass
class _Task:
    configs: dict[int, dict[str, Any]]

    def __call__(self, config: DictConfig) -> str | None:
        try:
            job.train(self.configs[HydraConfig.get().job.num])
        except UserError as error:
            return str(error)
        except Exception as error:
            traceback.print_exc()
            return f"{type(error).__name__}: {error}"
        return None


def side_by_side(
    context: HydraContext, config: DictConfig, jobs: Sequence[Due]
) -> list[str | None]:
    """`hydra/launcher=joblib`. Each job is a process, and a thread of joblib's waits for it.

    The plugin insists on a pool of worker processes. That pool kills all jobs, unsaved, if one
    worker dies or the sweep is interrupted, and it outlives a sweep that is killed.
    """
    from joblib import Parallel, delayed

    for key in map(key_of, config.hydra.overrides.hydra):
        if key.startswith("hydra.launcher.") and key != "hydra.launcher.n_jobs":
            raise UserError(f"{key} has no effect in dqn. joblib takes hydra.launcher.n_jobs.")
    asked, cores = config.hydra.launcher.n_jobs, usable_cores()
    # As for joblib, −1 is every core and −2 all but one.
    at_once = max(1, min(asked if asked > 0 else cores + 1 + asked, len(jobs)))
    requests: list[tuple[int, float]] = []
    stop, abandon = threading.Event(), threading.Event()
    share, gpus = max(1, cores // at_once), Gpus()

    def request_stop(number: int) -> None:
        requests.append((number, time.monotonic()))
        stop.set()
        if number == signal.SIGINT and requests[-1][1] - requests[0][1] > SECONDS_OF_ONE_PRESS:
            abandon.set()

    def run(config: dict[str, Any]) -> str | None:
        if not stop.is_set():
            print(f"Training {config['run_dir']}\n", end="", flush=True)  # one write, one line
        with gpus.lent(config) as variables:
            return supervise(config, share, stop.is_set, abandon.is_set, variables)

    with handling(STOPS, request_stop):
        pool = Parallel(at_once, backend="threading", batch_size=1)
        troubles = pool(delayed(run)(each.config) for each in jobs)
    if requests:
        sys.exit(128 + requests[0][0])
    return troubles
