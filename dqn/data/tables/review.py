"""Finds all of a table's problems, by mending each one and reading the table again."""

from collections.abc import Callable
from dataclasses import replace

from dqn.common.errors import Mendable, UserError
from dqn.data.log import Log
from dqn.data.problems import UNKNOWN, TableProblem
from dqn.data.tables.keys import TableKeys

_MOST_PROBLEMS = 30


def read_or_refuse(read: Callable[[TableKeys], Log], keys: TableKeys) -> Log:
    """The log that `keys` give. A mend is a guess, so it is only ever offered."""
    problems, mended, is_complete = list[str](), list[str](), False
    while len(problems) < _MOST_PROBLEMS:
        try:
            log = read(replace(keys, advise=bool(mended) and not keys.aside))
        except TableProblem as problem:
            if problem.column in keys.aside:  # The constant in its place does not fit.
                break
            problems.append(str(problem))
            before, keys = keys, keys.mended(problem.mend)
            if keys != before:
                mended += problem.mend
            elif problem.column is not None:
                keys = replace(keys, aside=keys.aside | {problem.column})
            if keys == before or UNKNOWN in problem.mend.values():
                break
        except UserError as error:
            if not problems:
                raise
            problems.append(str(error))
            break
        else:
            if not problems:
                return log
            is_complete = True
            break
    overrides = [keys.override(key) for key in dict.fromkeys(mended)]
    if len(problems) == 1:
        raise Mendable(problems[0], overrides)
    count = f"{len(problems)} problems" if is_complete else f"at least {len(problems)} problems"
    lines = (f"{number:>3}. {problem}" for number, problem in enumerate(problems, 1))
    raise Mendable("\n".join([f"the table has {count}:", *lines]), overrides)
