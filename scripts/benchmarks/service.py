"""The figures of `dqn.Agent`. From scripts/: python -m benchmarks.service latency|level|cartpole"""

import argparse
import collections
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np
import psutil

import dqn

_SPACES = gymnasium.spaces.Box(-1, 1, (8,)), gymnasium.spaces.Discrete(4)
_OPEN, _DELAY = 5000, 500  # episodes at once, and decisions until a reward comes
_ENDING, _VANISHING = 0.06, 0.01  # the chances that a step ends its episode, or gets no reward
_WARM = 15_000  # decisions before the timing starts, by when there are updates
_CAPACITY = 50_000


def _traffic(agent: dqn.Agent) -> Iterator[float]:
    """Makes one decision at a time, and gives the seconds that `act` took."""
    rng, names = np.random.default_rng(0), itertools.count()
    idle, owed = list(itertools.islice(names, _OPEN)), collections.deque[tuple[int, float]]()
    while True:
        episode, seen = idle.pop(rng.integers(len(idle))), rng.uniform(-1, 1, 8)
        started = time.perf_counter()
        action = agent.act(seen, episode=episode)
        yield time.perf_counter() - started
        owed.append((episode, seen[action]))
        if len(owed) > _DELAY:
            (episode, reward), draw = owed.popleft(), rng.random()
            goes_on = draw > _ENDING + _VANISHING
            if draw > _VANISHING:
                agent.observe(reward, episode=episode, terminated=not goes_on)
            idle.append(episode if goes_on else next(names))


def latency(folder: Path, decisions: int = 50_000) -> None:
    """Calls that follow each other with no pause, so that the learner is always at work."""
    with dqn.Agent(*_SPACES, folder) as agent:
        started = time.perf_counter()
        times = np.array([*itertools.islice(_traffic(agent), _WARM + decisions)])[_WARM:] * 1000
        rate = (_WARM + decisions) / (time.perf_counter() - started)
    median, high = np.percentile(times, [50, 99])
    run = dqn.Run(folder)
    print(f"act: median {median:.2f} ms, 99th percentile {high:.2f} ms, most {times.max():.1f} ms")
    print(
        f"{rate:,.0f} decisions a second, {run.summary['updates']:,} updates, and a backlog of up "
        f"to {np.nanmax(run.scalars['service/backlog']):,.0f} decisions"
    )


def level(folder: Path, decisions: int = 1_000_000) -> None:
    """Resident memory and the size of the folder, at each tenth of the way."""
    with dqn.Agent(*_SPACES, folder, replay={"capacity": _CAPACITY}) as agent:
        traffic, tenth = _traffic(agent), decisions // 10
        for done in range(tenth, decisions + 1, tenth):
            collections.deque(itertools.islice(traffic, tenth), maxlen=0)
            agent.save()
            disk = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
            memory = psutil.Process().memory_info().rss / 1e6
            print(f"{done:>9,} decisions: memory {memory:.0f} MB, disk {disk:.1f} MB", flush=True)


def cartpole(folder: Path, decisions: int = 30_000, seeds: int = 5) -> None:
    """The greedy return of `dqn.Agent` driven by one env, and of `dqn.train` on as many steps."""
    env, name = gymnasium.make("CartPole-v1"), "CartPole-v1"
    for seed in range(seeds):
        spaces, observation = (env.observation_space, env.action_space), env.reset(seed=seed)[0]
        with dqn.Agent(*spaces, folder / f"agent_{seed}", background=False, seed=seed) as agent:
            for _ in range(decisions):
                observation, reward, ended, cut, _ = env.step(agent.act(observation, episode=0))
                agent.observe(
                    float(reward),
                    episode=0,
                    terminated=ended,
                    truncated=cut,
                    observation=observation,
                )
                if ended or cut:
                    observation = env.reset()[0]
        run = dqn.train(
            name,
            total_steps=decisions,
            seed=seed,
            run_dir=folder / f"train_{seed}",
            extra_steps=False,
        )
        ours, trained = (dqn.evaluate(each.policy, name).mean() for each in (agent, run))
        print(f"seed {seed}: dqn.Agent {ours:.0f}, dqn.train {trained:.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["latency", "level", "cartpole"])
    parser.add_argument("--decisions", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--seeds", type=int, default=argparse.SUPPRESS, help="for cartpole")
    arguments = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        globals()[arguments.pop("part")](Path(folder), **arguments)


if __name__ == "__main__":
    main()
