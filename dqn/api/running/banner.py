"""The lines shown before and after training."""

from typing import Any

import torch

from dqn.api.running import extra_steps, logged
from dqn.common.hardware import in_units
from dqn.config.settings import Settings
from dqn.envs import Spaces
from dqn.envs.action_arrays import LEVELS
from dqn.envs.goals import has_goals
from dqn.learners import PQNLearner
from dqn.runs.folder import RunFolder
from dqn.runs.foreign import key_of_label
from dqn.training.estimation.estimator import Estimator
from dqn.training.evaluation.evaluator import Evaluator
from dqn.training.evaluation.results import shown
from dqn.training.loop import Loop

_COUNTS_OF_CUTS = ("capped", "best_capped", "random_capped", "baseline_capped")


def banner(
    settings: Settings, loop: Loop, evaluator: Evaluator | Estimator, folder: RunFolder
) -> str:
    learner, ring = loop.learner, loop.learner.ring
    choices = settings.choices.items()
    parts = [f"{group}={option}" for group, option in choices if group not in ("env", "tuning")]
    if learner.target_network is learner.acting:
        # Not an error, so that one sweep can compare rules with and without a target network.
        parts = ["(no target network)" if p.startswith("target_sync=") else p for p in parts]
    rolls_out = isinstance(learner, PQNLearner)
    parts += ["(no replay)"] if rolls_out else []
    parts += [f"dueling={settings.dueling}"] if "head" in settings.choices else []
    weights = sum(weight.numel() for weight in learner.network.parameters())
    device = f"{learner.device.type}, threads={torch.get_num_threads()}"
    if learner.device.type == "cuda":
        device = torch.cuda.get_device_name(learner.device)
    if getattr(learner.network.network, "low_precision", False):
        device += ", bfloat16"
    seeds = f" for each of {settings.seeds} seeds" if settings.seeds > 1 else ""
    start = f", from step {loop.clock.steps:,}" if loop.clock.steps else ""
    stored = "rollouts" if rolls_out else "replay"
    if ring.on_host:
        stored += " (compressed, so this is an estimate)"
    spec, tuning = loop.envs.spec, settings.choices.get("tuning")
    if isinstance(evaluator, Estimator):
        judged, extra = evaluator.describe(), ""
    else:
        played = evaluator.envs.spec
        elsewhere = f" on {played.name} as eval.env changes it" if settings.eval.env else ""
        if played.setting:
            elsewhere += f", {played.setting}"
        judged = evaluator.budget.describe(elsewhere) if settings.extra_steps else "none"
        extra = extra_steps.opening_line(settings, loop, evaluator)
    notes = [*spec.notes, *_on_actions(loop.envs.spaces)]
    if has_goals(loop.envs.spaces) and not (settings.hindsight or settings.data):
        notes.append("The env has goals. If they are seldom reached, add hindsight=future.")
    rows = {
        "agent": " ".join([*parts, f"n_step={_moving(settings.n_step)}"]),
        "tuning": tuning and f"the settings of tuning/{tuning}.yaml, which is made for this env",
        "env": f"{spec.name}, {settings.num_envs} at a time{seeds}",
        "data": "",
        "note": f"\n{'':<8}".join(notes),
        "plan": f"{settings.total_steps:,} steps{start}; {learner.describe()}",
        "eval": judged,
        "extra": extra,
        "device": device,
        "memory": f"{in_units(ring.nbytes)} of {stored} on {ring.device.type}, and "
        f"{in_units(weights * learner.bytes_per_weight)} for {weights:,} weights",
        "run": folder.quoted,
        "watch": f"tensorboard --logdir {folder.quoted}",
    }
    if settings.data:
        rows |= logged.banner_rows(settings, loop, rows)
    # Not the setting: without a replay there is no warm-up.
    if (warmup := learner.replay.cadence.warmup_steps) >= settings.total_steps:
        rows["warning"] = (
            f"this run will learn nothing: warmup_steps={warmup} is not below total_steps"
        )
    return "\n".join(f"{label:<8}{text}" for label, text in rows.items() if text)


