"""Settings that follow from others. Most follow `total_steps`, so that few steps go far."""

import math
from typing import Any, get_args

from dqn.common.dotted import differences, dotted, with_autos
from dqn.config.settings import FollowsTheSurvey, final_value

_FULL_RUN, _FULL_STRIDE = 200_000, 24
# A factored action has more to learn from each step.
_FACTORED_STRIDE = 8
# A run of a hundredth of those steps then makes an update at every step.
_GROWTH = 0.7
_UPDATES_PER_TARGET, _FACTORED_UPDATES_PER_TARGET = 8, 32
_SHORTEST_PERIOD = 50  # Targets that follow faster than new data arrives chase their own errors.
# The fewer steps there are to an update, the more a high rate learns them by heart.
_LR_PER_STEP, _HIGHEST_LR, _HIGHEST_FACTORED_LR = 4e-4, 2e-3, 1e-3
# With no new data to correct them, backups beyond those that the horizon needs only add errors.
_HORIZONS_OFFLINE, _FEWEST_BACKUPS = 7, 700
_LONGEST_WARMUP = 1000
# With a memory, batches are this many times as large and as rare, to hold several sequences.
_MEMORY_BATCHES = 4
_PRETRAINING = 0.1  # of a run with demonstrations
# The poor play of a run's start is worth forgetting: fitting it costs precision where it matters.
_LEAST_CAPACITY, _MOST_CAPACITY = 50_000, 100_000
# Weight decay is this over the run's steps, so that weights forget over a set share of the run.
_DECAY_STEPS, MOST_DECAY = 100_000, 1.0
HELD = 0.5  # of the spells of exploration
# What holds unless a survey of the env finds otherwise.
_UNSURVEYED = {"gamma": 0.99, "dead_moves": False, "env.hidden_limit": None}


def with_budget(config: dict[str, Any], preset: dict[str, Any] | None = None) -> dict[str, Any]:
    """`config`, with a number for each such `auto`. Bad values are left to be refused later.

    `preset` may give a long run's `full_stride` of steps to an update, and `updates_per_target`.
    The env is not known yet, so `if_factored` gets the keys that factored actions would change,
    and `to_survey` those that a survey of it may change.
    """
    given = dotted(config)
    left = [key for key in get_args(FollowsTheSurvey) if given.get(key) == "auto"]
    config = with_autos(config, _UNSURVEYED) | {"to_survey": left}
    flat = _resolved(config, preset or {}, factored=False)
    factored = flat if config.get("data") else _resolved(config, preset or {}, factored=True)
    return flat | {"if_factored": differences(flat, factored)}


def _resolved(config: dict[str, Any], preset: dict[str, Any], factored: bool) -> dict[str, Any]:
    full_stride = _number(preset.get("full_stride"), _FACTORED_STRIDE if factored else _FULL_STRIDE)
    usual = _FACTORED_UPDATES_PER_TARGET if factored else _UPDATES_PER_TARGET
    updates_per_target = _number(preset.get("updates_per_target"), usual)
    total = _number(config.get("total_steps"), _FULL_RUN)
    stride = max(1, round(full_stride * min(1, total / _FULL_RUN) ** _GROWTH))
    warmup = min(_LONGEST_WARMUP, int(total) // 20)
    size = _MEMORY_BATCHES if config.get("memory") else 1
    found = {"num_envs": stride, "steps_per_update": size * stride, "warmup_steps": warmup}
    found["n_step"] = 4 if factored else 2
    config = with_autos(config, found)
    steps = _number(config.get("steps_per_update"), stride)
    effort = _number(config.get("effort"), 1)
    if config.get("lr") == "auto":
        highest = _HIGHEST_FACTORED_LR if factored else _HIGHEST_LR
        rate = min(highest, _LR_PER_STEP * max(1, steps / size))
        config["lr"] = round(rate * (size / max(1, effort)) ** 0.5, 6)
    if effort != 1 and steps == config.get("steps_per_update"):
        steps = config["steps_per_update"] = steps / effort
    if isinstance(sync := config.get("target_sync"), dict) and sync.get("period") == "auto":
        period = max(_SHORTEST_PERIOD, math.ceil(updates_per_target * steps / size**0.5))
        if config.get("data") and not config.get("demonstrations"):
            gamma = _number(final_value(config.get("gamma")), 0.99)
            backups = _HORIZONS_OFFLINE / max(1 - gamma, 1e-9)
            period = max(period, int(total / max(backups, _FEWEST_BACKUPS)))
        config["target_sync"] = sync | {"period": period}
    # Any other torso gets the vector that it expects. A log has columns, and goals have gaps.
    takes_boards = isinstance(torso := config.get("torso"), dict) and torso.get("boards") is True
    of_any_actions = {
        "replay.capacity": min(max(int(total) // 4, _LEAST_CAPACITY), _MOST_CAPACITY),
        "encoder.rescale": not config.get("scale_inputs"),
        "encoder.boards": takes_boards and not (config.get("data") or config.get("hindsight")),
        "demonstrations.pretrain_steps": int(total * _PRETRAINING),
    }
    return with_autos(config, of_any_actions | _of_parts(int(total), factored))


def _of_parts(total: int, factored: bool) -> dict[str, Any]:
    if not factored:
        return {
            "exploration.held": HELD,
            "exploration.epsilon.end": 0.02,
            "exploration.epsilon.over": "20%",
            "optimizer.orthogonal": True,
            "optimizer.weight_decay": 0.0,
        }
    return {
        "exploration.held": 0.0,  # One dimension that is stuck for long spoils what the others do.
        "exploration.epsilon.end": 0.05,
        "exploration.epsilon.over": "10%",
        "optimizer.orthogonal": False,
        "optimizer.weight_decay": round(min(MOST_DECAY, _DECAY_STEPS / max(total, 1)), 3),
    }


def _number(value: Any, otherwise: float) -> float:
    return value if isinstance(value, int | float) and 0 < value < math.inf else otherwise
