"""Format 1's settings and state of the agent."""

from typing import Any

_RENAMED = {
    "dqn.munchausen.Munchausen": "dqn.targets.Munchausen",
    "dqn.noisy.Noisy": "dqn.exploration.Noisy",
}


def config_from_1(config: dict[str, Any]) -> dict[str, Any]:
    return {key: _node_from_1(value) for key, value in config.items()}


def _node_from_1(node: Any) -> Any:
    if not isinstance(node, dict) or not isinstance(target := node.get("_target_"), str):
        return node
    return node | {"_target_": _RENAMED.get(target, target)}


def checkpoint_from_1(state: dict[str, Any]) -> dict[str, Any]:
    return state | {"agent": config_from_1(state["agent"])}
