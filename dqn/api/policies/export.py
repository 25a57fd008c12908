"""A trained agent as one file that runs without this package: ONNX, or a `torch.export` program."""

import contextlib
import importlib
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.api.policies.exported import Exported, exported
from dqn.api.policies.policy import Policy
from dqn.common.errors import UserError
from dqn.common.files import new_file, require_new
from dqn.data.sharing import encoding_to_share

_OPSET = 18
_TOLERANCE = 1e-3  # of the largest value

Model = Callable[[list[Tensor]], list[np.ndarray]]


def export(policy: Policy, path: Path, names: bool | None = None) -> None:
    """Write `policy` as a model, once that has been loaded again and has given the same values.

    Args:
        policy: A policy on the CPU.
        path: The file to write. Its ending, `.onnx` or `.pt2`, chooses the format.
        names: As for `dqn.export`.
    """
    convert = {".onnx": _as_onnx, ".pt2": _as_pt2}.get(path.suffix.lower())
    if convert is None or path.is_dir():
        raise UserError(f"a model is a file that ends in .onnx or .pt2, and {path} is not.")
    require_new(path)
    encoding = encoding_to_share(policy.spaces, names)
    metadata = {"dqn.encoding": json.dumps(encoding)} if encoding else {}
    for package in ("onnx", "onnxscript", "onnxruntime") if convert is _as_onnx else ():
        try:
            importlib.import_module(package)
        except ModuleNotFoundError:
            raise UserError('ONNX needs: pip install "dqn[onnx]". A .pt2 needs nothing.') from None
    agent = exported(policy).eval()
    with new_file(path) as file:
        try:
            with _quiet():
                content, model = convert(agent, metadata)
                trials = [list(agent.sample_inputs(rows).values()) for rows in (1, 5)]
                answers = [model(inputs)[0] for inputs in trials]
        except Exception as error:
            raise UserError(f"this network cannot be exported: {_reason(error)}") from error
        for inputs, q in zip(trials, answers, strict=True):
            expected = agent(*inputs)[0].numpy()
            margin = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            if q.shape != expected.shape or not np.allclose(q, expected, 0, margin):
                raise UserError(
                    "the exported model gives other values than the agent, so it was not written. "
                    "Does the network draw random numbers, or keep a state, in evaluation mode?"
                )
        file.write(content)


def _traced(agent: Exported) -> torch.export.ExportedProgram:
    inputs = tuple(agent.sample_inputs(2).values())  # One row would fix the batch size.
    dims = {name: torch.export.Dim(name) for axes in agent.axes() for name in axes}
    shapes = (tuple(dict(enumerate(map(dims.get, axes))) for axes in agent.axes()),)
    program = torch.export.export(agent, inputs, dynamic_shapes=shapes, strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # the paths and source lines of this machine
    return program


def _as_pt2(agent: Exported, metadata: dict[str, str]) -> tuple[bytes, Model]:
    buffer = io.BytesIO()
    torch.export.save(_traced(agent), buffer, extra_files=metadata)
    module = torch.export.load(io.BytesIO(buffer.getvalue())).module()
    return buffer.getvalue(), lambda inputs: [each.detach().numpy() for each in module(*inputs)]


def _as_onnx(agent: Exported, metadata: dict[str, str]) -> tuple[bytes, Model]:
    import onnxruntime

    names = list(agent.sample_inputs(1))
    program = torch.onnx.export(
        _traced(agent),
        input_names=names,
        output_names=agent.output_names,
        opset_version=_OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    shapes: list[Any] = [given.shape for given in program.model.graph.inputs]
    pairs = zip(shapes, agent.axes(), strict=True)
    program.rename_axes({str(x[at]): name for x, axes in pairs for at, name in enumerate(axes)})
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # where in the source each one came from
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=value)
    content = proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return content, lambda inputs: session.run(
        None, {name: each.numpy() for name, each in zip(names, inputs, strict=True)}
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own internals, and of packages that no agent uses."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _reason(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__
