"""Finding run folders and reading them as plain data."""

import csv
import difflib
import io
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from dqn.common.errors import UserError
from dqn.common.links import require_readable, run_left_by
from dqn.config.settings import Settings
from dqn.runs import FORMAT_VERSION
from dqn.runs.config_file import read_config
from dqn.runs.migrations import migrated_config
from dqn.runs.scalars import event_files, read_scalars


class Measure(NamedTuple):
    name: str
    x_unit: str = "steps"


RETURNS = EVALUATION, EVALUATION_BY_TIME, TRAINING = (
    Measure("evaluation return"),
    Measure("evaluation return", "wall seconds"),
    Measure("training return"),
)


class Estimated(NamedTuple):
    """What a run with no env has in place of a score."""

    start_value: float | None
    low: float | None
    high: float | None
    gamma: float | None
    data_value: float | None
    unsupported: float | None


@dataclass(frozen=True, eq=False)
class StoredRun:
    name: str
    config: dict[str, Any]
    env_name: str | None
    finished: bool
    final_score: float | None
    best_score: float | None
    env_steps: float | None
    wall_seconds: float | None
    cap: int  # on the length of an episode in the final evaluation
    cut_off: bool  # its final or its best score includes episodes that reached the cap
    series: dict[Measure, np.ndarray]  # x and y, [2, points], of returns and the tags asked for
    tags: list[str]  # all that it logged, if any were asked for
    evaluation_episodes: np.ndarray  # how many each evaluation played
    cut_evaluations: int  # how many of them hold episodes that reached the cap
    estimated: Estimated | None

    @property
    def has_env(self) -> bool:
        return bool(self.config["env"].get("_target_") != "dqn.envs.none.NoEnv")


def load_runs(paths: Iterable[Path], tags: Sequence[str] = ()) -> tuple[list[StoredRun], list[str]]:
    """Every run at or below `paths`, once each, and a line for each one that had to be left out."""
    runs: list[StoredRun] = []
    problems: list[str] = []
    visited: set[Path] = set()
    paths = list(paths)
    for path in paths:
        if not path.is_dir():
            reason = "is not a folder" if path.exists() else "does not exist"
            raise UserError(f"{path} {reason}; name run folders, or folders that hold them")
        for name, children, files in os.walk(
            path, followlinks=True, onerror=lambda error: problems.append(f"Left out: {error}.")
        ):
            folder = Path(name)
            if folder.resolve() in visited:
                children.clear()
                continue
            visited.add(folder.resolve())
            # Hydra keeps a config.yaml of its own in .hydra.
            children[:] = sorted(child for child in children if not child.startswith("."))
            for child in [child for child in children if run_left_by(folder / child)]:
                problems.append(f"Left out {folder / child}: a link that leads out of its run.")
                children.remove(child)
            if "config.yaml" not in files and "episodes.csv" not in files:
                continue
            try:
                config = _read_mapping(folder / "config.yaml")
                seeds = config.get("seeds")
                if "episodes.csv" not in files and isinstance(seeds, int) and seeds > 1:
                    found = sum(child.startswith("seed_") for child in children)
                    if found < seeds:
                        problems.append(f"{folder} holds only {found} of its {seeds} seeds.")
                elif "episodes.csv" in files or "format_version" in config:
                    runs.append(_read_run(folder, config, tags))
            except UserError as error:
                problems.append(f"Left out {folder}: {error}.")
    if not runs:
        where = ", ".join(map(str, paths))
        raise UserError("\n".join([f"found no readable run in {where}", *problems]))
    known = sorted({tag for run in runs for tag in run.tags})
    if unknown := [tag for tag in tags if tag not in known]:
        nearest = ", ".join(difflib.get_close_matches(unknown[0], known, cutoff=0.5) or known)
        hint = f"The nearest tags are {nearest}." if known else "They hold no TensorBoard history."
        raise UserError(f"none of these runs logged {unknown[0]!r}. {hint}")
    return runs, problems


