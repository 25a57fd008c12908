"""`dqn train --multirun`: stands between Hydra's sweeper, which picks jobs, and its launcher."""

import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from dqn.common.errors import UserError
from dqn.common.links import require_inside
from dqn.config.composing.compose import settings_of
from dqn.config.composing.loading import split
from dqn.config.composing.mistakes import explained, refuse_unused_hydra_keys
from dqn.config.composing.syntax import key_of, quoted
from dqn.config.settings import Settings
from dqn.runs.folder import RunFolder
from dqn.sweeps.folders import final_returns, job_folder
from dqn.sweeps.launchers import Due, Launch, side_by_side, through_plugin

Batch = Sequence[Sequence[str]]  # the overrides of each job


def run_sweep(loader: ConfigLoader, config: DictConfig) -> None:
    """Run the jobs that the sweeper picks, list their results, and raise if any failed."""
    refuse_unused_hydra_keys(config.hydra)
    config.hydra.mode = RunMode.MULTIRUN
    no_callbacks: Any = Callback()
    context, sweep = HydraContext(loader, no_callbacks), Sweep()
    sweep.setup(hydra_context=context, task_function=_never_called, config=config)
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=_never_called, config=config
    )
    # Hydra makes launchers only from its own namespace, so ours is handed over afterwards. The
    # plugins for searches keep the sweeper that does the work inside themselves.
    getattr(sweeper, "sweeper", sweeper).launcher = sweep
    typed: Any = OmegaConf.to_container(config.hydra.overrides.task, resolve=False)
    try:
        sweeper.sweep(typed)
    except ValueError:
        # Optuna finds no best trial if all of them failed, and the sweep knows why they did.
        if not (sweep.jobs and all(job.trouble for job in sweep.jobs)):
            raise
    sweep.conclude()


def _never_called(config: DictConfig) -> None:
    raise UserError("this sweeper runs jobs by itself, and not through a launcher.")


def _launch_for(config: DictConfig) -> Launch:
    plugin = config.hydra.launcher._target_.removeprefix("hydra_plugins.").partition(".")[0]
    if plugin == "hydra_submitit_launcher":
        if sys.platform == "win32":
            raise UserError("submitit does not run on Windows. Use hydra/launcher=joblib.")
        from dqn.sweeps.slurm import submit

        return submit
    return side_by_side if plugin == "hydra_joblib_launcher" else through_plugin


@dataclass
class Job:
    label: str
    settings: Settings | None = None
    score: float | None = None  # the final evaluation return, averaged over seeds
    trouble: str | None = None


class Sweep(Launcher):
    """Gives each job its folder, skips those that are finished, and has the others run."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        if OmegaConf.is_interpolation(config.hydra.sweep, "subdir") or (
            config.hydra.sweep.subdir != "."
        ):
            raise UserError("a sweep names its own folders. Set run_dir, not hydra.sweep.subdir.")
        self._context, self._config = hydra_context, config
        self.root = Path(str(config.hydra.sweep.dir)).expanduser()
        if config.run_dir is not None:
            if OmegaConf.is_interpolation(config, "run_dir"):
                raise UserError("in a sweep, run_dir is one plain folder that holds all the jobs.")
            self.root = Path(str(config.run_dir)).expanduser()
        if self.root.is_file() or (self.root / "episodes.csv").exists():
            raise UserError(f"{self.root} is a file or a run. A sweep needs a run_dir of its own.")
        require_inside(self.root)
        config.hydra.sweep.dir = str(self.root)
        self._folders: dict[str, Path] = {}  # by fingerprint
        self.jobs: list[Job] = []

    def launch(self, batch: Batch, initial_job_idx: int) -> Sequence[JobReturn]:
        swept = _swept(batch)
        jobs = [self._plan(overrides, swept) for overrides in batch]
        self.jobs += jobs
        due: dict[str | None, tuple[Sequence[str], Settings]] = {}
        for job, overrides in zip(jobs, batch, strict=True):
            if job.settings and job.score is None:
                due.setdefault(job.settings.run_dir, (overrides, job.settings))
            else:
                print(f"Skipping {job.label}: {job.trouble or 'it is finished.'}", flush=True)
        troubles = dict(zip(due, self._run(list(due.values()), initial_job_idx), strict=True))
        for job in jobs:
            if job.settings and job.score is None:
                trouble = troubles[job.settings.run_dir]
                try:
                    job.score = _score(job.settings)
                except UserError as error:
                    trouble = str(error)
                if job.score is None:
                    job.trouble = trouble or "it left no result."
        # A failure would end the sweep. With no score, Optuna notes a failed trial and goes on.
        return [_completed(job.score) for job in jobs]

    def _plan(self, overrides: Sequence[str], swept: set[str]) -> Job:
        shown = swept or set(map(key_of, overrides)) - {"run_dir"}
        named = [override for override in overrides if key_of(override) in shown]
        label = " ".join(override.lstrip("+") for override in named) or "defaults"
        try:
            with explained():
                loader = self._context.config_loader
                config = loader.load_sweep_config(self._config, list(overrides))
                settings = settings_of(*split(config))
            folder = job_folder(self.root, label, settings, swept)
            # Two ways to write the same settings are one run, though it has no folder yet.
            folder = self._folders.setdefault(folder.name.rpartition("_")[2], folder)
            settings = settings.changed(run_dir=str(folder))
            return Job(label, settings, _score(settings))
        except UserError as error:
            return Job(label, trouble=str(error))

    def _run(self, due: list[tuple[Sequence[str], Settings]], first: int) -> list[str | None]:
        if not due:
            return []
        place = quoted(f"hydra.sweep.dir={self.root}", sweeping=False)
        jobs = [
            Due(number, [*overrides, place], settings.model_dump())
            for number, (overrides, settings) in enumerate(due, first)
        ]
        try:
            return _launch_for(self._config)(self._context, self._config, jobs)
        except (KeyboardInterrupt, SystemExit):
            print("The sweep is stopped. The same command goes on with it.")
            raise

    def conclude(self) -> None:
        """List the results, best first, and raise if a job failed."""
        scored = [job for job in self.jobs if job.score is not None]
        if scored:
            print(f"\n{'return':>10}  job")
            for job in sorted(scored, key=lambda job: -(job.score or 0)):
                assert job.settings
                print(f"{job.score:>10.5g}  {job.label}  ({Path(str(job.settings.run_dir)).name})")
            print(f"\nTo compare them: {RunFolder(self.root).command('report')}", flush=True)
        if failed := [f"  {job.label}: {job.trouble}" for job in self.jobs if job.trouble]:
            title = f"{len(failed)} of {len(self.jobs)} jobs failed:"
            raise UserError("\n".join([title, *failed])) from None


def _completed(score: float | None) -> JobReturn:
    result = JobReturn(status=JobStatus.COMPLETED)
    result.return_value = score
    return result


def _swept(batch: Batch) -> set[str]:
    everywhere = set(batch[0]).intersection(*batch)
    return {key_of(each) for overrides in batch for each in overrides if each not in everywhere}


def _score(settings: Settings) -> float | None:
    returns = final_returns(settings)
    return statistics.fmean(returns) if returns else None
