"""A name that a reader meets means one thing."""

import ast
from collections import defaultdict
from pathlib import Path

import dqn


def test_no_class_name_is_defined_twice():
    package, files = Path(dqn.__file__).parent, defaultdict(list)
    for file in package.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(str(file.relative_to(package)))
    assert files["Loop"] == [str(Path("training/loop.py"))]
    assert {name: where for name, where in files.items() if len(where) > 1} == {}
