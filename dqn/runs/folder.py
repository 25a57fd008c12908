"""The files of one run."""

import contextlib
import errno
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import yaml
from torch import Tensor

from dqn.common.errors import UserError
from dqn.common.links import require_inside, require_readable
from dqn.common.shell import shell_word
from dqn.envs import Spaces
from dqn.runs import FORMAT_VERSION, check_version
from dqn.runs.config_file import config_bytes, read_config
from dqn.runs.migrations import migrated_checkpoint, migrated_config, migrated_policy
from dqn.runs.storage import load_tensors, partial_of, remove, replacing, save_tensors
from dqn.training.console import say

_LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)
_WRITTEN_ONCE = ("config.yaml", "run.id", "versions.json")
RUNS = Path("runs")


class RunFolder:
    """Unless it `follows_links`, a file is read only if it really lies in the folder."""

    def __init__(self, path: str | Path, follows_links: bool = False) -> None:
        self.path, self.follows_links = Path(path).expanduser(), follows_links
        self._handle: int | None = None  # of the folder itself, while this process holds it
        self._holding = contextlib.ExitStack()
        self._written_once: dict[str, bytes] = {}

    @property
    def path(self) -> Path:
        """As it was given, while that leads here: many a simulator changes the working folder."""
        with contextlib.suppress(FileNotFoundError):
            if self._given.absolute() == self._absolute:
                return self._given
        return self._absolute

    @path.setter
    def path(self, path: Path) -> None:
        self._given, self._absolute = path, path.absolute()

    def readable(self, file: Path) -> Path:
        """`file`, once it is known that it may be read."""
        if not self.follows_links:
            require_readable(file, self.path)
        return file

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def checkpoint_end(self) -> Path:
        """What the final evaluation added to the checkpoint that was written before it."""
        return self.path / "checkpoint_end.pt"

    def checkpoint_of_rank(self, checkpoint: str, rank: int) -> Path:
        """What a rank other than 0 adds to the checkpoint that has the id `checkpoint`."""
        plain = re.sub(r"\W", "_", str(checkpoint))  # A stranger's id could be a path.
        return self.path / f"checkpoint_rank{rank}_{plain}.pt"

    def keep_ranks_of(self, checkpoint: str | None) -> None:
        """Delete the other ranks' files, except those of the id `checkpoint`."""
        for file in self.follow().glob("checkpoint_rank*.pt*"):
            if not file.name.endswith(f"_{checkpoint}.pt"):
                remove(file, self._handle)

    @classmethod
    def timestamped(cls, name: str, runs: Path = RUNS) -> "RunFolder":
        """A new folder under `runs`, even if other processes start in the same second."""
        parent = runs / re.sub(r"[^\w-]+", "_", name).strip("_").lower()[:80]
        require_inside(parent)
        return cls(_new_folder(parent, time.strftime("%Y-%m-%d_%H-%M-%S")))

    @classmethod
    def of_policy(cls, path: Path) -> tuple["RunFolder", bool]:
        """The run that `path` is, or is a policy file of; and whether that is its best policy."""
        run = cls(path.parent)
        best = path.name == run.policy(best=True).name
        return run if best or path.name == run.policy().name else cls(path), best

    def member(self, index: int) -> "RunFolder":
        return RunFolder(self.path / f"seed_{index}", self.follows_links)

    def members(self, seeds: int) -> list["RunFolder"]:
        """A folder for each seed. A lone seed's is this one."""
        return [self] if seeds == 1 else [self.member(index) for index in range(seeds)]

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
        return shell_word(f"./{text}" if text.startswith("-") else text)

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
    def held(self, lock: bool = True) -> Iterator[None]:
        """Write into this very folder even if it is moved, and keep other processes out of it.

        The system releases the lock however this process ends.
        """
        require_inside(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        with self._holding:
            self._hold(lock)
            remove(partial_of(self.checkpoint), self._handle)  # it may take gigabytes
            yield

    def _hold(self, lock: bool) -> None:
        if os.name == "posix":  # Elsewhere a folder with open files cannot be moved.
            self._handle = os.open(self.path, os.O_RDONLY)
            self._holding.callback(os.close, self._handle)
            self._holding.callback(setattr, self, "_handle", None)
        if not lock:
            return
        if (self.path / _LOCK).is_symlink():  # The lock would empty the file that it points to.
            remove(self.path / _LOCK)
        try:
            # Another thread than this one may be the one to release it.
            file = filelock.FileLock(self.path / _LOCK, blocking=False, thread_local=False)
            self._holding.enter_context(file)
        except filelock.Timeout:
            raise UserError(f"{self.path} is in use: another process is training it.") from None
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            say("This file system has no locks. Take care not to train this run twice at once.")

    def follow(self) -> Path:
        """Bring `path` up to date with a move of the held folder, where the system tells of it."""
        if self._handle is not None:
            for path in (self.path, Path(os.path.realpath(f"/proc/self/fd/{self._handle}"))):
                with contextlib.suppress(OSError):
                    if os.path.samestat(os.fstat(self._handle), path.stat()):
                        self.path = path
                        break
        return self.path

    def note_files(self) -> None:
        """Keep in memory what `make_again` needs."""
        files = [self.follow() / name for name in _WRITTEN_ONCE]
        own = [file for file in files if file.is_file() and not file.is_symlink()]
        self._written_once = {file.name: file.read_bytes() for file in own}

    def make_again(self, members: list["RunFolder"]) -> None:
        """Go on in a new folder, as the held one was deleted, or moved to another disk."""
        self.path = _new_folder(self.path.parent, f"{self.path.name}_recovered")
        self._settle(lock=True)
        for index, member in enumerate(members):
            if member is not self:
                member.path = self.member(index).path
                member.path.mkdir()
                member._settle(lock=False)

    def _settle(self, lock: bool) -> None:
        self._hold(lock)
        for name, content in self._written_once.items():
            with replacing(self.path / name, self._handle) as file:
                file.write(content)

    def save_config(self, config: dict[str, Any]) -> None:
        if self._handle is None:
            self.path.mkdir(parents=True, exist_ok=True)
        with replacing(self.config, self._handle) as file:
            file.write(config_bytes(config))

    def require_run(self) -> None:
        if not self.readable(self.config).is_file():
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
        save_tensors(self.checkpoint, state, self._handle)
        remove(self.checkpoint_end, self._handle)

    def save_checkpoint_end(self, state: dict[str, Any]) -> None:
        """Save all but the learner, which is as in the checkpoint that has the same `id`."""
        loop = {key: value for key, value in state["loop"].items() if key != "learner"}
        save_tensors(self.checkpoint_end, state | {"loop": loop}, self._handle)

    def load_checkpoint(self) -> dict[str, Any]:
        state = load_tensors(self.readable(self.checkpoint))
        for file in self.path.glob("checkpoint_rank*"):  # The other ranks read these next.
            self.readable(file)
        # If the end is missing or damaged, the final evaluation is made again.
        with contextlib.suppress(UserError):
            end = load_tensors(self.readable(self.checkpoint_end))
            if end.get("id", "") == state.get("id"):
                state = end | {"loop": state["loop"] | end["loop"]}
        return migrated_checkpoint(state)

    def policy(self, best: bool = False) -> Path:
        return self.path / ("best.pt" if best else "policy.pt")

    def save_policy(
        self, weights: dict[str, Tensor], spaces: Spaces, step: int, best: bool = False, **more: Any
    ) -> None:
        content = {"weights": weights, "spaces": spaces.describe(), "step": step} | more
        save_tensors(self.policy(best), content, self._handle)

    def load_policy(self, best: bool = False) -> dict[str, Any]:
        self.require_run()
        if self.member(0).config.exists():
            raise UserError(f"{self.path} holds several seeds. Name one: {self.member(0).quoted}")
        if not self.readable(self.policy(best)).exists():
            event = "first checkpoint after an evaluation" if best else "first checkpoint"
            raise UserError(f"{self.policy(best)} is missing. A run writes it at its {event}.")
        content = load_tensors(self.policy(best))
        weights = content.get("weights")
        if not isinstance(weights, dict) or "spaces" not in content:
            raise UserError(f"{self.policy(best)} is damaged: it holds no policy.")
        return migrated_policy(content)

    def save_summary(self, summary: dict[str, Any]) -> None:
        with replacing(self.summary, self._handle) as file:
            text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2)
            file.write(f"{text}\n".encode())

    def load_summary(self) -> dict[str, Any] | None:
        """Nothing if it is missing or damaged, since a resume writes it again."""
        file = self.readable(self.summary)
        try:
            summary = json.loads(file.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        if not isinstance(summary, dict) or not isinstance(summary.get("env_steps"), int):
            return None
        check_version(summary, self.summary)
        return summary


def _new_folder(parent: Path, name: str) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count(1):
        path = parent / (name if attempt == 1 else f"{name}_{attempt}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path
