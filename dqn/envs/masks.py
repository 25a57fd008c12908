"""The places where envs put their action masks."""

import contextlib
from collections.abc import Callable
from typing import Any, Literal

import gymnasium

# In order of preference, where an env gives the same mask in several.
MaskSource = Literal["info", "observation", "method"]
PLACES: dict[MaskSource, str] = {
    "info": 'info["action_mask"]',
    "observation": 'observation["action_mask"]',
    "method": "action_masks()",
}
# What becomes of masks. Where none is expected, meeting one in `info` is an error.
Masks = Literal["used", "ignored", "unexpected"]
LATE_MASK = (
    'it gave info["action_mask"], but none in its first steps, so this run keeps no masks. Train '
    "with env.action_mask=true to honour them, or false to ignore them"
)


def has_mask_key(space: gymnasium.Space[Any]) -> bool:
    return isinstance(space, gymnasium.spaces.Dict) and "action_mask" in space.spaces


def mask_method(env: gymnasium.Env[Any, Any]) -> Callable[[], Any] | None:
    """The `action_masks` method of the outermost wrapper or env that has one."""
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method if callable(method) else None


def mask_from(
    source: MaskSource, method: Callable[[], Any] | None, result: tuple[Any, ...]
) -> Any | None:
    """The mask that goes with `result`, which `reset` or `step` has just returned."""
    if source == "info":
        return result[-1].get("action_mask")
    if source == "observation":
        # A missing key is reported when the observation is stored.
        return result[0].get("action_mask") if isinstance(result[0], dict) else None
    terminated, truncated = result[2:4] if len(result) > 2 else (False, False)
    if method is None or terminated:
        return None
    # Other libraries never ask after the last step, so the method may not be ready for it.
    with contextlib.suppress(Exception) if truncated else contextlib.nullcontext():
        return method()
    return None


class MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Brings the mask from `source` to `info`, which is where backends look."""

    def __init__(self, env: gymnasium.Env[Any, Any], source: MaskSource) -> None:
        super().__init__(env)
        self._source: MaskSource = source
        self._method = mask_method(env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._with_mask(self.env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        return self._with_mask(self.env.step(action))

    def _with_mask(self, result: tuple[Any, ...]) -> tuple[Any, ...]:
        info = {**result[-1], "action_mask": mask_from(self._source, self._method, result)}
        if info["action_mask"] is None:
            del info["action_mask"]
        return *result[:-1], info
