"""Carries what the host has drawn into a graph, which can only read tensors that never move."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class Stage:
    """Holds a copy on `device` of the tuples of tensors last `put`.

    The memory stays the same until a None becomes a tensor or the reverse, as the weights of a
    batch do when play joins the demonstrations. That is another update, with a graph of its own.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.content: Any = None
        self._leaves: list[Tensor | None] = []

    def put(self, tree: Any) -> None:
        leaves = tree_leaves(tree)
        if [x is None for x in leaves] != [x is None for x in self._leaves]:
            self.content = tree_map_only(Tensor, lambda x: x.to(self._device, copy=True), tree)
            self._leaves = tree_leaves(self.content)
            return
        for kept, new in zip(self._leaves, leaves, strict=True):
            if isinstance(kept, Tensor):
                kept.copy_(new)
