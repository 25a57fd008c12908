"""Reads the figures that a run logged back from its TensorBoard files."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog


def event_files(folder: Path) -> list[Path]:
    """In the order in which they were written."""
    return sorted(file for file in folder.glob("events.out.tfevents.*") if not file.is_dir())


def read_scalars(files: Iterable[bytes]) -> dict[str, dict[int, float]]:
    """Each tag's values by step, from the contents of a run's `event_files`.

    As in TensorBoard, a resume drops what was logged beyond its checkpoint. Of two values for one
    step, the later stands.
    """
    scalars: dict[str, dict[int, float]] = defaultdict(dict)
    for content in files:
        for event in _events(content):
            if event.session_log.status == SessionLog.START:
                for tag, points in scalars.items():
                    scalars[tag] = {step: points[step] for step in points if step < event.step}
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    scalars[value.tag][event.step] = value.simple_value
    return {tag: dict(sorted(points.items())) for tag, points in sorted(scalars.items()) if points}


def _events(content: bytes) -> Iterator[Event]:
    """Those before the first record that a kill or a full disk cut short.

    A record is 8 bytes of length, 4 of checksum, the event and 4 more of checksum. TensorBoard's
    own reader imports TensorFlow if that is installed, and is very slow if it is not.
    """
    start = 0
    with contextlib.suppress(DecodeError):
        while True:
            end = start + 12 + int.from_bytes(content[start : start + 8], "little")
            if end + 4 > len(content):
                return
            yield Event.FromString(content[start + 12 : end])
            start = end + 4
