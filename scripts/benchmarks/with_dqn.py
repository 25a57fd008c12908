"""Our side."""

import torch

from benchmarks import work as same
from benchmarks.work import Advance, Work
from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.config.composing.compose import compose
from dqn.envs import Envs


def setup(work: Work, *overrides: str) -> Advance:
    return advancing(
        *(["env=atari", "env.protocol=classic"] if work.atari else ["torso.hidden=[64,64]"]),
        *("torso.layer_norm=false", "torso.standardize=false", "dueling=none", "head.loss=huber"),
        *("target=network", "n_step=1", "lr_schedule=1", "exploration=epsilon_greedy"),
        *("scale_inputs=false", "scale_values=false"),  # which the peers do not do
        "precision=float32",
        *(f"num_envs={work.envs}", f"device={work.device}", f"lr={same.LR}"),
        *(f"batch_size={same.BATCH_SIZE}", f"steps_per_update={same.STEPS_PER_UPDATE}"),
        *(f"replay.capacity={same.CAPACITY}", f"warmup_steps={same.WARMUP_STEPS}"),
        *(f"target_sync.period={same.TARGET_PERIOD}", f"exploration.epsilon={same.EPSILON}"),
        *overrides,
    )


def advancing(*overrides: str) -> Advance:
    settings = compose(*overrides)
    device = torch.device(settings.device)
    loop = build_loop(settings, Envs(build_env(settings), settings.num_envs), device)

    def advance(steps: int) -> None:
        end = loop.clock.steps + steps
        while loop.clock.steps < end:
            loop.tick()

    return advance
