"""Breaks runs at random moments, and compares them with runs that never stopped.

Three runs are killed with SIGKILL. In four more the env raises, hangs until SIGTERM comes, or has
its worker die. Each run is in a fork of this process, so that torch is imported once. POSIX only.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import random
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium

from dqn.api.running.launch import resume, start
from dqn.api.stored import open_settings
from dqn.config.composing.compose import compose
from dqn.config.settings import Settings
from dqn.runs.folder import RunFolder
from dqn.runs.storage import partial_of
from dqn.training.loop import Episode, Loop

CASES = {
    "cartpole": "replay=prioritized n_step=3 replay.capacity=4000 total_steps=10_000",
    "table": "env=taxi learner=tabular total_steps=10_000",
    "atari": "experiment=atari_cpu env.game=breakout env.threads=1 env.reseed_after=100 num_envs=2 "
    "total_steps=1200 warmup_steps=100 batch_size=8 replay.capacity=1000 eval.num_envs=1 "
    "eval.max_steps=100",
}
COMMON = "device=cpu threads=1 eval.every=50% eval.episodes=1 eval.final_episodes=1"
CHECKPOINTS = 60
# What the env does when it is told to fail, and the number of worker processes.
FAULTS = {"raises": 0, "hangs": 0, "hangs_in_a_worker": 2, "worker_dies": 2}
FRAGILE = "env=gym env.id=__main__:Fragile total_steps=10_000 num_envs=8 checkpoint_every=0"

_FORK = multiprocessing.get_context("fork")
_steps = _FORK.Value("q", 0, lock=False)  # how far the child has come
_tick = Loop.tick


class Fragile(gymnasium.Wrapper[Any, Any, Any, Any]):
    """CartPole, which fails as the file `cue` says once that exists."""

    def __init__(self, cue: str) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))
        self._cue = Path(cue)

    def step(self, action: Any) -> Any:
        result = super().step(action)
        if not self._cue.exists():
            return result
        if (fault := self._cue.read_text()) == "worker_dies":
            os.kill(os.getpid(), signal.SIGKILL)
        while fault.startswith("hangs"):
            self._cue.with_suffix(".hung").touch()
            time.sleep(1000)
        raise ConnectionError("the simulator hung up")


def work(settings: Settings, run: RunFolder, each_tick: Callable[[], None] = lambda: None) -> None:
    def tick(loop: Loop) -> list[Episode]:
        _steps.value = loop.clock.steps
        each_tick()
        return _tick(loop)

    with mock.patch.object(Loop, "tick", tick), contextlib.redirect_stdout(io.StringIO()):
        if run.config.exists():
            resume(run, open_settings(run))
        else:
            start(settings.changed(run_dir=str(run.path)))


def attempt(settings: Settings, run: RunFolder, *waits: Callable[[], bool]) -> bool:
    """Train until each of `waits` has held in turn, and kill. With none, train to the end."""
    _steps.value = 0
    process = _FORK.Process(target=work, args=(settings, run))
    process.start()
    for reached in waits:
        while process.is_alive() and not reached():
            time.sleep(0.0005)
    if waits:
        process.kill()
    process.join()
    assert process.exitcode is not None
    if process.exitcode > 0:
        raise SystemExit(f"training failed in {run.path}")
    return process.exitcode < 0


def after(seconds: float) -> Callable[[], bool]:
    def waited() -> bool:
        time.sleep(seconds)
        return True

    return waited


def beyond(step: int) -> Callable[[], bool]:
    return lambda: _steps.value >= step


def outcome(run: RunFolder) -> tuple[str, bytes]:
    summary = run.load_summary()
    assert summary is not None and summary["finished"]
    return summary["weights_sha256"], (run.path / "episodes.csv").read_bytes()


def check(name: str, kills: int, rng: random.Random, scratch: Path) -> bool:
    settings = compose(*CASES[name].split(), *COMMON.split())
    settings = settings.changed(checkpoint_every=settings.total_steps // CHECKPOINTS)
    whole, broken = RunFolder(scratch / name), RunFolder(scratch / f"{name}_killed")
    attempt(settings.changed(checkpoint_every=0), whole)
    partial = partial_of(broken.checkpoint)
    killed = mid_write = 0
    steps = sorted(rng.sample(range(1, int(0.9 * settings.total_steps)), kills))
    for index, step in enumerate(steps):
        # Every other kill waits for a checkpoint to be under way.
        moment = partial.exists if index % 2 else after(rng.uniform(0, 0.02))
        killed += attempt(settings, broken, beyond(step), moment)
        mid_write += partial.exists()
    attempt(settings, broken)
    digest, episodes = outcome(whole)
    same = outcome(broken) == (digest, episodes)
    print(
        f"{name}: {killed} kills, {mid_write} in mid-write; weights {digest[:12]} and "
        f"{len(episodes.splitlines()) - 1} episodes are {'the same' if same else 'DIFFERENT'}",
        flush=True,
    )
    return same and killed == kills and mid_write > 0


def fail_at(step: int, fault: str, settings: Settings, run: RunFolder) -> tuple[int, float]:
    """Train until the env fails at `step`. Gives the step saved, and the seconds after SIGTERM."""
    cue = Path(settings.env["kwargs"]["cue"])

    def give_the_cue() -> None:
        if _steps.value >= step:
            cue.write_text(fault)

    def failing() -> None:
        with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(Exception):
            work(settings, run, give_the_cue)

    process = _FORK.Process(target=failing)
    process.start()
    while process.is_alive() and not cue.with_suffix(".hung").exists():
        time.sleep(0.01)
    process.terminate()
    signalled = time.monotonic()
    process.join()
    for file in (cue, cue.with_suffix(".hung")):
        file.unlink(missing_ok=True)
    return run.load_policy()["step"], time.monotonic() - signalled


def check_fault(fault: str, failures: int, rng: random.Random, scratch: Path) -> bool:
    own = f"env.workers={FAULTS[fault]}", f"+env.kwargs.cue={scratch / 'cue'}"
    settings = compose(*FRAGILE.split(), *COMMON.split(), *own)
    whole, broken = RunFolder(scratch / fault), RunFolder(scratch / f"{fault}_broken")
    attempt(settings, whole)
    steps = sorted(rng.sample(range(100, int(0.9 * settings.total_steps), 100), failures))
    saved, seconds = zip(*(fail_at(step, fault, settings, broken) for step in steps), strict=True)
    kept = sum(0 <= at - step < settings.num_envs for step, at in zip(steps, saved, strict=True))
    attempt(settings, broken)
    same = outcome(broken) == outcome(whole)
    waited = f", at most {max(seconds):.1f} s after SIGTERM" if fault.startswith("hangs") else ""
    print(
        f"{fault}: {kept} of {failures} failures saved at their very step{waited}; weights and "
        f"episodes are {'the same' if same else 'DIFFERENT'}",
        flush=True,
    )
    return same and kept == failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*CASES, *FAULTS])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--failures", type=int, default=3, help="of each kind")
    parser.add_argument("--seed", type=int, default=0, help="picks the moments")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        names = [arguments.only] if arguments.only else [*CASES, *FAULTS]
        os.environ["XDG_DATA_HOME"] = scratch  # for the notes that these runs are trusted
        passed = [
            check(name, arguments.kills, rng, Path(scratch))
            if name in CASES
            else check_fault(name, arguments.failures, rng, Path(scratch))
            for name in names
        ]
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
