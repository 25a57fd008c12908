"""torchrun answers a failure by running the same command again, which must go on with its run."""

import collections
import json
import os

from dqn.config.settings import Settings
from dqn.ranks.meeting import torchruns_store
from dqn.runs.folder import RunFolder
from dqn.runs.incidental import fingerprint, was_begun_with

_calls = collections.Counter[str]()  # A script may train with the same settings twice.


class Restarts:
    """Keeps the folder of a new run in torchrun's store. Without torchrun, it finds nothing."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._store = settings, torchruns_store()
        # Processes that train separate agents have a rank each too.
        call = [os.environ.get("RANK"), settings.run_dir, fingerprint(settings.model_dump())]
        _calls[name := json.dumps(call)] += 1
        self._key = f"dqn/folders/{name}/{_calls[name]}"

    def earlier_run(self) -> RunFolder | None:
        """The run that this call began before a restart."""
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        if self._store is not None:
            if self._store.check([self._key]):
                folder = RunFolder(os.fsdecode(self._store.get(self._key)))
                return folder if folder.config.exists() else None
            restarts = self._store.compare_set("dqn/restarts_at_first", "", restarts).decode()
        if restarts == "0" or not self._settings.run_dir:
            return None
        # The store is younger than the job, as when the first machine has been replaced.
        folder, asked = RunFolder(self._settings.run_dir), self._settings.model_dump()
        if folder.config.exists():
            stored = Settings.of(folder.load_config()).model_dump()
            return folder if was_begun_with(stored, asked) else None
        return None

    def note(self, folder: RunFolder) -> None:
        if self._store is not None:
            self._store.set(self._key, os.fsencode(folder.path.absolute()))  # type: ignore[arg-type]
