"""Actions and masks in the env's own forms, as tensors: for such envs, and for exported models."""

import functools

import numpy as np
import torch
from torch import Tensor, nn

from dqn.envs.action_arrays import ActionArray
from dqn.envs.actions import Actions, CandidateActions, FactoredActions


class Decoder(nn.Module):
    """From indices to the arrays of an action, which are int64 or float32.

    A name cannot be an output, so the model gives its place in the list that it carries.
    """

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.names = [array.name for array in actions.parts]
        self._start = actions.starts[0] if isinstance(actions, CandidateActions) else None
        self._shapes = [array.shape for array in actions.parts]
        self._sizes = [len(array.sizes) for array in actions.parts]
        self.tables = nn.ModuleList(_Table(array, actions) for array in actions.parts)
        self.choices: Tensor | None
        flat = None if actions.index_shape else actions.choices(np.arange(actions.count))
        self.register_buffer("choices", None if flat is None else torch.from_numpy(flat))

    def forward(self, best: Tensor) -> list[Tensor]:
        if self._start is not None:
            return [best + self._start]
        choices = best if self.choices is None else self.choices.index_select(0, best)
        parts = zip(self.tables, choices.split(self._sizes, 1), self._shapes, strict=True)
        return [table(own).reshape(-1, *shape) for table, own, shape in parts]


class _Table(nn.Module):
    def __init__(self, array: ActionArray, actions: Actions) -> None:
        super().__init__()
        options = np.minimum(np.arange(max(array.sizes))[:, None], np.array(array.sizes) - 1)
        values = np.array(actions.labels)[:, None] if actions.labels else array.values(options)
        if (actions.labels or array.labels) and values.dtype.kind not in "iu":
            values = options
        dtype = np.float32 if values.dtype.kind == "f" else np.int64
        self.values = nn.Buffer(torch.from_numpy(values.reshape(options.shape).astype(dtype)))

    def forward(self, choices: Tensor) -> Tensor:
        return self.values.gather(0, choices)


class Unjoiner(nn.Module):
    """From the masks of the dimensions, end to end [B, flags], to the shape of the values."""

    def __init__(self, actions: Actions) -> None:
        super().__init__()
        self.is_factored = isinstance(actions, FactoredActions)
        if isinstance(actions, FactoredActions):
            self.flags = int(actions.maskable.sum())
            # A continuous dimension's options read a further flag, which is always true.
            places = np.where(
                actions.maskable, actions.maskable.cumsum().reshape(actions.options) - 1, self.flags
            )
        else:
            self.flags, starts = sum(actions.sizes), np.cumsum((0, *actions.sizes[:-1]))
            places = (actions.choices(np.arange(actions.count)) + starts).T.copy()
        self.places = nn.Buffer(torch.from_numpy(places))

    def forward(self, mask: Tensor) -> Tensor:
        if self.is_factored:
            return torch.cat([mask, torch.ones_like(mask[:, :1])], 1)[:, self.places]
        return functools.reduce(torch.logical_and, (mask[:, at] for at in self.places))
