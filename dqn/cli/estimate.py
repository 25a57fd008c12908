"""`dqn estimate`: judge a trained agent on logged data."""

import argparse
import json
from typing import Any

from dqn.common.errors import UserError
from dqn.common.terminal import printable


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn estimate",
        description="Estimate a trained agent's discounted return from logged data, with no env.",
    )
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.add_argument("--data", required=True, help="a table's file or folder, or a Minari id")
    parser.add_argument(
        "keys", nargs="*", metavar="data.KEY=VALUE", help="how to read it, as for dqn train"
    )
    parser.add_argument("--gamma", type=float, help="the discount; by default, that of the run")
    parser.add_argument("--best", action="store_true", help="the best policy, not the latest")
    parser.add_argument("--seed", type=int, default=0, help="of the fit")
    parser.add_argument("--updates", type=int, default=argparse.SUPPRESS, help="of the fit")
    parser.add_argument(
        "--endless", action="store_true", help="no episode really ended, however soon it stops"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--trust", action="store_true", help="run the code that RUN names")
    options = vars(parser.parse_intermixed_args(argv))
    data = _data_keys(options.pop("keys")) | {"source": options.pop("data")}
    as_json = options.pop("json")

    from dqn.api.estimate import estimate

    found = estimate(options.pop("run"), data, **options)
    print(json.dumps(found.as_dict()) if as_json else printable(found))


def _data_keys(overrides: list[str]) -> dict[str, Any]:
    if not overrides:
        return {}
    for override in overrides:
        if not override.startswith("data.") or override.startswith("data.source="):
            raise UserError(f"{override!r} is not a key of data, such as data.columns.reward=NAME.")
    from dqn.config.composing.compose import compose
    from dqn.config.composing.syntax import key_of

    node = compose("experiment=offline", "data.source=none", *overrides).data or {}
    typed: dict[str, Any] = {}  # Only these, so that the others stay as the run had them.
    for override in overrides:
        _, key, *role = key_of(override).split(".")
        if key == "columns" and role:
            typed.setdefault(key, {})[role[0]] = node[key][role[0]]
        else:
            typed[key] = node[key]
    return typed
