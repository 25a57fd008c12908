"""Run folders: their files, their format, and whose code they may run."""

from pathlib import Path
from typing import Any

from dqn.common.errors import UserError

FORMAT_VERSION = 3

# What a resume may change. Anything else would make it another agent.
CHANGEABLE = (
    *("total_steps", "device", "threads", "cuda_graphs", "cpu_graphs", "deterministic"),
    *("checkpoint_every", "log_every", "stop_at_return", "stop_if_diverged", "play_back"),
    "extra_steps",
)


def check_version(content: Any, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int) or version < 1:
        raise UserError(f"{path} is damaged, or no file of a dqn run: it has no format_version.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has the newer format_version {version}, and this dqn reads up to "
            f"{FORMAT_VERSION}. Upgrade dqn."
        )
