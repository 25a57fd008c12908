"""`dqn export`: write a trained agent as a model that runs without this package."""

import argparse
from pathlib import Path
from typing import Any

from dqn.common.terminal import printable


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn export", description="Write a trained agent as ONNX or a torch.export program."
    )
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help=".onnx or .pt2")
    parser.add_argument("--best", action="store_true", help="the best policy, not the latest")
    parser.add_argument(
        "--names",
        action=argparse.BooleanOptionalAction,
        help="put the names of a table's categories and actions in the file, or leave them out "
        "(default: ask, if they may be private)",
    )
    parser.add_argument("--trust", action="store_true", help="run the code that RUN names")
    arguments = parser.parse_args(argv)

    from dqn.api.policies.exported import NO_ACTION, exported
    from dqn.api.stored import load
    from dqn.api.use import export
    from dqn.data.rows import encoding_of

    policy = load(arguments.run, arguments.best, trust=arguments.trust)
    export(policy, arguments.out, names=arguments.names)
    agent = exported(policy)
    inputs = agent.sample_inputs(1)
    outputs = dict(zip(agent.output_names, agent(*inputs.values()), strict=True))
    free_axes = dict(zip(inputs, map(len, agent.axes()), strict=True))
    free_axes["q_values"] = 1 if policy.spaces.candidates is None else 2
    labels = policy.spaces.actions.labels
    gives_places = not all(isinstance(label, int) for label in labels)
    print(arguments.out)
    for role, tensors in (("in", inputs), ("out", outputs)):
        for name, tensor in tensors.items():
            free = ["batch", "rows"][: free_axes.get(name, 1)]
            shape = ", ".join([*free, *map(str, tensor.shape[len(free) :])])
            print(printable(f"  {role:<4}{name}: {tensor.numpy().dtype} [{shape}]"))
            for line in _meanings(encoding_of(policy.spaces), name, gives_places):
                print(printable(f"        {line}"))
    print(f"  A row that is not valid gets the action {NO_ACTION}, and values of NaN.")


def _meanings(encoding: dict[str, Any], name: str, gives_places: bool) -> list[str]:
    """What the numbers in an input or output stand for, if the agent has learnt from a table."""
    from dqn.data.names import listed
    from dqn.data.sharing import MOST_SHOWN

    def numbered(values: list[Any]) -> str:
        return listed(
            (f"{at} = {'(blank)' if value == '' else value}" for at, value in enumerate(values)),
            MOST_SHOWN,
        )

    def short(value: Any) -> Any:
        return f"{value:.6g}" if isinstance(value, float) else value

    if isinstance(options := encoding.get("actions"), dict) and name not in encoding["inputs"]:
        shown = options.items() if name == "q_values" else ()
        return [f"{key}: {numbered([short(x) for x in values])}" for key, values in shown]
    if encoding and (name == "q_values" or (name == "action" and gives_places)):
        return [numbered(encoding["actions"])]
    columns = encoding.get("inputs", {}).get(name, [])
    if columns and "categories" not in columns[0]:
        return [listed((x["name"] + " (or NaN)" * ("may_be_nan" in x) for x in columns), 24)]
    return [f"{column['name']}: {numbered(column['categories'])}" for column in columns]
