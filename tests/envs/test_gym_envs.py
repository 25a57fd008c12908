import json
import re
import sys
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation, TransformReward
from sample_envs import Walk, assert_same, crash, play, setting, tick

from dqn.common.errors import UserError
from dqn.envs import Envs, GymEnv, Spaces
from dqn.envs.actions import Actions
from dqn.envs.builtin.cartpole import CartPoleBackend
from dqn.envs.fields import fields_of

OWN_MODULE = """
import gymnasium
from sample_envs import Walk

gymnasium.register("Stroll-v0", Walk, max_episode_steps=2)

def short(length=1):
    return Walk(length)
"""
LATE = 100  # past the trial of a throwaway env


def episode_length(spec):
    envs = Envs(spec, 1)
    return 1 + [step.ended[0] for step in play(envs, envs.reset(), 20)].index(True)


def late(twist):
    return GymEnv(Walk, {"length": 2 * LATE, "twist": twist, "at": LATE})


def test_fast_cartpole_is_exactly_gymnasiums():
    fast = Envs(GymEnv("CartPole-v1"), 3)
    real = Envs(GymEnv(lambda: gymnasium.make("CartPole-v1"), workers=0), 3)
    assert isinstance(fast.backend, CartPoleBackend)
    real.backend.reseed_after = fast.backend.reseed_after
    ours, theirs, rng = [fast.reset()], [real.reset()], np.random.default_rng(0)
    for _ in range(1100):
        balancing = ours[-1].obs[0][0] @ [0.1, 0.5, 10, 2] > 0
        actions = [int(balancing), rng.integers(2), 1]
        ours.append(tick(fast, actions))
        theirs.append(tick(real, actions))
    assert_same(ours, theirs)
    assert [at for at, step in enumerate(ours) if step.ended[0]] == [500, 1001]
    assert ours[500].truncated[0] and not ours[500].terminated[0]
    assert sum(step.reward[0] for step in ours[:502]) == 500


def test_an_array_changed_in_place_is_copied_and_a_reset_has_its_own_tick():
    envs = Envs(GymEnv(Walk, {"length": 2}), 1)
    steps = [envs.reset(), *(tick(envs, 2) for _ in range(4))]
    assert [step.obs[0][0, 0] for step in steps] == [0, 1, 2, 0, 1]
    assert [step.reward[0] for step in steps] == [0, 2, 2, 0, 2]
    assert [step.first[0] for step in steps] == [True, False, False, True, False]
    assert [step.terminated[0] for step in steps] == [False, False, True, False, False]


def test_an_env_is_named_by_id_class_or_function(tmp_path, monkeypatch):
    (tmp_path / "own_module.py").write_text(OWN_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    assert episode_length(GymEnv("own_module:Stroll-v0")) == 2
    assert episode_length(GymEnv("own_module:Stroll-v0", max_episode_steps=4)) == 4
    assert episode_length(GymEnv("own_module:Walk")) == 5
    assert episode_length(GymEnv("own_module:Walk", max_episode_steps=3)) == 3
    assert episode_length(GymEnv("own_module:short", {"length": 7})) == 7
    assert episode_length(GymEnv(partial(Walk, 6))) == 6
    assert GymEnv(partial(Walk, 6)).name == "Walk"
    with pytest.raises(UserError, match="Did you mean 'short'"):
        GymEnv("own_module:shrot").make(1)
    del gymnasium.registry["Stroll-v0"], sys.modules["own_module"]


def test_wrappers_apply_in_order_and_needless_ones_are_dropped():
    wrappers = [partial(TransformReward, func=f) for f in (lambda r: r + 1, lambda r: r * 10)]
    envs = Envs(GymEnv("CartPole-v1", wrappers=wrappers), 1)
    envs.reset()
    assert tick(envs, 0).reward[0] == 20
    assert str(GymEnv("Acrobot-v1").make_one()) == "<TimeLimit<AcrobotEnv<Acrobot-v1>>>"


def test_nested_observations_and_combined_actions():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        rest=spaces.Tuple([spaces.Discrete(9, start=-2), spaces.MultiBinary(2)]),
    )

    def show(walk):
        return {"image": np.full((8, 8, 3), int(walk[0])), "rest": (int(walk[0]) - 2, [1, 0])}

    choices = spaces.MultiDiscrete([2, 3], start=[1, 0])
    wrappers = [
        partial(TransformObservation, func=show, observation_space=space),
        partial(TransformAction, func=lambda pair: 10 * pair[0] + pair[1], action_space=choices),
    ]
    envs = Envs(GymEnv(Walk, wrappers=wrappers), 6)
    envs.reset()
    step = tick(envs, range(6))
    assert step.reward.tolist() == [10, 11, 12, 20, 21, 22]
    image, label, bits = step.obs
    assert (image.dtype, image.shape, image.min()) == (np.uint8, (6, 8, 8, 3), 1)
    assert (label[0], bits[0].tolist()) == (-1, [1, 0])

    stored = Spaces.from_description(json.loads(json.dumps(envs.spaces.describe())))
    assert stored.describe() == envs.spaces.describe()
    assert stored.actions.legal(([0, 1], [1, 0, 1])).nonzero()[0].tolist() == [3, 5]


