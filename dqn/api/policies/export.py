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

from dqn.acting import State
from dqn.api.policies.policy import Policy
from dqn.common.errors import UserError
from dqn.common.files import new_file, require_new
from dqn.data.sharing import encoding_to_share
from dqn.envs import Spaces
from dqn.envs.spaces import Field
from dqn.values import greedy

_OPSET = 18
_TOLERANCE = 1e-3  # of the largest value
_WIDEST_DRAW = 1e6
# The action for a row that has no answer. −1 may be a real action, and indexes a Python list.
# This is neither, and stays what it is as a 32-bit integer.
NO_ACTION = -(2**31)

Model = Callable[[list[Tensor]], list[np.ndarray]]


class ExportedAgent(nn.Module):
    """Takes each field of a batch of observations, then the masks if they come apart.

    An agent with a memory also takes its state and the last reward, and gives its next state.
    A model cannot raise, so a row that `Policy` would refuse gets `NO_ACTION`, and NaN elsewhere.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.q_function, self.spaces, self.critic = policy.q_function, policy.spaces, policy.critic
        self.to_returns = policy.to_returns
        self.state_size = policy.q_function.state_size
        self.output_names = ["q_values", "action", *["next_state"] * bool(self.state_size)]
        actions = policy.spaces.actions
        decoded = np.array([actions.decode(index) for index in range(actions.count)])
        # A name cannot be an output, so the model gives its place in the list that it carries.
        self.gives_places = decoded.dtype.kind not in "iu"
        decoded = np.arange(actions.count) if self.gives_places else decoded.astype(np.int64)
        self.checks = nn.ModuleList(_Check(field) for field in policy.observations.fields)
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
        valid = [check(stack) for check, stack in zip(self.checks, stacks, strict=True)]
        if mask is not None:
            valid.append(mask.any(1))
        memory, reward = inputs[-2:] if self.state_size else (None, torch.empty(0))
        if memory is not None:
            valid += [memory.isfinite().all(1), ~reward.isinf()]
        # The caller starts an episode by passing a blank state.
        values, seen = self.q_function.see(
            State((), memory), stacks, reward, torch.zeros_like(valid[0])
        )
        q = values.q
        best, answered = greedy(q, mask), functools.reduce(torch.logical_and, valid)
        answered = answered & ~q.isnan().any(1)
        if self.critic is not None:
            q = self.critic.returns(stacks, q)
        elif self.to_returns is not None:
            q = self.to_returns(q, mask)
        outputs = [
            _rows_or(answered, q, torch.nan),
            _rows_or(answered, self.actions.index_select(0, best), NO_ACTION),
        ]
        if (next_state := self.q_function.taking(seen, best).memory) is not None:
            outputs.append(_rows_or(answered, next_state, torch.nan))
        return tuple(outputs)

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


class _Check(nn.Module):
    """Which rows [B] of a field's stacks [B, stack, ...] pass `Field.check`."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.categorical = field.categorical
        if self.categorical:
            self.low, self.high = (
                nn.Buffer(torch.tensor(end.ravel()).long()) for end in (field.low, field.high)
            )

    def forward(self, stacks: Tensor) -> Tensor:
        if not self.categorical:
            # Integers are all finite, and one of them is enough to give the batch's size.
            values = stacks if stacks.is_floating_point() else stacks.flatten(1)[:, :1].float()
            return values.flatten(1).isfinite().all(1)
        labels = stacks.unsqueeze(-1).flatten(2)
        labels = labels if labels.is_floating_point() else labels.long()
        known = (labels >= self.low) & (labels <= self.high)
        # The zeros that pad a stack need not be a label of the space.
        return known[:, -1].all(1) & (known | (labels == 0)).flatten(1).all(1)


def _rows_or(kept: Tensor, rows: Tensor, other: float) -> Tensor:
    return torch.where(kept.view(-1, *[1] * (rows.ndim - 1)), rows, other)


def sample_inputs(spaces: Spaces, rows: int) -> dict[str, Tensor]:
    """Random inputs within the env's bounds, by name and in order. Every action is legal."""
    rng = np.random.default_rng(rows)
    leading = (rows,) if spaces.frame_stack == 1 else (rows, spaces.frame_stack)
    inputs = {}
    for at, field in enumerate(spaces.fields):
        low = np.where(field.low < -_WIDEST_DRAW, np.minimum(field.high, 1) - 2, field.low)
        high = np.where(field.high > _WIDEST_DRAW, low + 2, field.high)
        values = rng.uniform(low, high, (*leading, *field.shape))
        values = np.ones_like(values) if at in spaces.mask_fields else values
        whole = field.whole or field.dtype != "float32"
        inputs[field.name] = (values.round() if whole else values).astype(field.dtype)
    if spaces.masked and not spaces.mask_fields:
        actions = spaces.actions
        flags = sum(actions.sizes) if actions.mask_layout == "joined" else actions.count
        inputs["action_mask"] = np.ones((rows, flags), bool)
    return {name: torch.from_numpy(array) for name, array in inputs.items()}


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
    agent = ExportedAgent(policy).eval()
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
            margin = _TOLERANCE * np.abs(expected).max()
            if q.shape != expected.shape or not np.allclose(q, expected, 0, margin):
                raise UserError(
                    "the exported model gives other values than the agent, so it was not written. "
                    "Does the network draw random numbers, or keep a state, in evaluation mode?"
                )
        file.write(content)


def _traced(agent: ExportedAgent) -> torch.export.ExportedProgram:
    inputs = tuple(agent.sample_inputs(2).values())  # One row would fix the batch size.
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in inputs),)
    program = torch.export.export(agent, inputs, dynamic_shapes=shapes, strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # the paths and source lines of this machine
    return program


def _as_pt2(agent: ExportedAgent, metadata: dict[str, str]) -> tuple[bytes, Model]:
    buffer = io.BytesIO()
    torch.export.save(_traced(agent), buffer, extra_files=metadata)
    module = torch.export.load(io.BytesIO(buffer.getvalue())).module()
    return buffer.getvalue(), lambda inputs: [each.detach().numpy() for each in module(*inputs)]


def _as_onnx(agent: ExportedAgent, metadata: dict[str, str]) -> tuple[bytes, Model]:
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
