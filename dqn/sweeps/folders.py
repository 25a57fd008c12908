"""Gives a job the same folder whenever its settings are the same, and only then."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from dqn.common.errors import UserError
from dqn.config.settings import Settings
from dqn.runs.folder import RunFolder
from dqn.runs.incidental import fingerprint, was_begun_with

_LONGEST_LABEL = 80


def job_folder(root: Path, label: str, settings: Settings, swept: Collection[str] = ()) -> Path:
    """`LABEL_FINGERPRINT`. The label is for people: a run is found by its fingerprint alone."""
    asked = settings.model_dump()
    wanted = fingerprint(asked, swept)
    slug = re.sub(r"[^A-Za-z0-9_.-]+", "-", label.replace(" ", "_"))[:_LONGEST_LABEL]
    slug = slug.strip("-._") or "run"
    for attempt in itertools.count(1):
        # A later attempt is for when the run was extended or edited since, and is now another.
        ending = f"_{wanted[:10]}" + (f"-{attempt}" if attempt > 1 else "")
        found = [RunFolder(path) for path in sorted(root.glob(f"*{ending}")) if path.is_dir()]
        runs = [folder for folder in found if folder.config.exists()]
        for folder in runs:
            if was_begun_with(Settings.of(folder.load_config()).model_dump(), asked, swept):
                return folder.path
        if not runs:
            break
    return found[0].path if found else root / f"{slug}{ending}"


def final_returns(settings: Settings) -> list[float] | None:
    """One for each seed, if the run in `settings.run_dir` is finished."""
    returns = []
    for member in RunFolder(str(settings.run_dir)).members(settings.seeds):
        summary = member.load_summary() or {}
        ended = summary.get("stopped_by") or summary.get("env_steps", 0) >= settings.total_steps
        if not (summary.get("finished") and ended):
            return None
        if reason := summary.get("no_estimate"):
            raise UserError(f"its policy is saved, but has no estimate to compare: {reason}")
        estimate = summary.get("estimate")  # all that a run without an env has
        score = summary.get("train_return_mean", summary["eval_return_mean"])  # not evaluated
        if not estimate and score is None:
            raise UserError("its policy is saved, but no episode ended, so it has no return.")
        returns.append(estimate["start_value"] if estimate else score)
    return returns
