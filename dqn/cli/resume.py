"""`dqn resume`: carry on a stopped run, or extend a finished one."""

import argparse
import re
from typing import Any

from omegaconf import OmegaConf

from dqn.common.errors import UserError
from dqn.runs import CHANGEABLE

_MOVED, _ROOM = "data.source", "env.max_rows"


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn resume", description="Carry on a stopped run, or extend a finished one."
    )
    parser.add_argument("run", metavar="RUN", help="the run folder")
    keys = f"{', '.join(CHANGEABLE)}; {_MOVED}, if the run's data has moved; and {_ROOM}"
    parser.add_argument("changes", metavar="KEY=VALUE", nargs="*", help=keys)
    parser.add_argument("--trust", action="store_true", help="use the code and files RUN names")
    arguments = parser.parse_intermixed_args(argv)

    from dqn.api.running.launch import resume
    from dqn.api.train import require_changeable, settings_to_resume
    from dqn.runs.folder import RunFolder

    for change in arguments.changes:
        if (key := change.partition("=")[0]) not in (_MOVED, _ROOM):
            require_changeable(key)
    folder, changes = RunFolder(arguments.run), dict(map(_change, arguments.changes))
    resume(folder, settings_to_resume(folder, arguments.trust, changes))


def _change(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    if key == _MOVED:
        return "data", value
    if not re.fullmatch(r"[\w.:+-]+", value):
        raise UserError(f"{text!r} needs a number or a word as its value.")
    parsed = OmegaConf.from_dotlist([text])
    return ("env", dict(parsed.env)) if key == _ROOM else (key, parsed[key])
