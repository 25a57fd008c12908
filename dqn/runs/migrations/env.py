"""What earlier formats stored of the env and its goals."""

import math
from typing import Any

# Format 1 read masks from `info` alone, with a flag for each combination, and checked nothing.
_AS_IT_WAS = {
    "mask_source": "info",
    "mask_layout": "combinations",
    "instances": "many",
    "seed_globals": False,
    "as_is": True,
}


def config_from_1(config: dict[str, Any]) -> dict[str, Any]:
    env = config.get("env")
    if not isinstance(env, dict) or env.get("_target_") != "dqn.envs.GymEnv":
        return config
    return config | {"env": env | _AS_IT_WAS}


def checkpoint_from_2(state: dict[str, Any]) -> dict[str, Any]:
    """Hindsight now also keeps the lowest rewards at which episodes ended, and knows none yet."""
    reader = state["loop"]["learner"].get("reader", {})
    if "records" in reader:
        reader["endings.records"] = records = reader.pop("records")
        reader["endings.lowest"] = records.new_full((records.shape[1], 31), math.inf)
    return state
