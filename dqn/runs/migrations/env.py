"""Earlier formats' settings of the env."""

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


def config_from_2(config: dict[str, Any]) -> dict[str, Any]:
    """A key named `candidates` was an array like any other."""
    env = config.get("env")
    if not isinstance(env, dict) or env.get("_target_") != "dqn.envs.GymEnv":
        return config
    return config | {"env": env | {"candidates": False}}
