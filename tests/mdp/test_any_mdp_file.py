"""Whatever an MDP file holds, it gives a model or a clear error, and imports nothing."""

import json
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from dqn.common.errors import UserError
from dqn.mdp import load_mdp, policy_iteration, read_mdp_data

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SAMPLES = [EXAMPLES / name for name in ("robot.yaml", "bridge.yaml", "weather.json")]
SNIPPETS = [
    *("!!python/object/apply:trap.run []", "!!python/name:trap.run", "!!python/module:trap"),
    *("{_target_: trap.run}", "${oc.env:HOME}", "!!binary X3RhcmdldF8=", "!!set {a}", "? [a]"),
    *("&a", "*a", "&a [*a]", "<<: 1", "<<:", "---\n", "...\n", "%YAML 9.9\n", "[" * 3000, "{}"),
    *("NaN", ".inf", "-Infinity", "1e999", "1/0", "1/2/3", "9" * 5000, "-1", "0", "null", "true"),
    *("\x00", "\ufeff", "\t", "\r", "\xa0", '"\\ud800"', "'", '"', ":", ",", "]", "}", "\n", ""),
]
NAMES = ["\ud800", "to", "end", "p", ".", "next", "<<", "é"]
VALUES = [
    *(None, True, False, 0, -1, 2, 10**400, 0.5, 1e308, -1e308, 1e-320, float("nan"), "", "."),
    *("1/0", "\ud800", "trap.run", [], {}, [[]], [{}], [None], {"": 1}, {"_target_": "trap.run"}),
    *({"to": []}, {"end": True}, {"end": {}}, [{"end": True, "p": 1e308}] * 2, [["."]]),
]


def with_edited_text(rng, sample):
    pieces = re.findall(r"\w+|\W", sample.read_text())
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        pieces[at : at + rng.randint(0, 2)] = [rng.choice(rng.choice([SNIPPETS, pieces]))]
    content = "".join(pieces).encode(rng.choice(["utf-8"] * 8 + ["utf-16", "utf-32"]))
    return sample.suffix, content[: rng.choice([None] * 9 + [rng.randrange(len(content))])]


def with_edited_values(rng, sample):
    data = read_mdp_data(sample)
    for _ in range(rng.randint(1, 2)):
        node = data
        while node:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8:
                node = node[key]
            else:
                node[key] = json.loads(json.dumps(rng.choice(VALUES)))
                break
    if rng.random() < 0.5:
        return ".json", json.dumps(data).encode()
    return ".yaml", yaml.safe_dump(data, sort_keys=False).encode()


def with_a_name_changed_everywhere(rng, sample):
    text = json.dumps(read_mdp_data(sample))
    old = rng.choice(re.findall(r'"[^"]*"', text))
    return ".json", text.replace(old, json.dumps(rng.choice(SNIPPETS + NAMES))).encode()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "edited", [with_edited_text, with_edited_values, with_a_name_changed_everywhere]
)
def test_any_file_gives_a_model_or_a_clear_error_and_imports_nothing(edited, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("def run(): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    rng, models, errors = random.Random(0), 0, 0
    for _ in range(600):
        suffix, content = edited(rng, rng.choice(SAMPLES))
        (file := tmp_path / f"model{suffix}").write_bytes(content)
        try:
            mdp = load_mdp(file)
        except UserError as error:
            message = str(error)
            assert message.startswith(f"{file}: ") and "\n" not in message, content
            assert len(message.encode()) < 1000, content
            errors += 1
            continue
        totals = mdp.transitions.sum(axis=1).reshape(mdp.legal.shape) + mdp.endings
        assert totals == pytest.approx(mdp.legal.astype(float)), content
        assert np.isfinite(policy_iteration(mdp, 0.9).values).all(), content
        assert "".join(mdp.state_names + mdp.action_names).encode(), content
        models += 1
    assert "trap" not in sys.modules
    assert min(models, errors) > 10
