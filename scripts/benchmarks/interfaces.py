"""The time that each command and each public call takes, on small inputs and on large ones."""

import argparse
import contextlib
import csv
import io
import itertools
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import dqn
from benchmarks import interface_tasks
from benchmarks.race import ENVIRONMENT

_ROUNDS = 5
_WINDOW = 0.1  # seconds of calls, in each round
_FIRST_CALLS = 50
_TASKS = interface_tasks.__name__
_OFFLINE = "train experiment=offline total_steps=200"

# The runs that the later commands and calls use, by the names of their folders.
RUNS = {
    "cartpole": ("20,000 steps", "train total_steps=20000"),
    "seeds": ("ten seeds", "train total_steps=200 seeds=10"),
    "memory": ("a memory", "train total_steps=200 memory=gru"),
    "factored": ("factored actions", f"train total_steps=200 env=gym env.id={_TASKS}:Factored"),
    "candidates": ("candidates", f"train total_steps=200 env=gym env.id={_TASKS}:Candidates"),
    "team": ("a team", f"train total_steps=200 env=team env.id={_TASKS}:Team"),
    "atari": ("Atari, with no evaluation", "train total_steps=200 env=atari extra_steps=false"),
    "small": ("200 steps on a log of 3 categories", f"{_OFFLINE} data.source=small.csv"),
    "large": ("200 steps on one of 10,000", f"{_OFFLINE} data.source=large.csv"),
}
COMMANDS = {
    "`dqn --help`": "--help",
    "`dqn train --help`": "train --help",
    "`dqn resume`, 200 more steps": "resume cartpole total_steps=20200",
    "`dqn eval`": "eval cartpole",
    "`dqn record`, 100 episodes": "record cartpole --out played.csv",
    "`dqn export` as `.pt2`": "export cartpole --out cartpole.pt2",
    "`dqn export` as `.onnx`": "export cartpole --out cartpole.onnx",
    "`dqn export` of an Atari agent as `.onnx`": "export atari --out atari.onnx",
    "`dqn estimate`, 10,000 rows": "estimate small --data small.csv",
    "`dqn estimate`, 100,000 rows with 10,000 categories": "estimate large --data large.csv",
    "`dqn solve taxi`": "solve taxi",
    "`dqn report`, 11 seeds": "report cartpole seeds",
}

Times = tuple[float, float]  # seconds on the clock, and of CPU


def _process(*arguments: str) -> Times:
    environment = ENVIRONMENT | {"XDG_DATA_HOME": os.environ["XDG_DATA_HOME"]}
    before, started = os.times(), time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    seconds, after = time.perf_counter() - started, os.times()
    if done.returncode:
        raise RuntimeError(f"{shlex.join(arguments)} failed: {done.stderr.decode()}")
    return seconds, sum(after[2:4]) - sum(before[2:4])


def _dqn(line: str) -> Times:
    return _process("-m", "dqn", *line.split())


def _once(call: Callable[[], object]) -> Times:
    started, cpu = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        call()
    return time.perf_counter() - started, time.process_time() - cpu


def _window(call: Callable[[], object]) -> Times:
    """The mean of as many calls as fit in a window, after some that may record a graph."""
    until = time.process_time() + 2 * _WINDOW
    for _ in range(_FIRST_CALLS):
        if time.process_time() < until:
            call()
    started, cpu, calls = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - started < _WINDOW:
        call()
        calls += 1
    return (time.perf_counter() - started) / calls, (time.process_time() - cpu) / calls


def _in_turn(*sides: Callable[[], Times]) -> list[Times]:
    """Each side's medians."""
    rounds = [[side() for side in sides] for _ in range(_ROUNDS)]
    medians = np.median(rounds, axis=0)
    return [(seconds, cpu) for seconds, cpu in medians]


def _shown(seconds: float) -> str:
    unit, name = (1, "s") if seconds >= 0.1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {name}"


def _row(name: str, times: Times, other: str = "", others: Times | None = None) -> None:
    beside = f"{times[1] / others[1]:.2f} times {other}" if others else ""
    print(f"| {name} | {_shown(times[0])} | {_shown(times[1])} | {beside} |")


def commands() -> None:
    folders = (f"short_{number}" for number in itertools.count())
    torch, short = _in_turn(
        lambda: _process("-c", "import torch"),
        lambda: _dqn(f"train total_steps=200 run_dir={next(folders)}"),
    )
    _row("`import torch`", torch)
    _row("`dqn train`, 200 steps", short, "`import torch`", torch)
    for folder, (name, line) in RUNS.items():
        _row(f"`dqn train`, {name}", _dqn(f"{line} run_dir={folder}"))
    for name, line in COMMANDS.items():
        _row(name, _dqn(line))


