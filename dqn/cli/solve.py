"""`dqn solve`: the exact optimal values and policy of a finite MDP."""

import argparse
import contextlib
import io
import json
import sys
from pathlib import Path

import gymnasium

from dqn.common.errors import UserError, suggestion
from dqn.common.import_path import allow_imports_from, locate
from dqn.common.terminal import printable
from dqn.mdp import MDP, load_mdp, policy_iteration, require_model
from dqn.mdp.display import as_data, as_text
from dqn.mdp.files import SUFFIXES
from dqn.mdp.model import DEFAULT_GAMMA, check_gamma

SHORT_NAMES = {
    "frozen_lake": "FrozenLake-v1",
    "cliff_walking": "CliffWalking-v1",
    "taxi": "Taxi-v4",
}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn solve", description="Compute the exact optimal values and policy of a finite MDP."
    )
    parser.add_argument(
        "source",
        metavar="ENV_OR_FILE",
        help=f"{', '.join(SHORT_NAMES)}, a Gymnasium [module:]Id, or a YAML or JSON file",
    )
    parser.add_argument(
        "--gamma",
        type=float,
        metavar="G",
        help=f"the discount (default: the file's, else {DEFAULT_GAMMA})",
    )
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")
    arguments = parser.parse_args(argv)

    gamma = None if arguments.gamma is None else check_gamma(arguments.gamma)
    mdp = load_model(arguments.source)
    if gamma is None:
        gamma = DEFAULT_GAMMA if mdp.gamma is None else mdp.gamma
    solution = policy_iteration(mdp, gamma)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A Windows pipe's default has no arrows.
    text = json.dumps(as_data(mdp, solution)) if arguments.json else as_text(mdp, solution)
    print(printable(text))


def load_model(source: str) -> MDP:
    env_id = SHORT_NAMES.get(source, source)
    is_file = source.lower().endswith(SUFFIXES) or Path(source).exists()
    if is_file and env_id not in gymnasium.registry:
        return load_mdp(source)
    # Whatever a user's env prints must stay out of the JSON.
    with contextlib.redirect_stdout(sys.stderr), contextlib.closing(make_env(env_id)) as env:
        try:
            return require_model(env)
        except UserError as error:
            raise UserError(f"{source}: {error}") from None


def make_env(env_id: str) -> gymnasium.Env:
    allow_imports_from(Path.cwd())
    locate(env_id.rpartition(":")[0])
    try:
        return gymnasium.make(env_id)
    except gymnasium.error.NameNotFound:
        hint = suggestion(env_id, [*SHORT_NAMES, *gymnasium.registry])
        raise UserError(f"{env_id!r} is neither a file nor a known env.{hint}") from None
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise UserError(
            f"{env_id!r} is not a file, and making it as an env failed: {error}"
        ) from None
