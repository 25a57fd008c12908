"""One job. As a program, it reads its settings from standard input, and stops when that ends."""

import gc
import os
import pickle
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from dqn.common.errors import UserError
from dqn.common.import_path import allow_imports_from

ERROR_PREFIX = "dqn: "


def train(config: dict[str, Any]) -> None:
    """Start the run in `run_dir`, or go on with it."""
    from dqn.api.running.launch import resume, start
    from dqn.config.settings import Settings
    from dqn.runs.folder import RunFolder

    allow_imports_from(Path.cwd())
    settings, folder = Settings.of(config), RunFolder(config["run_dir"])
    if folder.config.exists():
        resume(folder, settings)
    else:
        start(settings)


def _stop_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    # The run saves, and then ends. On Windows, `os.kill` would end it at once.
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGTERM)
    else:
        os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    # These reach a whole group of processes. The supervisor answers them.
    for name in ("SIGINT", "SIGUSR1", "SIGUSR2"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    gc.set_threshold(100_000)  # as `dqn` itself does, for the sake of importing torch
    config = pickle.load(sys.stdin.buffer)
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # An env that asks for input must not wait.
    threading.Thread(target=_stop_when_closed, args=[pipe], daemon=True).start()
    try:
        train(config)
    except UserError as error:
        sys.exit(f"{ERROR_PREFIX}{' '.join(str(error).split())}")
    finally:
        gc.freeze()
