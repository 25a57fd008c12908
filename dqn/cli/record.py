"""`dqn record`: write a trained agent's play as logged data."""

import argparse
import signal
import sys


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn record", description="Write a trained agent's play as logged data."
    )
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.add_argument(
        "--out", required=True, metavar="NAME", help="a .csv or .parquet file, or a Minari id"
    )
    parser.add_argument("--episodes", type=float, metavar="N", help="(default: 100)")
    parser.add_argument(
        "--epsilon", type=float, metavar="E", help="the share of random actions (default: 0)"
    )
    parser.add_argument("--best", action="store_true", help="the best policy, not the latest")
    parser.add_argument("--max-steps", type=float, metavar="N", help="(default: the env's limit)")
    parser.add_argument("--seed", type=int, help="picks the episodes (default: the run's seed)")
    parser.add_argument("--trust", action="store_true", help="run the code that RUN names")
    arguments = vars(parser.parse_args(argv))

    import torch

    from dqn.api.record import record

    torch.set_num_threads(1)
    # As an exception, so that the unfinished file is removed.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        written = record(**{key: value for key, value in arguments.items() if value is not None})
    finally:
        signal.signal(signal.SIGTERM, before)
    print(
        f"{written.path}\n  {written.lengths.sum():,} transitions in {len(written.lengths):,} "
        f"episodes, with a mean return of {written.returns.mean():,.5g}"
    )
