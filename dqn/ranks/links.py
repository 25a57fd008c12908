"""How ranks reach each other: through shared memory on one machine, or else gloo and NCCL."""

from __future__ import annotations  # A build of torch may have no `distributed.Store`.

import contextlib
import itertools
import mmap
import os
import secrets
from datetime import timedelta
from multiprocessing import connection, reduction
from typing import Any, Protocol

import torch
from torch import Tensor, distributed

from dqn.common.ranks import Place, Reduce, Reduction

# An evaluation may keep the others waiting for hours. The watch decides who is lost.
_NO_TIMEOUT = timedelta(days=365)


class Link(Protocol):
    """Every rank makes the same calls in the same order. A call returns when its part is done."""

    name: str

    def gather(self, message: bytes) -> list[bytes]:
        """The message of each rank."""

    def reduce(self, tensors: list[Tensor], how: Reduction) -> None:
        """Replace each of `tensors`, which have one dtype, by its mean or maximum over ranks."""

    def close(self) -> None: ...


def connect(store: distributed.Store, place: Place) -> Link:
    """The fastest link that reaches all ranks."""
    if place.local_size == place.size and hasattr(os, "memfd_create"):
        return MemoryLink(store, place)
    return NetworkLink(store, place)


def _layout(tensors: list[Tensor]) -> tuple[Any, ...]:
    return tensors[0].dtype, *[tensor.shape for tensor in tensors]


