"""A ring whose images are compressed: always in checkpoints, and in host memory too."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dqn.common.errors import UserError
from dqn.common.hardware import free_host_memory
from dqn.common.shapes import copy_into_corner
from dqn.envs.fields import Field
from dqn.envs.spaces import Spaces
from dqn.replay.storage.blocks import Blocks
from dqn.replay.storage.ring import Column, Ring, Rows
from dqn.replay.storage.room import place, require, roomiest, zeros

# Below this many bytes of images, the memory saved is not worth the time.
WORTH_COMPRESSING = 500_000_000
# Atari games shrink this much or more. It is assumed until the first frames show better.
ASSUMED_RATIO = 10
_RESERVE = 0.1  # of the memory that is free at the start, for all else that a run needs
_TICKS_PER_COPY = 64


def is_picture(field: Field) -> bool:
    """An image, or a stack of them that the env has made."""
    return field.is_image or (len(field.shape) == 4 and not field.categorical)


def _pictures_in(spaces: Spaces) -> dict[str, Field]:
    """By the name of their column. A team's vectors are no picture for having a row each."""
    pairs = enumerate(zip(spaces.fields, spaces.of_one.fields, strict=True))
    return {f"frames{at}": field for at, (field, of_one) in pairs if is_picture(of_one)}


def picture_bytes(spaces: Spaces) -> int:
    """The bytes of one observation that can be compressed."""
    return sum(Column(f.shape, f.dtype).nbytes for f in _pictures_in(spaces).values())


