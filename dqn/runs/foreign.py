"""Tells what in a config is more than a choice among dqn's own parts.

This is an allow-list. A part is dqn's own if a shipped config names the same target in the same
place, and none of its arguments makes it import, read or open anything else.
"""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from dqn.common.errors import UserError
from dqn.common.shipped import SHIPPED

Node = dict[str, Any]  # a `_target_` and its arguments
Place = tuple[Any, ...]  # the keys and list positions that lead to a node

DATA = ("env", "data")  # an MDP, which is handed over as it is
_OPTIMIZER = re.compile(r"torch\.optim\.[A-Z][A-Za-z]*")
_OWN_ENV = "dqn.envs.tensors:TensorCartPole"
_GYMNASIUM_ENVS = tuple(
    f"gymnasium.envs.{kind}." for kind in ("classic_control", "toy_text", "box2d")
)


def evaluation_env(env: Node, changes: Node) -> Node:
    """The `env` node with the changes of `eval.env`.

    The same env keeps the arguments that the changes do not name, unless they are `kwargs: {}`.
    """
    node, kwargs = env | changes, [env.get("kwargs"), changes.get("kwargs")]
    if node.get("id") == env.get("id") and all(each and isinstance(each, dict) for each in kwargs):
        node["kwargs"] = env["kwargs"] | changes["kwargs"]
    return node


def foreign_code(config: dict[str, Any]) -> dict[Place, Node]:
    """The nodes that need the user's trust. `config` is the dump of validated settings."""
    found = {place: node for place, node in nodes_of(config) if foreign_names(node, place)}
    if changes := config.get("eval", {}).get("env"):
        # What is built is the env with these changes.
        for place, node in nodes_of({"env": evaluation_env(config["env"], changes)}):
            if foreign_names(node, place):
                found["eval", *place] = node
    return found


def foreign_names(node: Node, place: Place) -> set[str]:
    """What building `node` would bring in from outside dqn, apart from the nodes within it."""
    target = node["_target_"]
    is_env = place in (("env",), ("eval", "env"))
    names = _foreign_to_env(node) if is_env else set()
    if is_object(target):
        # The caller chooses the object, but its arguments would be the sender's choice.
        names |= {target} if len(node) > 1 else set()
    elif not _is_shipped(target, ("env",) if is_env else place):
        names.add(str(target))
    return names


def refusal(names: Iterable[str], run: Path | None) -> UserError:
    listed = ", ".join(ascii(name[:200]) for name in sorted(names))
    return UserError(
        f"{run} names code from outside dqn ({listed}), and was not trained like this from this "
        "account. Opening it would run that code. If you trust it, add --trust, or trust=True "
        "in Python."
    )


def is_object(target: Any) -> bool:
    """Whether `target` stands for something that the caller passes from Python: `<torso: Mine>`."""
    return isinstance(target, str) and target.startswith("<") and target.endswith(">")


def key_of_label(label: str) -> str:
    """The top-level key that an object was passed for: `losses`, of `<losses.mine: Mine>`."""
    return label[1:].partition(":")[0].partition(".")[0]


def nodes_of(value: Any, place: Place = ()) -> Iterator[tuple[Place, Node]]:
    """Every mapping with a `_target_`, however deep."""
    if place == DATA:
        return
    if isinstance(value, dict):
        if "_target_" in value:
            yield place, value
        for key, child in value.items():
            yield from nodes_of(child, (*place, key))
    elif isinstance(value, list | tuple):
        for index, child in enumerate(value):
            yield from nodes_of(child, (*place, index))


@functools.cache
def shipped_nodes() -> list[tuple[Place, Node]]:
    """The nodes of dqn's own config files."""
    nodes: list[tuple[Place, Node]] = []
    for file in SHIPPED.rglob("*.yaml"):
        if "_target_" in (text := file.read_text(encoding="utf-8")):
            group = () if "@package _global_" in text else file.relative_to(SHIPPED).parts[:-1]
            nodes += nodes_of(yaml.load(text, yaml.CSafeLoader), group)
    return nodes


def _is_shipped(target: Any, place: Place) -> bool:
    if place == ("optimizer",) and isinstance(target, str) and _OPTIMIZER.fullmatch(target):
        return True
    # Below the first key, names are the user's to choose: losses.NAME.
    return any(
        (node["_target_"], own[:1], len(own)) == (target, place[:1], len(place))
        for own, node in shipped_nodes()
    )


def _foreign_to_env(node: Node) -> set[str]:
    import gymnasium  # here, since `dqn train --help` imports this module

    wrappers = node.get("wrappers") or []
    names = {
        str(wrapper.get("_target_") if isinstance(wrapper, dict) else wrapper)
        for wrapper in (wrappers if isinstance(wrappers, list | tuple) else [wrappers])
    }
    if is_object(node.get("id")):
        names |= {node["id"]} if node.get("kwargs") else set()
    elif "id" in node and node["id"] != _OWN_ENV:
        spec = gymnasium.registry.get(node["id"]) if isinstance(node["id"], str) else None
        if spec is None or not str(spec.entry_point).startswith(_GYMNASIUM_ENVS):
            names.add(str(node["id"]))
    # A name is a function to import, or a run to open. A node is judged in its own right.
    opponents = node.get("opponents")
    for opponent in opponents if isinstance(opponents, list | tuple) else [opponents]:
        if opponent not in (None, "random") and not isinstance(opponent, dict):
            names.add(str(opponent))
    if node.get("file") is not None and node.get("data") is None:
        names.add(f"env.file={node['file']}")
    # Gymnasium's own envs take plain data. Only this argument reaches outside: it opens a window.
    kwargs = node.get("kwargs") or {}
    if not isinstance(kwargs, dict) or not all(isinstance(name, str) for name in kwargs):
        names.add("env.kwargs")
    elif kwargs.get("render_mode") not in (None, "rgb_array", "ansi"):
        names.add(f"env.kwargs.render_mode={kwargs['render_mode']}")
    return names
