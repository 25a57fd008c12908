"""The `dqn` command. Each subcommand is a module with `main(argv)`, imported only when used."""

import atexit
import errno
import gc
import importlib
import io
import os
import shlex
import signal
import stat
import sys
import traceback
from types import TracebackType
from typing import Any

from dqn.common.errors import Mendable, UserError, suggestion
from dqn.common.terminal import printable

COMMANDS = {
    "train": "train an agent; settings are Hydra overrides such as env=acrobot",
    "resume": "carry on a stopped run, or extend a finished one",
    "eval": "play episodes with a trained agent",
    "estimate": "estimate a trained agent's return from logged data",
    "export": "write a trained agent as ONNX or a torch.export program",
    "record": "write a trained agent's play as CSV, Parquet or a Minari data set",
    "solve": "compute the exact values of a finite MDP",
    "report": "draw curves and statistics for a set of runs",
}
_ABOUT_THE_DISK = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EPERM, errno.EROFS),
    *(errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG),
}


def usage() -> str:
    rows = "\n".join(f"  {name:<10}{purpose}" for name, purpose in COMMANDS.items())
    more = "`dqn COMMAND --help` tells more, and `dqn --version` gives the version."
    return f"usage: dqn COMMAND [ARGUMENTS]\n\n{rows}\n\n{more}"


class _Pipe(io.FileIO):
    """Its reader, such as `head`, may have had enough. The command still does its work."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _outlive_readers() -> None:
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        if old is getattr(sys, f"__{name}__") and stat.S_ISFIFO(os.fstat(old.fileno()).st_mode):
            old.flush()
            pipe = io.BufferedWriter(_Pipe(old.fileno(), "w", closefd=False))
            at_once = old.line_buffering or old.write_through
            new = io.TextIOWrapper(pipe, old.encoding, old.errors, line_buffering=at_once)
            setattr(sys, name, new)


def _open_standard_streams() -> None:
    """After `dqn train >&-`, a file of the run would take the stream's number and get its text."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = os.fdopen(os.open(os.devnull, os.O_RDWR), mode)
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe has few letters.


def _show_traceback(kind: type, error: BaseException, trace: TracebackType | None) -> None:
    """A library's error may quote a setting of a stranger's run."""
    sys.stderr.write(printable("".join(traceback.format_exception(error))))


def _message(error: UserError, command: str, arguments: list[str]) -> str:
    """Where keys mend an error, it ends with the whole command that has them."""
    if not isinstance(error, Mendable) or command not in ("train", "estimate"):
        return str(error)
    replaced = {shlex.split(override)[0].partition("=")[0] for override in error.overrides}
    kept = [each for each in arguments if each.partition("=")[0] not in replaced]
    return error.with_line("run", " ".join([shlex.join(["dqn", command, *kept]), *error.overrides]))


def main() -> None:
    _open_standard_streams()
    _outlive_readers()
    sys.excepthook = _show_traceback
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        print(usage())
        return
    if command == "--version":
        from importlib.metadata import version

        print(f"dqn {version('dqn')}")
        return
    # Importing torch makes a million objects, which the collector would scan again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        if command not in COMMANDS:
            raise UserError(
                f"unknown command {command!r}.{suggestion(command, COMMANDS)}\n\n{usage()}"
            )
        importlib.import_module(f"dqn.cli.{command}").main(arguments)
    except UserError as error:
        print(f"dqn: {_message(error, command, arguments)}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in _ABOUT_THE_DISK:
            raise
        print(f"dqn: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
