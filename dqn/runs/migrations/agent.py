"""Format 1's settings and state of the agent."""

from typing import Any

_RENAMED = {
    "dqn.munchausen.Munchausen": "dqn.targets.Munchausen",
    "dqn.noisy.Noisy": "dqn.exploration.Noisy",
    "dqn.optimizers.Adam": "torch.optim.Adam",
}
# What these did where a config was silent.
_DEFAULTS = {
    "dqn.networks.Encoder": {"images": "grids"},
    "dqn.networks.ScalarHead": {"loss": "huber"},
}


def config_from_1(config: dict[str, Any]) -> dict[str, Any]:
    nodes = {key: _node_from_1(value) for key, value in config.items()}
    return nodes | dict.fromkeys(("scale_inputs", "scale_values", "cut_returns"), False)


def _node_from_1(node: Any) -> Any:
    if not isinstance(node, dict) or not isinstance(target := node.get("_target_"), str):
        return node
    renamed = {"_target_": _RENAMED.get(target, target)}
    return renamed | _DEFAULTS.get(target, {}) | node | renamed  # `_target_` stays the first key


def checkpoint_from_1(state: dict[str, Any]) -> dict[str, Any]:
    learner = state["loop"]["learner"]
    if "exp_avg" in (adam := learner.get("optimizer", {})):
        # Format 1's own Adam had a list of each average, and one count for all weights.
        averages = zip(adam["exp_avg"], adam["exp_avg_sq"], strict=True)
        learner["optimizer"] = {
            index: {"step": adam["step"][0].clone(), "exp_avg": mean, "exp_avg_sq": square}
            for index, (mean, square) in enumerate(averages)
        }
    return state | {"agent": config_from_1(state["agent"])}


def config_from_2(config: dict[str, Any]) -> dict[str, Any]:
    exploration = config.get("exploration")
    if isinstance(exploration, dict) and exploration.get("_target_") == "dqn.exploration.Ensemble":
        config = config | {"exploration": exploration | {"shrink_prior": False}}
    added = {"action_lr": 1.0, "shared_hidden": 0, "bound_targets": False}
    return config | added | {"effort": 1, "dead_moves": False}


def checkpoint_from_2(state: dict[str, Any]) -> dict[str, Any]:
    total = state["total_steps"]  # Format 1 did not note it.
    loop = state["loop"] | {"plans": [(total, 0)] if total else []}
    return state | {"agent": config_from_2(state["agent"]), "loop": loop}
