"""Encoders that take one frame at a time, so that a long episode needs no more memory."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

from dqn.common.errors import UserError
from dqn.runs.storage import replacing

Write = Callable[[np.ndarray], None]  # takes H×W×3 of uint8, always of one size

_COLOURS = 255  # in each frame; one more entry of its palette is transparent
_SHORTEST_DELAY = 20  # milliseconds; browsers slow anything shorter down to 100


@contextlib.contextmanager
def gif_writer(file: BinaryIO, fps: float) -> Iterator[Write]:
    """Stores only the pixels that change, with Pillow's quantizer and LZW coder.

    Pillow's own `save` holds every frame until the end. For 500 frames of MountainCar it took
    181 MB against 3 MB here, which would be gigabytes for a game of Atari.
    """
    delay = max(_SHORTEST_DELAY, 10 * round(100 / fps))
    previous: np.ndarray | None = None

    def write(frame: np.ndarray) -> None:
        nonlocal previous
        if previous is None:
            changed = np.ones(frame.shape[:2], bool)
            header, _ = GifImagePlugin.getheader(
                Image.new("P", (frame.shape[1], frame.shape[0])), info={"loop": 0}
            )
            file.writelines(header)
        else:
            differs = frame != previous
            changed = differs[..., 0] | differs[..., 1] | differs[..., 2]
            changed[0, 0] |= not changed.any()  # A frame cannot be empty.
        previous = frame
        rows, columns = np.flatnonzero(changed.any(1)), np.flatnonzero(changed.any(0))
        box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        colours = Image.fromarray(frame[box][changed[box]][None]).quantize(_COLOURS)
        unchanged = int(np.asarray(colours).max()) + 1
        indices = np.full(changed[box].shape, unchanged, np.uint8)
        indices[changed[box]] = np.asarray(colours)[0]
        image = Image.fromarray(indices)
        image.putpalette(bytes(colours.getpalette() or ())[: 3 * unchanged] + bytes(3))
        options = {"duration": delay, "transparency": unchanged, "disposal": 1}
        corner = int(columns[0]), int(rows[0])
        file.writelines(GifImagePlugin.getdata(image, corner, include_color_table=True, **options))

    yield write
    file.write(b";")


@contextlib.contextmanager
def mp4_writer(file: BinaryIO, fps: float) -> Iterator[Write]:
    """H.264 in the form that browsers play. It needs sides of even length."""
    try:
        from imageio_ffmpeg import get_ffmpeg_exe
    except ModuleNotFoundError:
        raise UserError('an .mp4 needs: pip install "dqn[video]". A .gif needs nothing.') from None
    ffmpeg: subprocess.Popen[bytes] | None = None

    def write(frame: np.ndarray) -> None:
        nonlocal ffmpeg
        if ffmpeg is None:
            size = f"{frame.shape[1]}x{frame.shape[0]}"
            source = f"-f rawvideo -pix_fmt rgb24 -s {size} -r {fps} -i -"
            output = "-c:v libx264 -preset veryfast -pix_fmt yuv420p -movflags +faststart -f mp4"
            options = f"-y -loglevel error {source} {output}".split()
            ffmpeg = subprocess.Popen(
                [get_ffmpeg_exe(), *options, f"file:{file.name}"], stdin=subprocess.PIPE
            )
        assert ffmpeg.stdin
        ffmpeg.stdin.write(frame.tobytes())

    try:
        with contextlib.suppress(BrokenPipeError):  # Its exit status tells of that.
            yield write
    finally:
        if ffmpeg:
            ffmpeg.communicate()
    if ffmpeg is None or ffmpeg.returncode:
        raise UserError("ffmpeg could not write the video.")


_WRITERS = {".gif": gif_writer, ".mp4": mp4_writer}


@contextlib.contextmanager
def video_file(path: Path, fps: float) -> Iterator[Write]:
    """Whatever is at `path` stays there unless the video is whole."""
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise UserError(f"a video is a file that ends in .gif or .mp4, and {path} is not.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file, _WRITERS[path.suffix.lower()](file, fps) as write:
        yield write
