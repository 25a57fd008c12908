"""Draws one frame: the game, and beside it the values of the actions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

MOST_BARS = 18
_WIDTH, _MARGIN, _TOP = 270, 14, 74
_SHORTEST, _TALLEST = 300, 720  # the height of the game
_BACKGROUND, _TEXT, _DIM, _BAR, _TAKEN = "#14181f", "#e8ecf1", "#8893a3", "#41546e", "#f2a33c"
_FADING = 0.99  # of the widest gap between actions, at each frame


class Panel:
    """The game, the score, and a line for each of `names`, as far as there is room."""

    def __init__(self, names: Sequence[str], picture: np.ndarray) -> None:
        height, width = picture.shape[:2]
        scale = -(-_SHORTEST // height) if height < _TALLEST else _TALLEST / height
        scale = min(scale, 2 * _TALLEST / width)
        self._game = max(1, round(width * scale)), max(1, round(height * scale))
        self._resampling = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
        bars = min(len(names), MOST_BARS)
        height = max(self._game[1], _TOP + 18 * bars + _MARGIN)
        self._pitch = min(30, (height - _TOP - _MARGIN) // bars)
        self._size = (self._game[0] + _WIDTH + 1) // 2 * 2, (height + 1) // 2 * 2
        self._names, self._widest = names, 0.0
        self._font, self._large = ImageFont.load_default(12), ImageFont.load_default(16)

    def draw(
        self,
        picture: np.ndarray,
        step: int,
        score: float,
        q: np.ndarray | None = None,
        taken: Any = None,
    ) -> np.ndarray:
        """`q` has NaN for illegal actions. Without it, the episode is over."""
        frame = Image.new("RGB", self._size, _BACKGROUND)
        game = Image.fromarray(picture).resize(self._game, self._resampling)
        frame.paste(game, (0, (self._size[1] - self._game[1]) // 2))
        pen, left = ImageDraw.Draw(frame), self._game[0] + _MARGIN
        pen.text((left, 30), f"return {score:.6g}", _TEXT, self._large, "ls")
        pen.text((self._size[0] - _MARGIN, 30), f"step {step:,}", _DIM, self._font, "rs")
        pen.text((left, _TOP - 10), "the end" if q is None else "Q-values", _DIM, self._font, "ls")
        if q is not None:
            self._draw_values(pen, left, q, taken)
        return np.asarray(frame)

    def _draw_values(self, pen: ImageDraw.ImageDraw, left: int, q: np.ndarray, taken: Any) -> None:
        raise NotImplementedError


class ValueBars(Panel):
    """The values of one state are close together, so a bar shows the gap to the best action.

    A full bar is the best, and a stub is as far behind as any action has lately been.
    """

    def _draw_values(self, pen: ImageDraw.ImageDraw, left: int, q: np.ndarray, taken: Any) -> None:
        legal = np.isfinite(q)
        gaps = np.where(legal, q[legal].max(initial=-np.inf) - q, np.inf)
        self._widest = max(self._widest * _FADING, gaps[legal].max(initial=0), 1e-9)
        ranks = np.where(np.arange(len(q)) == taken, -1, gaps).argsort(kind="stable")
        start, right = left + 104, self._size[0] - _MARGIN
        for row, action in enumerate(np.sort(ranks[:MOST_BARS]).tolist()):
            middle = _TOP + row * self._pitch + self._pitch // 2
            colour = _TAKEN if action == taken else _TEXT if legal[action] else _BAR
            pen.text((left, middle), self._names[action][:16], colour, self._font, "lm")
            value = _number(q[action]) if legal[action] else "illegal"
            pen.text((right, middle), value, colour, self._font, "rm")
            if legal[action]:
                length = 3 + round((right - 52 - start) * (1 - gaps[action] / self._widest))
                half = self._pitch // 3
                bar = start, middle - half, start + length, middle + half
                pen.rectangle(bar, _TAKEN if action == taken else _BAR)


class ValueCurves(Panel):
    """For each dimension of a factored action, its options' values and the option taken.

    Args:
        dimensions: By its row in the values, the name of each, and the number that each of its
            options stands for.
        picture: One of the game's.
    """

    def __init__(
        self, dimensions: Mapping[int, tuple[str, np.ndarray]], picture: np.ndarray
    ) -> None:
        super().__init__([name for name, _ in dimensions.values()], picture)
        self._rows, self._numbers = list(dimensions), [each for _, each in dimensions.values()]

    def _draw_values(self, pen: ImageDraw.ImageDraw, left: int, q: np.ndarray, taken: Any) -> None:
        right, height = self._size[0] - _MARGIN, self._pitch - 6
        value = np.take_along_axis(q, taken[:, None], 1).mean()
        pen.text((right, _TOP - 10), _number(value), _TAKEN, self._font, "rs")
        q, taken = q[self._rows], taken[self._rows]
        gaps = np.nanmax(q, 1, keepdims=True) - q
        self._widest = max(self._widest * _FADING, np.nanmax(gaps), 1e-9)
        for row, numbers in enumerate(self._numbers[:MOST_BARS]):
            middle = _TOP + row * self._pitch + self._pitch // 2
            pen.text((left, middle), self._names[row][:16], _TEXT, self._font, "lm")
            pen.text((right, middle), f"{numbers[taken[row]]:.3g}", _TAKEN, self._font, "rm")
            edges, floor = (
                np.linspace(left + 104, right - 48, len(numbers) + 1),
                middle + height // 2,
            )
            legal = np.flatnonzero(np.isfinite(q[row])).tolist()
            for option in (*legal, taken[row]):
                top = floor - 2 - (height - 2) * (1 - gaps[row, option] / self._widest)
                bar = edges[option], top, max(edges[option], edges[option + 1] - 2), floor
                pen.rectangle(bar, _TAKEN if option == taken[row] else _BAR)


def _number(value: float) -> str:
    size = abs(value)
    return f"{value:.2g}" if size >= 1e6 else f"{value:.{2 if size < 1000 else 0}f}"
