"""`dqn.train` tells the kind of an env before the run starts, and makes no instance in vain."""

import pytest
from awkward_envs import Count
from small_games import Nim

import dqn
from dqn.common.errors import UserError
from dqn.config.building.parts import build_env
from dqn.config.composing.keywords import settings_for_its_env


@pytest.mark.parametrize(
    ("env", "kind"),
    [
        *((env, "gym") for env in ("Acrobot-v1", Count, Count(), lambda: Count())),
        *((env, "two_player") for env in ("classic/tictactoe", Nim, Nim(), lambda: Nim())),
        ({"id": lambda stones: Nim(stones=stones), "kwargs": {"stones": 5}}, "two_player"),
    ],
)
def test_the_kind_of_an_env_chooses_its_defaults(env, kind):
    with settings_for_its_env({"env": env}) as settings:
        assert settings.choices["env"] == kind


def test_the_instance_that_showed_its_kind_is_the_one_that_is_tried():
    made = []
    with settings_for_its_env({"env": lambda: made.append(Count()) or made[-1]}) as settings:
        assert build_env(settings).repeats
    assert [env.closed for env in made] == [True, True]  # The trial plays two side by side.


def test_that_instance_is_closed_if_the_run_is_refused(tmp_path):
    made = []
    (tmp_path / "config.yaml").write_text("{}")
    with pytest.raises(UserError):
        dqn.train(lambda: made.append(Count()) or made[-1], run_dir=tmp_path)
    assert [env.closed for env in made] == [True]
