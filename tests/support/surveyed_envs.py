"""Small tasks that each show one thing to a survey of random play."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

# Enough to learn one of them exactly, in a second.
QUICK = [
    *("total_steps=8000", "num_envs=16", "steps_per_update=16", "batch_size=64", "lr=0.01"),
    *("torso.hidden=[32]", "target_sync.period=64", "exploration.epsilon=0.5"),
    *("eval.every=0", "eval.final_episodes=2"),
]


class Task(gymnasium.Env):
    observation_space, action_space = Box(-1000, 1000, (2,)), Discrete(2)
    length = 12

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.level, self.coin = 0, 0, self.np_random.integers(2)
        return np.float32(self.shown()), {}

    def step(self, action):
        reward = self.move(int(action))
        self.time, self.coin = self.time + 1, self.np_random.integers(2)
        return np.float32(self.shown()), float(reward), *self.endings(), {}

    def endings(self):
        return self.time == self.length, False

    def shown(self):
        return self.level, self.coin


class Guessing(Task):
    """Each step pays for naming the coin, and changes nothing else."""

    def move(self, action):
        return int(action == self.coin)


class Grudge(Guessing):
    """The same, but a wrong guess also costs at the next step, which nothing shows."""

    wrong = False

    def move(self, action):
        reward, self.wrong = super().move(action) - self.wrong, action != self.coin
        return reward


class LateBill(Task):
    """The first action pays 1 at once, and costs 5 at the end. The clock is shown."""

    length = 250

    def move(self, action):
        self.level = action if self.time == 0 else self.level
        return action if self.time == 0 else -5 * self.level * (self.time == self.length - 1)

    def shown(self):
        return self.level, self.time


class Saving(Task):
    """Action 0 pays 1. Three of action 1 buy an income of 3. The ending comes unannounced."""

    def move(self, action):
        reward = 3 if self.level == 3 else 1 - action
        self.level = min(3, self.level + action)
        return reward

    def shown(self):
        return self.level, 0


class HonestSaving(Saving):
    def endings(self):
        return False, self.time == self.length


class TimedSaving(Saving):
    def shown(self):
        return self.level, self.time


class Corridor(Task):
    """Action 1 walks towards a prize three steps away, and action 0 pushes against a wall."""

    def move(self, action):
        self.level += action
        return self.level == 3

    def endings(self):
        return self.level == 3, self.time == 200

    def shown(self):
        return self.level, 0


class LongCorridor(Corridor):
    """Its prize is rare."""

    def move(self, action):
        return super().move(action / 4)


class SlipperyCorridor(Corridor):
    """Half of the steps slip, so they only look dead."""

    def move(self, action):
        return super().move(self.coin)


class SlowGrudge(Guessing):
    """A wrong guess costs two steps later."""

    wrong = (False, False)

    def move(self, action):
        reward = super().move(action) - self.wrong[0]
        self.wrong = (self.wrong[1], action != self.coin and self.time < self.length - 2)
        return reward


class LateSeason(Guessing):
    """Only in the second half of an episode does an action change what follows."""

    length = 300

    def move(self, action):
        self.level += action * (self.time > 150)
        return super().move(action)


class Harvest(Task):
    """Action 1 costs 1, and pays 1.5 when the time limit comes."""

    endings, shown = HonestSaving.endings, LateBill.shown

    def move(self, action):
        self.level += action
        return 1.5 * self.level * (self.time == self.length - 1) - action


class Trading(LateBill):
    """As long as that, but the position that an action takes lasts only until the next one."""

    def move(self, action):
        reward, self.level = self.level * self.coin, action
        return reward


class Upgrade(LateBill):
    """At any time, 150 buy an income of 1."""

    def move(self, action):
        reward, self.level = self.level - 150 * (action > self.level), max(action, self.level)
        return reward


class Store(Task):
    """Action 1 buys a unit for 10 and action 0 sells one for 9, within room for three."""

    length = 48

    def endings(self):
        return False, self.time == self.length

    def move(self, action):
        before, self.level = self.level, min(3, max(0, self.level + 2 * action - 1))
        return {1: -10, 0: 0, -1: 9}[self.level - before]


class Pump(Store):
    """A store that buys when its one quantity is above 0."""

    action_space = Box(-1, 1, (1,))

    def step(self, action):
        return super().step(action[0] > 0)


class Tank(Task):
    """One quantity fills it, and it earns its level. `above` says what a level above 1 does."""

    action_space, length = Box(-1, 1, (1,)), 100

    def __init__(self, above="nothing", says_terminated=False):
        self.above, self.says_terminated = above, says_terminated

    def step(self, action):
        self.level = max(0, self.level + 0.13 * action[0])
        return super().step(0)

    def move(self, action):
        return -5 if self.above == "costs" and self.level > 1 else self.level

    def endings(self):
        fell, is_late = self.above == "ends" and self.level > 1, self.time == self.length
        return fell or (is_late and self.says_terminated), is_late and not self.says_terminated


class Lottery(Task):
    """Whatever its four dials say, it pays at each `period`th step of its life."""

    action_space, length = gymnasium.spaces.MultiDiscrete([10] * 4), 100

    def __init__(self, period):
        self.period, self.age = period, 0

    def step(self, action):
        self.level, self.age = action[0], self.age + 1
        return super().step(0)

    def move(self, action):
        return self.age % self.period == 0

    def endings(self):
        return False, self.time == self.length


class Gambling(Store):
    """Its gains and losses cancel too, but only by chance."""

    def move(self, action):
        super().move(action)
        return self.np_random.normal()


class Approach(Store):
    """It pays for each step towards a goal, so steps away from it come back as gains too."""

    def reset(self, **arguments):
        super().reset(**arguments)
        self.level = int(self.np_random.integers(-4, 5))
        return np.float32(self.shown()), {}

    def move(self, action):
        before, self.level = self.level, self.level + 2 * action - 1
        self.level += (self.level < -4) * 2 - (self.level > 4) * 2
        return abs(before) - abs(self.level)


class Betting(Store):
    """Guessing, with a loss for a wrong guess."""

    length = 200

    def move(self, action):
        return 1 if action == self.coin else -1


class Wide(gymnasium.Env):
    action_space = Box(-1, 1, (1,))

    def __init__(self, numbers):
        self.observation_space = Box(0, 1, (numbers,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, True, {}


class Switches(Task):
    """Each of 13 switches pays at once, and the first two pay again later if they agree."""

    action_space = gymnasium.spaces.MultiBinary(13)

    def step(self, action):
        self.switches = action
        return super().step(0)

    def move(self, _):
        reward, self.level = self.level + self.switches.mean(), self.agreement()
        return reward

    def agreement(self):
        return int(self.switches[0] == self.switches[1])

    def endings(self):
        return False, self.time == 100


class LoneSwitches(Switches):
    def agreement(self):
        return 0


class Lock(Switches):
    """Only all of them together pay."""

    def move(self, _):
        self.level = self.switches.sum()
        return self.switches.all()
