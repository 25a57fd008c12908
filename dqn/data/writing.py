"""Writes episodes in the format that a name asks for."""

import os
from collections.abc import Iterable
from pathlib import Path

from dqn.common.errors import UserError
from dqn.common.files import require_new
from dqn.data import minari_sets
from dqn.data.data_set import require_arrow
from dqn.data.log import LoggedEpisode
from dqn.envs.spaces import Spaces

_TABLES = (".csv", ".parquet")


def new_place(out: str | os.PathLike[str]) -> Path:
    """The file or folder that `write` would make, once it is known that it can."""
    path = Path(out).expanduser()
    if path.suffix.lower() in _TABLES:
        require_arrow()
    elif minari_sets.ID.fullmatch(str(out)):
        path = minari_sets.folder_of(str(out))
    else:
        raise UserError(
            f"{out} is neither a .csv or .parquet file, nor a Minari id such as cartpole/mine-v0."
        )
    require_new(path)
    return path


def write(
    out: str | os.PathLike[str], spaces: Spaces, episodes: Iterable[LoggedEpisode], about: str = ""
) -> Path:
    """Write episodes without loss. Nothing is overwritten, and a failure leaves nothing behind.

    Args:
        out: A `.csv` or `.parquet` file, or a Minari id.
        spaces: The spaces of an env.
        episodes: They are taken one by one, so they need not all be in memory.
        about: The description of a Minari data set.

    Returns:
        The file, or the data set's folder.
    """
    path = new_place(out)
    if spaces.columns:
        raise UserError("only an env's episodes can be written, and these come from a table.")
    if path.suffix.lower() not in _TABLES:
        return minari_sets.write_minari(str(out), spaces, episodes, about)
    from dqn.data.table_writer import write_table

    write_table(path, spaces, episodes)
    return path
