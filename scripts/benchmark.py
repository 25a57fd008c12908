"""Measures dqn against its peers and against the hardware's limits. Run it on an idle machine.

parts:
  suite   scores of the untuned default on many tasks, beside Stable-Baselines3's defaults
  speed   steps/s on the same work as the peers, and the limits on Pong
  interfaces  the time of every command and public call, in a few minutes
  overhead    a whole atari_cpu run against its training alone
  versions  steps/s of Atari runs, in turn with the checkout of --other-python
  crowd   the speed that two Atari runs at once keep
  replay  what priorities and a large replay cost
  loading the time and memory that ten million logged rows take to read
  ranks   two ranks on two cores against one process, and the cost of their exchange
  tensors steps/s of 4,096 envs of tensors against the default run, for each --seed
  score   wall time of whole CartPole runs, ours against the SB3 zoo's
  continuous   Pendulum and the continuous lander, against the SB3 zoo's SAC, until the --cutoff
  two_player   self-play at tic-tac-toe and connect four, with its plot
  goals   bit flipping with hindsight, beside Stable-Baselines3, with its plot
  memory  memory=gru on POPGym and a T-maze, beside RecurrentPPO, with its plot
  deep_sea   the ensemble and ε-greedy on Deep Sea, with its plot
  offline_mdp, offline_peer, offline_narrow   learning from logs: against exact values, against
          the d3rlpy of --peer-python, and on narrow data, with its plot
  offline_coverage, offline_decisions   how often an estimate's interval holds the true value
  demonstrations   DoorKey-8x8 from 20 demonstrations
  atari   steps/s of every Atari preset, against the emulator alone (for a GPU)
  pong, breakout, der   scores against wall time, until the --cutoff (for a GPU)
"""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable

from benchmarks.checkouts import crowd, versions
from benchmarks.continuous import continuous
from benchmarks.goals import deep_sea, goals
from benchmarks.interfaces import interfaces
from benchmarks.loading import loading
from benchmarks.memory import memory
from benchmarks.offline import demonstrations, offline_mdp, offline_narrow, offline_peer
from benchmarks.offline_coverage import offline_coverage, offline_decisions
from benchmarks.overhead import overhead
from benchmarks.race import Entrant, race
from benchmarks.ranks import ranks
from benchmarks.suite import add_options, suite
from benchmarks.tensor_envs import tensors
from benchmarks.two_player import two_player
from benchmarks.whole_runs import breakout, der, pong, score

PEERS = {"sb3": "stable_baselines3", "tianshou": "tianshou", "torchrl": "torchrl"}
ENV_COUNTS = {"cartpole": [16, 64], "pong": [4, 16]}
ATARI_PRESETS = (
    *("dqn", "double_dqn", "prioritized_dqn", "dueling_dqn", "c51", "qr_dqn", "iqn", "rainbow"),
    *("munchausen_dqn", "pqn", "btr", "der", "drq", "atari_cpu", "atari_fast"),
)


def speed(options: argparse.Namespace) -> None:
    peers = []
    for peer in options.peers:
        probe = f"import importlib.util as u; exit(u.find_spec({PEERS[peer]!r}) is None)"
        if subprocess.run([options.peer_python, "-c", probe]).returncode:
            print(f"{peer} is not installed, so it is left out. See docs/results.md.")
        else:
            peers.append(peer)
    # We are measured with the threads that we choose. A peer gets whichever serves it best.
    threads = (1, 0) if options.device == "cpu" else (0,)
    for work in options.works:
        print(f"{work} on {options.device}, a batch of 32 every 4 steps")
        works = [(work, envs, options.device) for envs in ENV_COUNTS[work]]
        alone, many = (work, 1, options.device), (work, 64, options.device)
        sides = {"dqn": [Entrant("dqn", each) for each in works]}
        for peer in peers:
            sides[peer] = [Entrant(peer, each, options.peer_python, threads) for each in works]
        if "sb3" in peers:
            sides["sb3 as it ships"] = [Entrant("sb3", alone, options.peer_python)]
        # On a GPU, a plain gradient step is no limit: it is slower than a graph of a whole update.
        limited = work == "pong" and options.device == "cpu"
        limits = ("gradient_step", "gradient_step_and_target") if limited else ()
        if limits:
            sides |= {name: [Entrant(name, many, skip=64)] for name in ("emulator", *limits)}
        medians = race(sides, options.seconds)
        for name in limits:
            # The two share the cores.
            both = statistics.harmonic_mean([medians["emulator"], medians[name]]) / 2
            print(f"  emulator and {name} allow {both:,.0f}: we reach {medians['dqn'] / both:.0%}")


def replay(options: argparse.Namespace) -> None:
    samplers = [f"replay={name}" for name in ("uniform", "prioritized", "rank")]
    work = ("pong", 16, options.device)
    print("pong, a batch of 32 every 4 steps")
    race({name: [Entrant("dqn", work, overrides=[name])] for name in samplers}, options.seconds)
    print("the default CartPole agent, with a full replay")
    for sampler in samplers:
        sides = {}
        for size in (10**5, 10**6):
            overrides = [sampler, f"replay.capacity={size}", f"warmup_steps={size}"]
            overrides += [f"device={options.device}", "total_steps=1e9"]
            entrant = Entrant("preset", work, overrides=overrides, skip=size + 2000, stride=4096)
            sides[f"{sampler} {size:,}"] = [entrant]
        race(sides, options.seconds)


def atari(options: argparse.Namespace) -> None:
    work = ("pong", 128, options.device)
    sides = {"emulator": [Entrant("emulator", work, stride=1024)]}
    for name in options.presets:
        overrides = [f"experiment={name}", f"device={options.device}"]
        # PQN learns only once a rollout is whole.
        stride = 4096 if name == "pqn" else 256
        overrides += [] if name == "pqn" else ["warmup_steps=0", "replay.capacity=20000"]
        sides[name] = [Entrant("preset", work, overrides=overrides, skip=6 * stride, stride=stride)]
    medians = race(sides, options.seconds / 2)
    for name in options.presets:
        print(f"  {name} has {medians[name] / medians['emulator']:.0%} of the emulator's rate")


def main() -> None:
    functions: list[Callable[[argparse.Namespace], object]]
    functions = [speed, versions, crowd, replay, ranks, score, atari, pong, breakout, der, suite]
    functions += [interfaces, overhead, loading, two_player]
    functions += [continuous, memory, goals, deep_sea, tensors]
    functions += [offline_mdp, offline_peer, offline_narrow, offline_coverage, demonstrations]
    functions += [offline_decisions]
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", default="speed", choices=[*parts, "all"])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--works", nargs="+", default=list(ENV_COUNTS), choices=ENV_COUNTS)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS)
    parser.add_argument("--peer-python", default=sys.executable, help="where the peers are")
    parser.add_argument("--other-python", help="the interpreter of another checkout of dqn")
    parser.add_argument("--seconds", type=float, default=2, help="of each timed window")
    parser.add_argument("--presets", nargs="+", default=ATARI_PRESETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cutoff", type=float, default=570, help="seconds for a part's whole runs")
    parser.add_argument("--steps", type=int, help="shorten the runs, to try the script")
    add_options(parser)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    for name in parts if options.part == "all" else [options.part]:
        parts[name](options)


if __name__ == "__main__":
    main()
