"""The options of each config group, read from `configs/`, so that a new one is tested at once."""

import itertools
import random
from pathlib import Path

from harness import TINY, settings
from scripted import pictures

CONFIGS = Path(__file__).parents[2] / "configs"
BRIEF = {
    "total_steps": 16,
    "num_envs": 2,
    "batch_size": 4,
    "steps_per_update": 4,
    "warmup_steps": 0,
}


def options(group):
    if group in ("dueling", "n_step", "seeds"):
        return {"dueling": ["none", "mean", "max"], "n_step": [1, 3], "seeds": [1, 2]}[group]
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))


def brief(**choices):
    """Settings for a few updates. Each option is composed once, and the nodes are then mixed."""
    changes = BRIEF | {"n_step": 1}
    for group, option in choices.items():
        if (CONFIGS / group).is_dir():
            option = getattr(settings(*TINY, f"{group}={option}"), group)
        if group == "replay" and "capacity" in option:
            option = option | {"capacity": 20}
        if group == "torso" and "hidden" in option:
            option = option | {"hidden": [8]}
        if group == "exploration" and "members" in option:
            option = option | {"members": 3}
        changes[group] = option
    return settings(*TINY, "replay.capacity=20", "torso.hidden=[8]").changed(**changes)


def on_small_pictures(**choices):
    """Settings and an env with one cheap convolution, where the torso is not the point."""
    return brief(torso="minatar", **choices), pictures(side=10)


def every(*groups):
    choices = itertools.product(*map(options, groups))
    return [dict(zip(groups, choice, strict=True)) for choice in choices]


def every_pair(*groups):
    """A few combinations in which any two options of different groups meet."""
    rng, chosen = random.Random(0), []

    def pairs(choice):
        return set(itertools.combinations(choice.items(), 2))

    unmet = {tuple(c.items()) for two in itertools.combinations(groups, 2) for c in every(*two)}
    known = {group: options(group) for group in groups}
    while unmet:
        candidates = [{group: rng.choice(known[group]) for group in groups} for _ in range(50)]
        chosen.append(max(candidates, key=lambda choice: len(pairs(choice) & unmet)))
        unmet -= pairs(chosen[-1])
    return chosen


def label(choices):
    return "-".join(map(str, choices.values()))
