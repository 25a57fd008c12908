"""Keeps the state of a user's callback or env so that a checkpoint loads it and runs no code."""

import copy
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dqn.common.errors import UserError

_ARRAY = "numpy.ndarray"


def stored_state(name: str, owner: Any) -> Any:
    """A copy of the state of `owner` that has been through a safe load."""
    state, file = owner.state_dict(), io.BytesIO()
    try:
        torch.save(_packed(state), file)
        file.seek(0)
        return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(
            f"the state_dict of {name} holds an object that a checkpoint cannot. "
            "Use numbers, text, lists, tuples, dicts, tensors and NumPy arrays of numbers."
        ) from error


def restored_state(stored: Any) -> Any:
    """A copy of what `state_dict` gave."""
    if isinstance(stored, torch.Tensor):
        return stored.clone()
    if isinstance(stored, dict) and list(stored) == [_ARRAY]:
        return stored[_ARRAY].numpy().copy()
    return _mapped(restored_state, stored)


def _packed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {_ARRAY: torch.from_numpy(value.copy())}
    return value.item() if isinstance(value, np.generic) else _mapped(_packed, value)


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        changed = copy.copy(value)  # A module's state dict has attributes of its own.
        for key, part in value.items():
            changed[key] = change(part)
        return changed
    return type(value)(map(change, value)) if type(value) in (list, tuple) else value
