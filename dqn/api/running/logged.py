"""The lines shown before and after a run that learns from logged data."""

from typing import Any

from dqn.config.building.parts import has_env, part
from dqn.config.settings import Settings
from dqn.replay.demonstrations import MixedReplay
from dqn.runs.folder import RunFolder
from dqn.training.estimation import Estimate
from dqn.training.loop import Loop


def banner_rows(settings: Settings, loop: Loop, rows: dict[str, Any]) -> dict[str, Any]:
    """Those of the banner's `rows` that differ in such a run."""
    replay = loop.learner.replay
    logged: Any = replay.logged if isinstance(replay, MixedReplay) else replay
    log, ring = logged.log, logged.ring
    lines = log.describe()
    if held := 0 if log.held_out is None else int(log.held_out.sum()):
        lines.append(f"{held:,} transitions are held out, to choose the weights and to judge them")
    if unused := log.transitions - held - len(ring.starts):
        lines.append(
            f"{unused:,} transitions are not learnt from, since their targets need a later step "
            "that is held out, or Sarsa's next action, which an episode that was cut short lacks"
        )
    changed = {"data": f"\n{'':<8}".join(lines)}
    if settings.demonstrations:
        limit = part(settings, "demonstrations").pretrain_steps
        plan = f"the first {limit:,} on the data alone, and then in the env, with the data kept"
        return changed | {"plan": f"{rows['plan']}; {plan}"}
    env = f"{loop.envs.spec.name}, for evaluation only" if has_env(settings) else ""
    updates = int(settings.total_steps // settings.steps_per_update)
    plan = f"{rows['plan']}, so {updates:,} updates"
    return changed | {"env": env, "plan": plan, "memory": rows["memory"].replace("replay", "data")}


def closing_lines(summaries: list[dict[str, Any]], first: RunFolder) -> str:
    """Each seed's estimate. `first` is the first seed's folder."""
    if all(summary["no_estimate"] for summary in summaries):
        reason = summaries[0]["no_estimate"]
        return f"The policy is saved. With no env it has no score, and it has no estimate: {reason}"
    lines = ["With no env, nothing was measured. This is estimated from held-out data:"]
    for index, summary in enumerate(summaries):
        # The opening lines had the notes.
        found = summary["no_estimate"] or Estimate(**summary["estimate"] | {"notes": ()})
        lines += [f"seed_{index}", str(found)] if len(summaries) > 1 else [str(found)]
    return "\n".join(
        [*lines, f"To estimate it on other data: {first.command('estimate')} --data FILE"]
    )
