"""Finds out by a short play where an env of tensors keeps its masks, and how its episodes end."""

import dataclasses
from typing import Any, Literal, NamedTuple

import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from torch.utils._pytree import tree_map

from dqn.common.errors import UserError
from dqn.envs.kinds import holds_tensors
from dqn.envs.masks import MaskSearch, MaskSource, masks_in
from dqn.envs.spaces import Spaces
from dqn.envs.stepping.vector import autoreset_mode, declares_mode, mask_method
from dqn.envs.tensors.handover import Handover, Stepped, as_tensor
from dqn.envs.trials.first_steps import require_results
from dqn.envs.trials.trial import TRIAL_STEPS

_MOST_TICKS = 2000  # for an env that does not say how it resets
_HOW_TO_DECLARE = (
    'Set metadata["autoreset_mode"] to gymnasium.vector.AutoresetMode.SAME_STEP if it resets '
    "within an episode's last step, or to NEXT_STEP if the step after that one only resets."
)


class Endings(NamedTuple):
    same_step: bool  # It resets within an episode's last step.
    gives_final: bool  # It then tells the last observation.
    steps: int = 0  # that were made to find this out


def find_masks(
    env: VectorEnv, spaces: Spaces, chosen: MaskSource | Literal["auto"] | None
) -> tuple[Spaces, MaskSource | None]:
    """`spaces` with the masks that come with a reset, and their place. It looks in `chosen`."""
    require_results(result := env.reset(seed=0), "reset")
    if not holds_tensors(result[0]):
        raise UserError(
            "its observations are no tensors. To train on a vector env of NumPy arrays, pass the "
            "object itself to dqn.train."
        )
    method = mask_method(env)
    search = MaskSearch(spaces.actions, chosen, env.single_observation_space, bool(method))
    masks = masks_in(search.sources, *result, method() if method and chosen else None)
    search.note({source: tree_map(_first_row, mask) for source, mask in masks.items()})
    if search.source is None:
        return spaces, None
    actions = dataclasses.replace(spaces.actions, mask_layout=search.layout)
    inside = search.source == "observation"
    return Spaces(spaces.fields, actions, spaces.frame_stack, True, inside), search.source


def find_endings(handover: Handover, may_step: bool) -> Endings:
    """An env shows that it resets in the same step if it tells a last observation, or if the step
    after an ending pays or ends again. Nothing shows the opposite, so that has to be declared.
    """
    mode = autoreset_mode(handover.env) if declares_mode(handover.env) else None
    if mode == AutoresetMode.DISABLED:
        raise UserError(f"it must reset its envs by itself. {_HOW_TO_DECLARE}")
    ticks = 0 if not may_step else TRIAL_STEPS if mode else _MOST_TICKS
    generator, outcome = torch.Generator().manual_seed(0), handover.reset(seed=0)
    shown, made = False, 0
    while made < ticks and not shown and outcome.final is None:
        ended = outcome.terminated | outcome.truncated
        outcome = handover.step(_random_actions(handover, outcome, generator))
        eventful = outcome.terminated | outcome.truncated | (outcome.reward != 0)
        shown, made = bool((ended & eventful).any()), made + 1
        if mode and ended.any():
            break
    gives_final = outcome.final is not None
    if mode is None and not (shown or gives_final):
        raise UserError(f"it does not say when it resets, and play did not show. {_HOW_TO_DECLARE}")
    if mode == AutoresetMode.NEXT_STEP and (shown or gives_final):
        raise UserError(f"it resets in the same step, yet declares NEXT_STEP. {_HOW_TO_DECLARE}")
    return Endings(mode != AutoresetMode.NEXT_STEP, gives_final, made * handover.count)


def _random_actions(handover: Handover, now: Stepped, generator: torch.Generator) -> torch.Tensor:
    draws = torch.rand(handover.count, *handover.spaces.actions.options, generator=generator)
    return (draws + now.view[-1].cpu() if handover.spaces.has_masks else draws).argmax(-1)


def _first_row(array: Any) -> Any:
    return as_tensor(array)[0].cpu().numpy()