def test_masks_are_kept_only_where_the_env_gives_them():
    assert not GymEnv("FrozenLake-v1").make(1).spaces.masked
    assert not GymEnv("Taxi-v4", action_mask=False).make(1).spaces.masked
    taxi = Envs(GymEnv("Taxi-v4"), 3)
    for step in play(taxi, taxi.reset(), 20):
        expected = [taxi.backend.envs[0].unwrapped.action_mask(state) for state in step.obs[0]]
        np.testing.assert_array_equal(step.mask, expected)


def test_a_mask_that_appears_late_is_never_ignored():
    spec = late(setting(4, {"action_mask": [0, 1, 0]}))
    envs = Envs(spec, 1)
    with pytest.raises(UserError, match=r"env\.action_mask=true"):
        play(envs, envs.reset(), LATE)
    envs = Envs(GymEnv(Walk, spec.kwargs, action_mask=True), 1)
    *_, before, masked = play(envs, envs.reset(), LATE)
    assert before.mask.all() and masked.mask.tolist() == [[False, True, False]]


def test_an_empty_mask_is_fine_once_the_episode_is_over():
    envs = Envs(GymEnv(Walk, {"twist": setting(4, {"action_mask": np.zeros(3)}), "at": 5}), 1)
    assert play(envs, envs.reset(), 5)[-1].mask.all()


class OldStep(Walk):
    def step(self, action):
        return self.shown, 0.0, False, {}


class OldReset(Walk):
    def reset(self, *, seed=None, options=None):
        return self.shown


class Unseedable(Walk):
    def reset(self):
        return self.shown, {}


def twisted(position, value):
    return GymEnv(Walk, {"twist": setting(position, value)})


def in_bytes(env):
    return TransformObservation(env, lambda walk: walk, spaces.Box(0, 255, (2,), np.uint8))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (GymEnv("Cartpole-v1"), "Did you mean 'CartPole-v1'"),
        (GymEnv("Taxi-v3"), "Did you mean 'Taxi-v4'"),
        (GymEnv("no_such_module:Maze-v0"), "no module 'no_such_module'"),
        (GymEnv("envs/maze.py:Maze"), "my_env for my_env.py"),
        (GymEnv("FrozenLake-v1", {"is_slipery": False}), "Did you mean 'is_slippery'"),
        (GymEnv("FrozenLake-v1", {"map_name": "9x9"}), "refuses env.kwargs={'map_name': '9x9'}"),
        (GymEnv("FrozenLake-v1", {"max_episode_steps": 9}), "Set env.max_episode_steps"),
        (GymEnv(Walk, {"lenght": 3}), "Did you mean 'length'"),
        (GymEnv(lambda size: Walk()), "missing a required argument: 'size'"),
        (GymEnv(lambda: None), "must give a gymnasium.Env, not NoneType"),
        (GymEnv(gymnasium.Env), "no observation_space"),
        (GymEnv(Walk, wrappers=[TransformReward]), "env.wrappers.0 cannot be called"),
        (GymEnv(Walk, wrappers=[lambda env: None]), "env.wrappers.0 must give"),
        (GymEnv("ALE/Pong-v5"), "env=atari env.game=ALE/Pong-v5"),
        (GymEnv(OldStep, max_episode_steps=5), "OldStep: step() must return"),
        (GymEnv(OldReset), "reset() must return (observation, info)"),
        (GymEnv(Unseedable, max_episode_steps=5), "reset() must take"),
        (twisted(1, np.ones(2)), "the reward must be one number"),
        (twisted(1, None), "the reward must be one number"),
        (twisted(0, 1.0), "observation has shape (), but its space has (2,)"),
        (twisted(0, ["a", "b"]), "must hold numbers"),
        (GymEnv(Walk, wrappers=[in_bytes]), "its space's uint8 cannot"),
        (twisted(4, {"action_mask": [1, 0]}), "must have 3 entries"),
        (twisted(4, {"action_mask": [0, 0, 0]}), "allows nothing"),
    ],
)
def test_a_mistake_is_named_before_training(spec, message):
    with pytest.raises(UserError, match=re.escape(message)):
        spec.make(2)


