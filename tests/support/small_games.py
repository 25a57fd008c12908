"""Games small enough to solve exactly, and games that self-play must refuse."""

import functools

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

STONES = 7


def play(stones, taken, again):
    """The stones that are left, the mover's reward, and whether the turn passes.

    Whoever takes the last stone wins 1. With `again`, taking three costs 0.25 and earns a further
    move, and taking two pays 0.125.
    """
    left = stones - taken
    reward = float(not left) + again * {1: 0.0, 2: 0.125, 3: -0.25}[taken]
    return left, reward, not (again and taken == 3)


@functools.cache
def minimax(stones, again, gamma):
    """The exact value of each legal action, for the player who is to move."""
    values = []
    for taken in range(1, min(3, stones) + 1):
        left, reward, passes = play(stones, taken, again)
        later = max(minimax(left, again, gamma)) if left else 0
        values.append(reward + gamma * (-later if passes else later))
    return values


class Nim(AECEnv):
    """Players take one to three stones from a pile of a random size."""

    def __init__(self, again=True, mask_in="observation", stones=None, render_mode=None):
        self.again, self.mask_in, self.start = again, mask_in, stones
        self.metadata = {"name": "nim", "render_modes": ["rgb_array"]}
        self.possible_agents, self.render_mode = ["ann", "bob"], render_mode
        self.rng, self.closed = np.random.default_rng(0), False

    def observation_space(self, agent):
        pile = spaces.Discrete(STONES + 1)
        with_mask = spaces.Dict(action_mask=spaces.MultiBinary(3), observation=pile)
        return with_mask if self.mask_in == "observation" else pile

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.stones = self.start or int(self.rng.integers(1, STONES + 1))
        self.agents, self.agent_selection = list(self.possible_agents), "ann"
        self.rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)

    @property
    def infos(self):
        given = {"action_mask": self.mask()} if self.mask_in == "info" else {}
        return {agent: given if agent == self.agent_selection else {} for agent in self.agents}

    def mask(self):
        return (np.arange(3) < self.stones).astype(np.int8)

    def observe(self, agent):
        with_mask = {"observation": self.stones, "action_mask": self.mask()}
        return with_mask if self.mask_in == "observation" else self.stones

    def step(self, action):
        assert self.mask()[action]
        mover = self.agent_selection
        [other] = set(self.agents) - {mover}
        self.stones, reward, passes = play(self.stones, action + 1, self.again)
        self.rewards = {mover: reward, other: -reward}
        self.terminations = dict.fromkeys(self.agents, not self.stones)
        self.agent_selection = other if passes else mover

    def render(self):
        return np.full((32, 32, 3), 30 * self.stones, np.uint8)

    def close(self):
        self.closed = True


def takes_one(observation):
    return 0


def takes_three(observation):
    return 2


def perfect(observation):
    return int(np.argmax(minimax(observation["observation"], False, 1.0)))


class ThreePlayers(Nim):
    def __init__(self):
        super().__init__()
        self.possible_agents = ["ann", "bob", "cy"]


class NobodyLoses(Nim):
    """Only the last move of a long game shows it."""

    def __init__(self):
        super().__init__(again=False)
        self.moves = 0

    def step(self, action):
        super().step(action)
        self.moves += 1
        if self.moves > 200:
            self.rewards = {agent: max(reward, 0) for agent, reward in self.rewards.items()}


class Continuous(Nim):
    def action_space(self, agent):
        return spaces.Box(0, 1, (1,))


class Lopsided(Nim):
    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "ann" else 2)


class Unrepeatable(Nim):
    """No copy can stand in for it. Nor has it any metadata."""

    def __init__(self):
        super().__init__()
        del self.metadata

    def reset(self, seed=None, options=None):
        super().reset()
