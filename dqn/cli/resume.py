"""`dqn resume`: carry on a stopped run, or extend a finished one."""

import argparse
from typing import Any

from omegaconf import OmegaConf

from dqn.common.errors import UserError, suggestion
from dqn.runs import CHANGEABLE


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn resume", description="Carry on a stopped run, or extend a finished one."
    )
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.add_argument("changes", metavar="KEY=VALUE", nargs="*", help=", ".join(CHANGEABLE))
    parser.add_argument("--trust", action="store_true", help="run the code that RUN names")
    arguments = parser.parse_intermixed_args(argv)
    changes = dict(map(_change, arguments.changes))

    from dqn.api.launch import resume
    from dqn.api.stored import open_settings
    from dqn.runs.folder import RunFolder

    folder = RunFolder(arguments.run)
    resume(folder, open_settings(folder, arguments.trust).changed(**changes))


def _change(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    if key not in CHANGEABLE:
        hint = suggestion(key, CHANGEABLE) or " For other settings, start anew with init_from=RUN."
        raise UserError(f"a resume can change {', '.join(CHANGEABLE)}, but not {key!r}.{hint}")
    if not value.replace(".", "").replace(":", "").replace("_", "").replace("+", "").isalnum():
        raise UserError(f"{text!r} needs a number or a word as its value.")
    return key, OmegaConf.from_dotlist([text])[key]
