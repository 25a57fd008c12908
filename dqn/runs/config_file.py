"""The YAML of a stored config: plain data, whose numbers read as they do on the command line.

This is PyYAML with libyaml, made stricter. `safe_load` takes `1e6` for text, and keeps the last of
two equal keys. OmegaConf's loader mends both, but gives `${...}` a meaning. Both follow aliases,
with which a few lines can stand for more values than memory holds.
"""

import re
from collections.abc import Hashable
from typing import Any, BinaryIO

import yaml
from yaml.constructor import ConstructorError

from dqn.common.errors import UserError

# libyaml recurses in C, where a file nested deeply enough would crash the process.
_MAX_DEPTH = 100


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if (name := self.construct_object(key)) in seen:
                problem = f"the key {name!r} appears twice"
                raise ConstructorError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return mapping


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


class _SortedDumper(yaml.SafeDumper):
    """Digests are made of its bytes, so it stays in Python: libyaml folds some lines otherwise."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


# The dumpers learn of numbers such as `1e6` too, so that they quote text that looks so.
for _side in (_Loader, _Dumper, _SortedDumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?[eE][-+]?[0-9]+$"),
        list("-+0123456789"),
    )


def read_config(file: BinaryIO) -> Any:
    """The content of a file that can seek. Raises `yaml.YAMLError` if it is no plain YAML."""
    start, depth = file.tell(), 0
    for event in yaml.parse(file, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH or isinstance(event, yaml.AliasEvent):
            problem = "nested too deeply" if depth > _MAX_DEPTH else "write out the alias's value"
            mark: Any = event.start_mark
            raise ConstructorError(problem=problem, problem_mark=mark)
    file.seek(start)
    try:
        return yaml.load(file, _Loader)
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's, as for `!!bool maybe`
        raise ConstructorError(problem=f"a value does not fit its type: {error}") from None


def config_bytes(config: Any, sort_keys: bool = False) -> bytes:
    dumper = _SortedDumper if sort_keys else _Dumper
    try:
        return yaml.dump(
            config, Dumper=dumper, sort_keys=sort_keys, allow_unicode=True, encoding="utf-8"
        )
    except UnicodeEncodeError as error:
        raise UserError(f"the setting {error.object!r} is not UTF-8 text.") from None
