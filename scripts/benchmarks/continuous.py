"""Continuous actions: our default against Stable-Baselines3's SAC, in turn, on the same episodes.

`python -m benchmarks.continuous SIDE ENV SEED SECONDS` trains one side, and prints it as JSON.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks.race import ENVIRONMENT

_EPISODES, _EVALUATION_SEED = 100, 1_000_000
# Twice the steps of SAC on Pendulum fit into a quarter of its time.
_OUR_STEPS = {"Pendulum-v1": 40_000, "LunarLanderContinuous-v3": 300_000}


def _ours(env_id: str, seed: int, seconds: float) -> tuple[Any, int]:
    import dqn

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        steps = _OUR_STEPS[env_id]
        run = dqn.train(env_id, total_steps=steps, seed=seed, device="cpu", run_dir=folder)
        return run.policy, steps


def _sac(env_id: str, seed: int, seconds: float) -> tuple[Any, int]:
    """With the values of rl-baselines3-zoo's `sac.yml`, where they are not SB3's defaults."""
    from stable_baselines3 import SAC
    from stable_baselines3.common.callbacks import ConvertCallback

    steps, options = 20_000, dict[str, Any](learning_rate=1e-3)
    if env_id == "LunarLanderContinuous-v3":
        steps, options = 500_000, {"learning_rate": lambda left: 7.3e-4 * left, "tau": 0.01}
        options |= {"learning_starts": 10_000, "policy_kwargs": {"net_arch": [400, 300]}}
    end = time.perf_counter() + seconds
    model = SAC("MlpPolicy", env_id, seed=seed, device="cpu", **options)
    model.learn(steps, ConvertCallback(lambda *_: time.perf_counter() < end))
    return lambda obs: model.predict(obs, deterministic=True)[0], model.num_timesteps


_SIDES = {"dqn": _ours, "sac": _sac}


def _measure(side: str, env_id: str, seed: int, seconds: float) -> dict[str, Any]:
    """Each side's time includes its imports, and ours also its own evaluations."""
    started = time.perf_counter()
    policy, steps = _SIDES[side](env_id, seed, seconds)
    seconds = time.perf_counter() - started
    import dqn

    returns = dqn.evaluate(policy, env_id, _EPISODES, seed=_EVALUATION_SEED).tolist()
    return {"seconds": seconds, "steps": steps, "returns": returns}


def continuous(options: argparse.Namespace) -> None:
    """SAC is stopped after `--cutoff` seconds, since its whole run on the lander takes hours."""
    for env_id in _OUR_STEPS:
        print(env_id)
        for seed in range(options.seeds):
            found = {}
            for side in _SIDES:
                command = [sys.executable, "-m", __name__, side, env_id, seed, options.cutoff]
                output = subprocess.check_output(list(map(str, command)), env=ENVIRONMENT)
                own = found[side] = json.loads(output)
                print(
                    f"  seed {seed}: {side} has {statistics.mean(own['returns']):.1f} after "
                    f"{own['steps']:,} steps and {own['seconds']:.0f} s"
                )
            ours, theirs = found.values()
            gains = [a - b for a, b in zip(ours["returns"], theirs["returns"], strict=True)]
            print(
                f"  dqn gains {statistics.mean(gains):.1f} ± "
                f"{statistics.stdev(gains) / len(gains) ** 0.5:.1f}, in "
                f"{ours['seconds'] / theirs['seconds']:.0%} of the time"
            )


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))))
