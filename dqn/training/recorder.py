"""One agent's history: TensorBoard events, `episodes.csv` and `evaluations.csv`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.summary import hparams

from dqn.common.errors import UserError
from dqn.training.evaluation import Scores
from dqn.training.logs import EventLog, Log
from dqn.training.loop import Episode

_HEADERS = {
    "episodes.csv": "step,env,return,length",
    "evaluations.csv": "step,wall_seconds,return_mean,return_std,episodes,capped",
}


class Recorder:
    """Drops whatever was logged after the checkpoint that `sizes` and `step` come from."""

    def __init__(self, folder: Path, sizes: dict[str, int] | None = None, step: int = 0) -> None:
        kept = check_tables(folder, sizes)
        self._tables = {name: Log(folder / name, size) for name, size in kept.items()}
        for name, table in self._tables.items():
            if not kept[name]:
                table.write(f"{_HEADERS[name]}\n".encode())
        self._board = EventLog(folder, step + 1 if sizes else 0)
        self._episodes = self._returns = self._lengths = 0.0

    def hyperparameters(self, config: dict[str, Any]) -> None:
        # `add_hparams` would put them in a subfolder, which TensorBoard shows as another run.
        for summary in hparams(dict(_flattened(config)), {"eval/return": 0, "train/return": 0})[:2]:
            self._board.add(0, summary=summary)
        self._flush()

    def episode(self, step: int, episode: Episode) -> None:
        self._write("episodes.csv", step, episode.env, episode.total_reward, episode.length)
        self._episodes += 1
        self._returns += episode.total_reward
        self._lengths += episode.length

    def evaluation(self, step: int, wall_seconds: float, scores: Scores) -> None:
        row = (scores.mean, scores.std, len(scores.returns), scores.capped)
        self._write("evaluations.csv", step, round(wall_seconds, 2), *row)

    def episode_means(self) -> dict[str, float]:
        """Of the episodes since the last call."""
        count, returns, lengths = self._episodes, self._returns, self._lengths
        self._episodes = self._returns = self._lengths = 0.0
        return {"train/return": returns / count, "train/length": lengths / count} if count else {}

    def scalars(self, step: int, values: dict[str, float]) -> None:
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._board.add(step, summary=Summary(value=points))
        self._flush()

    def clip(self, step: int, gif: bytes) -> None:
        image = Summary.Image(colorspace=3, encoded_image_string=gif)
        self._board.add(step, summary=Summary(value=[Summary.Value(tag="eval/clip", image=image)]))
        self._board.flush()

    def sync(self) -> dict[str, int]:
        """Put everything on disk, and return the sizes that a resume cuts the tables back to."""
        self._board.sync()
        return {name: table.sync() for name, table in self._tables.items()}

    def close(self) -> None:
        for log in (self._board, *self._tables.values()):
            log.close()

    def _flush(self) -> None:
        for log in (self._board, *self._tables.values()):
            log.flush()

    def _write(self, name: str, *row: float) -> None:
        self._tables[name].write(f"{','.join(map(str, row))}\n".encode())


def check_tables(folder: Path, sizes: dict[str, int] | None) -> dict[str, int]:
    """How many bytes of each table to keep. One that was taken away starts again."""
    kept = {}
    for name, header in _HEADERS.items():
        file = folder / name
        if file.is_symlink():
            raise UserError(f"{file} is a link. Resuming would write where it points.")
        kept[name] = size = sizes[name] if sizes and file.exists() else 0
        if not size:
            continue
        with file.open("rb") as table:
            first_line = table.readline()
            table.seek(size - 1)
            if first_line != f"{header}\n".encode() or table.read(1) != b"\n":
                raise UserError(
                    f"{file} was edited or cut short since the checkpoint. Put the original back, "
                    "or move it away to go on without its rows."
                )
    return kept


def _flattened(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        name = f"{prefix}{key}"
        if name == "env.data":  # a whole MDP
            continue
        if isinstance(value, dict):
            yield from _flattened(value, f"{name}.")
        else:
            yield name, value if isinstance(value, int | float | str) else str(value)
