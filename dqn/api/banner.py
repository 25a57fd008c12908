"""The lines shown before training."""

import torch

from dqn.common.hardware import in_units
from dqn.config.settings import Settings
from dqn.learners import PQNLearner
from dqn.runs.folder import RunFolder
from dqn.training.loop import Loop

_REPLAYS_BY_DEFAULT = ("dqn.replay.Uniform", "dqn.replay.Recent")


def banner(settings: Settings, loop: Loop, folder: RunFolder) -> str:
    learner, ring = loop.learner, loop.learner.ring
    parts = [f"{group}={option}" for group, option in settings.choices.items() if group != "env"]
    if getattr(learner, "sync", None) is None:
        # Not an error, so that one sweep can compare rules with and without a target network.
        parts = ["(no target network)" if p.startswith("target_sync=") else p for p in parts]
    rolls_out = isinstance(learner, PQNLearner)
    parts += ["(no replay)"] if rolls_out else []
    parts += [f"dueling={settings.dueling}"] if "head" in settings.choices else []
    weights = sum(weight.numel() for weight in learner.network.parameters())
    device = f"{learner.device.type}, threads={torch.get_num_threads()}"
    if learner.device.type == "cuda":
        device = torch.cuda.get_device_name(learner.device)
    seeds = f" for each of {settings.seeds} seeds" if settings.seeds > 1 else ""
    start = f", from step {loop.clock.steps:,}" if loop.clock.steps else ""
    stored = "rollouts" if rolls_out else "replay"
    rows = {
        "agent": " ".join([*parts, f"n_step={settings.n_step}"]),
        "env": f"{loop.envs.spec.name}, {settings.num_envs} at a time{seeds}",
        "plan": f"{settings.total_steps:,} steps{start}; {learner.describe()}",
        "device": device,
        "memory": f"{in_units(ring.nbytes)} of {stored} on {ring.device.type}, and "
        f"{in_units(weights * learner.bytes_per_weight)} for {weights:,} weights",
        "run": folder.quoted,
        "watch": f"tensorboard --logdir {folder.quoted}",
    }
    if rolls_out and (replay := settings.replay.get("_target_")) not in _REPLAYS_BY_DEFAULT:
        # Not an error either, so that one experiment can serve several learners.
        rows["ignored"] = f"the replay {replay}, since PQN learns from its latest rollout only"
    return "\n".join(f"{label:<8}{text}" for label, text in rows.items())
