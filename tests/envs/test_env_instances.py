import contextlib
import itertools
import threading
import types

import gymnasium
import numpy as np
import pytest
from awkward_envs import Count, Entangled, Noisy, OnOneFile, Rig, only_rig
from gymnasium.utils import EzPickle
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit, TransformReward
from sample_envs import Walk, assert_same, play, tick

from dqn.common.errors import UserError
from dqn.envs import Envs, GymEnv, as_spec
from dqn.envs.objects import EnvCopies


def history(spec, count, ticks=30):
    with contextlib.closing(Envs(spec, count)) as envs:
        return play(envs, envs.reset(), ticks)


@pytest.mark.parametrize("env", ["CartPole-v1", "Taxi-v4", Count, lambda: Count(), Count()])
def test_an_ordinary_env_has_many_instances_that_repeat(env):
    spec = as_spec(env, _target_="dqn.envs.GymEnv", id="???", kwargs={}, frame_stack=2)
    assert (spec.fixed_count, spec.repeats, spec.make(3).spaces.frame_stack) == (None, True, 2)
    assert as_spec(spec) is spec


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (7, {}, "not builtins.int"),
        (Count, {"frame_stak": 2}, "Did you mean 'env.frame_stack'"),
        (Count(), {"kwargs": {"size": 2}}, "already made"),
        (lambda: gymnasium.make_vec("Taxi-v4"), {}, "pass the object itself"),
    ],
)
def test_what_is_no_env_is_named(env, keys, message):
    with pytest.raises(UserError, match=message):
        as_spec(env, **keys).make(1)


def test_the_trial_is_short_and_closes_what_it_made():
    made, steps = [], itertools.count()

    class Metered(Count):
        def step(self, action):
            next(steps)
            return super().step(action)

    assert GymEnv(lambda: made.append(Metered()) or made[-1]).repeats
    assert next(steps) <= 136 and [env.closed for env in made] == [True, True]


def test_an_env_that_ignores_its_seed_is_known_not_to_repeat():
    spec = GymEnv(Noisy)
    assert (spec.repeats, spec.fixed_count) == (False, None)
    assert "does not repeat" in spec.notes[0] and "env.instances=one" in spec.notes[0]
    assert GymEnv(Noisy, instances="one").fixed_count == 1


def test_an_env_that_gets_harder_is_not_taken_for_a_shared_simulator():
    class Curriculum(Walk):
        steps = 0

        def step(self, action):
            self.steps += 1
            self.length = 5 if self.steps < 80 else 7
            return super().step(action)

    spec = GymEnv(Curriculum)
    assert (spec.fixed_count, spec.repeats) == (None, False)


def test_one_object_is_never_shared_or_closed():
    env = Count()
    spec = GymEnv(lambda: TimeLimit(env, 99))
    assert spec.fixed_count == 1 and "same object" in spec.notes[0]
    with pytest.raises(UserError, match="one instance, not 2"):
        spec.make(2)
    assert_same(history(spec, 1), history(GymEnv(Count), 1))
    assert not env.closed and not {"step", "reset"} & vars(env).keys()
    pool = itertools.cycle([Walk(), Walk()])
    with pytest.raises(UserError, match="same env object"):
        GymEnv(lambda: next(pool)).make(3)


def test_a_rig_has_one_instance_at_a_time(tmp_path):
    spec = GymEnv(only_rig, {"folder": tmp_path})
    assert spec.fixed_count == 1 and "the port is taken" in spec.notes[0]
    backend = spec.make(1)
    with pytest.raises(UserError, match="one instance, not 2"):
        spec.make(1)
    with pytest.raises(UserError, match=r"eval\.clip_steps=0"):
        spec.make_rendered()
    spec.make_one().close()
    assert not backend.envs[0].lock.closed
    backend.close()
    assert history(spec, 1)


def test_instances_that_share_a_simulator_get_a_process_each():
    spec = GymEnv(Entangled, workers=0)
    assert spec.fixed_count is None and "process of its own" in spec.notes[0]
    training, evaluation = Envs(spec, 2), Envs(spec, 1)
    steps = [training.reset()]
    for seed in range(10):
        play(evaluation, evaluation.reset(), 1)
        steps += play(training, steps[-1], 1, seed)
    training.close()
    evaluation.close()
    control = Envs(GymEnv(Count), 2)
    expected = [control.reset()]
    for seed in range(10):
        expected += play(control, expected[-1], 1, seed)
    assert_same(steps, expected)


def test_an_env_that_only_now_and_then_fails_to_repeat_is_not_taken_for_a_shared_one():
    class Lapsing(Count):
        """It starts differently the third time that it gets a seed, which is beside a neighbour."""

        seeds = ()

        def reset(self, *, seed=None, options=None):
            self.seeds += (seed,)
            lapses = seed is not None and self.seeds.count(seed) == 3
            return super().reset(seed=seed + 1 if lapses else seed, options=options)

    spec = GymEnv(Lapsing)
    assert (spec.fixed_count, spec.repeats) == (None, False)
    assert not any("process of its own" in note for note in spec.notes)


def test_a_simulator_shared_between_processes_is_used_alone(tmp_path):
    spec = GymEnv(OnOneFile, {"file": tmp_path / "state"})
    assert spec.fixed_count == 1 and "disturb each other" in spec.notes[0]


