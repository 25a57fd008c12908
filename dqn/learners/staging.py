"""Carries what the host has drawn into a graph, which can only read tensors that never move."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class Stage:
    """Holds a copy on `device` of the tuples of tensors last `put`, always in the same memory."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.content: Any = None

    def put(self, tree: Any) -> None:
        if self.content is None:
            self.content = tree_map_only(Tensor, lambda x: x.to(self._device, copy=True), tree)
            self._leaves = tree_leaves(self.content)
            return
        for kept, new in zip(self._leaves, tree_leaves(tree), strict=True):
            if isinstance(kept, Tensor):
                kept.copy_(new)
