"""`dqn export`: write a trained agent as a model that runs without this package."""

import argparse
from pathlib import Path


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="dqn export", description="Write a trained agent as ONNX or a torch.export program."
    )
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help=".onnx or .pt2")
    parser.add_argument("--best", action="store_true", help="the best policy, not the latest")
    parser.add_argument("--trust", action="store_true", help="run the code that RUN names")
    arguments = parser.parse_args(argv)

    from dqn.api.export import Agent
    from dqn.api.stored import load
    from dqn.api.use import export

    policy = load(arguments.run, arguments.best, trust=arguments.trust)
    export(policy, arguments.out)
    agent = Agent(policy)
    inputs = agent.sample_inputs(1)
    outputs = dict(zip(agent.output_names, agent(*inputs.values()), strict=True))
    print(arguments.out)
    for role, tensors in (("in", inputs), ("out", outputs)):
        for name, tensor in tensors.items():
            shape = ", ".join(["batch", *map(str, tensor.shape[1:])])
            print(f"  {role:<4}{name}: {tensor.numpy().dtype} [{shape}]")
