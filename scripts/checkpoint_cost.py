"""Measures what a full Atari replay and its checkpoints cost, in memory and in time. Linux only.

A trained agent plays some games, whose 84×84 frames then fill the ring of a real `env=atari` run
over and over. No block of frames refers to another, so the repetition saves nothing. That run is
timed, stopped with SIGTERM, and resumed by another process.
With --plain it needs 8 GB of memory and 15 GB of disk for each million frames.
"""

import argparse
import multiprocessing
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import dqn
from dqn.acting import Timestep
from dqn.api.running.launch import resume, start
from dqn.api.stored import open_settings
from dqn.config.building.build import build_loop
from dqn.config.building.parts import build_env
from dqn.config.composing.compose import compose
from dqn.envs import Envs
from dqn.runs.checkpoints import Checkpoints
from dqn.runs.folder import RunFolder
from dqn.training.device import using_device
from dqn.training.loop import Loop

ENVS, TICKS = 16, 1500


def trained_play(run: Path) -> tuple[str, np.ndarray]:
    """The game and its frames [TICKS, ENVS, 84, 84]. The agent itself may see smaller ones."""
    settings, policy = open_settings(RunFolder(run)), dqn.load(run)
    full_size = settings.changed(env=settings.env | {"screen_size": 84})
    twins = [Envs(build_env(each), ENVS) for each in (settings, full_size)]
    seen, shown = (envs.reset(0) for envs in twins)
    state, frames = policy.q_function.start(twins[0].spaces, ENVS, policy.device, False), []
    for _ in range(TICKS):
        frames.append(shown.obs[0].copy())
        stacks = state.stacks((torch.from_numpy(seen.obs[0]),), torch.from_numpy(seen.first))
        state, actions = state._replace(frames=stacks), policy.act_batch(stacks[0].numpy())
        for envs in twins:
            envs.send(actions)
        seen, shown = (envs.recv() for envs in twins)
    for envs in twins:
        envs.close()
    return settings.env["game"], np.stack(frames)


def fill(loop: Any, frames: np.ndarray) -> None:
    learner, clock = loop.learner, loop.clock
    never = torch.zeros(ENVS, dtype=torch.bool)
    for tick in range(learner.ring.length):
        shown = (torch.from_numpy(frames[tick % TICKS]),)
        step = Timestep(shown, torch.ones(ENVS), torch.ones(ENVS), never, never)
        learner.replay.sampler.admit(*learner.ring.add(step, torch.ones(ENVS, dtype=torch.int64)))
        learner.ring.settle()
    clock.ticks = learner.ring.length
    clock.steps = loop.playing._steps_of_all = clock.ticks * ENVS
    learner.updates = learner.replay.sampler.updates_earned(clock)


def timing(method: str) -> Any:
    original = getattr(Checkpoints, method)

    def timed(checkpoints: Checkpoints, run: Any) -> Any:
        started, cpu = time.monotonic(), time.process_time()
        result = original(checkpoints, run)
        seconds, cpu = time.monotonic() - started, time.process_time() - cpu
        print(f"{method.strip('_')}: {seconds:.2f} s, of which {cpu:.2f} s on the CPU", flush=True)
        return result

    return mock.patch.object(Checkpoints, method, timed)


def ticking(before: Callable[[Loop], None]) -> Any:
    original = Loop.tick

    def tick(loop: Loop) -> Any:
        before(loop)
        return original(loop)

    return mock.patch.object(Loop, "tick", tick)


def train(run: Path, overrides: list[str], played: Path) -> None:
    def before(loop: Loop) -> None:
        if not loop.clock.ticks:
            empty = private_bytes("self")
            fill(loop, np.load(played, mmap_mode="c"))
            print(f"the replay takes {(private_bytes('self') - empty) / 1e9:.3f} GB", flush=True)
        signal.raise_signal(signal.SIGTERM)

    with timing("save"), ticking(before):
        start(compose(*overrides, f"run_dir={run}"))


def carry_on(run: Path) -> None:
    def before(loop: Loop) -> None:
        if not loop.learner.ring.take("frames0", torch.tensor([100])).any():
            raise AssertionError("the frames did not come back")
        signal.raise_signal(signal.SIGTERM)

    with timing("restore"), timing("save"), ticking(before):
        resume(RunFolder(run), open_settings(RunFolder(run)))


def compare_speeds(overrides: list[str], frames: np.ndarray) -> None:
    """Two full replays take turns at 320 steps of training."""
    loops, seconds = {}, {True: list[float](), False: list[float]()}
    with using_device(cpu := torch.device("cpu"), deterministic=False):
        for compress in seconds:
            settings = compose(*overrides, f"compress_replay={compress}")
            loops[compress] = build_loop(settings, Envs(build_env(settings), ENVS), cpu)
            fill(loops[compress], frames)
        for _ in range(31):
            for compress, loop in loops.items():
                started = time.perf_counter()
                for _ in range(20):
                    loop.tick()
                seconds[compress].append(time.perf_counter() - started)
    packed, plain = (20 * ENVS / statistics.median(each[1:]) for each in seconds.values())
    print(f"steps/s: {packed:,.0f} compressed and {plain:,.0f} plain, so {packed / plain:.1%}")


def private_bytes(process: int | str | None) -> int:
    """RssAnon: all but the pages of files, which the system takes back whenever it needs them."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon"))


def peak_private_bytes(work: Callable[..., None], *arguments: Any) -> int:
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    peak = 0
    while process.is_alive():
        peak = max(peak, private_bytes(process.pid))
        process.join(0.05)
    if process.exitcode != 128 + signal.SIGTERM:
        raise SystemExit(f"{work.__name__} failed")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", type=Path, help="a run that was trained on an Atari game")
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--plain", action="store_true", help="without compression")
    parser.add_argument("--speed", action="store_true", help="time training with it and without")
    arguments = parser.parse_args()
    game, frames = trained_play(arguments.agent)
    overrides = ["env=atari", f"env.game={game}", "device=cpu", "eval.every=0"]
    overrides += [f"num_envs={ENVS}", f"replay.capacity={arguments.frames}"]
    if arguments.speed:
        compare_speeds(overrides, frames)
        return
    overrides.append(f"compress_replay={not arguments.plain}")
    with tempfile.TemporaryDirectory() as scratch:
        run, played = Path(scratch, "run"), Path(scratch, "frames.npy")
        np.save(played, frames)
        saving = peak_private_bytes(train, run, overrides, played)
        resuming = peak_private_bytes(carry_on, run)
        print(f"the checkpoint takes {RunFolder(run).checkpoint.stat().st_size / 1e9:.3f} GB")
    print(f"the process's peak: {saving / 1e9:.2f} GB to train, {resuming / 1e9:.2f} GB to resume")


if __name__ == "__main__":
    main()
