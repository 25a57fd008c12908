"""What the keyword arguments of `dqn.train` mean, without training."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch
from library_parts import Counter, Forgiving, Forwarding, Guess, Sines, SmallFeatures, halved
from omegaconf import OmegaConf

import dqn
from dqn.config.building.parts import build_env, build_eval_env, part
from dqn.config.composing.compose import compose
from dqn.config.composing.keywords import settings_from
from dqn.networks import MLP
from dqn.targets import Sarsa


@pytest.mark.parametrize(
    ("keywords", "overrides"),
    [
        (
            {"env": "acrobot", "head": "quantile", "total_steps": np.int64(5000), "lr": 1e-4}
            | {"eval": OmegaConf.create({"epsilon": 0.5}), "run_dir": Path("a=b,c")},
            "env=acrobot head=quantile total_steps=5e3 lr=1e-4 eval.epsilon=0.5 run_dir=a=b,c",
        ),
        (
            {"env": {"id": "FrozenLake-v1", "kwargs": {"is_slippery": np.False_}}}
            | {"torso": {"hidden": (8, 8)}, "lr_schedule": 1.0, "device": torch.device("cpu")},
            "env=gym env.id=FrozenLake-v1 +env.kwargs.is_slippery=false torso.hidden=[8,8] "
            "lr_schedule=1.0 device=cpu",
        ),
        (
            {"env": Guess, "torso": functools.partial(Sines, width=3), "losses": [SmallFeatures]}
            | {"optimizer": torch.optim.SGD, "callbacks": [Counter, Counter]},
            "env=gym env.id=library_parts:Guess torso._target_=library_parts.Sines +torso.width=3 "
            "+losses.small_features._target_=library_parts.SmallFeatures "
            "optimizer._target_=torch.optim.SGD +callbacks.counter._target_=library_parts.Counter "
            "+callbacks.counter_2._target_=library_parts.Counter",
        ),
        (
            {"experiment": "rainbow", "torso": MLP},
            "experiment=rainbow torso._target_=dqn.networks.MLP",
        ),
    ],
)
def test_keywords_mean_what_the_command_line_does(keywords, overrides):
    settings = settings_from(keywords)
    assert settings.model_dump() == compose(*overrides.split()).model_dump()
    assert not settings.sources.objects


def test_text_stays_text_and_objects_stay_objects():
    texts, table = ["${seed}", r"a\${b", "\\\\${", "a\\"], np.ones(3)
    env = {"id": Guess, "kwargs": {"prize": table}, "wrappers": [lambda env: env]}
    settings = settings_from(
        {"env": env, "log_info": texts, "lr_schedule": halved, "eval": {"env": {"kwargs": {}}}}
    )
    assert settings.log_info == texts
    spec = build_env(settings.of_member(1))
    assert spec.kwargs["prize"] is table and spec.wrappers == env["wrappers"]
    assert build_eval_env(settings).kwargs == {}
    assert part(settings, "lr_schedule")(None) == 0.5


def test_evaluation_can_have_an_env_object_of_its_own():
    seen, held_out = Guess(), Guess(2.0)
    settings = settings_from({"env": seen, "eval": {"env": held_out}})
    assert (build_env(settings).id, build_eval_env(settings).id) == (seen, held_out)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"total_step": 5}, "unknown key 'total_step'. Did you mean 'total_steps'"),
        ({"replay.alpha": 1}, r"Write overrides=\['replay.alpha="),
        ({"eval": {"episode": 5}}, "Did you mean 'eval.episodes'"),
        ({"replay": {"capacty": 5}}, "Did you mean 'replay.capacity'"),
        ({"overrides": ["replay.alpha=0.5"]}, "it goes with replay=prioritized or rank"),
        ({"torso": torch.nn.Linear(5, 3)}, r"Linear cannot take .* float32 of shape \(4,\)"),
        ({"torso": torch.nn.GRU(4, 3)}, "must return one tensor, but GRU returned"),
        ({"head": torch.nn.Linear(64, 2)}, "head must be a subclass of dqn's Head"),
        ({"replay": Counter}, "replay must be a subclass of dqn's Sampler"),
        ({"losses": [dqn.LossTerm]}, r"needs a method forward\(batch, prediction\)"),
        ({"losses": [lambda batch, prediction: 0]}, "cannot be the part itself"),
        ({"head": "quantil"}, "Did you mean 'quantile'"),
        ({"env": "CartPole-v7"}, "unknown env 'CartPole-v7'"),
        ({"env": 5}, "env must be a Gymnasium id"),
        ({"torso": functools.partial(Forgiving, widht=3)}, "Did you mean 'torso.width'"),
        ({"torso": {"_target_": Forwarding, "hiden": [3]}}, "Did you mean 'torso.hidden'"),
        ({"torso": torch.nn.Flatten(), "overrides": ["torso.hidden=[3]"]}, "no such argument"),
        ({"gamma": torch.tensor(0.9)}, "gamma takes numbers"),
        ({"lr": 0.1, "overrides": ["lr=0.2"]}, "lr is given twice"),
        ({"overrides": "lr=0.2"}, "overrides is a list"),
        ({"experiment": Sines}, "experiment takes the name of an option"),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, "optimizer takes a class"),
        ({"env": "taxi", "losses": [SmallFeatures]}, "losses cannot go with learner=tabular"),
        ({"env": "taxi", "scale_values": True}, "tabular has no use for scale_values"),
        ({"target": Sarsa()}, "over replay evaluates a mix of past policies"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_before_anything_is_written(keywords, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dqn.UserError, match=message):
        dqn.train(**keywords)
    assert not list(tmp_path.iterdir())


def test_a_subclass_gets_what_its_base_would():
    settings = settings_from({"torso": Forwarding}, ["torso.hidden=[3]"])
    assert part(settings, "torso", input_shape=(2,))(torch.zeros(1, 2)).shape == (1, 3)


def test_an_argument_from_a_file_outlasts_a_typed_target(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\ntorso: {widht: 3}\n")
    settings = settings_from({"experiment": "mine", "torso": Sines}, config_dir=tmp_path)
    with pytest.raises(dqn.UserError, match=r"Did you mean 'torso\.width'"):
        part(settings, "torso", input_shape=(2,))


def test_tuning_is_listed_only_where_a_file_applied():
    assert compose("env=cartpole").choices["tuning"] == "deep_cartpole"
    assert "tuning" not in compose("env=gym", "env.id=CartPole-v1").choices
