import re
import subprocess
import sys

import numpy as np
import pytest
import yaml
from sample_envs import assert_same, play, tick

from dqn.common.errors import UserError
from dqn.envs import Envs, MDPFileEnv, MinAtarEnv
from dqn.envs.builtin.minatar import CELL_PIXELS
from dqn.mdp import model_of

LEFT, RIGHT = 1, 3
CORRIDOR = """
transitions:
  west:
    go: {to: east, reward: 1}
  east:
    wait: {to: east}
    go: {to: out, reward: 5}
terminal: [out]
"""


def test_minatar_plays_as_the_library_does():
    from minatar import Environment

    ours, theirs = MinAtarEnv("SpaceInvaders").make_one(), Environment("space_invaders")
    ours.reset(seed=4)
    theirs.seed(4)
    theirs.reset()
    score = 0
    for action in np.random.default_rng(0).integers(6, size=500):
        observation, reward, terminated, _, _ = ours.step(action)
        assert (reward, terminated) == theirs.act(action)
        np.testing.assert_array_equal(observation, theirs.state())
        score += reward
    assert terminated and score > 0


def test_freeways_clock_truncates():
    env = MinAtarEnv("freeway").make_one()
    env.reset(seed=0)
    endings = [env.step(0)[2:4] for _ in range(2501)]
    assert endings == [(False, False)] * 2500 + [(False, True)]


def test_a_seeded_minatar_reset_forgets_the_last_action():
    env = MinAtarEnv(sticky_action_probability=1).make_one()
    env.game.last_action = LEFT
    before, _ = env.reset(seed=0)
    np.testing.assert_array_equal(env.step(RIGHT)[0][..., 0], before[..., 0])


def test_minatar_options():
    spec = MinAtarEnv("MinAtar/Breakout-v1", 0, full_action_space=False, max_episode_steps=2)
    envs = Envs(spec, 3)
    assert (spec.name, envs.spaces.actions.count) == ("MinAtar/breakout", 3)
    assert MinAtarEnv().make(1).spaces.actions.count == 6
    envs.reset()
    step = tick(envs, [0, 1, 2])
    assert step.obs[0][:, 9, :, 0].argmax(1).tolist() == [4, 3, 5]
    assert not step.ended.any() and tick(envs, 0).truncated.all()
    assert MinAtarEnv("seaquest").make(1).spaces.fields[0].channels_last


def test_the_minatar_picture_is_lit_where_the_observation_is():
    spec = MinAtarEnv("freeway")
    envs = Envs(spec, 1, backend=spec.make_rendered())
    [*_, step] = play(envs, envs.reset(), 9)
    lit = envs.backend.render()[::CELL_PIXELS, ::CELL_PIXELS].any(2)
    np.testing.assert_array_equal(lit, step.obs[0][0].any(2))


def test_minatar_mistakes_are_named(monkeypatch):
    with pytest.raises(UserError, match="Did you mean 'asterix'"):
        MinAtarEnv("asterisk")
    monkeypatch.setitem(sys.modules, "minatar", None)
    with pytest.raises(UserError, match=re.escape("dqn[minatar]")):
        MinAtarEnv().make(1)


def test_an_mdp_file_is_played_with_its_masks_and_a_time_limit(tmp_path):
    (file := tmp_path / "corridor.yaml").write_text(CORRIDOR)
    spec = MDPFileEnv(str(file), max_episode_steps=2)
    envs = Envs(spec, 2)
    assert spec.name == "MDP/corridor"
    assert envs.reset().mask[0].tolist() == [True, False]
    assert tick(envs, 0).reward.tolist() == [1, 1]
    step = tick(envs, [0, 1])
    assert (step.reward.tolist(), step.terminated.tolist()) == ([5, 0], [True, False])
    assert step.truncated[1]
    assert model_of(spec.make_one()).state_names == ("west", "east", "out")


def test_an_embedded_mdp_needs_no_file(tmp_path):
    (file := tmp_path / "corridor.yaml").write_text(CORRIDOR)
    original = Envs(MDPFileEnv(file), 2)
    stored = yaml.safe_dump(MDPFileEnv.embed({"file": str(file), "data": None}), sort_keys=False)
    file.unlink()
    node = yaml.safe_load(stored)
    assert MDPFileEnv.embed(node) == node
    embedded = Envs(MDPFileEnv(**node), 2)
    assert_same(play(embedded, embedded.reset(), 20), play(original, original.reset(), 20))


def test_mdp_mistakes_are_named(tmp_path):
    with pytest.raises(UserError, match=r"env\.file=PATH"):
        MDPFileEnv.embed({"file": None})
    with pytest.raises(UserError, match="cannot read"):
        MDPFileEnv(tmp_path / "absent.yaml").make(1)
    (file := tmp_path / "typo.yaml").write_text(CORRIDOR.replace("to: out", "to: uot"))
    with pytest.raises(UserError, match=r"typo\.yaml: .*'uot'"):
        MDPFileEnv(file).make(1)
    with pytest.raises(UserError, match="cannot render"):
        MDPFileEnv(file).make_rendered()


def test_importing_envs_loads_nothing_heavy():
    code = "import sys, dqn.envs; print({'torch', 'scipy', 'minatar'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
