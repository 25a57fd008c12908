"""Finds out before training what would otherwise fail in it, or exhaust the memory."""

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_map_only

from dqn.acting import Decision
from dqn.common.errors import FaultyPart, UserError
from dqn.common.hardware import free_host_memory, in_units
from dqn.config.building.batching import constants_stay, try_head
from dqn.envs import Spaces
from dqn.networks import Population
from dqn.networks.population import CannotBatch
from dqn.networks.q_network import blank_inputs
from dqn.objectives import LossTerms
from dqn.replay import Batch, Window
from dqn.schedules import schedules_in
from dqn.values import ActionValues, Atoms

_ROWS = 3  # for each seed


@contextlib.contextmanager
def weights_within_memory(copies: int) -> Iterator[None]:
    """Refuses networks of which `copies` do not fit, before any time goes into drawing weights."""
    free, needed = free_host_memory(), 0

    def refusal() -> UserError:
        return UserError(
            f"the network cannot fit: it needs more than the {in_units(free)} of memory that is "
            "free. Use smaller layers (torso.hidden), smaller observations, or fewer seeds."
        )

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal needed
        needed += copies * weight.nbytes
        if needed > free:
            raise refusal()

    try:
        with register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:
        if "allocate memory" not in str(error):  # On a CPU, torch has no class for this error.
            raise
        raise refusal() from None


@torch.enable_grad()
def refuse_scheduled_values(network: Population, encoder: Any) -> None:
    """A saved policy has no clock, so its values must not depend on a schedule."""
    if not any(schedules_in(network)):
        return
    policy = copy.deepcopy(network).requires_grad_(False).view(noisy=False)
    inputs = blank_inputs(encoder.shape, network.size)
    for number in schedules_in(policy):
        number.tensor.requires_grad_()
        outputs = policy(_recalled(policy, inputs, network.size))
        if policy.network.head.expected(outputs).requires_grad:
            raise UserError(
                f"{number.name} cannot follow a schedule: the network's values depend on it, and "
                "a saved policy would not know how far it had come. Give it one value."
            )


def try_out(
    network: Population, terms: Mapping[str, Population], encoder: Any, spaces: Spaces
) -> None:
    """A pass through copies of the network and the loss terms, which leaves no trace."""
    if network.size == 1 and not terms:
        return
    network, terms = copy.deepcopy((network, terms))
    with constants_stay({"": network, **terms}):
        _pass_through(network, terms, encoder, spaces)


def _pass_through(
    network: Population, terms: Mapping[str, Population], encoder: Any, spaces: Spaces
) -> None:
    rows = _ROWS * network.size
    inputs = blank = encoder(_blank_stacks(spaces, rows))
    with _under_vmap(network.size, "the network"):
        for training in (False, True):
            network.train(training)(_recalled(network, inputs, rows))
    inputs = _recalled(network, inputs, rows)
    if network.size > 1:
        try_head(network, inputs)
    if not terms:
        return
    action = torch.zeros(rows, *spaces.actions.index_shape, dtype=torch.int64)
    number = torch.zeros(rows)
    mask = torch.from_numpy(spaces.actions.all_legal(rows)) if spaces.has_masks else None
    no = torch.zeros(rows, dtype=torch.bool)
    batch = Batch(inputs, action, number, number, inputs, action, mask, mask)
    with _under_vmap(network.size, "a loss term"), torch.no_grad():
        decision = Decision(blank, action, network.values(inputs).q, number + 1, mask, no, no)
        for term in terms.values():
            batch = batch._replace(extras=batch.extras | term.call("extras", decision))
        losses = LossTerms(terms, network, network.view())
        if steps := losses.window_steps:
            batch = batch._replace(window=_standing_still(batch, steps))
        outputs, features = network.call("with_features", batch.obs)
        with _without_counting(terms):
            target = Atoms(losses.with_bonuses(batch).reward.unsqueeze(1))
        losses(batch, ActionValues(network.network.head, outputs), features, target)


@contextlib.contextmanager
def _without_counting(terms: Mapping[str, Population]) -> Iterator[None]:
    """Refuses a term whose tables grow by whole numbers meanwhile. Running means may move."""
    before = {name: _totals(term) for name, term in terms.items()}
    yield
    for name, term in terms.items():
        for table, total in _totals(term).items():
            if (growth := total - before[name].get(table, 0.0)) > 0 and growth.is_integer():
                raise FaultyPart(
                    f"{type(term.network).__name__}.bonus counts in `{table}`, but it sees a step "
                    "each time that it is replayed, through inputs whose scale drifts. Count in "
                    "`extras(decision)`, which sees each visit once, in the env's own units."
                )


def _totals(term: Population) -> dict[str, float]:
    """The sum of each table that a term holds, or the length if it is a dict."""
    totals = {}
    for name, held in (vars(term.network) | dict(term.network.named_buffers())).items():
        if isinstance(held, dict):
            totals[name] = float(len(held))
        elif isinstance(held, Tensor | np.ndarray) and math.prod(held.shape) > term.size:
            totals[name] = float(held.sum())
    return totals


def _blank_stacks(spaces: Spaces, rows: int) -> tuple[Tensor, ...]:
    frames = (field.blank(rows * spaces.frame_stack) for field in spaces.fields)
    return tuple(torch.from_numpy(x).unflatten(0, (rows, -1)) for x in frames)


def _standing_still(batch: Batch, steps: int) -> Window:
    def repeated(count: int, *columns: Any) -> Any:
        return tree_map_only(Tensor, lambda x: torch.stack([x] * count, 1), columns)

    seen = repeated(steps + 1, batch.obs, batch.action, batch.mask, batch.extras)
    between = repeated(steps, batch.reward, batch.discount, batch.reward == 0)
    return Window._make((*seen, *between, batch.reward.long() + 1))


def _recalled(network: Population, inputs: Any, rows: int) -> Any:
    """`inputs`, taken through the network's memory if it has one."""
    if not (size := getattr(network.network, "state_size", 0)):
        return inputs
    flags = torch.zeros(rows, dtype=torch.bool)
    return network.call("step", inputs, torch.zeros(rows, size), torch.zeros(rows), flags)[0]


@contextlib.contextmanager
def _under_vmap(members: int, what: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if members == 1 or isinstance(error, UserError):
            raise
        raise CannotBatch(f"{what} fails under vmap ({str(error).splitlines()[0]})") from None
