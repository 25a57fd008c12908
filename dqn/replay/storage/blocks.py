"""One field's frames, compressed without loss."""

import weakref
from typing import Any

import lz4.block
import numpy as np
import torch
from torch import Tensor

# A frame that follows one like it costs almost nothing, but reading it costs its whole block.
_TICKS_PER_BLOCK = 4
_LZ4_WINDOW = 65_535  # It finds no repetition further back than this many bytes.
PAGE_BYTES = 4 << 20

# Decoding is one of torch's operations, so that a CPU graph can hold it. Those take no objects.
_BY_ID: "weakref.WeakValueDictionary[int, Blocks]" = weakref.WeakValueDictionary()
_LIBRARY = torch.library.Library("dqn", "FRAGMENT")
_LIBRARY.define("decode(int blocks, Tensor ticks, Tensor envs, Tensor(a!) frames) -> ()")
_LIBRARY.impl("decode", lambda blocks, *tensors: _BY_ID[blocks]._decode(*tensors), "CPU")


class Blocks:
    """The frames of the latest `length` ticks of `width` envs, each of `frame_bytes` bytes.

    A block is a few consecutive frames of one env. Blocks lie in pages, so that a checkpoint is a
    few hundred arrays that need no copying, and so that old ones are freed without leaving holes.

    Attributes:
        span: The ticks in a block.
        open: The frames [span, width, frame_bytes] of the block that is being filled.
        start: The earliest tick that can still be read.
        end: The first tick of the open block.
        pages: The bytes, by page number.
    """

    def __init__(self, frame_bytes: int, width: int, length: int) -> None:
        self.span = _TICKS_PER_BLOCK if frame_bytes <= _LZ4_WINDOW else 1
        self.open = torch.zeros((self.span, width, frame_bytes), dtype=torch.uint8)
        self._frame_bytes, self._length = frame_bytes, length
        # Each block's page, and its first and last byte there.
        self._places = np.zeros((length // self.span + 2, width, 3), np.int64)
        self.pages: dict[int, np.ndarray] = {}
        self.start = self.end = self._page = self._used = 0

    @property
    def nbytes(self) -> int:
        """What the sealed blocks take."""
        return sum(map(len, self.pages.values())) - len(self.pages.get(self._page, ())) + self._used

    def seal(self) -> None:
        """Compress the open block, which must be full, and free what is older than `length`."""
        places = self._places[self.end // self.span % len(self._places)]
        for env, frames in enumerate(self.open.numpy().swapaxes(0, 1)):
            block = np.frombuffer(lz4.block.compress(frames.tobytes(), store_size=False), np.uint8)
            if self._used + len(block) > len(self.pages.get(self._page, ())):
                self._page, self._used = self._page + 1, 0
                self.pages[self._page] = np.zeros(max(PAGE_BYTES, len(block)), np.uint8)
            places[env] = self._page, self._used, self._used + len(block)
            self.pages[self._page][self._used : self._used + len(block)] = block
            self._used += len(block)
        self.end += self.span
        self.forget_before(self.end - self._length)

    def forget_before(self, tick: int) -> None:
        """Free the blocks that hold only earlier ticks. `tick` must be in a sealed block."""
        self.start = max(self.start, tick - tick % self.span)
        needed = self._places[self.start // self.span % len(self._places), 0, 0]
        while (oldest := next(iter(self.pages))) < needed:
            del self.pages[oldest]

    def read(self, ticks: Tensor, envs: Tensor) -> Tensor:
        """The frames [N, frame_bytes] at `ticks` [N] of `envs` [N]; zeros before `start`.

        Neighbours in these lists that share a block share its decoding.
        """
        frames = torch.empty((len(ticks), self._frame_bytes), dtype=torch.uint8)
        _BY_ID[id(self)] = self
        torch.ops.dqn.decode(id(self), ticks, envs, frames)
        return frames

    def _decode(self, ticks: Tensor, envs: Tensor, frames: Tensor) -> None:
        size, span = self._frame_bytes, self.span
        out = frames.numpy().data.cast("B")
        places = self._places[ticks.numpy() // span % len(self._places), envs.numpy()].tolist()
        held, block = None, memoryview(b"")
        for row, (tick, place) in enumerate(zip(ticks.tolist(), places, strict=True)):
            if not self.start <= tick < self.end:
                frames[row] = self.open[tick % span, envs[row]] if tick >= self.end else 0
                continue
            if place != held:
                page, first, last = held = place
                block = memoryview(lz4.block.decompress(self.pages[page][first:last], span * size))
            at = tick % span * size
            out[row * size : (row + 1) * size] = block[at : at + size]

    def state_dict(self) -> dict[str, Any]:
        return {
            "open": self.open,
            "places": torch.from_numpy(self._places),
            "pages": {number: torch.from_numpy(page) for number, page in self.pages.items()},
            "marks": [self.start, self.end, self._page, self._used],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.open.copy_(state["open"])
        self._places[:] = state["places"].numpy()
        self.pages = {number: page.numpy().copy() for number, page in state["pages"].items()}
        self.start, self.end, self._page, self._used = state["marks"]
