"""What training gives back."""

import copy
import csv
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dqn.api.policies.policy import Policy
from dqn.api.stored import open_with, policy_of
from dqn.common.errors import UserError
from dqn.common.import_path import keeping_import_path
from dqn.config.settings import Settings
from dqn.runs.folder import RunFolder
from dqn.runs.scalars import event_files, read_scalars
from dqn.runs.versions import load_versions
from dqn.training.evaluation.results import shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Columns = dict[str, np.ndarray]
_Opening = Settings | Callable[[RunFolder], Settings]  # a stored run is checked only when needed

_COUNTS = ("step", "env", "length", "episodes", "capped")


class Run:
    """A run as it was when `dqn.train` or `dqn.resume` returned. A later resume does not alter it.

    `dqn.Run(path)` opens a stored run without training it.

    Args:
        path: The run folder.
        trust: Follow the links of a run from somebody else, and let `policy` import its code.
        **parts: For `policy`, the parts that the folder cannot name, as for `dqn.load`.

    Attributes:
        path: The run folder.
        seeds: A `Run` for each seed. With one seed, that is this run itself.
    """

    path: Path
    seeds: list["Run"]

    def __init__(self, path: str | Path, *, trust: bool = False, **parts: Any) -> None:
        self._read(RunFolder(path, trust), functools.partial(open_with, trust=trust, parts=parts))

    @classmethod
    def _trained(cls, folder: RunFolder, settings: Settings) -> "Run":
        run = cls.__new__(cls)
        run._read(folder, settings)
        return run

    def _read(self, folder: RunFolder, settings: _Opening, is_seed: bool = False) -> None:
        self.path, self._settings = folder.path, settings
        self._seed = folder.load_config().get("seed")
        # The working folder may change.
        self._folder = RunFolder(folder.path.absolute(), folder.follows_links)
        self.seeds = []
        while not is_seed and (member := folder.member(len(self.seeds))).config.exists():
            self.seeds.append(Run.__new__(Run))
            self.seeds[-1]._read(member, settings, is_seed=True)
        if self.seeds:
            return
        self.seeds, self._summary = [self], folder.load_summary()
        files = [
            folder.readable(folder.path / name) for name in ("episodes.csv", "evaluations.csv")
        ]
        self._tables = {f.stem: f.read_text("utf-8") if f.exists() else "" for f in files}
        self._events = [folder.readable(file).read_bytes() for file in event_files(folder.path)]
        self._versions = load_versions(folder)
        # Copied, since the tensors are mapped from a file that a resume replaces.
        self._stored = copy.deepcopy(folder.load_policy()) if folder.policy().exists() else None

    @functools.cached_property
    def policy(self) -> Policy:
        """The latest policy, on the CPU. With several seeds, use `run.seeds[k].policy`."""
        self._require_one_seed("policy")
        with keeping_import_path():
            known = self._settings
            settings = known if isinstance(known, Settings) else known(self._folder)
            stored = self._stored or self._folder.load_policy()
            return policy_of(settings, stored, self._folder.policy())

    @property
    def summary(self) -> dict[str, Any]:
        """`summary.json` as a dict. With several seeds, use `run.seeds[k].summary`."""
        self._require_one_seed("summary")
        if self._summary is None:
            raise UserError(f"{self._folder.summary} is missing or damaged. A resume writes it.")
        return self._summary

    @property
    def versions(self) -> list[dict[str, Any]]:
        """The git commits and the packages that the run was trained with, from each `step` on.

        With several seeds, use `run.seeds[k].versions`.
        """
        self._require_one_seed("versions")
        return [entry.model_dump() for entry in self._versions]

    @functools.cached_property
    def episodes(self) -> Columns:
        """Each training episode's `step`, `env`, `return` and `length`, as arrays by name.

        `pandas.DataFrame` accepts it. With several seeds, a column `seed` tells them apart.
        """
        return self._table("episodes")

    @functools.cached_property
    def evaluations(self) -> Columns:
        """Each evaluation's `step`, `return_mean` and the other columns of `evaluations.csv`.

        `pandas.DataFrame` accepts it. With several seeds, a column `seed` tells them apart.
        """
        return self._table("evaluations")

    @functools.cached_property
    def scalars(self) -> Columns:
        """All figures in TensorBoard: a column `step`, and one for each tag, such as `learn/q`.

        A tag holds NaN at the steps where it was not logged. `pandas.DataFrame` accepts it. With
        several seeds, a column `seed` tells them apart.
        """
        return self._table("scalars")

    def plot(self) -> "Figure":
        """Draw the returns of training and of evaluation against steps, a colour for each seed.

        Returns:
            A matplotlib figure. A notebook shows it; in a script, call its `savefig`.
        """
        from dqn.api.plot import returns_figure

        curves = {f"seed {run._seed}": (run.episodes, run.evaluations) for run in self.seeds}
        return returns_figure(str((self.seeds[0]._summary or {}).get("env", "")), curves)

    def __fspath__(self) -> str:
        """So that a run serves wherever its folder does: `dqn.load(run)`, `init_from=run`."""
        return str(self._folder.path)

    def __repr__(self) -> str:
        summaries = [run._summary or {} for run in self.seeds]
        returns = ", ".join(
            "unfinished"
            if (mean := summary.get("eval_return_mean")) is None
            else shown(mean, None, summary.get("capped"))
            for summary in summaries
        )
        steps = summaries[0].get("env_steps", 0)
        if all(each.get("estimate") for each in summaries):
            values = ", ".join(f"{each['estimate']['start_value']:.5g}" for each in summaries)
            return f"<Run {self.path}: {steps:,} steps, estimated value {values}>"
        if "train_return_mean" in summaries[0] or any(x.get("no_estimate") for x in summaries):
            return f"<Run {self.path}: {steps:,} steps, not evaluated>"
        return f"<Run {self.path}: {steps:,} steps, final return {returns}>"

    def _require_one_seed(self, name: str) -> None:
        if self.seeds[0] is not self:
            raise UserError(
                f"this run has {len(self.seeds)} seeds, each with its own {name}. "
                f"Name one: run.seeds[0].{name}"
            )

    def _table(self, name: str) -> Columns:
        if self.seeds[0] is self:
            if name == "scalars":
                return _by_step(read_scalars(self._events))
            return _columns(self._tables[name], self.path / f"{name}.csv")
        tables = [(run._seed, table) for run in self.seeds if (table := getattr(run, name))]
        tables = [(seed, {"seed": np.full(len(t["step"]), seed)} | t) for seed, t in tables]
        return {
            key: np.concatenate([t.get(key, np.full(len(t["step"]), np.nan)) for _, t in tables])
            for key in dict.fromkeys(key for _, table in tables for key in table)
        }


def _by_step(scalars: dict[str, dict[int, float]]) -> Columns:
    steps = sorted(set().union(*scalars.values()))
    columns: Columns = {"step": np.array(steps, dtype=np.int64)}
    for tag, points in scalars.items():
        name = f"{tag}_" if tag in ("step", "seed") else tag  # A user may log any name.
        columns[name] = np.array([points.get(step, np.nan) for step in steps])
    return columns


def _columns(text: str, file: Path) -> Columns:
    # What follows the last newline is nothing, or a row that a kill cut short.
    header, *rows = list(csv.reader(text.split("\n")[:-1])) or [[]]
    try:
        numbers = [[float(cell or "nan") for cell in row] for row in rows]
        table = np.array(numbers).reshape(len(rows), len(header))
    except ValueError as error:
        raise UserError(f"{file} is damaged: {error}.") from None
    return {
        name: column.astype(np.int64) if name in _COUNTS else column
        for name, column in zip(header, table.T, strict=True)
    }
