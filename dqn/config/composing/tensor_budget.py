"""The budget of an env of tensors, whose steps come by the thousand and cost next to nothing."""

import math
from typing import Any

from dqn.common.dotted import with_autos
from dqn.envs.tensors.spec import has_tensor_env

_FULL_RUN, _FULL_WIDTH = 8_192_000, 4096
# Each env must live through several episodes, so a shorter run has fewer envs, and no fewer ticks.
_TICKS = _FULL_RUN // _FULL_WIDTH
_UPDATES_PER_TICK, _TICKS_PER_ROLLOUT, _TICKS_PER_LOG = 2, 16, 20
# With two-step returns and twice the updates, a cart that had learnt to balance often lost that.
_N_STEP = 5
# The envs start together, so a replay of only a few ticks would hold one phase of their episodes.
_LEAST_CAPACITY, _TICKS_KEPT = 50_000, 250
_TICKS_OF_WARMUP, _MOST_WARMUP = 10, 0.05  # The second is a share of the run.


def with_tensor_budget(config: dict[str, Any]) -> dict[str, Any]:
    """`config`, with a number for each `auto` that counts steps, if its env is one of tensors.

    An env that is already made has not told its size yet, so only `total_steps` counts then.
    """
    if not (isinstance(env := config.get("env"), dict) and has_tensor_env(env)):
        return config
    total = config.get("total_steps")
    if not (isinstance(total, int | float) and 0 < total < _FULL_RUN):
        total = _FULL_RUN  # A bad value is left to be refused later.
    width = math.ceil(total / _TICKS)
    chosen = config.get("num_envs")
    tick = max(width, chosen) if isinstance(chosen, int) else width
    found = {"log_every": max(2000, _TICKS_PER_LOG * tick)}
    if not config.get("data") or config.get("demonstrations"):
        found |= {
            "num_envs": width,
            "steps_per_update": math.ceil(width / _UPDATES_PER_TICK),
            "n_step": _N_STEP,
            "warmup_steps": min(_TICKS_OF_WARMUP * tick, int(total * _MOST_WARMUP)),
            "replay.capacity": max(_LEAST_CAPACITY, _TICKS_KEPT * tick),
            "learner.rollout_steps": _TICKS_PER_ROLLOUT * tick,
        }
    return with_autos(config, found)
