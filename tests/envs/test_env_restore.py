import copy
import itertools
import types

import gymnasium
import numpy as np
import pytest
from sample_envs import Unrepeatable, Walk, assert_same, crash, play, tick

from dqn.envs import AtariEnv, Envs, GymEnv, MDPFileEnv, MinAtarEnv, batch
from dqn.envs.batch import Purpose
from dqn.envs.checksums import checksums
from dqn.envs.stepping.serial import SerialBackend

COIN = {
    "transitions": {
        "a": {"flip": [{"to": "a", "p": 0.5}, {"to": "b", "p": 0.5, "reward": 1}]},
        "b": {"flip": {"to": "a"}, "stay": {"to": "b"}},
    }
}
SPECS = {
    "cartpole": GymEnv("CartPole-v1"),
    "frozen_lake": GymEnv("FrozenLake-v1"),
    "taxi": GymEnv("Taxi-v4", max_episode_steps=17),
    "blackjack": GymEnv("Blackjack-v1"),
    "lunar_lander": GymEnv("LunarLander-v3"),
    "workers": GymEnv("FrozenLake-v1", workers=2),
    "mdp": MDPFileEnv(data=COIN, max_episode_steps=17),
    **{
        f"minatar_{game}": MinAtarEnv(game, 0.5, max_episode_steps=37)
        for game in ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
    },
}


def make(spec, count, reseed_after):
    envs = Envs(spec, count, seeds=[3])
    envs.backend.reseed_after = reseed_after
    return envs


def restore(envs, state, step):
    """Flags the envs that did not come back, and has them start anew, as the loop does."""
    envs.load_state_dict(state)
    lost, _ = envs.play_back(step)
    envs.restart(lost)
    return lost


def assert_comes_back(envs, other, step):
    """Returns the state that was restored, and the step that both then reach."""
    state, stored = envs.state_dict(), copy.deepcopy(step)
    assert not restore(other, state, stored).any()
    expected = play(envs, step, 40, seed=1)
    assert_same(play(other, stored, 40, seed=1), expected)
    np.testing.assert_equal(other.state_dict(), envs.state_dict())
    return state, expected[-1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", SPECS)
def test_envs_come_back_in_mid_episode_and_across_reseeding(kind):
    envs, other = make(SPECS[kind], 3, 30), make(SPECS[kind], 3, 30)
    step = envs.reset(Purpose.TRAINING)
    for ticks in (0, 7, 45, 30):
        step = [step, *play(envs, step, ticks)][-1]
        state, step = assert_comes_back(envs, other, step)
    assert state["seeded_at"].min() > 0
    assert len(state["actions"]) == state["ticks"] - state["seeded_at"].min()
    envs.close()
    other.close()


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["sticky", "classic"])
def test_atari_comes_back_when_its_envs_were_seeded_at_different_times(protocol):
    spec = AtariEnv("breakout", protocol, reseed_after=100)
    envs = Envs(spec, 2)
    step = envs.reset()
    while envs.state_dict()["seeded_at"].min() == 0:
        [*_, step] = play(envs, step, 25, seed=envs.state_dict()["ticks"])
    state, _ = assert_comes_back(envs, Envs(spec, 2), step)
    assert len(set(state["seeded_at"])) == 2


def test_every_tick_is_a_place_to_stop():
    envs, other = make(GymEnv(Walk), 2, 8), make(GymEnv(Walk), 2, 8)
    for ticks in range(30):
        step = envs.reset()
        assert_comes_back(envs, other, [step, *play(envs, step, ticks)][-1])


def test_an_env_that_does_not_repeat_is_flagged_and_starts_anew():
    spec = GymEnv(Unrepeatable, {"length": 50})
    envs, other = Envs(spec, 2), Envs(spec, 2)
    [*_, step] = play(envs, envs.reset(), 10)
    assert restore(other, envs.state_dict(), step).all()
    assert tick(other, 0).first.all()
    assert tick(other, 0).obs[0][:, 0].tolist() == [1, 1]


def test_only_the_env_that_differs_is_flagged():
    envs, other = Envs(GymEnv("CartPole-v1"), 3), Envs(GymEnv("CartPole-v1"), 3)
    [*_, step] = play(envs, envs.reset(), 4)
    step.obs[0][1, 2] += 1e-3
    assert restore(other, envs.state_dict(), step).tolist() == [False, True, False]
    assert tick(other, 0).first.tolist() == [False, True, False]


def test_an_env_that_rejects_the_old_actions_does_not_cost_the_run():
    envs = Envs(GymEnv(Walk, {"length": 200}), 2)
    [*_, step] = play(envs, envs.reset(), 120)
    other = Envs(GymEnv(Walk, {"length": 200, "twist": crash, "at": 100}), 2)
    assert restore(other, envs.state_dict(), step).all()
    assert tick(other, 0).first.all()


