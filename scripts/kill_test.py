"""Kills runs with SIGKILL at random moments, and compares them with runs that never stopped.

Every process is a fork of this one, so that torch is imported only once. POSIX only.
"""

import argparse
import contextlib
import io
import multiprocessing
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from dqn.api.launch import resume, start
from dqn.api.stored import open_settings
from dqn.config.compose import compose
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

_FORK = multiprocessing.get_context("fork")
_steps = _FORK.Value("q", 0, lock=False)  # how far the child has come
_tick = Loop.tick


def work(settings: Settings, run: RunFolder) -> None:
    def tick(loop: Loop) -> list[Episode]:
        _steps.value = loop.clock.steps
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(CASES))
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="picks the moments")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        names = [arguments.only] if arguments.only else CASES
        passed = [check(name, arguments.kills, rng, Path(scratch)) for name in names]
    raise SystemExit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
