"""One job. As a program, it reads its settings from standard input."""

import gc
import pickle
import signal
import sys
from pathlib import Path
from typing import Any

from dqn.common.errors import UserError
from dqn.common.import_path import allow_imports_from

COMPLAINT = "dqn: "


def train(config: dict[str, Any]) -> None:
    """Start the run in `run_dir`, or go on with it."""
    from dqn.api.launch import resume, start
    from dqn.config.settings import Settings
    from dqn.runs.folder import RunFolder

    allow_imports_from(Path.cwd())
    settings, folder = Settings.of(config), RunFolder(config["run_dir"])
    if folder.config.exists():
        resume(folder, settings)
    else:
        start(settings)


if __name__ == "__main__":
    # These reach a whole group of processes. The supervisor answers them, with one SIGTERM.
    for name in ("SIGINT", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    gc.set_threshold(100_000)  # as `dqn` itself does, for the sake of importing torch
    try:
        train(pickle.load(sys.stdin.buffer))
    except UserError as error:
        sys.exit(f"{COMPLAINT}{' '.join(str(error).split())}")
    finally:
        gc.freeze()
