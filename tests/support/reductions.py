"""One check of a reduction over ranks, which serves gloo on any machine and NCCL on GPUs."""

from concurrent.futures import ThreadPoolExecutor

import torch
from torch import distributed

# For each rank. The means are [2, 1, -2] and the maxima [3, 4, -1].
NUMBERS = ([1.0, 4.0, -3.0], [3.0, -2.0, -1.0])
RESULTS = {"mean": [2.0, 1.0, -2.0], "max": [3.0, 4.0, -1.0]}


def tensors_of(numbers, device):
    """Of two memory layouts, and with another value in every place."""
    vector = torch.tensor(numbers, device=device)
    maps = vector.view(3, 1, 1) + 16 * torch.arange(24.0, device=device).view(2, 3, 2, 2)
    return [maps.contiguous(memory_format=torch.channels_last), vector]


def check_reduction(reduce, rank=0, device="cpu"):
    """`reduce` is that of one of two ranks."""
    found = {how: tensors_of(NUMBERS[rank], device) for how in RESULTS}
    for how, tensors in found.items():  # all before any check, or the other rank could wait
        reduce(tensors, how)
    expected = {how: tensors_of(numbers, device) for how, numbers in RESULTS.items()}
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def on_two_threads(work):
    """Calls `work(store, rank)` for both ranks at once."""
    store = distributed.HashStore()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [store, store], [0, 1]))


class WithAStandIn:
    """A real group of one rank, to whose result the tensors of a second rank are added."""

    def __init__(self, group):
        self.group = group

    def size(self):
        return 2

    def allreduce(self, buffers, operation):
        (flat,), work = buffers, self.group.allreduce(buffers, operation)
        work.wait()
        maps, vector = tensors_of(NUMBERS[1], flat.device)
        theirs = torch.cat([maps.permute(0, 2, 3, 1).flatten(), vector])
        flat.copy_(flat + theirs if operation == distributed.ReduceOp.SUM else flat.maximum(theirs))
        return work