def _on_actions(spaces: Spaces) -> list[str]:
    actions, notes = spaces.of_one.actions, []
    if actions.index_shape and len(actions.sizes) > 1 and not spaces.team:
        notes.append(
            f"Each of the action's {len(actions.sizes):,} dimensions is valued on its own."
        )
    if any(
        ordered and n == LEVELS for n, ordered in zip(actions.sizes, actions.ordered, strict=True)
    ):
        notes.append(
            f"A continuous action takes {LEVELS} even levels, from one bound to the other."
        )
    return notes


def command(settings: Settings, name: str, folder: RunFolder) -> str:
    """How to `resume` or `eval` a run. One that was given objects in Python needs them again."""
    keys = set(map(key_of_label, settings.sources.objects))
    if name == "eval":  # Playing needs no baseline.
        labels = [label for label in settings.sources.objects if "<eval.baseline" not in label]
        keys = set(map(key_of_label, labels))
    if name == "eval" and keys - {"callbacks", "losses", "data"}:
        return "dqn.evaluate(run.policy, env)"
    if name == "resume" and keys:
        return f"dqn.resume({str(folder.path)!r}, {', '.join(f'{k}=...' for k in sorted(keys))})"
    return folder.command(name)


def closing_lines(settings: Settings, summaries: list[dict[str, Any]], first: RunFolder) -> str:
    """The scores, and a verdict if something went wrong. `first` is the first seed's folder."""

    def each(key: str, error: str = "", *cuts: str) -> str:
        return ", ".join(
            shown(summary[key], summary.get(error), sum(summary[cut] for cut in cuts))
            for summary in summaries
        )

    lines, one = [], summaries[0]
    if one["stopped_by"]:
        lines.append(f"Stopped at step {one['env_steps']:,} by {one['stopped_by']}.")
    if "estimate" in one:
        return "\n".join([*lines, logged.closing_lines(summaries, first)])
    if "train_return_mean" in one:
        return "\n".join([*lines, extra_steps.closing_line(summaries)])
    scores = [
        f"Final return: {each('eval_return_mean', 'eval_return_se', 'capped')}.",
        f"Best: {each('best_eval_return_mean', '', 'best_capped')}.",
    ]
    gains = []
    for key, name in {"random": "random play", "baseline": "baseline"}.items():
        if one.get(f"{key}_return_mean") is not None:
            cut, gain, played = f"{key}_capped", f"gain_over_{key}", one[f"{key}_episodes"]
            is_part = played not in (None, one["eval_episodes"])
            fewer = f" (the first {played:,} episodes)" if is_part else ""
            scores.append(f"{name.capitalize()}: {each(f'{key}_return_mean', '', cut)}{fewer}.")
            if one[gain] is not None:
                gains.append(f"Gain over {name}: {each(gain, f'{gain}_se', 'capped', cut)}.")
    if any(summary.get(key) for summary in summaries for key in _COUNTS_OF_CUTS):
        lines.append(
            "A score marked (cut) is not that of whole episodes: some had not ended when they were "
            f"stopped, at {one['eval_cap']:,} steps or sooner. eval.max_steps sets that length."
        )
    if gains:
        played = f"{one['eval_episodes']:,} fresh episode{'s' if one['eval_episodes'] > 1 else ''}"
        lines.append(f"On {played}, the same for all (± is the standard error): {' '.join(gains)}")
    lines.append(f"{' '.join(scores)} To play: {command(settings, 'eval', first)}")
    if unwell := [index for index, summary in enumerate(summaries) if summary["verdict"]]:
        which = f"{len(unwell)} of {len(summaries)} seeds need a look. In seed_{unwell[0]}: "
        lines.append((which if len(summaries) > 1 else "") + summaries[unwell[0]]["verdict"])
    return "\n".join(lines)


def _moving(value: object) -> str:
    return f"{value['start']}..{value['end']}" if isinstance(value, dict) else str(value)
