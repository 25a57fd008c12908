import json
from pathlib import Path

import pytest

from dqn.common.errors import UserError
from dqn.mdp import files, load_mdp, parse_mdp, parsing, policy_iteration, read_mdp_data

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture
def load(tmp_path):
    def load_text(text, name="model.yaml"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return load_mdp(tmp_path / name)

    return load_text


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("robot.yaml", [300 / 13, 270 / 13]),
        ("bridge.yaml", [5, 4, 6, 7, 8, 9, 10, 0]),
        ("weather.json", [3.25, -0.5]),
    ],
)
def test_examples_in_every_form(load, name, values):
    path = EXAMPLES / name
    from_windows = load("\ufeff" + path.read_text().replace("\n", "\r\n"), name)
    embedded = parse_mdp(json.loads(json.dumps(read_mdp_data(path))))
    for mdp in (load_mdp(path), from_windows, embedded):
        assert policy_iteration(mdp, mdp.gamma).values == pytest.approx(values)


def test_names_stay_as_written(load):
    names = ("on", "yes", "no", "1", "01", "1.0", "null", "2020-01-01", "1:30")
    mdp = load("transitions:\n" + "".join(f"  {n}:\n    off:\n      to: {n}\n" for n in names))
    assert (mdp.state_names, mdp.action_names) == (names, ("off",))
    assert mdp.transitions.diagonal().tolist() == [1] * len(names)


def test_numbers_as_people_write_them(load):
    mdp = load(
        "transitions: {a: [{to: a, p: 1e-3}, {to: a, p: 1/2}, {to: a, p: .499, reward: +2}]}"
    )
    assert mdp.outcomes.probability == pytest.approx([0.001, 0.5, 0.499])
    assert mdp.rewards.item() == pytest.approx(0.998)


def test_whole_numbers_name_states():
    mdp = parse_mdp({"start": [0, 7], "terminal": 7, "transitions": {"0": {1: {"to": 7}}}})
    assert mdp.start.tolist() == [0.5, 0.5]
    assert mdp.terminal.tolist() == [False, True]
    assert mdp.endings.tolist() == [[1], [1]]


def test_actions_may_share_a_name_with_an_outcome_key(load):
    assert load("transitions: {a: {end: {end: true}, to: [{to: a}]}}").action_names == ("end", "to")


def test_aliases_and_merges(load):
    mdp = load("transitions: {a: {x: &x {to: a, reward: 2}, y: *x, z: {reward: 5, <<: *x}}}")
    assert mdp.rewards.tolist() == [[2, 2, 5]]


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ("[{to: home, p: 0.5}, {to: home, p: 0.4}]", "probabilities sum to 0.9, not 1"),
        ("[{to: home, p: -0.5}, {to: home, p: 1.5}]", "probability -0.5"),
        ("{to: home, p: 0}", "probabilities sum to 0,"),
        ("{to: hone}", "unknown state 'hone'. Did you mean 'home'"),
        ("{to: home, rewards: 1}", "unknown key 'rewards'. Did you mean 'reward'"),
        ("{to: home, reward: 1,5}", "unknown key '5'.*decimal point"),
        ("{to: home, reward: .nan}", "expected a finite number"),
        ("{to: home, reward: nan}", "expected a finite number"),
        ("{to: home, reward: 1e300}", "reward 1e.300 is too large"),
        ("{to: home, p: 1/0}", "expected a finite number"),
        ("{end: maybe}", "expected true or false"),
        ("{reward: 1}", "an outcome needs `to"),
        ("[]", "expected an outcome"),
    ],
)
def test_bad_outcomes_name_their_place(load, outcomes, message):
    with pytest.raises(UserError, match=f"model.yaml: state 'home', action 'go': {message}"):
        load(f"transitions:\n  home:\n    stay: {{to: home}}\n    go: {outcomes}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama: 0.9", "unknown key 'gama'. Did you mean 'gamma'"),
        ("gamma: 1.5", "between 0 and 1"),
        ("start: b", "start: unknown state 'b'"),
        ("start: {a: 0.5}", "start: probabilities sum to 0.5"),
        ("terminal: [a]", "'a' is terminal"),
        ("grid: [[a], [a, .]]", "grid, row 2"),
        ("  b:", "state 'b' has no actions"),
        ("  a: {to: a}", "line 2: the key 'a' appears twice"),
        ("  [0, 1]: {to: a}", "a key must be a name"),
        ("\tb: {to: a}", "line 3"),
        ("start: &loop [*loop]", "line 3: the alias"),
        ("---\ngamma: 1", "one YAML document"),
        ("start: " + "[" * 50, "nested too deeply"),
    ],
)
def test_bad_yaml(load, text, message):
    with pytest.raises(UserError, match=message):
        load(f"transitions:\n  a: {{to: a}}\n{text}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"transitions": {"a": {"to": "a"}, "a": {"to": "a"}}}', "'a' appears twice"),
        ('{"transitions": {"a": {"to": "a", "reward": NaN}}}', "finite number"),
        ('{"transitions": {"a": {"to": "a", "p": true}}}', "finite number"),
        ('{\n"gamma" 1}', "line 2"),
        ("[]", "expected a mapping"),
        ("{}", "`transitions` is missing"),
        (b'{"caf\xe9": 1}', "UTF-8"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_bad_json(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content, "model.json")


def test_alias_bombs_are_refused_unexpanded(load):
    levels = [f"- &l{n + 1} [{', '.join([f'*l{n}'] * 10)}]" for n in range(12)]
    with pytest.raises(UserError, match="aliases expand"):
        load("\n".join(["- &l0 x", *levels]))


def test_file_size_limit(load, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        load("transitions: {a: {to: a}}")


def test_table_size_limit():
    size = int(parsing.MAX_PAIRS**0.5) + 1
    with pytest.raises(UserError, match="over the limit"):
        parse_mdp({"transitions": {n: {n: {"to": 0}} for n in range(size)}})
