"""Tasks that each need two of memory, hindsight, self-play and a log."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import AECEnv

from dqn.data import LoggedEpisode, writing
from dqn.envs import Envs, as_spec

CODE = (2, 0, 3, 1, 1, 3, 0, 2)  # A wrong digit ends the episode, so play hardly finds them all.


class LockedCue(gymnasium.Env):
    """Shows a cue, asks for the code, and then pays 1 for naming the cue."""

    observation_space, action_space = Box(-1, 1, (len(CODE) + 2,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.seen(2 * self.cue - 1), {}

    def step(self, action):
        if self.time == len(CODE):
            return self.seen(0), float(action == self.cue), True, False, {}
        self.time += 1
        return self.seen(0), 0.0, bool(action != CODE[self.time - 1]), False, {}

    def seen(self, cue):
        return np.float32([cue, *(np.arange(len(CODE) + 1) == self.time)])


class Bits(gymnasium.Env):
    """Flip bits until they equal the goal's, which pays 1.

    With `locked`, the code comes first. With `cued`, the first observation shows a cue, which the
    second action must name.
    """

    def __init__(self, bits=10, locked=False, cued=False):
        self.bits, self.digits, self.cued = bits, 2 if cued else len(CODE) * locked, cued
        keys = {"achieved_goal": MultiBinary(bits), "desired_goal": MultiBinary(bits)}
        self.observation_space = Dict(keys | {"observation": Box(-1, 1, (self.digits + 1,))})
        self.action_space = Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.goal[0], self.time = 1 - self.now[0], 0
        self.cue = int(self.np_random.integers(2))
        return self.seen(), {}

    def step(self, action):
        wrong = False
        if self.time >= self.digits:
            self.now[action] ^= 1
        elif self.cued:
            wrong = self.time == 1 and action % 2 != self.cue
        else:
            wrong = action != CODE[self.time]
        self.time += 1
        reward = float(self.compute_reward(self.now, self.goal, {}))
        return self.seen(), reward, bool(reward or wrong), self.time == self.digits + self.bits, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1) * 1.0

    def seen(self):
        cue = (2 * self.cue - 1) * (self.cued and self.time == 0)
        own = np.float32([cue, *(np.arange(self.digits) == self.time)])
        return {"achieved_goal": self.now.copy(), "desired_goal": self.goal, "observation": own}


def write_log(path, env, episodes):
    """A log by somebody who knows the code, and acts at random after it."""
    spaces, rng, played = Envs(as_spec(env), 1, [0]).spaces, np.random.default_rng(0), []
    for seed in range(episodes):
        seen, actions, rewards, ends = [env.reset(seed=seed)[0]], [], [], [False]
        while not any(ends):
            time = len(actions)
            actions.append(CODE[time] if time < len(CODE) else rng.integers(env.action_space.n))
            observation, reward, *ends, _ = env.step(actions[-1])
            seen.append(observation)
            rewards.append(reward)
        frames = [np.array([f.pick(each) for each in seen], f.dtype) for f in spaces.fields]
        played.append(LoggedEpisode(frames, np.array(actions), np.array(rewards), ends[0]))
    return writing.write(path, spaces, played)


class Cards(AECEnv):
    """Each player sees a card of its own, and later wins its stake from the other by naming it.

    On seeing the card, a player sets the other's stake: action 1 doubles it. With `again`, a player
    who has named its card goes on to name it once more, so the turns do not alternate.
    """

    def __init__(self, again=False):
        self.possible_agents, self.again, self.metadata = ["ann", "bob"], again, {}
        self.rng = np.random.default_rng(0)

    def observation_space(self, agent):
        return Box(-1, 2, (3,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.agent_selection = list(self.possible_agents), "ann"
        self.cards = {agent: int(self.rng.integers(2)) for agent in self.agents}
        self.stakes, self.moves = dict.fromkeys(self.agents, 1), dict.fromkeys(self.agents, 0)
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {"ann": {}, "bob": {}}
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)

    def observe(self, agent):
        card = 0 if self.moves[agent] else 2 * self.cards[agent] - 1
        # Bob's stake is public, so no move is hidden from him.
        return np.float32([card, agent == "bob", self.stakes[agent]])

    def step(self, action):
        mover = self.agent_selection
        [other], reward, right = set(self.agents) - {mover}, 0, action == self.cards[mover]
        if self.moves[mover]:
            reward = self.stakes[mover] * int(right)
        else:
            self.stakes[other] += int(action)
        self.moves[mover] += 1
        self.rewards = {mover: reward, other: -reward}
        if not (self.again and right and self.moves[mover] == 2):
            self.agent_selection = other
            self.terminations = dict.fromkeys(self.agents, self.moves["bob"] > 1)
