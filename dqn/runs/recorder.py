"""Each seed's history: TensorBoard events, `episodes.csv` and `evaluations.csv`."""

from pathlib import Path
from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.summary import hparams

from dqn.common.dotted import dotted
from dqn.common.errors import UserError
from dqn.runs.folder import RunFolder
from dqn.runs.logs import EventLog, GrowingFile
from dqn.training.callbacks import Callback
from dqn.training.evaluation import Evaluation
from dqn.training.live_run import LiveRun
from dqn.training.loop import Episode

_HEADERS = {
    "episodes.csv": "step,env,return,length",
    "evaluations.csv": "step,wall_seconds,return_mean,return_std,episodes,capped",
}


class Recorder(Callback):
    """Writes into each of `members`. A resume drops whatever was logged after its checkpoint."""

    def __init__(self, members: list[RunFolder], configs: list[dict[str, Any]]) -> None:
        self._members, self._configs = members, configs
        self._sizes: list[dict[str, int] | None] = [None] * len(members)
        self._histories: list[_History] = []

    def on_start(self, run: LiveRun) -> None:
        for member, sizes, config in zip(self._members, self._sizes, self._configs, strict=True):
            member.follow()
            self._histories.append(history := _History(member.path, sizes, run.step))
            # `add_hparams` would put them in a subfolder, which TensorBoard shows as another run.
            # Of the `Experiment` summaries it would take one run's, and show only those columns.
            _experiment, start, _end = hparams(_hyperparameters(config), {})
            history.board.add(0, summary=start)
            history.flush()

    def on_episode(self, run: LiveRun, episode: Episode) -> None:
        row = run.step, episode.env, episode.total_reward, episode.length
        self._histories[episode.member].write("episodes.csv", *row)

    def on_evaluation(self, run: LiveRun, evaluation: Evaluation) -> None:
        when = evaluation.step, round(run.wall_seconds, 2)
        scores = evaluation.return_mean, evaluation.return_std
        counts = len(evaluation.returns), evaluation.capped
        self._histories[evaluation.member].write("evaluations.csv", *when, *scores, *counts)

    def on_log(self, run: LiveRun, step: int, scalars: dict[str, float]) -> None:
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._show(run.member or 0, step, points)

    def clip(self, member: int, step: int, gif: bytes) -> None:
        """Show a GIF in TensorBoard."""
        image = Summary.Image(colorspace=3, encoded_image_string=gif)
        self._show(member, step, [Summary.Value(tag="eval/clip", image=image)])

    def _show(self, member: int, step: int, values: list[Any]) -> None:
        self._histories[member].board.add(step, summary=Summary(value=values))
        self._histories[member].flush()

    def on_end(self, run: LiveRun) -> None:
        for history in self._histories:
            for log in history.logs:
                log.close()

    def state_dict(self) -> list[dict[str, int] | None]:
        """Put everything on disk, and return the sizes that a resume cuts the tables back to."""
        for member, history in enumerate(self._histories):
            history.board.sync()
            self._sizes[member] = {name: table.sync() for name, table in history.tables.items()}
        return list(self._sizes)

    def load_state_dict(self, state: list[dict[str, int] | None]) -> None:
        self._sizes = state
        for member, sizes in zip(self._members, state, strict=True):
            check_tables(member.path, sizes)


class _History:
    def __init__(self, folder: Path, sizes: dict[str, int] | None, step: int) -> None:
        kept = check_tables(folder, sizes)
        self.tables = {name: GrowingFile(folder / name, size) for name, size in kept.items()}
        for name, table in self.tables.items():
            if not kept[name]:
                table.write(f"{_HEADERS[name]}\n".encode())
        self.board = EventLog(folder, step + 1 if sizes else 0)
        self.logs = self.board, *self.tables.values()

    def write(self, name: str, *row: float) -> None:
        self.tables[name].write(f"{','.join(map(str, row))}\n".encode())

    def flush(self) -> None:
        for log in self.logs:
            log.flush()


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


def _hyperparameters(config: dict[str, Any]) -> dict[str, int | float | str]:
    return {
        key: value if isinstance(value, int | float | str) else str(value)
        for key, value in dotted(config).items()
        if key != "env.data"  # a whole MDP
    }
