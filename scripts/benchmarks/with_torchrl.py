"""TorchRL's collector, replay buffer and loss, on Gymnasium's vector envs and preprocessing."""

import functools

import ale_py
import gymnasium
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from tensordict.nn import TensorDictSequential
from torch import Tensor, nn
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymWrapper
from torchrl.modules import EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, HardUpdate

from benchmarks import work as same
from benchmarks.work import Advance, Work


class Scale(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        return pixels / 255


def make_env(atari: bool) -> gymnasium.Env:
    if not atari:
        return gymnasium.make("CartPole-v1")
    gymnasium.register_envs(ale_py)
    return FrameStackObservation(AtariPreprocessing(gymnasium.make("PongNoFrameskip-v4")), 4)


def setup(work: Work) -> Advance:
    make = functools.partial(make_env, work.atari)
    pool = gymnasium.vector.AsyncVectorEnv if work.atari else gymnasium.vector.SyncVectorEnv
    same_step = gymnasium.vector.AutoresetMode.SAME_STEP
    games = pool([make] * work.envs, autoreset_mode=same_step) if work.envs > 1 else make()
    env = GymWrapper(games, categorical_action_encoding=True, device=work.device)
    network = nn.Sequential(Scale(), work.network()) if work.atari else work.network()
    actor = QValueActor(network, in_keys=["observation"], action_space="categorical")
    exploration = EGreedyModule(env.action_spec, same.EPSILON, same.EPSILON, device=work.device)
    stride = max(work.envs, same.STEPS_PER_UPDATE)
    batches = iter(
        Collector(env, TensorDictSequential(actor, exploration), frames_per_batch=stride)
    )
    buffer = TensorDictReplayBuffer(
        storage=LazyTensorStorage(same.CAPACITY, device=work.device), batch_size=same.BATCH_SIZE
    )
    loss = DQNLoss(actor, loss_function="smooth_l1", action_space="categorical")
    loss.make_value_estimator(gamma=same.GAMMA, device=work.device)
    period = same.TARGET_PERIOD // same.STEPS_PER_UPDATE
    follower = HardUpdate(loss, value_network_update_interval=period)
    weights = list(loss.parameters())
    optimizer = torch.optim.Adam(weights, same.LR)

    def advance(steps: int) -> None:
        for _ in range(steps // stride):
            buffer.extend(next(batches).reshape(-1))
            if len(buffer) < same.WARMUP_STEPS:
                continue
            for _ in range(stride // same.STEPS_PER_UPDATE):
                optimizer.zero_grad()
                loss(buffer.sample())["loss"].backward()
                nn.utils.clip_grad_norm_(weights, same.MAX_GRAD_NORM)
                optimizer.step()
                follower.step()

    return advance
