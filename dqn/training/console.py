"""What the terminal shows during training: a bar, or plain lines where there is no terminal."""

import contextlib
import sys
import time
from collections import deque
from collections.abc import Iterable

from tqdm import tqdm

from dqn.schedules import Clock

_SECONDS_PER_REDRAW = 0.2
_SECONDS_PER_LINE = 10.0


def say(message: str) -> None:
    # A closed terminal or pipe must not cost the run.
    with contextlib.suppress(OSError):
        tqdm.write(message, sys.stdout)
        sys.stdout.flush()


class Progress:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._first_step = clock, clock.steps
        self._started = self._shown_at = time.monotonic()
        self._returns: deque[float] = deque(maxlen=20)
        self._bar = tqdm(
            total=clock.total_steps,
            initial=min(clock.steps, clock.total_steps),
            file=sys.stdout,
            disable=None,  # unless on a terminal
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
        )
        self._period = _SECONDS_PER_LINE if self._bar.disable else _SECONDS_PER_REDRAW

    def update(self, returns: Iterable[float]) -> None:
        self._returns.extend(returns)
        if time.monotonic() - self._shown_at >= self._period:
            self._show()

    def close(self) -> None:
        if self._clock.steps > self._first_step:
            self._show()
        self._bar.close()

    def _show(self) -> None:
        self._shown_at = time.monotonic()
        steps, total = self._clock.steps, self._clock.total_steps
        speed = max(steps - self._first_step, 1) / max(self._shown_at - self._started, 1e-3)
        recent = f"{sum(self._returns) / len(self._returns):.4g}" if self._returns else "-"
        left = tqdm.format_interval(max(total - steps, 0) / speed)
        text = f"step {steps:,}/{total:,}  return {recent}  {speed:,.0f} steps/s  {left} left"
        if self._bar.disable:
            say(text)
        else:
            self._bar.n = min(steps, total)
            self._bar.set_description_str(text)
