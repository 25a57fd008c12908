"""MinAtar: five small Atari-like games on a 10×10 grid (Young and Tian, 2019)."""

import colorsys
import re
from typing import Any

import gymnasium
import numpy as np

from dqn.common.checks import Count, Fraction, checked
from dqn.common.errors import UserError, suggestion
from dqn.envs.backend import Backend, EnvSpec, RenderedBackend
from dqn.envs.spaces import FrameStack
from dqn.envs.stepping.serial import RenderedSerialBackend, SerialBackend

GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
CELL_PIXELS = 24


class MinAtarEnv(EnvSpec):
    """The defaults are the paper's, but for the time limit: it has none."""

    max_episode_steps: int

    @checked
    def __init__(
        self,
        game: str = "breakout",
        sticky_action_probability: Fraction = 0.1,
        full_action_space: bool = True,
        difficulty_ramping: bool = True,
        max_episode_steps: Count = 10_000,
        frame_stack: FrameStack = 1,
    ) -> None:
        names = {name.replace("_", ""): name for name in GAMES}
        bare = re.sub(r"^minatar/|-v\d+$|[-_ ]", "", game.strip().lower())
        if bare not in names:
            hint = suggestion(bare, GAMES) or f" The games are {', '.join(GAMES)}."
            raise UserError(f"unknown MinAtar game {game!r}.{hint}")
        self.game, self.sticky_action_probability = names[bare], sticky_action_probability
        self.name = f"MinAtar/{self.game}"
        self.full_action_space, self.difficulty_ramping = full_action_space, difficulty_ramping
        self.max_episode_steps, self.frame_stack = max_episode_steps, frame_stack

    def make(self, count: int) -> Backend:
        return SerialBackend([self.make_one] * count, self.frame_stack, "ignored")

    def make_one(self) -> gymnasium.Env[Any, Any]:
        return MinAtarGame(self)

    def make_rendered(self) -> RenderedBackend:
        return RenderedSerialBackend(self.name, self.make_one, self.frame_stack, "ignored")


class MinAtarGame(gymnasium.Env[np.ndarray, Any]):
    render_mode = "rgb_array"

    def __init__(self, spec: MinAtarEnv) -> None:
        try:
            from minatar import Environment
        except ModuleNotFoundError:
            raise UserError(f'{spec.name} needs: pip install "dqn[minatar]"') from None
        self.game = Environment(spec.game, spec.sticky_action_probability, spec.difficulty_ramping)
        everything = range(self.game.num_actions())
        self._actions = everything if spec.full_action_space else self.game.minimal_action_set()
        self._limit, self._steps = spec.max_episode_steps, 0
        self._ends_by_clock = spec.game == "freeway"
        self.observation_space = gymnasium.spaces.Box(0, 1, self.game.state_shape(), np.bool_)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.game.seed(seed)
            self.game.last_action = 0  # it survives MinAtar's own reset, and may stick
        self.game.reset()
        self._steps = 0
        return self.game.state(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, over = self.game.act(self._actions[action])
        self._steps += 1
        # Only a clock that the agent cannot see ends Freeway, and it ends all envs at once. As a
        # termination, that would be one burst of false targets against the usual action.
        timed_out = (over and self._ends_by_clock) or self._steps >= self._limit
        return self.game.state(), reward, over and not self._ends_by_clock, timed_out, {}

    def get_action_meanings(self) -> list[str]:
        names = ("noop", "left", "up", "right", "down", "fire")
        return [names[action] for action in self._actions]

    def render(self) -> Any:
        """Each kind of object in a hue of its own, on black."""
        state = self.game.state()
        kinds = state.shape[2]
        hues = [colorsys.hsv_to_rgb(kind / kinds, 0.6, 255) for kind in range(kinds)]
        topmost = (state * np.arange(1, kinds + 1)).max(2)
        cells = np.array([(0, 0, 0), *hues], np.uint8)[topmost]
        return cells.repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1)
