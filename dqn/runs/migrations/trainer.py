"""Earlier formats' settings of a run, and state of the envs, evaluations and logs."""

from typing import Any

# Format 1 shortened these defaults for a short run, which only `auto` does now.
_DEFAULT_CAPS = (10_000, 27_000)
_UNKNOWN_TO_1 = {"compress_replay": "auto", "cpu_graphs": True, "play_back": True}
_UNKNOWN_TO_1 |= {"sequence_length": 64, "burn_in": 8}


def config_from_1(config: dict[str, Any]) -> dict[str, Any]:
    config, protocol = _UNKNOWN_TO_1 | config, config.get("eval")
    if isinstance(protocol, dict) and protocol.get("max_steps") in _DEFAULT_CAPS:
        return config | {"eval": protocol | {"max_steps": "auto"}}
    return config


def config_from_2(config: dict[str, Any]) -> dict[str, Any]:
    return {"stop_if_diverged": True, "extra_steps": True} | config


def checkpoint_from_1(state: dict[str, Any]) -> dict[str, Any]:
    loop, evaluations = state["loop"], state["examiner"]
    # With no checksums, a playback is compared at its end alone.
    envs = loop["envs"] | {"checksums": loop["envs"]["actions"][:0]}
    evaluator = {
        "considered_at": evaluations["evaluated_at"],
        "episode_at": 0,
        "latest": {"step": -1, "members": []},
        "judged": {"step": -1, "members": []},
        # The cap grew with the run. With none noted, these weights play again before a comparison.
        "best": [best and best | {"returns": [], "cap": None} for best in evaluations["best"]],
        "returns": [[] for _ in evaluations["best"]],
        "budget": {"cap": None, "cap_was_met": False, "spent": 0, "greedy_length": 0.0}
        | {"first_lengths": [], "latest_lengths": []},
    }
    return {
        "id": None,
        "agent": state["agent"],
        "loop": loop | {"envs": envs, "actions": None},
        "callbacks": {"dqn.evaluator": evaluator, "dqn.recorder": state["table_sizes"]},
        "stopped_by": None,
        "total_steps": None,
        "wall_seconds": state["wall_seconds"],
    }
