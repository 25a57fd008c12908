"""A trained agent as one file that runs without this package: ONNX, or a `torch.export` program."""

import contextlib
import functools
import importlib
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from dqn.api.policy import Policy
from dqn.common.errors import UserError
from dqn.data.rows import encoding_of
from dqn.envs import Spaces
from dqn.runs.storage import replacing
from dqn.values import greedy

_OPSET = 18
_TOLERANCE = 1e-3  # of the largest value
_WIDEST_DRAW = 1e6

Model = Callable[[list[Tensor]], list[np.ndarray]]


class Agent(nn.Module):
    """Takes each field of a batch of observations, then the masks if they come apart.

    An agent with a memory also takes its state and the last reward, and gives its next state.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.q_function, self.spaces = policy.q_function, policy.spaces
        self.state_size = policy.q_function.state_size
        self.output_names = ["q_values", "action", *["next_state"] * bool(self.state_size)]
        actions = policy.spaces.actions
        decoded = np.array([actions.decode(index) for index in range(actions.count)])
        # A name cannot be an output, so the model gives its place in the list that it carries.
        self.gives_places = decoded.dtype.kind not in "iu"
        decoded = np.arange(actions.count) if self.gives_places else decoded.astype(np.int64)
        encoding = encoding_of(policy.spaces)
        self.metadata = {"dqn.encoding": json.dumps(encoding)} if encoding else {}
        self.actions = nn.Buffer(torch.from_numpy(decoded))
        # For each dimension, where each action's flag is in a joined mask.
        choices = np.unravel_index(np.arange(actions.count), actions.sizes)
        starts = np.cumsum((0, *actions.sizes[:-1]))
        self.flags = nn.Buffer(torch.from_numpy(np.stack(choices) + starts[:, None]))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        fields = len(self.spaces.fields)
        stacks = inputs[:fields]
        if self.spaces.frame_stack == 1:
            stacks = tuple(frame.unsqueeze(1) for frame in stacks)
        mask = self._legal(stacks, inputs[fields:]) if self.spaces.masked else None
        if not self.state_size:
            q = self.q_function(stacks)
            return q, self.actions.index_select(0, greedy(q, mask))
        q, cell_state = self.q_function.step(stacks, *inputs[-2:])
        best = greedy(q, mask)
        return q, self.actions.index_select(0, best), self.q_function.with_action(cell_state, best)

    def sample_inputs(self, rows: int) -> dict[str, Tensor]:
        """Random inputs, by name and in order."""
        inputs = sample_inputs(self.spaces, rows)
        if self.state_size:
            rng = torch.Generator().manual_seed(rows)
            inputs["state"] = torch.rand(rows, self.state_size, generator=rng)
            inputs["reward"] = torch.rand(rows, generator=rng)
            inputs["reward"][0] = torch.nan
        return inputs

    def _legal(self, stacks: tuple[Tensor, ...], others: tuple[Tensor, ...]) -> Tensor:
        """One flag for each action."""
        if parts := [stacks[at][:, -1].flatten(1) for at in self.spaces.mask_fields]:
            mask = torch.cat([part.float() for part in parts], 1) != 0
        else:
            mask = others[0]
        if len(parts) > 1 or self.spaces.actions.mask_layout == "joined":
            return functools.reduce(torch.logical_and, (mask[:, at] for at in self.flags))
        return mask


def sample_inputs(spaces: Spaces, rows: int) -> dict[str, Tensor]:
    """Random inputs within the env's bounds, by name and in order."""
    rng = np.random.default_rng(rows)
    leading = (rows,) if spaces.frame_stack == 1 else (rows, spaces.frame_stack)
    inputs = {}
    for field in spaces.fields:
        low = np.where(field.low < -_WIDEST_DRAW, np.minimum(field.high, 1) - 2, field.low)
        high = np.where(field.high > _WIDEST_DRAW, low + 2, field.high)
        values = rng.uniform(low, high, (*leading, *field.shape))
        whole = field.whole or field.dtype != "float32"
        inputs[field.name] = (values.round() if whole else values).astype(field.dtype)
    if spaces.masked and not spaces.mask_fields:
        actions = spaces.actions
        flags = sum(actions.sizes) if actions.mask_layout == "joined" else actions.count
        inputs["action_mask"] = rng.random((rows, flags)) < 0.75
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


def export(policy: Policy, path: Path) -> None:
    """Write `policy` as a model, once that has been loaded again and has given the same values.

    Args:
        policy: A policy on the CPU.
        path: The file to write. Its ending, `.onnx` or `.pt2`, chooses the format.
    """
    convert = {".onnx": _as_onnx, ".pt2": _as_pt2}.get(path.suffix.lower())
    if convert is None or path.is_dir():
        raise UserError(f"a model is a file that ends in .onnx or .pt2, and {path} is not.")
    for package in ("onnx", "onnxscript", "onnxruntime") if convert is _as_onnx else ():
        try:
            importlib.import_module(package)
        except ModuleNotFoundError:
            raise UserError('ONNX needs: pip install "dqn[onnx]". A .pt2 needs nothing.') from None
    agent = Agent(policy).eval()
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        try:
            with _quiet():
                content, model = convert(agent)
                trials = [list(agent.sample_inputs(rows).values()) for rows in (1, 5)]
                answers = [model(inputs)[0] for inputs in trials]
        except Exception as error:
            raise UserError(f"this network cannot be exported: {_reason(error)}") from error
        for inputs, q in zip(trials, answers, strict=True):
            expected = agent(*inputs)[0].numpy()
            margin = _TOLERANCE * np.abs(expected).max()
            if q.shape != expected.shape or not np.allclose(q, expected, 0, margin):
                raise UserError(
                    "the exported model gives other values than the agent, so it was not written. "
                    "Does the network draw random numbers, or keep a state, in evaluation mode?"
                )
        file.write(content)


def _traced(agent: Agent) -> torch.export.ExportedProgram:
    inputs = tuple(agent.sample_inputs(2).values())  # One row would fix the batch size.
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in inputs),)
    program = torch.export.export(agent, inputs, dynamic_shapes=shapes, strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # the paths and source lines of this machine
    return program


def _as_pt2(agent: Agent) -> tuple[bytes, Model]:
    buffer = io.BytesIO()
    torch.export.save(_traced(agent), buffer, extra_files=agent.metadata)
    module = torch.export.load(io.BytesIO(buffer.getvalue())).module()
    return buffer.getvalue(), lambda inputs: [each.detach().numpy() for each in module(*inputs)]


def _as_onnx(agent: Agent) -> tuple[bytes, Model]:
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
    program.rename_axes({str(program.model.graph.inputs[0].shape[0]): "batch"})  # type: ignore[index]
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # where in the source each one came from
    for key, value in agent.metadata.items():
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