def _read_run(folder: Path, config: dict[str, Any], tags: Sequence[str]) -> StoredRun:
    if not isinstance(config.get("env"), dict):
        raise UserError("config.yaml has no env section")
    if not isinstance(config.get("choices", {}), dict):
        raise UserError("choices in config.yaml is not a mapping")
    summary_file = folder / "summary.json"
    summary = _read_mapping(summary_file) if summary_file.exists() else {}
    finished = summary.get("finished") is True
    logged = read_scalars(map(_read_bytes, event_files(folder))) if tags else {}
    steps, seconds, means, episodes, capped = _read_columns(
        folder / "evaluations.csv", "step", "wall_seconds", "return_mean", "episodes", "capped"
    )
    best = _number(summary, "best_eval_return_mean")
    if (cap := _number(summary, "eval_cap")) is None:
        caps = _caps_of_format_1(config, steps)
        cap = caps[-1] if len(caps) else 0
        # An evaluation that was cut off at another length is no rival to the later ones.
        if (
            not (fair := (capped == 0) | (caps == cap)).all()
            and not _matching(means[fair], best).any()
        ):
            best = float(means[fair].max())
    if (best_capped := _number(summary, "best_capped")) is None:  # It was a row of the table.
        best_capped = capped[_matching(means, best)].sum()
    estimated = None
    if finished and isinstance(estimate := summary.get("estimate"), dict):
        estimated = Estimated(*(_number(estimate, key) for key in Estimated._fields))
    return StoredRun(
        name=str(folder),
        config=_up_to_date(config),
        env_name=str(summary["env"]) if summary.get("env") else None,
        finished=finished,
        final_score=_number(summary, "eval_return_mean") if finished else None,
        best_score=best,
        env_steps=_number(summary, "env_steps"),
        wall_seconds=_number(summary, "wall_seconds"),
        cap=int(cap),
        cut_off=finished and bool(capped[-1:].any() or best_capped),
        series={
            EVALUATION: np.array([steps, means]),
            EVALUATION_BY_TIME: np.array([seconds, means]),
            TRAINING: _read_columns(folder / "episodes.csv", "step", "return"),
            **{Measure(tag): np.array([*logged[tag].items()]).T for tag in tags if tag in logged},
        },
        tags=list(logged),
        evaluation_episodes=episodes,
        cut_evaluations=int(np.count_nonzero(capped)),
        estimated=estimated,
    )


def _matching(means: np.ndarray, score: float | None) -> np.ndarray:
    """Which evaluations gave `score`. The CSV may hold fewer digits than the summary."""
    return np.isclose(means, math.nan if score is None else score, rtol=1e-5, atol=1e-6)


def _caps_of_format_1(config: dict[str, Any], steps: np.ndarray) -> np.ndarray:
    """Format 1 stored no cap. Each evaluation had its own, which grew as the run went on."""
    longest = config["eval"].get("max_steps") if isinstance(config.get("eval"), dict) else None
    caps = np.maximum(steps // 3, 1000)
    return np.minimum(caps, longest) if isinstance(longest, int | float) else caps


def _up_to_date(config: dict[str, Any]) -> dict[str, Any]:
    """As a resume would see it, so that a run does not differ from another by its format alone."""
    config = migrated_config({"format_version": FORMAT_VERSION} | config)
    fields = Settings.model_fields
    return {key: field.default for key, field in fields.items() if not field.is_required()} | config


def _read_bytes(file: Path) -> bytes:
    require_readable(file, file.parent)
    try:
        return file.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {file.name} ({error.strerror})") from error


def _read_mapping(file: Path) -> dict[str, Any]:
    stream = io.BytesIO(_read_bytes(file))
    try:
        content = json.load(stream) if file.suffix == ".json" else read_config(stream)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file.name} is damaged ({' '.join(str(error).split())})") from error
    if not isinstance(content, dict):
        raise UserError(f"{file.name} does not hold a mapping")
    version = content.get("format_version", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise UserError(
            f"{file.name} has format_version {version!r} and this dqn reads up to "
            f"{FORMAT_VERSION}; upgrade dqn"
        )
    return content


def _number(summary: dict[str, Any], key: str) -> float | None:
    value = summary.get(key)
    if value is not None and not (isinstance(value, int | float) and math.isfinite(value)):
        raise UserError(f"{key} in summary.json is {value!r}, not a finite number")
    return value


def _read_columns(file: Path, *names: str) -> np.ndarray:
    """The named columns, [len(names), rows], in order of the first."""
    # What follows the last newline is nothing, or a row that a kill cut short.
    lines = _read_bytes(file).decode(errors="replace").split("\n")[:-1] if file.exists() else []
    if not lines:
        return np.empty((len(names), 0))
    reader = csv.reader(lines)
    try:
        header = next(reader)
        columns = [header.index(name) for name in names]
        rows = [[float(row[column]) for column in columns] for row in reader if row]
    except (ValueError, IndexError, csv.Error) as error:
        raise UserError(
            f"{file.name} is damaged at line {reader.line_num} (needs {', '.join(names)})"
        ) from error
    table = np.array(rows).reshape(-1, len(names))
    if not np.isfinite(table).all():
        raise UserError(f"{file.name} holds a number that is not finite")
    return table[np.argsort(table[:, 0], kind="stable")].T
