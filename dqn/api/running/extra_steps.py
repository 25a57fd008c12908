"""The steps that an env makes outside training: their count, and the key that forbids them."""

from typing import Any

from dqn.common.errors import UserError
from dqn.common.ranks import Place
from dqn.config.settings import Settings
from dqn.training.evaluation.evaluator import Evaluator
from dqn.training.evaluation.unscored import LATEST_EPISODES
from dqn.training.loop import Loop


def require_no_need_of_them(settings: Settings) -> None:
    """Refuse the keys that would do nothing under `extra_steps=false`."""
    asked = {
        "stop_at_return": settings.stop_at_return is not None,
        "eval.env": settings.eval.env,
        "eval.baseline": settings.eval.baseline,
        "eval.clip_steps": settings.eval.clip_steps,
    }
    if keys := [key for key, value in asked.items() if value]:
        raise UserError(
            f"extra_steps=false allows no evaluation, which {' and '.join(keys)} would need. "
            "Leave out one or the other."
        )


def opening_line(settings: Settings, loop: Loop, evaluator: Evaluator) -> str:
    if not settings.extra_steps:
        return "no step outside training, as extra_steps=false"
    specs = [loop.envs.spec, evaluator.envs.spec] if settings.eval.env else [loop.envs.spec]
    trials = sum(spec.trial_steps for spec in specs)
    where = "in each rank, " if Place.here().size > 1 else ""
    counts = [f"{where}{trials:,} steps at start-up"]
    if loop.playing and (behind := loop.playing.steps_to_play_back):
        counts.append(f"up to {behind:,} to play back")
    if steps := settings.eval.clip_steps:
        counts.append(f"up to {steps:,} for each clip")
    played = evaluator.budget.describe_steps(has_baseline=bool(settings.eval.baseline))
    whose = " of each seed" if settings.seeds > 1 else ""
    return (
        f"{', '.join(counts)}; for evaluation and random play{whose}, {played}. "
        "extra_steps=false makes none"
    )


def closing_line(summaries: list[dict[str, Any]]) -> str:
    means = [summary["train_return_mean"] for summary in summaries]
    shown = ", ".join("none has ended" if mean is None else f"{mean:.5g}" for mean in means)
    return (
        f"Mean return of the last training episodes, up to {LATEST_EPISODES} and with exploration: "
        f"{shown}. Nothing was evaluated, as extra_steps=false."
    )