def calls() -> None:
    """The first call of each also imports what it needs, so the second is timed."""
    policy, env = dqn.load("cartpole"), "CartPole-v1"
    table: dict[str, Callable[[int], object]] = {
        "`dqn.train`, 200 steps": lambda n: dqn.train(env, total_steps=200, run_dir=f"call_{n}"),
        "`dqn.resume`, 200 more steps": lambda n: dqn.resume(f"call_{n}", total_steps=400),
        "`dqn.check`": lambda n: dqn.check(),
        "`dqn.load`": lambda n: dqn.load("cartpole"),
        "`dqn.load` of an Atari agent": lambda n: dqn.load("atari"),
        "`dqn.evaluate`, 20 episodes": lambda n: dqn.evaluate(policy, env),
        "`dqn.evaluate` of a function, 100 episodes": lambda n: dqn.evaluate(lambda _: 0, env, 100),
        "`dqn.record`, 100 episodes": lambda n: dqn.record("cartpole", f"call_{n}.parquet"),
        "`dqn.export` as `.onnx`": lambda n: dqn.export(policy, f"call_{n}.onnx"),
        "`dqn.estimate`, 10,000 rows": lambda n: dqn.estimate("small", "small.csv"),
        "`run.scalars`": lambda n: dqn.Run("cartpole").scalars,
    }
    for name, call in table.items():
        _row(name, [_once(lambda call=call, n=n: call(n)) for n in range(2)][1])  # type: ignore[misc]


def _beside_its_network(name: str, policy: dqn.Policy, observation: Any) -> None:
    """The bare network gets one input that is encoded already, and gives its raw outputs."""
    import torch

    agent, spaces = policy.q_function, policy.spaces
    frames = (torch.from_numpy(field.blank(1)) for field in spaces.fields)
    stacks = tuple(torch.stack([frame] * spaces.frame_stack, 1) for frame in frames)
    network, inputs = agent.network.network, agent.encoder(stacks)
    memory = torch.zeros(1, agent.state_size), torch.zeros(1), torch.zeros(1, dtype=torch.bool)

    def bare() -> object:
        return network(network.step(inputs, *memory)[0] if agent.state_size else inputs)

    with torch.no_grad():
        act, alone = _in_turn(
            lambda: _window(lambda: policy.act(observation)), lambda: _window(bare)
        )
    _row(f"`policy.act`{name}", act, "the bare network", alone)


def _often(name: str, call: Callable[[], object]) -> None:
    _row(name, _in_turn(lambda: _window(call))[0])


def acting() -> None:
    rng, policy = np.random.default_rng(0), dqn.load("cartpole")
    batch, rows = rng.random((1000, 4), np.float32), rng.random((1000, 8), np.float32)
    with open("large.csv", newline="") as file:  # noqa: PTH123
        cells = list(itertools.islice(csv.DictReader(file), 1000))
    team = dqn.load("team")
    agents = [name for name, _ in team.spaces.team.agents] if team.spaces.team else []
    cases = {
        "": (policy, batch[0]),
        " with a memory": (dqn.load("memory"), batch[0]),
        " on an Atari frame": (dqn.load("atari"), np.zeros((84, 84), np.uint8)),
        ", factored": (dqn.load("factored"), rows[0]),
        ", 30 candidates": (dqn.load("candidates"), {"candidates": rows[:30]}),
        ", a team of 4": (team, dict(zip(agents, rows, strict=False))),
        " on a table's row": (dqn.load("small"), {"shop": "shop_0", "price": 1, "stock": 2}),
        " on one with 10,000 categories": (large := dqn.load("large"), cells[0]),
    }
    for name, case in cases.items():
        _beside_its_network(name, *case)
    candidates = cases[", 30 candidates"][0]
    _often("`policy.act`, 1,000 candidates", lambda: candidates.act({"candidates": rows}))
    _often("`policy.q_values`", lambda: policy.q_values(batch[0]))
    _often("`policy.act_batch`, 1,000 observations", lambda: policy.act_batch(batch))
    masks = np.ones((1000, 2), bool)
    _often("`policy.act_batch`, 1,000 with masks", lambda: policy.act_batch(batch, masks))
    _often("`policy.act_batch`, 1,000 rows with 10,000 categories", lambda: large.act_batch(cells))


def serving() -> None:
    spaces = gymnasium.spaces.Box(0, 1, (8,)), gymnasium.spaces.Discrete(4)
    observations = np.random.default_rng(0).random((5000, 8), np.float32)
    agents: list[dqn.Agent] = []
    acts: list[Times] = []
    observes: list[Times] = []

    def timed(times: list[Times], call: Callable[..., object], *given: Any, **named: Any) -> None:
        started, cpu = time.perf_counter(), time.thread_time()
        call(*given, **named)
        times.append((time.perf_counter() - started, time.thread_time() - cpu))

    _row("`dqn.Agent`, new", _once(lambda: agents.append(dqn.Agent(*spaces, "service"))))
    for at, observation in enumerate(observations):
        timed(acts, agents[0].act, observation, episode=at // 10)
        timed(
            observes, agents[0].observe, observation[0], episode=at // 10, terminated=at % 10 == 9
        )
    for name, times in (("`agent.act`", acts), ("`agent.observe`", observes)):
        seconds, cpu = map(statistics.median, zip(*times, strict=True))
        _row(f"{name}, while it learns", (seconds, cpu))
    _row("`agent.close`, after 5,000 decisions", _once(agents[0].close))
    _row("`dqn.Agent`, reopened", _once(lambda: agents.append(dqn.Agent(*spaces, "service"))))
    _once(agents[1].close)


def write_logs() -> None:
    interface_tasks.write_log("small.csv", 10_000, 3)
    interface_tasks.write_log("large.csv", 100_000, 10_000)


def interfaces(options: argparse.Namespace) -> None:
    print("| interface | time | CPU time | in CPU time |\n|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_DATA_HOME"] = folder  # for the notes of which runs are the user's own
        write_logs()
        for table in (commands, calls, acting, serving):
            table()
