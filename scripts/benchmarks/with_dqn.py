"""Our side."""

import torch

from benchmarks import work as same
from benchmarks.work import Advance, Work
from dqn.cli.composition import compose
from dqn.config.build import build_env, build_learner
from dqn.config.device import choose_threads, prepare_device
from dqn.envs import Envs
from dqn.training.loop import Loop


def setup(work: Work, *overrides: str) -> Advance:
    return advancing(
        *(["env=atari", "env.protocol=classic"] if work.atari else ["torso.hidden=[64,64]"]),
        *("torso.layer_norm=false", "dueling=none", "target=network", "n_step=1", "lr_schedule=1"),
        *(f"num_envs={work.envs}", f"device={work.device}", f"lr={same.LR}"),
        *(f"batch_size={same.BATCH_SIZE}", f"steps_per_update={same.STEPS_PER_UPDATE}"),
        *(f"replay.capacity={same.CAPACITY}", f"warmup_steps={same.WARMUP_STEPS}"),
        *(f"target_sync.period={same.TARGET_PERIOD}", f"exploration.epsilon={same.EPSILON}"),
        *overrides,
    )


def advancing(*overrides: str) -> Advance:
    settings = compose(*overrides)
    device = torch.device(settings.device)
    prepare_device(device, deterministic=False)
    envs = Envs(build_env(settings), settings.num_envs)
    learner = build_learner(settings, envs.spaces, device)
    torch.set_num_threads(choose_threads(settings.threads, learner.network, settings.batch_size))
    loop = Loop(envs, learner, settings.total_steps, settings.clip_rewards)

    def advance(steps: int) -> None:
        end = loop.clock.steps + steps
        while loop.clock.steps < end:
            loop.tick()

    return advance