def _views(flat: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """Pieces of `flat` with the strides of `tensors`, so that copying is a plain run of memory."""
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return [
        piece.as_strided(tensor.shape, torch.empty_like(tensor).stride())
        for piece, tensor in zip(pieces, tensors, strict=True)
    ]


class _AllReduce:
    """Reduces many tensors in one collective of gloo or NCCL."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self._buffers: dict[Any, tuple[Tensor, list[Tensor]]] = {}

    def __call__(self, tensors: list[Tensor], how: Reduction) -> None:
        if (layout := _layout(tensors)) not in self._buffers:
            flat = tensors[0].new_zeros(sum(tensor.numel() for tensor in tensors))
            self._buffers[layout] = flat, _views(flat, tensors)
        flat, views = self._buffers[layout]
        torch._foreach_copy_(views, tensors)
        operation = distributed.ReduceOp.SUM if how == "mean" else distributed.ReduceOp.MAX
        self.group.allreduce([flat], operation).wait()
        if how == "mean":
            flat.div_(self.group.size())
        torch._foreach_copy_(tensors, views)


class NcclReduce(_AllReduce):
    """For tensors on the current GPU. Its `wait` holds back the stream, and not the host."""

    def __init__(self, store: distributed.Store, place: Place) -> None:
        options = distributed.ProcessGroupNCCL.Options()
        with contextlib.suppress(AttributeError):  # The name is private. Its default is minutes.
            options._timeout = _NO_TIMEOUT
        own = distributed.PrefixStore("nccl", store)
        super().__init__(distributed.ProcessGroupNCCL(own, place.rank, place.size, options))

    def close(self, cleanly: bool) -> None:
        """A shutdown waits for the other ranks, and so is only for an end that all have reached."""
        if cleanly:
            self.group.shutdown()
        else:
            self.group.abort()


class NetworkLink:
    """A gloo group of its own, which leaves torch's default group to the user's script."""

    name = "gloo"

    def __init__(self, store: distributed.Store, place: Place) -> None:
        own = distributed.PrefixStore("gloo", store)
        self._group: Any = distributed.ProcessGroupGloo(own, place.rank, place.size, _NO_TIMEOUT)
        self._reduce, self._place = _AllReduce(self._group), place

    def gather(self, message: bytes) -> list[bytes]:
        """Unlike torch's `all_gather_object`, this takes one collective if all are empty."""
        lengths = torch.empty(self._place.size, 1, dtype=torch.int64)
        self._group.allgather([list(lengths)], [torch.tensor([len(message)])]).wait()
        messages = [bytearray(length) for length in lengths.flatten().tolist()]
        messages[self._place.rank][:] = message
        for rank, data in enumerate(messages):
            if data:
                self._group.broadcast(torch.frombuffer(data, dtype=torch.uint8), rank).wait()
        return list(map(bytes, messages))

    def reduce(self, tensors: list[Tensor], how: Reduction) -> None:
        self._reduce(tensors, how)

    def close(self) -> None:
        # Its threads end with the object. If they outlive Python, the process aborts.
        self._group = self._reduce.group = None


class MemoryLink:
    """For one machine: a socket from each rank to rank 0, and memory that all of them map.

    Neither has a file, so nothing is left behind, and a small /dev/shm is no limit. A tick
    through gloo costs ten times as much, even if only its messages go that way.
    """

    name = "shared memory"

    def __init__(self, store: distributed.Store, place: Place) -> None:
        self._place, self._size = place, 0
        self._reducers: dict[Any, Reduce] = {}
        if place.rank:
            address, key = store.get("socket").split()
            self._peers = [connection.Client(f"\0{address.decode()}", authkey=key)]
            self._peers[0].send_bytes(str(place.rank).encode())
            self._memory = reduction.recv_handle(self._peers[0])
            return
        name, key = f"dqn-{secrets.token_hex(8)}", secrets.token_hex(16).encode()
        self._memory, peers = os.memfd_create("dqn-ranks"), {}
        with connection.Listener(f"\0{name}", backlog=place.size, authkey=key) as listener:
            store.set("socket", f"{name} {key.decode()}")
            for _ in range(1, place.size):
                peer = listener.accept()
                peers[int(peer.recv_bytes())] = peer
                reduction.send_handle(peer, self._memory, 0)
        self._peers = [peers[rank] for rank in sorted(peers)]

    def gather(self, message: bytes) -> list[bytes]:
        if self._place.rank:
            self._peers[0].send_bytes(message)
            return self._peers[0].recv()
        messages = [message, *[peer.recv_bytes() for peer in self._peers]]
        for peer in self._peers:
            peer.send(messages)
        return messages

    def reduce(self, tensors: list[Tensor], how: Reduction) -> None:
        if (layout := _layout(tensors)) not in self._reducers:
            make = self._swapping if self._place.size == 2 else self._by_columns
            self._reducers[layout] = make(tensors)
        self._reducers[layout](tensors, how)

    def _swapping(self, like: list[Tensor]) -> Reduce:
        """Two ranks each write their tensors, and take in the other's. a + b is exactly b + a."""
        rank, rows = self._place.rank, [_views(row, like) for row in self._table(4, like)]
        # Two pairs of rows take turns, so that the next call cannot overwrite what is being read.
        turns = itertools.cycle([(rows[pair + rank], rows[pair + 1 - rank]) for pair in (0, 2)])
        half = like[0].new_tensor(0.5)

        def reduce(tensors: list[Tensor], how: Reduction) -> None:
            ours, theirs = next(turns)
            torch._foreach_copy_(ours, tensors)
            self._barrier()
            if how == "max":
                torch._foreach_maximum_(tensors, theirs)
            else:
                torch._foreach_add_(tensors, theirs)
                torch._foreach_mul_(tensors, half)

        return reduce

    def _by_columns(self, like: list[Tensor]) -> Reduce:
        """Each rank writes its own row, reduces its share of the columns, and reads the result."""
        rank, size = self._place.rank, self._place.size
        table = self._table(size + 1, like)
        row, result = _views(table[rank], like), _views(table[-1], like)
        columns = table.tensor_split(size, 1)[rank]
        of_all, share = columns[:-1], columns[-1]

        def reduce(tensors: list[Tensor], how: Reduction) -> None:
            torch._foreach_copy_(row, tensors)
            self._barrier()
            (torch.amax if how == "max" else torch.mean)(of_all, 0, out=share)
            self._barrier()
            torch._foreach_copy_(tensors, result)

        return reduce

    def _table(self, rows: int, like: list[Tensor]) -> Tensor:
        """New shared memory, in which each row can hold all of `like`."""
        count = rows * sum(tensor.numel() for tensor in like)
        pages = count * like[0].element_size() // mmap.ALLOCATIONGRANULARITY + 1
        start, self._size = self._size, self._size + pages * mmap.ALLOCATIONGRANULARITY
        os.ftruncate(self._memory, self._size)  # Every rank asks for the same size.
        memory = mmap.mmap(self._memory, self._size - start, offset=start)
        return torch.frombuffer(memory, dtype=like[0].dtype, count=count).view(rows, -1)

    def _barrier(self) -> None:
        *others, last = self._peers
        arrivals = [peer.recv_bytes() for peer in others]
        last.send_bytes(b"")  # It waits for all but itself, so it need not be heard from first.
        arrivals.append(last.recv_bytes())
        if any(arrivals):
            raise ConnectionError("the ranks are out of step")
        for peer in others:
            peer.send_bytes(b"")

    def close(self) -> None:
        self._reducers.clear()
        os.close(self._memory)
        for peer in self._peers:
            with contextlib.suppress(OSError):
                peer.close()
