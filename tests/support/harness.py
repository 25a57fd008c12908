"""Ways to build and train agents as the command line does, without starting a process."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from dqn.api.running.launch import start
from dqn.config.building.build import build_learner
from dqn.config.building.parts import build_env
from dqn.config.composing.compose import compose
from dqn.data import Log
from dqn.envs import Envs
from dqn.training.loop import Loop

SUPPORT = Path(__file__).parent  # the envs and parts that tests name, for other processes too

# A few hundred steps with dozens of updates, and one brief evaluation.
TINY = (
    *("total_steps=400", "num_envs=4", "batch_size=8", "steps_per_update=8", "warmup_steps=50"),
    *("eval.every=0", "eval.final_episodes=2", "eval.episodes=2", "eval.max_steps=30"),
)


@functools.cache
def settings(*overrides):
    """Composing takes up to a tenth of a second; vary the result with `.changed(key=value)`."""
    return compose("device=cpu", "threads=1", *overrides)


def train(folder, *overrides, **changes):
    """Train into `folder`, and return the summary of the first seed."""
    return start(settings(*overrides).changed(run_dir=str(folder), **changes))[0]


def loop_of(config, spec=None, say=print, cpu_graphs=False):
    """The bare loop for `config`, on the env `spec` if one is given.

    Graphs change no bit, and save time from about a hundred updates on.
    """
    seeds = range(config.seed, config.seed + config.seeds)
    envs = Envs(spec or build_env(config), config.num_envs, seeds)
    learner = build_learner(config, envs.spaces, torch.device(config.device))
    steps, clip = config.total_steps, config.clip_rewards
    return Loop(envs, learner, steps, clip, config.cuda_graphs, say, cpu_graphs)


def command(*arguments, **options):
    """Run `dqn` in a process of its own, which costs seconds."""
    line = [sys.executable, "-m", "dqn", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=300, **options)


def log_of(spaces, episodes):
    """The log that holds `episodes`, in their order."""
    lengths = np.array([len(episode.actions) for episode in episodes])
    log = Log.blank(spaces, lengths, np.array([each.terminated for each in episodes], bool))
    for index, episode in enumerate(episodes):
        log.put(index, episode)
    return log