def test_instances_that_live_together_have_different_indices(tmp_path):
    def indices(envs):
        infos = {}
        for step in play(envs, envs.reset(), 4):
            infos |= step.infos or {}
        return [infos[env]["index"] for env in range(envs.count)]

    training = Envs(GymEnv(Rig, {"folder": tmp_path}), 3)
    evaluation = Envs(GymEnv(Rig, {"folder": tmp_path}, workers=2), 2)
    assert (indices(training), indices(evaluation)) == ([0, 1, 2], [3, 4])
    training.close()
    again = Envs(training.spec, 4)
    assert indices(again) == [0, 1, 2, 5]
    again.close()
    evaluation.close()
    assert GymEnv(Rig, {"folder": tmp_path, "env_index": 7}).fixed_count == 1


def test_an_object_is_copied_with_its_data():
    class Prices(Count):
        def draw(self):
            return self.prices[self.np_random.integers(2)]

    env = Prices()
    env.prices = np.array([0.25, 0.5])
    backend = as_spec(env).make(2)
    assert len({id(each.prices) for each in (env, *backend.envs)}) == 3
    assert {step.obs[0][1, 1] for step in history(as_spec(env), 2)} == {0.25, 0.5}
    backend.close()
    assert not env.closed


class Rebuilt(Walk, EzPickle):
    def __init__(self):
        Walk.__init__(self)
        EzPickle.__init__(self)
        self.engine = threading.Lock()


def test_copies_keep_what_was_set_after_construction():
    env = Rebuilt()
    env.length = 200  # too late for a trial to see
    spec = as_spec(TimeLimit(env, 999))
    assert [each.unwrapped.length for each in spec.make(2).envs] == [200, 200]
    with pytest.raises(UserError, match="would lose the attributes"):
        as_spec(env, workers=1).make(1)


class Hoard(Rebuilt):
    """Copying it makes and frees many dicts, whose ids are then used again."""

    def __init__(self):
        super().__init__()
        for index in range(40):
            setattr(self, f"part{index}", types.SimpleNamespace(cells={"index": [index]}))
        self.spoilt = [self.part0, {"shared": (shared := [1])}, self.engine]
        self.shared = shared


def test_every_copy_of_an_ezpickle_object_is_whole():
    env = Hoard()
    env.shared.append(2)
    for clone in [EnvCopies(env)() for _ in range(20)]:
        assert vars(clone).keys() == vars(env).keys() and clone.shared == [1, 2]
        for name in (f"part{index}" for index in range(40)):
            ours, theirs = getattr(clone, name), getattr(env, name)
            assert ours == theirs and ours is not theirs


def test_an_ezpickle_object_that_an_env_holds_keeps_its_attributes_too():
    env = Walk()
    env.inner = Rebuilt()
    env.inner.inner = Rebuilt()
    env.inner.inner.length = 200
    assert EnvCopies(env)().inner.inner.length == 200
    with pytest.raises(UserError, match="would lose the attributes"):
        as_spec(env, workers=1).make(1)


def test_an_object_with_a_physics_engine_is_copied():
    env = gymnasium.make("LunarLander-v3")
    env.unwrapped.gravity = -3.0
    assert as_spec(env).fixed_count is None
    assert_same(history(as_spec(env), 2), history(GymEnv("LunarLander-v3", {"gravity": -3}), 2))


def locked():
    env = Count()
    env.lock = threading.Lock()
    return env


def looking_back():
    env = Count()
    return TransformReward(env, lambda _: env.state["steps"])  # a copy would read the original


@pytest.mark.parametrize(
    ("make", "reason"),
    [(locked, "cannot be copied"), (looking_back, "plays differently"), (Noisy, "does not repeat")],
)
def test_an_object_without_a_faithful_copy_is_the_only_instance(make, reason):
    env = make()
    spec = as_spec(env)
    assert spec.fixed_count == 1 and reason in spec.notes[0]
    envs = Envs(spec, 1)
    envs.reset()
    assert tick(envs, 1).reward[0] == env.unwrapped.state["steps"] == 1
    envs.close()
    assert not env.unwrapped.closed


@pytest.mark.parametrize("make", [locked, lambda: gymnasium.vector.SyncVectorEnv([Count])])
def test_an_object_in_use_is_not_played_for_anybody_else(make):
    env = make()
    earlier = as_spec(env)
    assert earlier.repeats
    backend = as_spec(env).make(1)
    for spec in (earlier, as_spec(env)):
        with pytest.raises(UserError, match="already being played"):
            spec.make(1)
    backend.close()
    assert history(earlier, 1)


@pytest.mark.parametrize("wrapper", [NormalizeObservation, NormalizeReward])
def test_normalizing_wrappers_are_refused_wherever_they_sit(wrapper):
    for spec in (
        GymEnv("CartPole-v1", wrappers=[wrapper, gymnasium.Wrapper]),
        GymEnv(lambda: wrapper(Count()), max_episode_steps=3),
        as_spec(TimeLimit(wrapper(Count()), 3)),
    ):
        with pytest.raises(UserError, match=f"{wrapper.__name__}.*dqn does its job"):
            spec.make(1)
