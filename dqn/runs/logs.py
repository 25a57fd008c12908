"""Files that only grow, and that outlast a spell of full disk."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

_EVENTS = "events.out.tfevents."


class GrowingFile:
    """What the disk does not take waits in memory. Only `sync` reports that."""

    def __init__(self, path: Path, size: int = 0) -> None:
        """Keeps the first `size` bytes."""
        self._file = path.open("ab", buffering=0)
        self._file.truncate(size)
        self._pending = bytearray()

    def write(self, data: bytes) -> None:
        self._pending += data

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._drain()

    def sync(self) -> int:
        """Put everything on disk, and return the size."""
        self._drain()
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self.flush()
        self._file.close()

    def _drain(self) -> None:
        while self._pending:
            del self._pending[: self._file.write(bytes(self._pending))]


class EventLog(GrowingFile):
    """A new TensorBoard file, which supersedes whatever earlier ones hold from `first_step` on.

    TensorBoard's own `RecordWriter` does the encoding. Its `SummaryWriter` works in a thread that
    dies at the first failed write: after a moment of full disk, every later call raises (2.22).
    """

    def __init__(self, folder: Path, first_step: int) -> None:
        # TensorBoard reads files in the order of their names, so a slow clock must not decide it.
        stamps = [file.name.removeprefix(_EVENTS) for file in folder.glob(f"{_EVENTS}*")]
        stamp = max([int(time.time()), *(int(s) + 1 for s in stamps if s.isdecimal())])
        super().__init__(folder / f"{_EVENTS}{stamp:010d}")
        self._records = RecordWriter(self)
        self.add(first_step, file_version="brain.Event:2")
        self.add(first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, step: int, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