@pytest.mark.parametrize(
    ("twist", "message"),
    [
        (setting(1, np.nan), "env 1: the reward is nan"),
        (setting(1, 1e300), "env 1: the reward is 1e+300"),
        (setting(0, np.array([0, np.inf])), "env 1: observation holds NaN or infinity"),
        (setting(0, np.zeros(1, np.float32)), "env 1: observation has shape (1,)"),
    ],
)
def test_a_bad_number_names_its_env(twist, message):
    envs = Envs(GymEnv(Walk), 3)
    envs.backend.envs[1].twist = twist
    with pytest.raises(UserError, match=re.escape(message)):
        play(envs, envs.reset(), 5)


@pytest.mark.parametrize(("package", "env"), [("Box2D", "LunarLander-v3"), ("mujoco", "Hopper-v5")])
def test_a_missing_extra_is_named(monkeypatch, package, env):
    extra = package.lower()
    for module in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UserError, match=re.escape(f"dqn[{extra}]")):
        GymEnv(env).make(1)


def test_errors_in_the_users_code_keep_their_traceback(tmp_path, monkeypatch):
    envs = Envs(late(crash), 1)
    with pytest.raises(ZeroDivisionError, match="in env 0") as caught:
        play(envs, envs.reset(), LATE)
    assert caught.traceback[-1].name == "crash"
    (tmp_path / "needy_module.py").write_text("import no_such_package")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="no_such_package"):
        GymEnv("needy_module:Maze").make(1)


def test_an_atari_id_works_for_those_who_prepare_it_themselves():
    assert Envs(GymEnv("ALE/Pong-v5", {"obs_type": "ram"}), 1).reset().obs[0].shape == (1, 128)


@pytest.mark.parametrize("name", ["CartPole-v1", "Taxi-v4"])
def test_a_watched_env_plays_as_in_training(name):
    spec = GymEnv(name)
    plain, watched = Envs(spec, 1), Envs(spec, 1, backend=spec.make_rendered())
    first = watched.reset()
    before = watched.backend.render()
    assert_same(play(watched, first, 30), play(plain, plain.reset(), 30))
    after = watched.backend.render()
    assert (after.shape[2], after.dtype) == (3, np.uint8) and (after != before).any()
    watched.close()


@pytest.mark.parametrize("factory", [Walk, lambda render_mode=None: Walk()])
def test_an_env_without_pictures_says_so(factory):
    with pytest.raises(UserError, match="cannot render"):
        GymEnv(factory).make_rendered()


def test_text_in_an_observation_is_refused_with_the_wrapper_that_mends_it():
    def talking(env):
        space = spaces.Dict(walk=env.observation_space, mission=spaces.Text(9))
        return TransformObservation(env, lambda walk: {"walk": walk, "mission": "go"}, space)

    mend = "{_target_: gymnasium.wrappers.FilterObservation, filter_keys: [walk]}"
    with pytest.raises(UserError, match=f"observation.mission is text.*{re.escape(mend)}"):
        GymEnv(Walk, wrappers=[talking]).make(1)
    mended = [talking, partial(gymnasium.wrappers.FilterObservation, filter_keys=["walk"])]
    assert [field.name for field in GymEnv(Walk, wrappers=mended).make(1).spaces.fields] == [
        "observation.walk"
    ]


def test_minigrids_mission_is_refused_with_its_own_wrapper():
    pytest.importorskip("minigrid")
    with pytest.raises(
        UserError, match=re.escape("env.wrappers=[minigrid.wrappers.ImgObsWrapper]")
    ):
        GymEnv("minigrid:MiniGrid-Empty-5x5-v0").make(1)


def test_the_bounds_of_a_large_image_take_no_room():
    [field] = fields = tuple(fields_of(spaces.Box(0, 255, (1080, 1920, 3), np.uint8)))
    assert field.high.strides == field.low.strides == (0, 0, 0)
    text = json.dumps(Spaces(fields, Actions.of(spaces.Discrete(2))).describe())
    [stored] = Spaces.from_description(json.loads(text)).fields
    assert len(text) < 1000 and (stored.shape, stored.high[5, 5, 1]) == ((1080, 1920, 3), 255)