class CompressedRing(Ring):
    """It gives the same batches as `Ring`, provided that `settle` is called after each `add`.

    Frames may stop compressing at any time. Rather than take the machine's last memory, the ring
    then lets its oldest transitions expire early.
    """

    def __init__(self, spaces: Spaces, *arguments: Any, **options: Any) -> None:
        self._pictures = list(_pictures_in(spaces))
        super().__init__(spaces, *arguments, **options)

    def _allocate(self, device: torch.device) -> None:
        self._free = free_host_memory()
        self._blocks: dict[str, Blocks] = {}
        self._most_pages = 0
        raw = self.size * sum(self._layout[name].nbytes for name in self._pictures)
        self._other_bytes = self.nbytes - raw
        self._assumed_bytes = self._other_bytes + raw // ASSUMED_RATIO
        # A save from a GPU passes through host memory, and frames may not compress at all.
        if self.nbytes <= self._free and roomiest(self.nbytes, device).type != "cpu":
            self.device = device
        else:
            self.nbytes, self.on_host = self._assumed_bytes, True
            self.device = place(self.nbytes, torch.device("cpu"), *self._asked)
            self._blocks = {name: self._empty(name) for name in self._pictures}
        self.data = {
            name: zeros((self.size, *shape), kind, self.device)
            for name, (shape, kind) in self._layout.items()
            if name not in self._blocks
        }

    def _empty(self, name: str) -> Blocks:
        return Blocks(self._layout[name].nbytes, self.width, self.length)

    def write(self, name: str, rows: Tensor, value: Tensor) -> None:
        if (blocks := self._blocks.get(name)) is None:
            super().write(name, rows, value)
        else:
            slot = (self.ticks % blocks.span).view(1)
            blocks.open.index_copy_(0, slot, _as_bytes(value.to(self.device))[None])

    def take(self, name: str, rows: Tensor) -> Tensor:
        if name not in self._blocks:
            return super().take(name, rows)
        flat = rows.flatten()
        frames = self._blocks[name].read(self.tick_of(flat), flat % self.width)
        shape, kind = self._layout[name]
        return frames.view(getattr(torch, kind)).view(*rows.shape, *shape)

    def settle(self) -> list[Rows]:
        stores = self._blocks.values()
        if not stores or not self._seal():
            return []
        ticks = int(self.ticks)
        if ticks == 4 * max(blocks.span for blocks in stores):
            require(self.saved_bytes(), *self._asked, self._free)
        if self._pages() <= self._most_pages or free_host_memory() >= _RESERVE * self._free:
            self._most_pages = max(self._most_pages, self._pages())
            return []
        return self._forget_oldest()

    def _pages(self) -> int:
        return sum(len(blocks.pages) for blocks in self._blocks.values())

    def _seal(self) -> bool:
        ticks = int(self.ticks)
        full = [blocks for blocks in self._blocks.values() if ticks >= blocks.end + blocks.span]
        for blocks in full:
            if ticks > blocks.end + blocks.span:
                raise UserError("a learner's `prepare` must call that of its base class.")
            blocks.seal()
        return bool(full)

    def _forget_oldest(self) -> list[Rows]:
        """Give back the pages that the machine has no room for."""
        ticks, stores = int(self.ticks), self._blocks.values()
        least = self.stack + self.lookahead + 2  # Two ticks must stay drawable, as in any ring.
        start = kept = max(ticks - self.length, *(blocks.start for blocks in stores))
        step = max(blocks.span for blocks in stores)
        while self._pages() > self._most_pages and kept + step + least <= ticks:
            kept += step
            for blocks in stores:
                blocks.forget_before(kept)
        self.warning = (
            "the machine's memory is nearly full, so the compressed replay has stopped growing. It "
            "drops its oldest transitions early, and so holds fewer than replay.capacity."
        )
        if kept == start:
            return []
        self.intact_from = kept + self.stack
        return self.expire(start, self.intact_from)

    def saved_bytes(self) -> int:
        """What it takes once it is full, if all frames shrink as those so far did."""
        plain = (self._compressed(name, self.data[name]) for name in self._pictures)
        stores = list(self._blocks.values() or plain)
        if any(blocks.end == blocks.start for blocks in stores):
            return self._assumed_bytes
        full = (blocks.nbytes * self.length // (blocks.end - blocks.start) for blocks in stores)
        return self._other_bytes + sum(full)

    def state_dict(self) -> dict[str, Any]:
        self._seal()
        state = super().state_dict()
        blocks = self._blocks or {
            name: self._compressed(name, state["rows"].pop(name)) for name in self._pictures
        }
        return state | {"blocks": {name: each.state_dict() for name, each in blocks.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Pictures may be stored as blocks or as plain rows, whichever this ring keeps."""
        self.ticks.fill_(state["ticks"])
        for name, rows in state["rows"].items():
            if name in self._blocks:
                self._compress(rows, self._blocks[name])
            else:
                copy_into_corner(self._column(name, rows), rows)
        for name, stored in state.get("blocks", {}).items():
            blocks = self._blocks.get(name) or self._empty(name)
            blocks.load_state_dict(stored)
            if name not in self._blocks:
                self._expand(blocks, self.data[name])
        self._most_pages = self._pages()

    def _spans(self) -> Iterator[tuple[range, slice]]:
        """The stored ticks in order, some at a time, with their rows."""
        ticks = int(self.ticks)
        tick = max(0, ticks - self.length)
        while tick < ticks:
            slot = tick % self.length
            count = min(_TICKS_PER_COPY, ticks - tick, self.length - slot)
            yield range(tick, tick + count), slice(slot * self.width, (slot + count) * self.width)
            tick += count

    def _compressed(self, name: str, column: Tensor) -> Blocks:
        self._compress(column, blocks := self._empty(name))
        return blocks

    def _compress(self, column: Tensor, blocks: Blocks) -> None:
        oldest = max(0, int(self.ticks) - self.length)
        blocks.start = blocks.end = oldest - oldest % blocks.span
        for ticks, rows in self._spans():
            frames = _as_bytes(column[rows].cpu()).unflatten(0, (-1, self.width))
            for tick, frame in zip(ticks, frames, strict=True):
                blocks.open[tick % blocks.span] = frame
                if (tick + 1) % blocks.span == 0:
                    blocks.seal()

    def _expand(self, blocks: Blocks, column: Tensor) -> None:
        for ticks, rows in self._spans():
            envs, times = torch.meshgrid(
                torch.arange(self.width), torch.tensor(ticks), indexing="ij"
            )
            frames = blocks.read(times.ravel(), envs.ravel()).unflatten(0, envs.shape)
            _as_bytes(column[rows]).copy_(frames.transpose(0, 1).flatten(0, 1))


def _as_bytes(frames: Tensor) -> Tensor:
    return frames.flatten(1).view(torch.uint8)


def ring_for(spaces: Spaces, capacity: int, members: int, compress: bool | str) -> type[Ring]:
    """The kind of ring that a replay gets. One whose frames alone cannot fit is refused."""
    rows = capacity * members
    frames = rows * sum(Column(field.shape, field.dtype).nbytes for field in spaces.fields)
    pictures = rows * picture_bytes(spaces)
    if compress == "auto":
        compress = pictures >= WORTH_COMPRESSING
    if compress and pictures:
        require(frames - pictures + pictures // ASSUMED_RATIO, capacity, "replay.capacity")
        return CompressedRing
    require(frames, capacity, "replay.capacity")
    return Ring
