"""A run's config as dotted keys with text values, and which of them describe the agent."""

import json
import zlib
from typing import Any

from dqn.common.dotted import dotted
from dqn.runs.incidental import INCIDENTAL

_NO_EFFECT_ON_LEARNING = {*INCIDENTAL, "format_version", "seed", "seeds", "deterministic"}
_NO_EFFECT_ON_LEARNING |= {"log_info", "env.instances", "env.seed_globals", "env.as_is"}
_NO_EFFECT_ON_LEARNING |= {"to_survey"}  # A run stores what the survey found.
_NAMES_THE_ENV = {"env", "env._target_", "env.id", "env.game", "env.file", "tuning"}
_JSON = json.JSONEncoder(separators=(",", ":"), default=str, skipkeys=True)


def flatten(node: dict[Any, Any], prefix: str = "") -> dict[str, str]:
    return {key: _text(key, value) for key, value in dotted(node, prefix).items()}


def _text(key: str, value: Any) -> str:
    if key == "env.data":  # a whole MDP, as data or as JSON text
        text = value if isinstance(value, str) else _JSON.encode(value)
        return f"{zlib.crc32(text.encode()):08x}"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    whole = isinstance(value, float) and value.is_integer()  # 1e5 is 100000
    return str(int(value) if whole else value)


def changes_the_task(key: str) -> bool:
    rules = ("env.protocol", "env.data", "env.max_episode_steps")
    return key in rules or key.startswith(("env.kwargs", "eval.env."))


def agent_settings(config: dict[str, Any]) -> dict[str, str]:
    """Dotted keys, where a component's own key holds the name of its option: head=scalar."""
    own = {key: value for key, value in config.items() if key != "choices"}
    settings = flatten(own) | flatten(config.get("choices", {}))
    return {
        key: value
        for key, value in settings.items()
        if key not in _NO_EFFECT_ON_LEARNING | _NAMES_THE_ENV
        and not changes_the_task(key)
        and not key.startswith(("hydra", "eval.baseline"))
    }
