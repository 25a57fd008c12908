"""Writes episodes as a CSV or Parquet file, with a row for each transition.

Cells are numbers, and every name starts with a word of ours, so no spreadsheet finds a formula.
"""

import collections
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from dqn.common.errors import UserError
from dqn.common.files import new_file
from dqn.data.log import LoggedEpisode
from dqn.data.masks import flags_to_write
from dqn.data.names import (
    MASK,
    NEXT,
    PASSED,
    PROBABILITY,
    action_names,
    field_columns,
    field_name,
    option_names,
)
from dqn.data.tables.blocks import SPACES_KEY
from dqn.envs.actions import Actions
from dqn.envs.dimensions import dimensions_of
from dqn.envs.spaces import Spaces

MAX_CSV_COLUMNS = 16_384  # as in Excel
_GROUP_BYTES = 1 << 24


def write_table(path: Path, spaces: Spaces, episodes: Iterable[LoggedEpisode]) -> None:
    """Write a new file, which appears under its name only once it is whole."""
    is_csv = path.suffix.lower() == ".csv"
    blank = [field.blank(2) for field in spaces.fields]
    action, masks = np.zeros((1, *spaces.actions.index_shape), np.int64), spaces.blank_masks(2)
    if is_csv and (width := 2 * sum(each[0].size for each in blank)) > MAX_CSV_COLUMNS:
        raise UserError(
            f"these observations would take {width:,} columns, and a CSV may have "
            f"{MAX_CSV_COLUMNS:,}. Write a .parquet file or a Minari data set."
        )
    sample = LoggedEpisode(blank, action, np.zeros(1), True, masks, passed=np.zeros(1, bool))
    episodes = iter(episodes)
    first = list(itertools.islice(episodes, 1))
    if first and first[0].chances is not None:
        sample = sample._replace(chances=np.ones(1))
    schema = _rows(spaces, [sample], 0, is_csv).schema
    if (most := collections.Counter(schema.names).most_common(1)[0])[1] > 1:
        raise UserError(f"two columns would be named {most[0]!r}. Write a Minari data set.")
    # A list has lost the shape of its image, and the actions' columns their ranges.
    if any(map(pa.types.is_nested, schema.types)) or spaces.actions.index_shape:
        schema = schema.with_metadata({SPACES_KEY: json.dumps(spaces.describe())})
    with new_file(path) as file:
        if is_csv:
            writer = pyarrow.csv.CSVWriter(file, schema)
        else:
            writer = pq.ParquetWriter(file, schema, compression="zstd")
        with writer:
            count = 0
            for group in _groups(itertools.chain(first, episodes)):
                writer.write_table(_rows(spaces, group, count, is_csv))
                count += len(group)


def _groups(episodes: Iterable[LoggedEpisode]) -> Iterator[list[LoggedEpisode]]:
    group, size = [], 0
    for episode in episodes:
        group.append(episode)
        size += sum(frames.nbytes for frames in episode.frames)
        if size > _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _rows(spaces: Spaces, episodes: list[LoggedEpisode], first: int, is_csv: bool) -> pa.Table:
    def observations(prefix: str, rows: slice) -> Iterator[tuple[str, pa.Array]]:
        for at, field in enumerate(spaces.fields):
            values = np.concatenate([episode.frames[at][rows] for episode in episodes])
            values = values.view(np.uint8) if values.dtype == bool else values
            size = math.prod(field.shape)
            if len(field.shape) > 1 and not is_csv:
                lists = pa.FixedSizeListArray.from_arrays(values.ravel(), size)
                yield prefix + field_name(field), lists
            else:
                names = [prefix + name for name in field_columns(field)]
                yield from zip(names, values.reshape(-1, size).T, strict=True)
        masks = [each.masks[rows] for each in episodes if each.masks is not None]
        if masks and spaces.masked:
            names = option_names(actions) if actions.index_shape else action_names(actions)
            flags = flags_to_write(actions, np.concatenate(masks)).astype(np.uint8)
            yield from zip((prefix + MASK + name for name in names), flags.T, strict=True)

    actions, lengths = spaces.actions, [len(episode.actions) for episode in episodes]
    flags = np.concatenate([episode.flags for episode in episodes], 1)
    terminated, truncated = flags.view(np.uint8) if is_csv else flags
    chances = [each.chances for each in episodes if each.chances is not None]
    columns = [
        ("episode", np.repeat(first + np.arange(len(episodes)), lengths)),
        *observations("", slice(-1)),
        *_actions(actions, np.concatenate([episode.actions for episode in episodes])),
        *([(PROBABILITY, np.concatenate(chances))] if chances else []),
        ("reward", np.concatenate([episode.rewards for episode in episodes], dtype=np.float64)),
        ("terminated", terminated),
        ("truncated", truncated),
        *([(PASSED, _turns(episodes))] if spaces.two_player else []),
        *observations(NEXT, slice(1, None)),
    ]
    return pa.table([values for _, values in columns], names=[name for name, _ in columns])


def _actions(actions: Actions, taken: np.ndarray) -> list[tuple[str, np.ndarray]]:
    if not actions.index_shape:
        return [("action", taken + (0 if actions.shape else actions.starts[0]))]
    pairs = zip(dimensions_of(actions), taken.T, strict=True)
    return [(f"action_{each.name}", np.array(each.options)[own]) for each, own in pairs]


def _turns(episodes: list[LoggedEpisode]) -> np.ndarray:
    return np.concatenate([each.passed for each in episodes if each.passed is not None]).view("u1")
