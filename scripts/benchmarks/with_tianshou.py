"""Tianshou, with its own Atari wrappers and network, driven as its trainer drives it."""

import ale_py
import gymnasium
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, ShmemVectorEnv
from tianshou.env.atari.atari_network import DQNet
from tianshou.env.atari.atari_wrapper import frame_stack_buffer_options, wrap_deepmind
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

from benchmarks import work as same
from benchmarks.work import Advance, Work


def setup(work: Work) -> Advance:
    if work.atari:
        gymnasium.register_envs(ale_py)
        pool = ShmemVectorEnv if work.envs > 1 else DummyVectorEnv
        envs = pool([lambda: wrap_deepmind(gymnasium.make("PongNoFrameskip-v4"))] * work.envs)
        model, storage = DQNet(4, 84, 84, 6), frame_stack_buffer_options(4)
    else:
        envs = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")] * work.envs)
        model, storage = Net(state_shape=4, action_shape=2, hidden_sizes=[64, 64]), {}
    policy = DiscreteQLearningPolicy(
        model=model.to(work.device), action_space=envs.action_space[0], eps_training=same.EPSILON
    )
    algorithm = DQN(
        policy=policy,
        optim=AdamOptimizerFactory(lr=same.LR),
        gamma=same.GAMMA,
        target_update_freq=same.TARGET_PERIOD // same.STEPS_PER_UPDATE,
        is_double=False,
        huber_loss_delta=1.0,
    )
    buffer = VectorReplayBuffer(same.CAPACITY, work.envs, **storage)
    collector = Collector(algorithm, envs, buffer, exploration_noise=True)
    collector.reset()
    collector.collect(n_step=same.WARMUP_STEPS)
    stride = max(work.envs, same.STEPS_PER_UPDATE)

    def advance(steps: int) -> None:
        with policy_within_training_step(policy):
            for _ in range(steps // stride):
                collector.collect(n_step=stride)
                for _ in range(stride // same.STEPS_PER_UPDATE):
                    algorithm.update(sample_size=same.BATCH_SIZE, buffer=buffer)

    return advance