def test_an_endless_episode_keeps_the_log_short_and_costs_only_itself(monkeypatch):
    monkeypatch.setattr(batch, "MAX_REPEATED_TICKS", 25)
    envs, other = make(GymEnv(Walk), 2, 8), make(GymEnv(Walk), 2, 8)
    envs.backend.envs[0].length = other.backend.envs[0].length = np.inf
    [*_, step] = play(envs, envs.reset(), 100)
    state = envs.state_dict()
    assert len(state["actions"]) == 25
    assert restore(other, state, step).tolist() == [True, False]
    ours, theirs = tick(envs, 1), tick(other, 1)
    assert theirs.first[0] and np.array_equal(ours.obs[0][1], theirs.obs[0][1])


@pytest.mark.parametrize("env", ["CartPole-v1", Walk])
def test_neighbouring_seeds_and_their_evaluations_share_no_stream(env):
    starts = [
        tuple(start)
        for seed in (0, 1)
        for stream in [(Purpose.TRAINING,), (Purpose.EVALUATION, 0), (Purpose.EVALUATION, 1)]
        for start in Envs(GymEnv(env), 8, [seed]).reset(*stream).obs[0]
    ]
    assert len(set(starts)) == 48


def test_a_seed_plays_the_same_alone_and_in_a_group():
    alone, group = Envs(GymEnv("CartPole-v1"), 2, [5]), Envs(GymEnv("CartPole-v1"), 2, [4, 5])
    np.testing.assert_array_equal(alone.reset().obs[0], group.reset().obs[0][2:])
    for _ in range(1100):
        np.testing.assert_array_equal(tick(alone, 1).obs[0], tick(group, [0, 0, 1, 1]).obs[0][2:])


class Robot(gymnasium.Env):
    """Never ends, counts its steps, and slips once, at the step `slips_at`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    steps, slips_at = 0, None

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps, self.place = self.steps + 1, self.place + 1
        return np.float32([self.place + (self.place == self.slips_at)]), 0.0, False, False, {}


def robots_to_resume(repeats=True):
    """Two new robots that have the record of 200 ticks, and the step that it ends in."""
    spec = types.SimpleNamespace(
        repeats=repeats,
        fixed_count=None,
        make=lambda count: SerialBackend([Robot] * count, 1, "ignored"),
    )
    envs, other = Envs(spec, 2), Envs(spec, 2)
    [*_, step] = play(envs, envs.reset(), 200)
    other.load_state_dict(envs.state_dict())
    return other, step


def steps_of(envs):
    return [robot.steps for robot in envs.backend.envs]


def test_playback_stops_at_the_first_mismatch():
    envs, step = robots_to_resume()
    envs.backend.envs[1].slips_at = 30
    assert envs.play_back(step)[0].tolist() == [False, True]
    assert steps_of(envs) == [200, 30]


@pytest.mark.parametrize(("repeats", "allowed"), [(False, True), (True, False)])
def test_an_env_is_not_touched_unless_it_repeats_and_playback_is_on(repeats, allowed):
    envs, step = robots_to_resume(repeats)
    assert envs.play_back(step, allowed)[0].all() and steps_of(envs) == [0, 0]


@pytest.mark.parametrize(("seconds_a_tick", "steps"), [(0.25, 200), (1, 3)])
def test_a_playback_that_would_take_minutes_is_given_up_early(seconds_a_tick, steps, monkeypatch):
    envs, step = robots_to_resume()
    clock = itertools.count(0, seconds_a_tick)
    monkeypatch.setattr(batch, "time", types.SimpleNamespace(monotonic=clock.__next__))
    assert envs.play_back(step)[0].tolist() == [steps < 200] * 2
    assert steps_of(envs) == [steps, steps]


@pytest.mark.parametrize(("dtype", "size"), [(bool, 101), (np.uint8, 7056), (np.float32, 5)])
def test_a_checksum_notices_a_swap_of_two_numbers_in_its_own_env_only(dtype, size):
    rng, missed = np.random.default_rng(0), 0
    for _ in range(200):
        frames = rng.integers(0, 2, (2, size)).astype(dtype)
        places = rng.choice(size, 2, replace=False)
        frames[1, places] = 0, 1
        step = types.SimpleNamespace(obs=[frames], reward=np.ones(2))
        before = checksums(step)
        frames[1, places] = 1, 0
        same = checksums(step) == before
        assert same[0]
        missed += same[1]
    assert missed <= 2
