"""The weights that `init_from` gives a new run, matched by name with its features and actions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dqn.acting import QFunction, Stepper
from dqn.common.errors import UserError
from dqn.config.building.network import (
    build_encoder,
    build_exploration,
    build_network,
    load_weights,
)
from dqn.config.settings import Settings, final_value
from dqn.data.matching import (
    InputSlot,
    listed_actions,
    matched_actions,
    matched_entries,
    require_same_kinds,
)
from dqn.data.names import has_keys, listed
from dqn.envs import Spaces
from dqn.networks import Encoder, Population, QNetwork
from dqn.networks.population import Weights
from dqn.networks.rearrange import Moves, move_actions, move_inputs
from dqn.runs.folder import RunFolder

Pairs = Sequence[tuple[InputSlot, InputSlot]]  # the source's entry, and the new run's

_TRIAL_ROWS = 16
_WIDEST_DRAW = 1e6


class StoredPolicy(NamedTuple):
    """A stored policy. `actions` is the `data.actions` of its run."""

    weights: Weights
    spaces: Spaces
    actions: list[str]
    gamma: float

    @classmethod
    def read(cls, path: Path) -> "StoredPolicy":
        folder, best = RunFolder.of_policy(path)
        try:
            stored, config = folder.load_policy(best), folder.load_config()
            spaces, gamma = Spaces.from_description(stored["spaces"]), final_value(config["gamma"])
            return cls(stored["weights"], spaces, listed_actions(config.get("data")), float(gamma))
        except UserError as error:
            raise UserError(f"init_from: {error}") from None
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"init_from: {path} is damaged: {error!r}.") from None


def weights_for(settings: Settings, spaces: Spaces, source: StoredPolicy) -> Weights:
    """Weights for a network on `spaces`, with which it gives the values that `source` gives."""
    old, name = source.spaces, f"init_from={settings.init_from}"
    has_table = bool(old.columns or spaces.columns)
    if not has_table:
        # Their layers may well have the same shapes.
        kinds = [(type(x.of_one.actions), any(x.of_one.actions.ordered)) for x in (old, spaces)]
        if kinds[0] != kinds[1]:
            raise UserError(f"{name} has another kind of action than this run.")
        keys, old_keys = ([field.path for field in each.fields] for each in (spaces, old))
        if keys == old_keys or not (has_keys(old.fields) and has_keys(spaces.fields)):
            return source.weights
        if old.has_sets or spaces.has_sets:
            ours, theirs = (listed((f.name for f in x.fields), 24) for x in (old, spaces))
            raise UserError(f"{name} takes {ours}, in that order, and this run has {theirs}.")
    if old.frame_stack != spaces.frame_stack:
        raise UserError(
            f"{name} stacks {old.frame_stack} frames, and this run {spaces.frame_stack}."
        )
    try:
        pairs, order = matched_entries(old, spaces), list(range(old.actions.options[-1]))
        require_same_kinds(pairs)
        if has_table:
            order = matched_actions(old, spaces, source.actions, listed_actions(settings.data))
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    pairs.sort(key=lambda pair: (pair[0].field, pair[0].place))
    settings = settings.changed(precision="float32", seeds=1)
    with torch.random.fork_rng([]):
        before, after = _built(settings, old), _built(settings, spaces)
    network = before.network.network
    load_weights(network, source.weights, name)
    old_stacks, stacks = _same_observations(old, spaces, pairs)
    expected = _values(before, old, old_stacks)[..., order]

    if isinstance(network, QNetwork) and (moves := _moves(before.encoder, after.encoder, pairs)):
        move_inputs(network, moves)
    if order != sorted(order):
        move_actions(network, order)
    if _shapes(weights := network.state_dict()) == _shapes(after.network.network.state_dict()):
        after.network.network.load_state_dict(weights)
        margin = 1e-3 * np.ptp(expected) + 1e-5 * np.abs(expected).max()
        if np.allclose(_values(after, spaces, stacks), expected, 0, margin):
            return weights
    if order == sorted(order) and _in_place(pairs):
        return source.weights
    raise UserError(
        f"{name}: the features, categories or actions are in another order, and the weights of "
        "this network cannot be rearranged. Give them as that run had them: "
        f"{listed((first.name for first, _ in pairs), 24)}."
    )


def _built(settings: Settings, spaces: Spaces) -> QFunction:
    encoder = build_encoder(settings, spaces)
    network = build_network(settings, spaces, encoder, build_exploration(settings, spaces))
    return QFunction(encoder, Population([network]).view(noisy=False))


def _shapes(weights: Weights) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _in_place(pairs: Pairs) -> bool:
    """Whether every feature and category is where it was, so that only bounds can differ."""
    places = [(second.field, second.place) for _, second in pairs]
    same_labels = all(list(first.labels) == list(second.labels) for first, second in pairs)
    return same_labels and places == sorted(places)


def _moves(old: Any, new: Any, pairs: Pairs) -> Moves | None:
    """From the inputs of one encoder to those of the other, if both give a plain vector."""
    if not all(isinstance(each, Encoder) and each.is_vector for each in (old, new)):
        return None
    targets = {each.key: (at, each) for at, each in enumerate(new.inputs())}
    by_place = {(first.field, first.place): (first, second) for first, second in pairs}
    names = {at: {v: k for k, v in first.labels.items()} for at, (first, _) in by_place.items()}
    rows = []
    for each in old.inputs():
        field, place, frame, label = each.key
        second = by_place[field, place][1]
        if second.labels:
            label = second.labels.get(names[field, place][label])
        at, target = targets.get((second.field, second.place, frame, label), (-1, each))
        factor = each.scale / target.scale
        rows.append((at, factor, each.shift - factor * target.shift))
    places, factors, shifts = map(torch.tensor, zip(*rows, strict=True))
    return Moves(places, factors, shifts, len(targets))


def _same_observations(old: Spaces, new: Spaces, pairs: Pairs) -> list[list[np.ndarray]]:
    """Random observations that both can show, as each field's stacks in the layout of each."""
    rng, sides = np.random.default_rng(0), (old, new)
    stacks = [
        [np.zeros((_TRIAL_ROWS, 1, field.low.size), field.dtype) for field in spaces.fields]
        for spaces in sides
    ]
    for pair in pairs:
        fields = [spaces.fields[entry.field] for spaces, entry in zip(sides, pair, strict=True)]
        if shared := [name for name in pair[0].labels if name in pair[1].labels]:
            names = rng.choice(shared, _TRIAL_ROWS)
            values: Any = [[entry.labels[name] for name in names] for entry in pair]
        else:
            low = max(field.low.flat[e.place] for field, e in zip(fields, pair, strict=True))
            high = min(field.high.flat[e.place] for field, e in zip(fields, pair, strict=True))
            low = min(high, 1) - 2 if low < -_WIDEST_DRAW else low
            drawn = low + rng.random(_TRIAL_ROWS) * (2 if high > _WIDEST_DRAW else high - low)
            whole = any(field.whole or field.dtype != "float32" for field in fields)
            values = [drawn.round() if whole else drawn] * 2
        for arrays, entry, column in zip(stacks, pair, values, strict=True):
            arrays[entry.field][:, 0, entry.place] = column
    return [
        [
            array.repeat(spaces.frame_stack, 1).reshape(_TRIAL_ROWS, -1, *field.shape)
            for array, field in zip(arrays, spaces.fields, strict=True)
        ]
        for arrays, spaces in zip(stacks, sides, strict=True)
    ]


def _values(q_function: QFunction, spaces: Spaces, stacks: list[np.ndarray]) -> np.ndarray:
    stepper = Stepper(q_function, spaces, _TRIAL_ROWS, torch.device("cpu"))
    return stepper.values(stacks, np.ones(_TRIAL_ROWS, bool), np.zeros(_TRIAL_ROWS), stacked=True)
