"""Small logs whose right answers are known."""

import gymnasium
import numpy as np
from harness import log_of

from dqn.data import LoggedEpisode, write
from dqn.envs.actions import Actions
from dqn.envs.fields import fields_of
from dqn.envs.spaces import Spaces


def spaces_of(env):
    return Spaces(tuple(fields_of(env.observation_space)), Actions.of(env.action_space))


def played(env, choose, episodes):
    found = []
    for seed in range(episodes):
        frames, actions, rewards, ended, cut = [env.reset(seed=seed)[0]], [], [], False, False
        while not (ended or cut):
            actions.append(choose(frames[-1]))
            frame, reward, ended, cut, _ = env.step(actions[-1])
            frames.append(frame)
            rewards.append(reward)
        found.append(LoggedEpisode([np.array(frames)], np.array(actions), np.array(rewards), ended))
    return log_of(spaces_of(env), found)


def save(file, log):
    episodes = [
        LoggedEpisode(
            [frames[start : end + 1] for frames in log.frames],
            log.action[start:end],
            log.reward[start + 1 : end + 1],
            bool(log.terminal[end]),
        )
        for start, end in zip(log.starts, np.flatnonzero(log.last), strict=True)
    ]
    write(file, log.spaces, episodes)


def cartpole(episodes=10, seed=0):
    generator = np.random.default_rng(seed)
    env = gymnasium.make("CartPole-v1", max_episode_steps=20)
    return played(env, lambda _: int(generator.integers(2)), episodes)


class Corridor(gymnasium.Env):
    """Action 1 walks on, to a prize of 10 after four steps. 0 takes 1 and ends. 2 loses 5."""

    observation_space = gymnasium.spaces.Discrete(5)
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return 0, {}

    def step(self, action):
        self.at += action == 1
        reward = (1, 10 * (self.at == 4), -5)[action]
        return self.at, reward * self.unit, bool(action != 1 or self.at == 4), False, {}


def corridor(chances=(0.55, 0.45, 0.0), episodes=300, unit=1.0):
    """By default the log mostly gives up, and never tries the last action."""
    generator = np.random.default_rng(0)
    return played(Corridor(unit), lambda _: int(generator.choice(3, p=chances)), episodes)
