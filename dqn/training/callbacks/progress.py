"""A bar in a terminal or a notebook, and plain lines anywhere else."""

import sys
import time
from collections import deque

from dqn.training.callbacks.base import Callback
from dqn.training.console import Bar, in_notebook, say
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode

_SECONDS_PER_REDRAW = 0.2
_SECONDS_PER_LINE = 10.0


class Progress(Callback):
    def on_start(self, run: LiveRun) -> None:
        self._first_step = self._timed_from = run.step
        self._started = self._shown_at = time.monotonic()
        self._returns: deque[float] = deque(maxlen=20)
        # Text in a notebook too: it needs no widgets, and is still there when the file is reopened.
        notebook = in_notebook()
        terminal = sys.stdout is not None and not sys.stdout.closed and sys.stdout.isatty()
        self._bar = Bar(
            total=run.total_steps,
            initial=min(run.step, run.total_steps),
            file=sys.stdout,
            disable=not (notebook or terminal),
            ncols=100 if notebook else None,
            dynamic_ncols=not notebook,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
        )
        self._period = _SECONDS_PER_LINE if self._bar.disable else _SECONDS_PER_REDRAW

    def on_episode(self, run: LiveRun, episode: Episode) -> None:
        self._returns.append(episode.total_reward)

    def on_tick(self, run: LiveRun) -> None:
        if 0 < self._timed_from == self._first_step and run.step < run.total_steps:
            # A resumed run's first tick plays its envs back, which says nothing of the time left.
            self._timed_from = run.step
            self._started = self._shown_at = time.monotonic()
        elif time.monotonic() - self._shown_at >= self._period:
            self._show(run)

    def on_end(self, run: LiveRun) -> None:
        if run.step > self._first_step:
            self._show(run)
        self._bar.close()

    def _show(self, run: LiveRun) -> None:
        self._shown_at = time.monotonic()
        steps, total = run.step, run.total_steps
        speed = max(steps - self._timed_from, 1) / max(self._shown_at - self._started, 1e-3)
        recent = f"{sum(self._returns) / len(self._returns):.4g}" if self._returns else "-"
        left = Bar.format_interval(max(total - steps, 0) / speed)
        text = f"step {steps:,}/{total:,}  return {recent}  {speed:,.0f} steps/s  {left} left"
        if self._bar.disable:
            say(text)
        else:
            self._bar.n = min(steps, total)
            self._bar.set_description_str(text)
