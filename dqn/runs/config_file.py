"""The YAML of a stored config: plain data, whose numbers read as they do on the command line."""

import re
from collections.abc import Hashable
from typing import Any, BinaryIO

import yaml
from yaml.constructor import ConstructorError


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few lines of nested aliases can stand for more values than memory holds.
        if self.check_event(yaml.AliasEvent):
            mark = self.peek_event().start_mark
            raise ConstructorError(problem="write out the value of the alias", problem_mark=mark)
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if (name := self.construct_object(key)) in seen:
                problem = f"the key {name!r} appears twice"
                raise ConstructorError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return mapping


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# PyYAML takes `1e6` for text. The dumper learns this too, so that it quotes text that looks so.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?[eE][-+]?[0-9]+$"),
        list("-+0123456789"),
    )


def read_config(file: BinaryIO) -> Any:
    return yaml.load(file, _Loader)


def config_bytes(config: Any, sort_keys: bool = False) -> bytes:
    return yaml.dump(
        config, Dumper=_Dumper, sort_keys=sort_keys, allow_unicode=True, encoding="utf-8"
    )
