"""Gives a job the same folder whenever its settings are the same, and only then."""

import hashlib
import itertools
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dqn.config.settings import Settings
from dqn.runs.folder import RunFolder
from dqn.runs.incidental import INCIDENTAL

_LONGEST_LABEL = 80


def fingerprint(config: dict[str, Any], swept: Collection[str] = ()) -> str:
    """Of all that makes a run what it is. A key that is `swept` counts, however incidental."""
    # A sweep may go on elsewhere, or with more jobs at a time, and still find its runs.
    text = json.dumps(_canonical(config, "", INCIDENTAL - set(swept)), default=str)
    return hashlib.sha256(text.encode()).hexdigest()


def _canonical(value: Any, prefix: str, ignored: set[str]) -> Any:
    if isinstance(value, dict):
        return {
            repr(key): _canonical(value[key], f"{prefix}{key}.", ignored)
            for key in sorted(value, key=repr)
            if f"{prefix}{key}" not in ignored
        }
    if isinstance(value, list | tuple):
        return [_canonical(item, prefix, ignored) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def job_folder(root: Path, label: str, settings: Settings, swept: Collection[str] = ()) -> Path:
    """`LABEL_FINGERPRINT`. The label is for people: a run is found by its fingerprint alone."""
    wanted = fingerprint(settings.model_dump(), swept)
    # A run stores the precision that `auto` chose.
    asked = {"precision": "auto"} if settings.precision == "auto" else {}
    slug = re.sub(r"[^A-Za-z0-9_.-]+", "-", label.replace(" ", "_"))[:_LONGEST_LABEL]
    slug = slug.strip("-._") or "run"
    for attempt in itertools.count(1):
        # A later attempt is for when the run was extended or edited since, and is now another.
        ending = f"_{wanted[:10]}" + (f"-{attempt}" if attempt > 1 else "")
        found = [RunFolder(path) for path in sorted(root.glob(f"*{ending}")) if path.is_dir()]
        runs = [folder for folder in found if folder.config.exists()]
        for folder in runs:
            stored = Settings.of(folder.load_config()).model_dump()
            if fingerprint(stored | asked, swept) == wanted:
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
        estimate = summary.get("estimate")  # all that a run without an env has
        returns.append(estimate["start_value"] if estimate else summary["eval_return_mean"])
    return returns
