"""Reads an MDP file into plain data."""

import contextlib
import functools
import gc
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from dqn.common.errors import UserError
from dqn.mdp.model import MDP
from dqn.mdp.parsing import parse_mdp

SUFFIXES = (".yaml", ".yml", ".json")
MAX_FILE_BYTES = 200_000_000
MAX_ALIASED_VALUES = 10_000_000
MAX_DEPTH = 20


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A large model is millions of objects with no cycles, which Python would rescan many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def load_mdp(path: str | Path) -> MDP:
    data = read_mdp_data(path)
    try:
        return parse_mdp(data)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


@functools.lru_cache(maxsize=1)  # A run asks once for training, and again for each evaluation.
@_collector_paused()
def mdp_from_json(text: str) -> MDP:
    try:
        data = json.loads(text, object_pairs_hook=_without_duplicates)
    except (ValueError, RecursionError) as error:
        raise UserError(f"not valid JSON: {error}") from None
    return parse_mdp(data)


@_collector_paused()
def read_mdp_data(path: str | Path) -> Any:
    """The JSON-able contents of a YAML or JSON file, for `parse_mdp`. Key order matters."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UserError(f"the file is over the limit of {MAX_FILE_BYTES // 10**6} MB.")
        if Path(path).suffix.lower() == ".json":
            return json.loads(content, object_pairs_hook=_without_duplicates)
        return _read_yaml(content)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from None
    except RecursionError:
        raise UserError(f"{path}: the file is nested too deeply.") from None
    except (UnicodeDecodeError, yaml.reader.ReaderError) as error:
        raise UserError(f"{path}: not plain UTF-8 text ({error.reason}).") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{path}: not valid JSON: {error}") from None
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise UserError(f"{path}: not valid YAML: {problem}") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}") from None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise UserError(f"the key {key!r} appears twice in the object {str(mapping)[:80]}.")
    return mapping


def _read_yaml(content: bytes) -> Any:
    """Builds data straight from the parser's events, leaving every scalar as text.

    `yaml.safe_load` would turn the names `on`, `no` and `010` into other things. `CBaseLoader`
    leaves them, but keeps only the last of two equal keys, ignores `<<`, and first builds a node
    for each value. An 11 MB model of 20,000 states took it 7.9 s and 920 MB, and this function
    2.6 s and 210 MB (one core of an AMD EPYC, PyYAML 6.0).
    """
    parser: Any = yaml.CBaseLoader(content)
    documents: list[Any] = []
    items = documents  # Of the innermost open collection; a mapping's keys and values alternate.
    enclosing: list[tuple[list[Any], Any, int]] = []
    anchors: dict[str, tuple[Any, int]] = {}
    aliased = 0
    for written, event in enumerate(iter(parser.get_event, None)):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            items.append(event.value)
            if event.anchor:
                anchors[event.anchor] = (event.value, 1)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            enclosing.append((items, event, written + aliased))
            items = []
            if len(enclosing) > MAX_DEPTH:
                raise _error_at(event, "the file is nested too deeply.")
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            inner = items
            items, opening, count_before = enclosing.pop()
            items.append(_mapping(inner, opening) if kind is yaml.MappingEndEvent else inner)
            if opening.anchor:
                anchors[opening.anchor] = (items[-1], written + aliased - count_before)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _error_at(event, f"the alias *{event.anchor} has no finished anchor above.")
            value, size = anchors[event.anchor]
            items.append(value)
            aliased += size
            if aliased > MAX_ALIASED_VALUES:
                raise _error_at(event, f"aliases expand to over {MAX_ALIASED_VALUES:,} values.")
    documents = [document for document in documents if document != ""]
    if not documents:
        raise UserError("the file is empty.")
    if len(documents) > 1:
        raise UserError(f"expected one YAML document, found {len(documents)}.")
    return documents[0]


def _mapping(items: list[Any], opening: Any) -> dict[str, Any]:
    keys = items[::2]
    try:
        mapping = dict(zip(keys, items[1::2], strict=True))
    except TypeError:
        raise _error_at(opening, "a key must be a name; put it in quotes.") from None
    if len(mapping) < len(keys):
        [(key, _)] = Counter(keys).most_common(1)
        raise _error_at(opening, f"the key {key!r} appears twice in the mapping that starts here.")
    if "<<" in mapping:
        merged = mapping.pop("<<")
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise _error_at(opening, "`<<` can only merge mappings.")
            mapping = defaults | mapping
    return mapping


def _error_at(event: Any, problem: str) -> UserError:
    return UserError(f"line {event.start_mark.line + 1}: {problem}")
