"""The places where envs put their action masks, and the one way to read them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

import gymnasium

from dqn.common.errors import UserError
from dqn.envs.actions import Actions, MaskLayout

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


def mask_policy(action_mask: bool | Literal["auto"], found: bool) -> Masks:
    """What becomes of masks under `env.action_mask`, given whether a trial `found` any."""
    if action_mask == "auto":
        return "used" if found else "unexpected"
    return "used" if action_mask else "ignored"


def has_mask_key(space: gymnasium.Space[Any]) -> bool:
    return isinstance(space, gymnasium.spaces.Dict) and "action_mask" in space.spaces


def mask_method(env: gymnasium.Env[Any, Any]) -> Callable[[], Any] | None:
    """The `action_masks` method of the outermost wrapper or env that has one."""
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method if callable(method) else None


def masks_in(
    sources: Sequence[MaskSource], observation: Any, info: dict[str, Any], of_method: Any = None
) -> dict[MaskSource, Any]:
    """The masks that one env gives in `sources`. `of_method` is what `action_masks()` returned."""
    # A key that is missing from the observation is reported when that is stored.
    inside = observation.get("action_mask") if isinstance(observation, dict) else None
    masks = {"info": info.get("action_mask"), "observation": inside, "method": of_method}
    return {source: masks[source] for source in sources if masks[source] is not None}


class MaskSearch:
    """Learns in a trial where an env gives its masks, and refuses masks that are malformed.

    Args:
        actions: The env's actions.
        chosen: The one place to look, "auto" for all that the env has, or None to ignore masks.
        space: The env's observation space.
        has_method: Whether the env has `action_masks()`.

    Attributes:
        sources: The places to look in.
    """

    def __init__(
        self,
        actions: Actions,
        chosen: MaskSource | Literal["auto"] | None,
        space: gymnasium.Space[Any],
        has_method: bool,
    ) -> None:
        present = {"info": True, "observation": has_mask_key(space), "method": has_method}
        if chosen and chosen != "auto" and not present[chosen]:
            raise UserError(f"env.mask_source={chosen} needs {PLACES[chosen]}, which it lacks.")
        self.sources = [place for place in PLACES if present[place] and chosen in (place, "auto")]
        self._actions = actions
        self._seen: dict[MaskSource, Any] = {}

    def note(self, masks: dict[MaskSource, Any]) -> None:
        """Check the masks that an env gave with one observation."""
        readings = set()
        for source, mask in masks.items():
            try:
                readings.add(self._actions.legal(mask).tobytes())
            except UserError as error:
                mend = "To train without masks, set env.action_mask=false."
                raise UserError(f"in {PLACES[source]}, {error}. {mend}") from None
        if len(readings) > 1:
            raise UserError(
                f"{' and '.join(PLACES[source] for source in masks)} allow different actions. "
                f"Choose with {' or '.join(f'env.mask_source={source}' for source in masks)}."
            )
        self._seen |= masks

    @property
    def source(self) -> MaskSource | None:
        """The best of the places in which a mask was seen."""
        return next((source for source in PLACES if source in self._seen), None)

    @property
    def layout(self) -> MaskLayout:
        """What a run notes of the masks, so that an exported model takes them as they come."""
        actions = self._actions
        if self.source is None:
            return actions.mask_layout
        if actions.is_joined(self._seen[self.source]):
            return "joined"
        return actions.mask_layout if sum(actions.sizes) == actions.count else "auto"


class MaskInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Brings the first mask of `sources` to `info`, where backends look. `search` sees them all."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        sources: Sequence[MaskSource],
        search: MaskSearch | None = None,
    ) -> None:
        super().__init__(env)
        self._sources, self._search = sources, search
        self._method = mask_method(env) if "method" in sources else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = self.env.reset(seed=seed)
        return observation, self._with_mask(observation, info, False, False)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = self._with_mask(observation, info, terminated, truncated)
        return observation, reward, terminated, truncated, info

    def _with_mask(
        self, observation: Any, info: dict[str, Any], terminated: bool, truncated: bool
    ) -> dict[str, Any]:
        of_method = None
        if self._method and not terminated:
            # Other libraries never ask after the last step, so the method may not be ready for it.
            with contextlib.suppress(Exception) if truncated else contextlib.nullcontext():
                of_method = self._method()
        masks = list(masks_in(self._sources, observation, info, of_method).items())
        if self._search:
            # After the last step, an env may well keep only one of its masks up to date.
            self._search.note(dict(masks[:1] if terminated or truncated else masks))
        info = dict(info)
        if masks:
            info["action_mask"] = masks[0][1]
        else:
            info.pop("action_mask", None)
        return info
