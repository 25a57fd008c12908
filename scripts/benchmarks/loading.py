"""The time and the memory that a large table of logged steps takes to load."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

ROWS = 10_000_000
_EPISODE = 50
_CHUNK = 100_000
# The file's ending, whether it has twins, and whether its rows are out of order.
CASES = {
    "CSV": (".csv", False, False),
    "CSV with twins": (".csv", True, False),
    "Parquet": (".parquet", False, False),
    "Parquet with twins": (".parquet", True, False),
    "Parquet, shuffled, with a step column": (".parquet", False, True),
}


def _write(path: Path, rows: int, twins: bool, shuffled: bool) -> None:
    """Four features of full precision, and three actions that have names."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    rng, writer = np.random.default_rng(0), None
    for start in range(0, rows, _CHUNK):
        episode, step = np.divmod(np.arange(start, start + _CHUNK), _EPISODE)
        features = rng.normal(size=(4, _CHUNK + 1)).astype(np.float32)
        columns = {"episode": episode} | ({"step": step} if shuffled else {})
        columns |= {f"x{at}": values[:-1] for at, values in enumerate(features)}
        columns["action"] = pa.array(["wait", "call", "discount"]).take(
            rng.integers(3, size=_CHUNK)
        )
        columns |= {"reward": rng.normal(size=_CHUNK).round(2), "terminated": step == _EPISODE - 1}
        columns |= {f"next_x{at}": values[1:] for at, values in enumerate(features) if twins}
        table = pa.table(columns).take(rng.permutation(_CHUNK) if shuffled else np.arange(_CHUNK))
        kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
        writer = writer or kind(path, table.schema)
        writer.write_table(table)
    assert writer is not None
    writer.close()


def _load(path: Path, shuffled: bool) -> tuple[float, float, int, int]:
    """Wall and CPU seconds, the rise in peak memory, and the size of the log."""
    import psutil

    from dqn.data import DataSet
    from dqn.data.log import row_bytes

    # The libraries are not counted: a row in memory has them imported.
    DataSet({"x": [0], "action": [0], "reward": [0], "terminated": [1]}).load()
    before, wall, cpu = psutil.Process().memory_info().rss, time.monotonic(), time.process_time()
    log = DataSet(path, {"step": "step"} if shuffled else None).load()
    assert log.fingerprint
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # as Linux counts
    size = len(log) * row_bytes(log.spaces)
    return time.monotonic() - wall, time.process_time() - cpu, peak - before, size


def _apart(function: Any, *arguments: Any) -> Any:
    """In a process of its own, since a peak of memory is never forgotten."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def loading(options: argparse.Namespace) -> None:
    rows = -(-(options.steps or ROWS) // _CHUNK) * _CHUNK
    print(f"{rows:,} rows of four features, in episodes of {_EPISODE}")
    for name, (ending, twins, shuffled) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            _apart(_write, path := Path(folder, f"log{ending}"), rows, twins, shuffled)
            wall, cpu, peak, size = _apart(_load, path, shuffled)
            print(
                f"  {name}, {path.stat().st_size / 1e6:,.0f} MB: {wall:.1f} s ({cpu:.1f} s of CPU) "
                f"and {peak / 1e6:,.0f} MB at the peak for {size / 1e6:,.0f} MB, {peak / size:.2f}×"
            )
