"""Small envs with each kind of action, whose values are known."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class TwoSteps(gymnasium.Env):
    """Two steps, each of which shows its number and earns `reward(action)`."""

    observation_space = spaces.Discrete(2)
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.look()

    def step(self, action):
        reward = self.reward(action)
        self.time += 1
        observation, info = self.look()
        return observation, float(reward), self.time == 2, False, info

    def look(self):
        return self.time % 2, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Dials(TwoSteps):
    """9,000 combinations. Each dial costs its distance from its best option."""

    action_space = spaces.MultiDiscrete([10, 10, 10, 3, 3], start=[1, 0, 0, 0, 0])
    BEST = np.array([[10, 0, 4, 2, 1], [3, 9, 4, 0, 1]])

    def reward(self, action):
        assert self.action_space.contains(action)
        return 1 - np.abs(action - self.BEST[self.time]).sum() / 10


class MaskedDials(Dials):
    """The best option of the second dial is forbidden."""

    def reward(self, action):
        assert action[1] != self.BEST[self.time, 1]
        return super().reward(action)

    def look(self):
        masks = [np.ones(size, np.int8) for size in self.action_space.nvec]
        masks[1][self.BEST[self.time % 2, 1]] = 0
        return self.time % 2, {"action_mask": tuple(masks)}


class Aim(TwoSteps):
    """The best values lie at both ends of a range, and between its round numbers."""

    action_space = spaces.Box(np.float32([-1, 10]), np.float32([1, 20]))
    BEST = np.array([[-1, 13.7], [0.31, 20]])

    def reward(self, action):
        assert self.action_space.contains(action)
        beyond = self.BEST + np.array([[-0.3, 0], [0, 1.5]])
        return -np.square((action - beyond[self.time]) / [1, 5]).sum()


class Mixed(TwoSteps):
    action_space = spaces.Dict(
        gear=spaces.Discrete(3, start=-1),
        pedals=spaces.Tuple((spaces.Box(0, 1, (2,)), spaces.MultiBinary(2))),
    )

    def reward(self, action):
        assert self.action_space.contains(action)
        return action["gear"] + action["pedals"][0][0] - action["pedals"][1][1]

    def look(self):
        mask = {"gear": np.int8([1, 1, self.time]), "pedals": (None, np.ones((2, 2), np.int8))}
        return self.time % 2, {"action_mask": mask}


class Offers(TwoSteps):
    """Each row is a price and a code. Taking one earns the price, doubled if the code is 1."""

    ROW = spaces.Dict(code=spaces.Discrete(2), price=spaces.Box(0, 1, ()))
    observation_space = spaces.Dict(candidates=spaces.Sequence(ROW), time=spaces.Discrete(2))
    action_space = spaces.Discrete(6)

    def reward(self, action):
        return self.worth(self.rows[action]) * (1 - self.time)

    @staticmethod
    def worth(row):
        return row["price"] * (1 + row["code"])

    @staticmethod
    def drawn(rng, count):
        return tuple({"code": rng.integers(2), "price": rng.random()} for _ in range(count))

    def look(self):
        self.rows = self.drawn(self.np_random, self.np_random.integers(1, 7))
        return {"candidates": self.rows, "time": self.time % 2}, {}


class PaddedOffers(TwoSteps):
    """Rows that its mask forbids hold NaN."""

    observation_space = spaces.Dict(
        candidates=spaces.Box(0, 1, (5, 2)), action_mask=spaces.MultiBinary(5)
    )
    action_space = spaces.Discrete(5)

    def reward(self, action):
        return self.rows[action, 0]

    def look(self):
        legal = self.np_random.permutation(5) <= self.np_random.integers(5)
        self.rows = np.where(legal[:, None], self.np_random.random((5, 2)), np.nan)
        return {"candidates": np.float32(self.rows), "action_mask": np.int8(legal)}, {}


class Queue(TwoSteps):
    """The whole observation is rows, and only the mask shows that they are the actions."""

    observation_space = spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)
    action_space = spaces.Discrete(5)

    def reward(self, action):
        return self.rows[action, 0]

    def look(self):
        self.rows = np.float32(self.np_random.random((self.np_random.integers(1, 6), 2)))
        return self.rows, {"action_mask": np.arange(5) < len(self.rows)}


class Crowd(TwoSteps):
    """Its rows are a set, which may be empty. Action 1 pays if one of them is above 0.8."""

    observation_space = spaces.Sequence(spaces.Box(0, 1, (1,)), stack=True)
    action_space = spaces.Discrete(2)

    def __init__(self, render_mode=None, most=4):
        super().__init__(render_mode)
        self.most = most

    def reward(self, action):
        return action == (self.rows > 0.8).any()

    def look(self):
        self.rows = np.float32(self.np_random.random((self.np_random.integers(self.most + 1), 1)))
        return self.rows, {}


class Guessers(ParallelEnv):
    """Each agent earns 1 for naming the number that it sees. The last plays only the second step.

    With `shared`, each gets the mean of those rewards.
    """

    metadata = {"name": "guessers"}  # noqa: RUF012

    def __init__(self, count=3, shared=False, render_mode=None):
        self.possible_agents = [f"guesser_{at}" for at in range(count)]
        self.shared, self.render_mode = shared, render_mode

    def observation_space(self, agent):
        return spaces.Discrete(3, start=1)

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.time, self.agents = 0, self.possible_agents[:-1]
        return self.look(self.agents)

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        assert all(self.action_space(agent).contains(actions[agent]) for agent in actions)
        rewards = {agent: self.reward(agent, actions[agent]) for agent in actions}
        if self.shared:
            rewards = dict.fromkeys(rewards, np.mean(list(rewards.values())))
        self.time += 1
        self.agents = [self.possible_agents, self.possible_agents[:-1], []][self.time - 1]
        observations, infos = self.look(sorted({*actions, *self.agents}))
        out = {agent: agent not in self.agents for agent in observations}
        return observations, rewards, out, dict.fromkeys(out, False), infos

    def reward(self, agent, action):
        return float(action == self.seen[agent])

    def look(self, agents):
        self.seen = {agent: int(self.rng.integers(1, 4)) for agent in agents}
        return dict(self.seen), {agent: {} for agent in agents}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


class Crew(Guessers):
    """Guessers, who may not name 3, and a pilot, who is to steer to a third of its number."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode=render_mode)
        self.possible_agents = ["pilot", *self.possible_agents]

    def action_space(self, agent):
        return spaces.Box(0, 1, (2,)) if agent == "pilot" else super().action_space(agent)

    def reward(self, agent, action):
        if agent == "pilot":
            return -float(np.square(action - self.seen[agent] / 3).sum())
        assert action != 3
        return super().reward(agent, action)

    def look(self, agents):
        infos = {x: {} if x == "pilot" else {"action_mask": np.int8([1, 1, 0])} for x in agents}
        return super().look(agents)[0], infos


class Rivals(Guessers):
    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {"guesser_0": 1.0, "guesser_1": -1.0}, *rest


class TupleGuessers(TwoSteps):
    observation_space = action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def step(self, action):
        rewards = list(np.equal(action, self.seen).astype(float))
        self.time += 1
        return self.look()[0], rewards, self.time == 2, False, {}

    def look(self):
        self.seen = tuple(self.np_random.integers(2, size=2))
        return self.seen, {}
