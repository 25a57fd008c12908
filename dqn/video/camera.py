"""Plays on an env that renders, and pairs each picture with the values of that very state."""

import dataclasses
import os
from collections.abc import Callable

import numpy as np

from dqn.envs import Envs, EnvSpec, Spaces, Step
from dqn.envs.actions import Actions
from dqn.training.evaluation import Cap, Greedy, Move, Scores, evaluate
from dqn.video.panel import Panel, ValueBars, ValueCurves
from dqn.video.writers import Write

# pygame would look for a screen and a sound card, and take over SIGTERM.
_WITHOUT_A_SCREEN = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}
_ACTION_NAMES = {
    "CartPole": "left, right",
    "MountainCar": "left, coast, right",
    "Acrobot": "torque -1, no torque, torque +1",
    "LunarLander": "nothing, left engine, main engine, right engine",
    "FrozenLake": "left, down, right, up",
    "FrozenLake8x8": "left, down, right, up",
    "CliffWalking": "up, right, down, left",
    "Taxi": "south, north, east, west, pick up, drop off",
    "Blackjack": "stick, hit",
}


class Camera:
    """A backend that passes everything on to a rendered one, and remembers what it showed."""

    def __init__(self, spec: EnvSpec) -> None:
        self._settings = [name for name in _WITHOUT_A_SCREEN if name not in os.environ]
        os.environ.update({name: _WITHOUT_A_SCREEN[name] for name in self._settings})
        try:
            self._spec, self._backend = spec, spec.make_rendered()
        except BaseException:
            self._put_back()
            raise
        self.spaces, self.count = self._backend.spaces, 1
        self.reseed_after = self._backend.reseed_after
        self._picture = self._backend.render()
        self.fps = self._backend.fps

    def send(self, actions: np.ndarray, seeds: dict[int, int]) -> None:
        self._before = self._picture
        self._backend.send(actions, seeds)

    def recv(self) -> Step:
        step = self._backend.recv()
        self._picture = self._backend.render()
        return step

    def close(self) -> None:
        self._put_back()
        self._backend.close()

    def _put_back(self) -> None:
        for name in self._settings:
            os.environ.pop(name, None)

    def film(
        self,
        player: Greedy,
        write: Write,
        seed: int,
        stream: tuple[int, ...],
        episodes: int,
        cap: Cap,
        epsilon: float,
        on_tick: Callable[[], None] = lambda: None,
    ) -> Scores:
        """As `evaluate`, with a frame for each step and a pause on each episode's last picture."""
        panel, steps, score = self._panel(), 0, 0.0

        def watch(move: Move) -> None:
            nonlocal steps, score
            if move.counted[0]:
                mask, action = move.before.mask, move.actions[0]
                q = move.q[0] if mask is None else np.where(mask[0], move.q[0], np.nan)
                write(panel.draw(self._before, steps, score, q, action))
                steps, score = steps + 1, score + move.result.reward.item()
                return
            last = panel.draw(self._picture, steps, score)
            for _ in range(max(1, round(self.fps / 2))):
                write(last)
            steps, score = 0, 0.0

        envs = Envs(self._spec, 1, [seed], backend=self)
        cap = dataclasses.replace(cap, scouts=False)  # A film cannot start again.
        return evaluate(player, envs, stream, episodes, cap, epsilon, watch, on_tick)[0]

    def _panel(self) -> Panel:
        if self.spaces.actions.index_shape:
            return ValueCurves(_dimensions(self.spaces), self._picture)
        return ValueBars(self._action_names(), self._picture)

    def _action_names(self) -> list[str]:
        actions = self.spaces.actions
        known = _ACTION_NAMES.get(self._spec.name.rpartition("-v")[0], "").split(", ")
        for names in (self._backend.action_names, known):
            if len(names) == actions.count and all(names):
                return names
        word = "action" if self.spaces.candidates is None else "row"
        return [f"{word} {actions.decode(index)}" for index in range(actions.count)]


def _dimensions(spaces: Spaces) -> dict[int, tuple[str, np.ndarray]]:
    """By its row in the values, each dimension's name and the number that each option is."""
    if (team := spaces.team) is None:
        return dict(enumerate(_dimensions_of(spaces.actions)))
    shown = {}
    for place, (agent, kind) in enumerate(team.agents):
        start = place * len(team.actions.sizes) + team.dimension_slices[kind].start
        for row, (name, numbers) in enumerate(_dimensions_of(team.kinds[kind].actions), start):
            shown[row] = agent + name.removeprefix("action"), numbers
    return shown


def _dimensions_of(actions: Actions) -> list[tuple[str, np.ndarray]]:
    if not actions.index_shape:
        return [("action", np.arange(actions.count) + actions.starts[0])]
    return [
        (array.name + (f"[{at}]" if len(array.sizes) > 1 else ""), np.linspace(*line))
        for array in actions.parts
        for at, line in enumerate(zip(array.low, array.high, array.sizes, strict=True))
    ]
