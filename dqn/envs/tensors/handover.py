"""Steps a vector env with tensors, and reads what it gives. No value comes to the host."""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from dqn.common.errors import UserError
from dqn.envs.kinds import is_tensor
from dqn.envs.masks import PLACES, MaskSource, masks_in
from dqn.envs.nesting import Path, nested, picked
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.vector import FINAL_KEYS, mask_method
from dqn.envs.tensors.actions import Decoder, Unjoiner
from dqn.envs.trials.first_steps import require_results

View = tuple[Tensor, ...]  # each field of the observations [B, ...], and then any masks


class Stepped(NamedTuple):
    """What B envs give for a step, on their own device. They may overwrite it in the next.

    Attributes:
        view: What they show now.
        reward: [B].
        terminated: [B].
        truncated: [B].
        final: Where an env has reset within the step, what it showed before, if it tells.
        info: As the env gave it, with the entries of `info["final_info"]` in place of its own.
    """

    view: View
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    final: View | None
    info: dict[str, Any]

    def numbers(self, keys: Iterable[str]) -> dict[str, Tensor]:
        """Those of the `keys` of `info` that have a number for each env, each [B]."""
        found = {key: as_tensor(x) for key in keys if is_tensor(x := self.info.get(key))}
        return {key: x for key, x in found.items() if x.shape == self.reward.shape}


class Handover:
    """`env` gets its actions in the kind of array that it gives, on the same device.

    Args:
        env: The vector env.
        spaces: Its spaces.
        mask_source: Where its masks are, if `spaces` has any.
        ignores_masks: Whether the user has asked to train without the masks that it may give.
    """

    def __init__(
        self, env: VectorEnv, spaces: Spaces, mask_source: MaskSource | None, ignores_masks: bool
    ) -> None:
        self.env, self.spaces, self.count = env, spaces, env.num_envs
        self._mask_source = mask_source if spaces.masked else None
        self._expects_no_mask = not (spaces.masked or ignores_masks)
        self._method = mask_method(env) if mask_source == "method" else None
        self._decoder, self._unjoiner = Decoder(spaces.actions), Unjoiner(spaces.actions)

    def reset(self, seed: int) -> Stepped:
        """Reset all the envs."""
        require_results(result := self.env.reset(seed=seed), "reset")
        observation, info = result
        field = self.spaces.fields[0]
        self.device = self._rows(observation, field.path, field.name, field.shape).device
        self._as_its_own = _importer_for(picked(observation, field.path))
        self._decoder.to(self.device)
        self._unjoiner.to(self.device)
        self._existing = torch.from_numpy(self.spaces.actions.existing).to(self.device)
        no = torch.zeros(self.count, dtype=torch.bool, device=self.device)
        return Stepped(self._view(observation, info), no.float(), no, no, None, info)

    def step(self, indices: Tensor) -> Stepped:
        """Take the actions `indices` [B, ...]."""
        arrays = map(self._as_its_own, self._decoder(indices.to(self.device)))
        paths = (array.path for array in self.spaces.actions.parts)
        result = self.env.step(nested(list(zip(paths, arrays, strict=True))))
        require_results(result, "step")
        observation, info = result[0], result[4]
        if self._expects_no_mask and info.get("action_mask") is not None:
            raise UserError(
                'step() gave info["action_mask"], but reset() gave none. Give one there too, or '
                "set env.action_mask=false to ignore them."
            )
        names = "reward", "terminated", "truncated"
        reward, *flags = (self._rows(result, (at,), name, ()) for at, name in enumerate(names, 1))
        last_info = info["final_info"] if isinstance(info.get("final_info"), dict) else {}
        view, final = self._view(observation, info), self._final(info, last_info)
        return Stepped(
            view, reward.float(), flags[0].bool(), flags[1].bool(), final, info | last_info
        )

    def _view(self, observation: Any, info: dict[str, Any]) -> View:
        fields = self.spaces.fields
        frames = tuple(
            self._rows(observation, f.path, f.name, f.shape).to(getattr(torch, f.dtype))
            for f in fields
        )
        if not self.spaces.has_masks:
            return frames
        if (source := self._mask_source) is None:
            return *frames, self._existing.expand(self.count, *self._existing.shape)
        given = masks_in([source], observation, info, self._method and self._method())
        if source not in given:
            raise UserError(f"{PLACES[source]} is missing")
        return *frames, self._legal(given[source])

    def _final(self, info: dict[str, Any], last_info: dict[str, Any]) -> View | None:
        """It is of use only with a row for every env, and with its own masks."""
        given = next((info[key] for key in FINAL_KEYS if key in info), None)
        if given is None or self._method:
            return None
        try:
            return self._view(given, last_info)
        except UserError:
            return None

    def _legal(self, mask: Any) -> Tensor:
        parts = mask if isinstance(mask, tuple | list) else [mask]
        flags = torch.cat([as_tensor(part).reshape(self.count, -1) for part in parts], 1).bool()
        if len(parts) > 1 or self.spaces.actions.mask_layout == "joined":
            return self._existing & self._unjoiner(flags)
        return flags.view(self.count, *self._existing.shape)

    def _rows(self, tree: Any, path: Path, name: str, shape: tuple[int, ...]) -> Tensor:
        """The tensor at `path`, as [B, *shape]."""
        try:
            given = picked(tree, path)
        except (LookupError, TypeError):
            raise UserError(f"{name} is missing") from None
        if not is_tensor(given):
            raise UserError(f"{name} is a {type(given).__name__}, and must be a tensor")
        rows, wanted = as_tensor(given), (self.count, *shape)
        is_one_each = rows.numel() == math.prod(wanted) == self.count  # as [B] or as [B, 1]
        if rows.shape != wanted and not is_one_each:
            raise UserError(f"{name} has shape {tuple(rows.shape)}, and must have {wanted}")
        return rows.reshape(wanted)


def as_tensor(array: Any) -> Tensor:
    """`array`, of any library that has DLPack, on the same memory."""
    return array.detach() if isinstance(array, Tensor) else torch.from_dlpack(array)


def _importer_for(array: Any) -> Callable[[Tensor], Any]:
    """What makes a tensor an array of the same library as `array`, if that has a way."""
    if hasattr(array, "__array_namespace__"):
        library = array.__array_namespace__()
    else:
        library = sys.modules[type(array).__module__.partition(".")[0]]
    if library is torch or not hasattr(library, "from_dlpack"):
        return lambda tensor: tensor
    return lambda tensor: library.from_dlpack(tensor.contiguous())
