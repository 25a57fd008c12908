"""`dqn train --multirun`: stands between Hydra's sweeper, which picks jobs, and its launcher."""

import shlex
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from dqn.cli.launchers import Batch, Task, adapter_for
from dqn.common.errors import UserError
from dqn.config.compose import settings_of
from dqn.config.mistakes import explained
from dqn.config.settings import Settings
from dqn.config.syntax import key_of, quoted
from dqn.sweeps.folders import final_returns, job_folder


@dataclass
class Job:
    label: str
    settings: Settings | None = None
    score: float | None = None  # the final evaluation return, averaged over seeds
    trouble: str | None = None


class Sweep:
    """To the sweeper, this is the launcher."""

    def __init__(self, hydra_context: Any, config: DictConfig) -> None:
        if config.hydra.sweep._get_node("subdir")._value() != ".":
            raise UserError("a sweep names its own folders. Set run_dir, not hydra.sweep.subdir.")
        self._loader, self._config, self._task = hydra_context.config_loader, config, Task()
        self.root = Path(str(config.hydra.sweep.dir)).expanduser()
        if config.run_dir is not None:
            if OmegaConf.is_interpolation(config, "run_dir"):
                raise UserError("in a sweep, run_dir is one plain folder that holds all the jobs.")
            self.root = Path(str(config.run_dir)).expanduser()
        if self.root.is_file() or (self.root / "episodes.csv").exists():
            raise UserError(f"{self.root} is a file or a run. A sweep needs a run_dir of its own.")
        with read_write(config.hydra):
            config.hydra.sweep.dir = str(self.root)
        self._launcher = Plugins.instantiate_launcher(
            Plugins.instance(), hydra_context, self._task, config
        )
        self._task.adapter = adapter_for(self._launcher)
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
                job.score = _score(job.settings)
                if job.score is None:
                    job.trouble = troubles[job.settings.run_dir] or "it left no result."
        # A failure would end the sweep. With no score, Optuna notes a failed trial and goes on.
        return [JobReturn(status=JobStatus.COMPLETED, _return_value=job.score) for job in jobs]

    def _plan(self, overrides: Sequence[str], swept: set[str]) -> Job:
        shown = swept or set(map(key_of, overrides)) - {"run_dir"}
        named = [override for override in overrides if key_of(override) in shown]
        label = " ".join(override.lstrip("+") for override in named) or "defaults"
        try:
            with explained():
                config = self._loader.load_sweep_config(self._config, list(overrides))
                HydraConfig.instance().set_config(config)  # for ${hydra:...}
                with open_dict(config):
                    hydra = config.pop("hydra")
                settings = settings_of(config, hydra)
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
        self._task.configs = {n: each.model_dump() for n, (_, each) in enumerate(due, first)}
        place = quoted(f"hydra.sweep.dir={self.root}", sweeping=False)
        batch = [[*overrides, place] for overrides, _ in due]
        try:
            returns = self._task.adapter.launch(self._launcher, batch, first)
        except (KeyboardInterrupt, SystemExit):
            print("The sweep is stopped. The same command goes on with it.")
            raise
        return [each._return_value and str(each._return_value) for each in returns]

    def conclude(self) -> None:
        """List the results, best first, and raise if a job failed."""
        scored = [job for job in self.jobs if job.score is not None]
        if scored:
            print(f"\n{'return':>10}  job")
            for job in sorted(scored, key=lambda job: -(job.score or 0)):
                assert job.settings
                print(f"{job.score:>10.5g}  {job.label}  ({Path(str(job.settings.run_dir)).name})")
            place = f"./{self.root}" if str(self.root).startswith("-") else str(self.root)
            print(f"\nTo compare them: dqn report {shlex.quote(place)}", flush=True)
        if failed := [f"  {job.label}: {job.trouble}" for job in self.jobs if job.trouble]:
            title = f"{len(failed)} of {len(self.jobs)} jobs failed:"
            raise UserError("\n".join([title, *failed])) from None


def _swept(batch: Batch) -> set[str]:
    everywhere = set(batch[0]).intersection(*batch)
    return {key_of(each) for overrides in batch for each in overrides if each not in everywhere}


def _score(settings: Settings) -> float | None:
    returns = final_returns(settings)
    return statistics.fmean(returns) if returns else None
