"""Reads a table into a log. It takes two passes, so that only the log is ever whole in memory."""

import dataclasses
import re
from typing import Any

import pyarrow as pa

from dqn.data.checks.idle import idle_features
from dqn.data.checks.leaks import PROPENSITY, leaks
from dqn.data.checks.mixing import refuse_mixed_episodes
from dqn.data.checks.sequence import sign_of_a_sequence
from dqn.data.log import Log, require_room, row_bytes
from dqn.data.names import OBSERVATION, PROBABILITY, typed
from dqn.data.problems import TableProblem
from dqn.data.tables import features
from dqn.data.tables.filler import Filler
from dqn.data.tables.order import Order
from dqn.data.tables.reader import TableReader
from dqn.data.tables.survey import (
    ENDED,
    TERMINATED,
    Survey,
    survey,
)
from dqn.envs.spaces import Spaces


def read_log(reader: TableReader, spaces: Spaces | None) -> Log:
    """The log of a table. `spaces` are an env's or a run's, or None to take the table's own."""
    table = reader.table
    if reader.dates:
        refuse_mixed_episodes(reader)  # What a date is good for depends on the episodes.
        reader.refuse_dates()
    filler = Filler(reader, spaces, reader.layout.keys.actions)
    require_room(table.name, table.size, row_bytes(filler.spaces))
    found = survey(reader, row_bytes(filler.spaces))
    if not (found.bits & ENDED).all():
        refuse_mixed_episodes(reader)
    is_guess = _settle_endings(reader, found)
    order = Order(reader, found)
    order.check()
    plan = order.plan()
    found.clocks.clear()
    del order
    found.episode = found.ids = None
    pa.default_memory_pool().release_unused()
    require_room(table.name, int(plan.lengths.sum()) + len(plan.lengths), row_bytes(filler.spaces))
    log = filler.fill(Log.blank(filler.spaces, plan.lengths, plan.terminated), found, plan.place)
    pa.default_memory_pool().release_unused()
    if is_guess:
        _refuse_a_sequence(reader, log)
    # The features of an env or a run were known before the action, whatever they seem to tell.
    if spaces is None:
        _refuse_leaks(reader, log)
        if reader.layout.keys.advise:
            _advise_against_idle(reader, log)
    notes = (*table.notes, *reader.layout.notes, *plan.notes)
    return dataclasses.replace(log, notes=notes, whole=plan.whole)


def _refuse_a_sequence(reader: TableReader, log: Log) -> None:
    if sign := sign_of_a_sequence(log):
        raise TableProblem(
            f"{reader.table.name} has no column 'episode' and none 'terminated', so each row would "
            f"be a whole episode. But its rows seem to follow each other: {sign}. If each leads to "
            "the row below, set data.unfinished=truncate, and add a column 'terminated' if any "
            "episode ends. If they are single decisions, set data.columns.episode=false.",
            {"unfinished": "truncate"},
        )


def _refuse_leaks(reader: TableReader, log: Log) -> None:
    """Refuse the columns that tell what followed the action."""
    layout, table = reader.layout, reader.table
    # `dqn record` writes obs_0 with next_obs_0, and so on: that is just what an agent saw.
    recorded = re.compile(f"{OBSERVATION}(_.*)?")
    pairs = [pair for _, pair in features.entries_of(reader)]
    judged = [
        at not in layout.kept and not (twin is not None and recorded.fullmatch(table.names[at]))
        for at, twin in pairs
    ]
    if layout.keys.format_2 or not any(judged) or layout.keys.aside & {*layout.roles.values()}:
        return
    reasons = leaks(log, judged)
    found = {table.names[pairs[at].now]: reason for at, reason in reasons.items()}
    if not found:
        return
    problems = [f"{table.name}, column {name!r}: {reason}." for name, reason in found.items()]
    mend: dict[str, Any] = {"ignore": list(found)}
    for at in (at for at, reason in reasons.items() if reason == PROPENSITY):
        place = sum(not column.categories for column in log.spaces.columns[:at])
        field, name = log.spaces.fields[0], table.names[pairs[at].now]
        if (
            len(found) == 1
            and log.probability is None
            and 0 < field.low[place] < field.high[place] <= 1
        ):
            problems.append(f"For a surer estimate, set data.columns.{PROBABILITY}={typed(name)}.")
            mend = {f"columns.{PROBABILITY}": name}
    raise TableProblem(" ".join([*problems, layout.keys.drop_or_keep(list(found))]), mend)


def _advise_against_idle(reader: TableReader, log: Log) -> None:
    layout, places = reader.layout, [pair.now for _, pair in features.entries_of(reader)]
    judged = [at not in layout.kept and at not in reader.widths for at in places]
    if names := [reader.table.names[places[at]] for at in idle_features(log, judged)]:
        raise TableProblem(
            f"{reader.table.name}: no reward, ending, action or other feature seems to depend on "
            f"{' or '.join(map(repr, names))}. A network would only learn noise there, so it is "
            f"best, though not needed, to set {layout.keys.adding('ignore', *names)}.",
            {"ignore": names},
        )


def _settle_endings(reader: TableReader, found: Survey) -> bool:
    """In a table with no column `terminated`, rows that nothing links are whole episodes.

    Returns:
        Whether they are read so, though neither a column nor a key says that nothing links them.
    """
    layout, keys = reader.layout, reader.layout.keys
    if "terminated" in layout.roles:
        return False
    is_bare = not (layout.twins or "truncated" in layout.roles)
    alone = keys.unfinished == "refuse" if found.ids is None else len(found.ids) == len(found.bits)
    if is_bare and alone:
        found.bits[:] |= TERMINATED
        layout.notes.append(
            "with no column 'terminated', each row is a whole episode"
            + ". If each leads to the row below, set data.unfinished=truncate" * (found.ids is None)
        )
        return found.ids is None and "episode" not in keys.columns
    if keys.unfinished == "refuse" and "terminated" not in keys.columns:
        can_infer = is_bare and "step" in layout.roles
        mends = [
            "If all episodes are cut short, set data.columns.terminated=false.",
            "If episodes that stop well before the log does have ended, set data.unfinished=infer.",
        ]
        raise TableProblem(
            f"{reader.table.name} has no column 'terminated'. "
            f"{' '.join(reversed(mends) if can_infer else mends)} If a column tells the endings, "
            "set data.columns.terminated=NAME.",
            {"unfinished": "infer"} if can_infer else {"columns.terminated": False},
        )
    return False
