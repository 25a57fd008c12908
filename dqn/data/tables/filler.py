"""The second pass over a table, which copies each row to its place in the log."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from dqn.common.errors import UserError
from dqn.data.checks import kinds
from dqn.data.log import Log, clear_signs_of_zeros, require_turns
from dqn.data.masks import masks_of_observations, masks_of_options
from dqn.data.names import PASSED, PROBABILITY, option_names
from dqn.data.rows import fields_for
from dqn.data.tables import cells, features
from dqn.data.tables.action_columns import ActionColumns, own_actions
from dqn.data.tables.blocks import Block
from dqn.data.tables.categories import Categories
from dqn.data.tables.order import ORDER_HINT
from dqn.data.tables.reader import TableReader, rows_of
from dqn.data.tables.survey import (
    CLOSING,
    FINAL,
    NO_TWINS,
    Survey,
    renumber,
    same,
)
from dqn.envs.actions import Actions
from dqn.envs.backend import allows, allows_any
from dqn.envs.spaces import Spaces, TableColumn

_MOST_STATES, _ROWS_PER_STATE = 1000, 10


class Filler:
    """`spaces` are as for `read_log`, and `actions` are the values of `data.actions`."""

    def __init__(self, reader: TableReader, spaces: Spaces | None, actions: Sequence[str]) -> None:
        self._reader, self._given = reader, spaces is not None
        is_game = PASSED in reader.layout.roles
        if spaces is not None:
            require_turns(reader.table.name, is_game, spaces)
        known = own_actions(reader, bool(actions)) if spaces is None else spaces.actions
        self._actions: ActionColumns | Categories
        if known and (reader.layout.by_dimension or known.index_shape):
            if actions:
                raise UserError("data.actions lists the values of one discrete action column.")
            self._actions = ActionColumns(reader, known)
            flags = option_names(known, self._actions.names)
        else:
            self._actions = features.action_categories(reader, known, actions)
            flags = self._actions.names
        self._masks = features.mask_columns(reader, flags, spaces)
        if spaces is None:
            columns, count = features.own_columns(reader), len(self._masks)
            fields, stand_in = features.unbounded(columns), known or Actions((), (count,), (0,))
            spaces = Spaces(
                fields, stand_in, masked=bool(count), two_player=is_game, columns=columns
            )
        if spaces.columns:
            self._features = features.by_columns(reader, spaces.columns, self._given)
        else:
            self._features = features.by_fields(reader, spaces.fields)
        self.spaces = spaces

    def fill(self, log: Log, found: Survey, place: np.ndarray) -> Log:
        if PROBABILITY in self._reader.layout.roles:
            log = dataclasses.replace(log, probability=np.ones(len(log), np.float32))
        self._log, self._found, self._place = log, found, place
        if log.mask is None or isinstance(self._actions, ActionColumns):
            self._flags = np.ones((len(log), len(self._masks)), bool)
        else:  # With a column for each action, the flags are the mask.
            self._flags = log.mask
        # Which of the log's rows hold an observation, from their own row or from twins.
        self._filled, start = np.zeros(len(log), bool), 0
        for block in self._reader.blocks():
            rows = slice(start, start := start + len(block.rows))
            if start > len(place):
                break
            self._copy(block, place[rows].astype(np.int64), found.bits[rows])
        if start != len(place):
            raise self._reader.table.error(found.row(0), None, "the file changed as it was read.")
        closing = place[(found.bits & CLOSING != 0) & (place >= 0)]
        log.action[closing] = log.action[closing - 1]
        return dataclasses.replace(log, spaces=self._finish(len(place)))

    def _copy(self, block: Block, place: np.ndarray, bits: np.ndarray) -> None:
        reader, log, roles = self._reader, self._log, self._reader.layout.roles
        if (closing := bits & CLOSING != 0).any():
            shown = closing & (place >= 0)
            if shown.any():
                self._close(rows_of(block, shown), place[shown])
            block, place, bits = rows_of(block, ~closing), place[~closing], bits[~closing]
            if not len(place):
                return
        kept, twinned = place >= 0, bits & NO_TWINS == 0
        if isinstance(self._actions, ActionColumns):
            action = self._actions.indices(block)[kept]
        else:
            action = self._actions.places(block, roles["action"])[kept]
        reward = reader.numbers(block, roles["reward"])[kept, 0] + 0
        now = [values[kept] for values in self._observations(block, 0)]
        here, after = place[kept], place[twinned] + 1
        log.action[here] = action
        if log.probability is not None:
            log.probability[here] = self._probabilities(block)[kept]
        np.add.at(log.returns, np.searchsorted(log.starts, here, "right") - 1, reward)
        moves = ~log.last[here]
        log.reward[here[moves] + 1] = reward[moves]
        if log.passed is not None:
            log.passed[here[moves] + 1] = reader.flags(block, roles[PASSED])[kept][moves]
        final = moves & (bits[kept] & FINAL != 0)
        log.action[here[final] + 1] = action[final]
        self._store(here, now, overwrite=True)
        if twinned.any():
            self._store(after, self._observations(rows_of(block, twinned), 1), overwrite=False)
        # Where a real end has no twins, its observation is never valued, so any will do.
        copied = final & ~twinned[kept]
        self._store(here[copied] + 1, [values[copied] for values in now], overwrite=True)
        if log.mask is not None:
            self._set_masks(np.concatenate([here, after]))
            if not (legal := allows(log.mask[here], action)).all():
                row = block.rows[kept][legal.argmin()]
                raise reader.table.error(
                    row, roles["action"], "the row's mask forbids this action."
                )
            if (stuck := ~allows_any(log.mask[after]) & ~log.terminal[after]).any():
                problem = "the next mask allows no action, though the episode has not terminated."
                raise reader.table.error(block.rows[twinned][stuck.argmax()], None, problem)
            # As in an env, a real end may allow nothing, but a maximum needs something.
            ends = np.concatenate([after[log.terminal[after]], here[copied] + 1])
            log.mask[ends] = self.spaces.actions.existing

    def _close(self, block: Block, rows: np.ndarray) -> None:
        """Rows that hold only their episode's last observation."""
        log = self._log
        self._store(rows, self._observations(block, 0), overwrite=True)
        if log.mask is not None:
            self._set_masks(rows)
            log.mask[rows[~allows_any(log.mask[rows])]] = self.spaces.actions.existing

    def _set_masks(self, rows: np.ndarray) -> None:
        log = self._log
        assert log.mask is not None
        if self.spaces.mask_fields and not self._masks:
            log.mask[rows] = masks_of_observations(self.spaces, log.frames, rows)
        elif self._masks and isinstance(self._actions, ActionColumns):
            log.mask[rows] = masks_of_options(self.spaces.actions, self._flags[rows])

    def _probabilities(self, block: Block) -> np.ndarray:
        at = self._reader.layout.roles[PROBABILITY]
        values = self._reader.numbers(block, at)[:, 0].astype(np.float32)
        with self._reader.column(block, at) as column:
            problem = "cannot be the chance of an action that was taken: above 0, and 1 at most."
            cells.require((values > 0) & (values <= 1), column, problem)
        return values

    def _observations(self, block: Block, side: int) -> list[np.ndarray]:
        """Each feature and mask column as [rows, width]. `side` is 1 for the twins."""
        reader, found = self._reader, []
        for feature in self._features:
            at = feature.pair[side]
            assert at is not None
            if feature.categories:
                found.append(feature.categories.places(block, at)[:, None])
                continue
            field = self.spaces.fields[feature.field]
            numbers = reader.numbers(block, at, feature.pair.now, feature.blanks)
            with np.errstate(invalid="ignore"):
                found.append(values := numbers.astype(field.dtype))
            clear_signs_of_zeros(values)
            if field.dtype == "float32":
                self._refuse_rounding(block, at, feature.pair.now, numbers)
            else:
                good = values == numbers
                if field.categorical:
                    low, high = (end.ravel()[feature.span] for end in (field.low, field.high))
                    good &= (low <= numbers) & (numbers <= high)
                with reader.column(block, at) as column:
                    cells.require(good.all(1), column, f"is outside the env's {field.name}.")
        return found + [reader.flags(block, pair[side] or 0)[:, None] for pair in self._masks]

    def _refuse_rounding(self, block: Block, at: int, feature: int, numbers: np.ndarray) -> None:
        table, keys = self._reader.table, self._reader.layout.keys
        if keys.format_2 or (rows := kinds.rounded_together(np.nan_to_num(numbers))) is None:
            return
        one, other = (str(block.columns[at][row].as_py())[:80] for row in rows.tolist())
        name = table.names[feature]
        raise table.error(
            block.rows[rows[1]],
            at,
            f"a network's 32-bit floats cannot tell {other} from {one}, nor many more of the "
            "column's values. Subtract a common offset, such as the time at which the log starts, "
            f"or leave the column out with {keys.adding('ignore', name)}. If it holds categories, "
            f"set {keys.adding('categories', name)}.",
            {"ignore": [name]},
        )

    def _store(self, rows: np.ndarray, values: list[np.ndarray], overwrite: bool) -> None:
        """Write observations, which must agree with those that are there already."""
        log = self._log
        targets = [
            (feature.pair, log.frames[feature.field].reshape(len(log), -1)[:, feature.span])
            for feature in self._features
        ]
        targets += [(pair, self._flags[:, at : at + 1]) for at, pair in enumerate(self._masks)]
        there = self._filled[rows]
        old, new = rows[there], slice(None) if overwrite else ~there
        for (pair, target), value in zip(targets, values, strict=True):
            if len(old) and not (good := same(target[old], value[there]).all(1)).all():
                self._refuse_twin(int(old[good.argmin()]), pair.now, pair.next)
            target[rows[new]] = value[new]
        self._filled[rows] = True

    def _refuse_twin(self, place: int, now: int, twin: int | None) -> None:
        table, roles = self._reader.table, self._reader.layout.roles
        before, after = (
            self._found.row(int((self._place == at).argmax())) for at in (place - 1, place)
        )
        problem = (
            f"it differs from {table.names[now]!r} in the episode's next row, {table.row(after)}."
        )
        if "episode" in roles:
            loose = self._reader.layout.keys.adding("ignore", table.names[roles["episode"]])
            problem += f" Is a row missing, or out of order? {ORDER_HINT * ('step' not in roles)}"
            problem = f"{problem.rstrip()} To learn from each row on its own, set {loose}."
        raise table.error(before, twin, problem)

    def _finish(self, rows: int) -> Spaces:
        """Put categories and actions in their final order, and return the log's spaces."""
        log = self._log
        if self._given:
            return self.spaces
        actions = self.spaces.actions
        if isinstance(self._actions, Categories):
            names, final = self._actions.finish(rows)
            renumber(log.action, final)
            actions = features.actions_named(self._reader, names)
        columns = list(self.spaces.columns)
        texts = iter([at for at, column in enumerate(columns) if column.categories])
        for feature in self._features:
            if feature.categories:
                at, (values, final) = next(texts), feature.categories.finish(rows)
                columns[at] = TableColumn(columns[at].name, values)
                renumber(log.frames[feature.field][:, feature.span.start], final)
        numbers = np.zeros((1, 0)) if self.spaces.fields[0].categorical else log.frames[0]
        plain = [at for at, column in enumerate(columns) if not column.categories]
        for place in np.flatnonzero(np.isnan(numbers.min(0))).tolist():
            values = numbers[~np.isnan(numbers[:, place]), place]
            fill = float(np.median(values)) if len(values) else 0.0
            columns[plain[place]] = dataclasses.replace(columns[plain[place]], fill=fill)
        low, high = (np.nan_to_num(end.reduce(numbers)).astype(float) for end in (np.fmin, np.fmax))
        fields = fields_for(columns, low, high)
        if len(columns) == 1 and not columns[0].categories and _numbers_states(numbers):
            fields = (dataclasses.replace(fields[0], whole=True),)
            self._reader.layout.notes.append(
                f"{columns[0].name} numbers the states, so the network has an input for each"
            )
        return dataclasses.replace(
            self.spaces, fields=fields, actions=actions, columns=tuple(columns)
        )


def _numbers_states(values: np.ndarray) -> bool:
    """Whether a lone feature [R, 1] holds a few whole numbers, each often enough to learn apart."""
    if not 2 <= np.ptp(values) < _MOST_STATES:
        return False
    distinct = np.unique(values)
    return bool((distinct % 1 == 0).all()) and len(values) >= _ROWS_PER_STATE * len(distinct)
