"""The files of one run."""

import contextlib
import itertools
import json
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import yaml
from torch import Tensor

from dqn.common.errors import UserError
from dqn.envs import Spaces
from dqn.runs import FORMAT_VERSION, check_version
from dqn.runs.config_file import config_bytes, read_config
from dqn.runs.migrations import migrated_checkpoint, migrated_config
from dqn.runs.storage import load_tensors, partial_of, replacing, save_tensors

_LOCK = ".lock"
RUNS = Path("runs")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config, self.summary = self.path / "config.yaml", self.path / "summary.json"
        self.checkpoint = self.path / "checkpoint.pt"

    @classmethod
    def timestamped(cls, name: str) -> "RunFolder":
        """A new folder under `runs/`, even if other processes start in the same second."""
        parent = RUNS / re.sub(r"[^\w-]+", "_", name).strip("_").lower()[:80]
        parent.mkdir(parents=True, exist_ok=True)
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
        for attempt in itertools.count(1):
            path = parent / (stamp if attempt == 1 else f"{stamp}_{attempt}")
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    def member(self, index: int) -> "RunFolder":
        return RunFolder(self.path / f"seed_{index}")

    @property
    def group(self) -> "RunFolder | None":
        """The run of several seeds that this folder is one of."""
        path = self.path.resolve()
        parent = RunFolder(path.parent)
        with contextlib.suppress(UserError):  # the parent is no run
            if re.fullmatch(r"seed_\d+", path.name) and parent.load_config().get("seeds") != 1:
                return parent
        return None

    @property
    def quoted(self) -> str:
        """The path, fit to be pasted into a shell command."""
        text = str(self.path)
        return shlex.quote(f"./{text}" if text.startswith("-") else text)

    def command(self, name: str) -> str:
        return f"dqn {name} {self.quoted}"

    def require_unused(self) -> None:
        if self.config.exists():
            raise UserError(
                f"{self.path} already holds a run, and training never overwrites one. Choose "
                f"another run_dir, or go on with: {self.command('resume')}"
            )
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"run_dir {self.path} is a file, not a folder.")
        ours = ("*.pt", "*.csv", "summary.json", "seed_*", "events.out.tfevents.*")
        if found := [file.name for pattern in ours for file in self.path.glob(pattern)]:
            raise UserError(f"{self.path} already holds {found[0]}. Choose another run_dir.")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep other processes out. The system releases the lock however this process ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"{self.path} is in use: another process is training it.") from None
        try:
            partial_of(self.checkpoint).unlink(missing_ok=True)  # it may take gigabytes
            yield
        finally:
            lock.release()

    def save_config(self, config: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with replacing(self.config) as file:
            file.write(config_bytes(config))

    def require_run(self) -> None:
        if not self.config.is_file():
            reason = "has no config.yaml" if self.path.is_dir() else "is a file"
            reason = reason if self.path.exists() else "does not exist"
            raise UserError(f"{self.path} is not a run folder: it {reason}.")

    def load_config(self) -> dict[str, Any]:
        """As plain data: nothing is imported, and no interpolation is resolved."""
        self.require_run()
        try:
            with self.config.open("rb") as file:
                config = read_config(file)
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            problem = " ".join(str(error).replace(f'in "{self.config}",', "at").split())
            raise UserError(f"{self.config} is damaged: {problem}") from None
        check_version(config, self.config)
        return migrated_config(config)

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        save_tensors(self.checkpoint, state)

    def load_checkpoint(self) -> dict[str, Any]:
        return migrated_checkpoint(load_tensors(self.checkpoint))

    def policy(self, best: bool = False) -> Path:
        return self.path / ("best.pt" if best else "policy.pt")

    def save_policy(
        self, weights: dict[str, Tensor], spaces: Spaces, step: int, best: bool = False
    ) -> None:
        content = {"weights": weights, "spaces": spaces.describe(), "step": step}
        save_tensors(self.policy(best), content)

    def load_policy(self, best: bool = False) -> dict[str, Any]:
        self.require_run()
        if self.member(0).config.exists():
            raise UserError(f"{self.path} holds several seeds. Name one: {self.member(0).quoted}")
        if not self.policy(best).exists():
            event = "first checkpoint after an evaluation" if best else "first checkpoint"
            raise UserError(f"{self.policy(best)} is missing. A run writes it at its {event}.")
        content = load_tensors(self.policy(best))
        weights = content.get("weights")
        if not isinstance(weights, dict) or "spaces" not in content:
            raise UserError(f"{self.policy(best)} is damaged: it holds no policy.")
        return content

    def save_summary(self, summary: dict[str, Any]) -> None:
        with replacing(self.summary) as file:
            text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2)
            file.write(f"{text}\n".encode())

    def load_summary(self) -> dict[str, Any] | None:
        """Nothing if it is missing or damaged, since a resume writes it again."""
        try:
            summary = json.loads(self.summary.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        if not isinstance(summary, dict) or not isinstance(summary.get("env_steps"), int):
            return None
        check_version(summary, self.summary)
        return summary
