"""Format 2's state of the evaluations."""

import math
import statistics
from typing import Any


def checkpoint_from_2(state: dict[str, Any]) -> dict[str, Any]:
    old = state["callbacks"].get("dqn.evaluator", {})
    if "judged" not in old:  # A run with no env has estimates in its place.
        return state
    latest, judged = old["latest"], old["judged"]
    # An evaluation after the final one means that the run was extended.
    members = zip(latest["members"], judged["members"], strict=True)
    summaries = [_summary(*pair) for pair in members] if judged["step"] == latest["step"] else []
    capped = {(at, latest["step"]): own["capped"] for at, own in enumerate(latest["members"])}
    # Each evaluation had instances of its own. With no returns, these weights play again.
    best = [
        own and own | {"returns": [], "task": "", "capped": capped.get((at, own["step"]), 0)}
        for at, own in enumerate(old["best"])
    ]
    new = {
        "considered_at": old["considered_at"],
        "evaluated_at": max(0, latest["step"]),
        "episode_at": old["episode_at"],
        "final": {"step": judged["step"] if summaries else -1, "members": summaries},
        "best": best,
        "returns": old["returns"],
        "budget": old["budget"] | {"scouts": True, "episodes": 0},
    }
    return state | {"callbacks": state["callbacks"] | {"dqn.evaluator": new}}


def _summary(latest: dict[str, Any], judged: dict[str, Any]) -> dict[str, Any]:
    returns = latest["returns"]
    error = statistics.stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else None
    return judged | {
        "eval_return_mean": statistics.fmean(returns),
        "eval_return_se": error,
        "eval_episodes": len(returns),
        "capped": latest["capped"],
        # Random play met other instances, and no more than its mean was kept.
        "random_episodes": None,
        "random_capped": 0,
        "gain_over_random": None,
    }
