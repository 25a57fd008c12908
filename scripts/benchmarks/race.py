"""Times several sides in turn, so that a machine's slow spells fall on all of them alike."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROUNDS = 7
_PATHS = [str(Path(__file__).resolve().parents[1]), os.environ.get("PYTHONPATH")]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, _PATHS))}


class Entrant:
    """One side with one env count. A thread count of 0 leaves the choice to the side."""

    def __init__(
        self,
        name: str,
        work: tuple[str, int, str],
        python: str = sys.executable,
        threads: Sequence[int] = (0,),
        overrides: Sequence[str] = (),
        skip: int = 320,
        stride: int = 64,
    ) -> None:
        self.envs, self.threads = (None if name == "preset" else work[1]), threads
        order = {"name": name, "work": work, "overrides": overrides, "skip": skip, "stride": stride}
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.measure", json.dumps(order)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=ENVIRONMENT,
        )

    def wait_until_ready(self) -> None:
        """Apart from the constructor, so that all sides start up at once."""
        self._answer()

    def window(self, threads: int, seconds: float) -> dict[str, Any]:
        request = json.dumps({"threads": threads, "seconds": seconds})
        print(request, file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._process.communicate()
        self._errors.close()

    def _answer(self) -> dict[str, Any]:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            self._errors.seek(0)
            sys.exit(f"{self._process.args!s} failed:\n{self._errors.read()}")
        return json.loads(line)


def race(sides: dict[str, list[Entrant]], seconds: float) -> dict[str, float]:
    """Print each side's best setting against the first side's, and return their median speeds."""
    for entrants in sides.values():
        for one in entrants:
            one.wait_until_ready()
    best = {}
    for name, entrants in sides.items():
        trials: dict[Any, float] = {(one, count): 0 for one in entrants for count in one.threads}
        for one, count in list(trials) * (2 if len(trials) > 1 else 0):
            trials[one, count] = max(trials[one, count], one.window(count, seconds / 2)["speed"])
        best[name] = max(trials, key=trials.__getitem__)
    rounds = [
        {name: one.window(count, seconds) for name, (one, count) in best.items()}
        for _ in range(ROUNDS)
    ]
    medians: dict[str, float] = {}
    for name, (one, _) in best.items():
        speeds, last = [results[name]["speed"] for results in rounds], rounds[-1][name]
        medians[name] = median = statistics.median(speeds)
        row = f"  {name:<26}{median:>8,.0f} steps/s ({min(speeds):,.0f} to {max(speeds):,.0f})"
        row += f", envs={one.envs}" if one.envs else ""
        row += f", threads={last['threads']}, peak {last['peak'] / 1e6:,.0f} MB"
        first = next(iter(medians))
        print(row + (f"; {first} makes {medians[first] / median:.2f}x" if name != first else ""))
    for entrants in sides.values():
        for one in entrants:
            one.close()
    return medians
