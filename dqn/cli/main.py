"""The `dqn` command. Each subcommand is a module with `main(argv)`, imported only when used."""

import atexit
import errno
import gc
import importlib
import signal
import sys

from dqn.common.errors import UserError, suggestion

COMMANDS = {
    "train": "train an agent; settings are Hydra overrides such as env=acrobot",
    "resume": "carry on a stopped run, or extend a finished one",
    "eval": "play episodes with a trained agent",
    "export": "write a trained agent as ONNX or a torch.export program",
    "solve": "compute the exact values of a finite MDP",
    "report": "draw curves and statistics for a set of runs",
}
_ABOUT_THE_DISK = {
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EPERM, errno.EROFS),
    *(errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG),
}


def usage() -> str:
    rows = "\n".join(f"  {name:<8}{purpose}" for name, purpose in COMMANDS.items())
    return f"usage: dqn COMMAND [ARGUMENTS]\n\n{rows}\n\n`dqn COMMAND --help` tells more."


def main() -> None:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        print(usage())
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
        print(f"dqn: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if error.errno not in _ABOUT_THE_DISK:
            raise
        print(f"dqn: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
