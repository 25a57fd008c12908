"""Measures the goals for speed on a GPU, in under ten minutes. Run it on an idle machine.

Times count from the launch of a process. A run stops at its goal, or when its time is up. The two
runs of Breakout come last and share the time that is left, so either may be cut off undecided.
`--only breakout` or `--only sticky_breakout` gives one of them its whole seven minutes.
"""

import argparse
import sys
import time

from benchmarks.race import Entrant, race
from benchmarks.tensor_envs import tensors
from benchmarks.whole_runs import train

PARTS = ("rates", "tensors", "pong", "breakout", "sticky_breakout")
_SHARE_OF_EMULATOR = 0.85
_BTR_STEPS_PER_SECOND = 3 * 3292  # three times what it made in float32 on an H100
_TENSOR_STEPS_PER_SECOND = 2_000_000
_SECONDS_PER_WINDOW = 0.5
# The learning rate falls to the end of a run, so each has the steps that should fit into its time.
_PONG = ["total_steps=8e5", "eval.every=2e5"]
_BREAKOUT = ["env.game=breakout", "total_steps=6e6", "eval.every=1e6"]


def rates(options: argparse.Namespace) -> None:
    work = ("pong", options.emulators, options.device)
    sides = {"emulator": [Entrant("emulator", work, stride=8 * options.emulators)]}
    for name in ("atari_fast", "btr"):
        overrides = [f"experiment={name}", f"device={options.device}", "replay.capacity=20000"]
        overrides += ["warmup_steps=0", *options.overrides]
        stride = 2 * options.emulators
        sides[name] = [Entrant("preset", work, overrides=overrides, skip=8 * stride, stride=stride)]
    speeds = race(sides, _SECONDS_PER_WINDOW)
    share = speeds["atari_fast"] / speeds["emulator"]
    print(f"  atari_fast has {share:.0%} of the emulator's rate")
    _say(share >= _SHARE_OF_EMULATOR, f"{_SHARE_OF_EMULATOR:.0%} of the emulator's rate")
    _say(speeds["btr"] >= _BTR_STEPS_PER_SECOND, f"{_BTR_STEPS_PER_SECOND:,} steps/s with btr")


def score(overrides: list[str], goal: float, allowed: float, options: argparse.Namespace) -> None:
    """Whether an evaluation of `atari_fast` has `goal` within `allowed` seconds."""
    name, limit = " ".join(overrides), min(allowed, options.deadline - time.monotonic())
    if limit <= 0:
        print(f"UNDECIDED: no time is left for {name}")
        return
    agent = ["experiment=atari_fast", f"device={options.device}"]
    seconds, evaluations, _ = train([*agent, *overrides, *options.overrides], limit, goal)
    for row in evaluations:
        print(f"  step {row['step']:>9}  {row['seconds']:>4} s  {row['return_mean']}")
    reached = any(float(row["return_mean"]) >= goal for row in evaluations)
    if not reached and limit < allowed and seconds >= limit:
        print(f"UNDECIDED: {name} was cut off after {seconds:.0f} of its {allowed} s")
    else:
        _say(reached, f"a score of {goal} within {allowed} s, with {name}")


def _say(met: bool, what: str) -> None:
    print(f"{'MET' if met else 'MISSED'}: {what}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", help="for every Atari agent")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--only", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument(
        "--seed", nargs="+", type=int, default=[0, 1, 2], help="Pong takes them all"
    )
    parser.add_argument("--cutoff", type=float, default=590, help="seconds for everything")
    parser.add_argument("--emulators", type=int, default=96, help="for the emulator's own rate")
    parser.add_argument("--steps", type=int, help="shorten the runs of tensors, to try the script")
    options = parser.parse_args()
    options.deadline = time.monotonic() + options.cutoff
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    first = options.seed[0]
    if "rates" in options.only:
        rates(options)
    if "tensors" in options.only:
        speed = tensors(argparse.Namespace(**vars(options) | {"seed": [first]}))
        goal = f"{_TENSOR_STEPS_PER_SECOND:,} steps/s with env=tensor_cartpole"
        _say(speed >= _TENSOR_STEPS_PER_SECOND, goal)
    if "pong" in options.only:
        for seed in options.seed:
            score([*_PONG, f"seed={seed}"], 18, 60, options)
    for part, protocol in (("breakout", "classic"), ("sticky_breakout", "sticky")):
        if part in options.only:
            score([*_BREAKOUT, f"env.protocol={protocol}", f"seed={first}"], 400, 420, options)


if __name__ == "__main__":
    main()
