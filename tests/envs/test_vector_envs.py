import copy
import itertools
from functools import partial

import gymnasium
import numpy as np
import pytest
from awkward_envs import Count, Dials, Entangled, Jobs, Noisy
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector
from sample_envs import assert_same, play, played_back

from dqn.common.errors import UserError
from dqn.envs import Envs, GymEnv, as_spec
from dqn.envs.backend import IDLE

every_mode = pytest.mark.parametrize("mode", AutoresetMode)


def sync(make, mode=AutoresetMode.NEXT_STEP, count=3):
    return SyncVectorEnv([make] * count, autoreset_mode=mode)


def check_counting(backend, ticks):
    """Plays `Count` envs under random seeded resets and rests, and checks every tick."""
    rng, count = np.random.default_rng(0), backend.count
    backend.send(np.zeros(count, int), dict(enumerate(range(count))))
    step = backend.recv()
    at, due, rested, kinds = np.zeros(count), np.zeros(count, bool), np.zeros(count, bool), set()
    for _ in range(ticks):
        seeded = rng.random(count) < np.where(rested, 0.5, 0.1)
        resting = ~seeded & (rested | (rng.random(count) < 0.1))
        seeds = {env: int(rng.integers(999)) for env in np.flatnonzero(seeded).tolist()}
        backend.send(np.where(resting, IDLE, step.mask.argmax(1)), seeds)
        step, live = backend.recv(), ~resting
        assert (step.first == (live & (seeded | due))).all()
        at = np.where(step.first, 0, at + 1)
        assert (step.obs[0][live, 0] == at[live]).all() and (step.reward == at * live).all()
        assert (step.mask[live] == (np.arange(3) != at[live, None] % 3)).all()
        assert (step.truncated == (live & (at == 4))).all() and (at[step.ended] >= 2).all()
        assert (at[live] <= 4).all() and not step.ended[resting].any()
        last = {env: info["steps"] for env, info in (step.infos or {}).items()}
        assert last == {env: at[env] for env in np.flatnonzero(step.ended)}
        for env, seed in seeds.items():
            assert step.obs[0][env, 1] == Count().reset(seed=seed)[0][1]
        due, rested = step.ended, resting
        kinds |= set(zip(step.terminated.tolist(), step.truncated.tolist(), strict=True))
    assert len(kinds) == 3


@every_mode
@pytest.mark.parametrize("count", [1, 3])
def test_no_reset_is_shown_as_a_transition(mode, count):
    env = sync(Count, mode, count)
    spec = as_spec(env)
    assert (spec.fixed_count, spec.repeats, spec.name) == (count, True, "Count")
    backend = spec.make(count)
    check_counting(backend, 300)
    backend.close()
    assert not env.closed and not env.envs[0].closed


@every_mode
@pytest.mark.filterwarnings("ignore:.*fork")
def test_envs_in_other_processes_and_behind_wrappers_play_the_same(mode):
    env = vector.DictInfoToList(AsyncVectorEnv([Count] * 2, autoreset_mode=mode))
    try:
        check_counting(as_spec(env).make(2), 100)
    finally:
        env.close()


def test_it_gives_what_separate_envs_would():
    ours, theirs = Envs(as_spec(sync(Count)), 3), Envs(GymEnv(Count), 3)
    ours.backend.reseed_after = theirs.backend.reseed_after = 7
    assert_same(play(ours, ours.reset(), 50), play(theirs, theirs.reset(), 50))


@every_mode
def test_it_can_be_played_back(mode):
    envs, other = (Envs(as_spec(sync(Count, mode, 2)), 2) for _ in range(2))
    envs.backend.reseed_after = other.backend.reseed_after = 12
    step = envs.reset()
    for _ in range(8):
        step = play(envs, step, 9)[-1]
        stored = copy.deepcopy(step)
        assert played_back(other, envs.state_dict(), stored)
        later = play(envs, step, 10)
        assert_same(play(other, stored, 10), later)
        step = later[-1]


class Lenient(Jobs):
    def legal(self):
        return self.free


@every_mode
@pytest.mark.parametrize(
    "make",
    [Lenient, partial(Jobs, ["observation"]), partial(Dials, (2, 3)), partial(Dials, form="parts")],
)
def test_masks_are_kept_to_wherever_they_are(mode, make):
    envs = Envs(as_spec(sync(make, mode)), 3)
    steps = play(envs, envs.reset(), 40)
    assert min(step.reward.min() for step in steps) == 0 and any(step.infos for step in steps)


def test_a_native_vector_env_is_not_trusted_with_partial_resets():
    spec = as_spec(gymnasium.make_vec("CartPole-v1", 4))
    assert (spec.name, spec.repeats) == ("CartPole-v1", False)
    envs = Envs(spec, 4)
    steps = [envs.reset()]
    steps += play(envs, steps[0], 600)
    for before, after in itertools.pairwise(steps):
        assert (after.first == before.ended).all() and (after.reward == ~after.first).all()
        x, speed = before.obs[0][~after.first, :2].T
        np.testing.assert_allclose(after.obs[0][~after.first, 0], x + 0.02 * speed, atol=1e-6)
    assert_same(play(envs, envs.reset(), 50), steps[1:51])


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_envpool_is_stepped_and_reset_in_part_and_known_to_ignore_seeds():
    pool = pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=3, num_threads=1)
    spec = as_spec(pool)
    assert (spec.fixed_count, spec.repeats) == (3, False) and "does not repeat" in spec.notes[1]
    backend, rng = spec.make(3), np.random.default_rng(0)
    backend.send(np.zeros(3, int), {0: 0, 1: 1, 2: 2})
    before, lengths, endings = backend.recv(), np.zeros(3), 0
    for tick in range(300):
        seeds = {1: tick} if tick % 17 == 0 else {}
        backend.send(rng.integers(2, size=3), seeds)
        after = backend.recv()
        assert (after.first == (before.ended | np.isin(range(3), list(seeds)))).all()
        assert (after.reward == ~after.first).all() and (
            abs(after.obs[0][after.first]) <= 0.05
        ).all()
        x, speed = before.obs[0][~after.first, :2].T
        np.testing.assert_allclose(after.obs[0][~after.first, 0], x + 0.02 * speed, atol=1e-6)
        before, lengths = after, np.where(after.first, 0, lengths + 1)
        for env, info in (after.infos or {}).items():
            assert info["elapsed_step"] == lengths[env]
            endings += 1
    assert endings > 10


def test_one_that_ignores_its_seed_says_so():
    spec = as_spec(sync(Noisy))
    assert not spec.repeats and "does not repeat" in spec.notes[1]


def mislabelled(env, mode):
    env.metadata = env.metadata | {"autoreset_mode": mode}
    return env


class ResetsAll(gymnasium.vector.VectorEnv):
    def __init__(self):
        inner = sync(Count, AutoresetMode.SAME_STEP)
        vars(self).update(vars(inner), step=inner.step, inner=inner)

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)


@pytest.mark.parametrize(
    ("make", "keys", "message"),
    [
        (lambda: vector.NormalizeObservation(sync(Count)), {}, "NormalizeObservation.*its job"),
        (lambda: vector.ClipReward(vector.NormalizeReward(sync(Count)), 0), {}, "NormalizeReward"),
        (lambda: sync(lambda: NormalizeObservation(Count())), {}, "NormalizeObservation"),
        (lambda: sync(lambda: NormalizeReward(Count())), {}, "NormalizeReward"),
        (lambda: sync(partial(lambda env: env, Count())), {}, "same env object"),
        (lambda: sync(Entangled), {}, "disturb each other"),
        (lambda: sync(Count), {"max_episode_steps": 5}, "max_episode_steps cannot apply"),
        (lambda: sync(Count, count=2), {"kwargs": {}, "workers": "auto"}, "of 2 envs, not 3"),
        (
            lambda: mislabelled(sync(Count, AutoresetMode.SAME_STEP), AutoresetMode.NEXT_STEP),
            {},
            "NEXT_STEP, but an episode ended with",
        ),
        (ResetsAll, {"action_mask": "auto"}, "must reset just the envs in the mask"),
    ],
)
def test_what_would_mislead_is_refused(make, keys, message):
    with pytest.raises(UserError, match=message):
        as_spec(make(), **keys).make(3)


class Corridors(gymnasium.vector.VectorEnv):
    """Written by hand, with no autoreset mode in its metadata. `resets` is what it really does."""

    single_observation_space = gymnasium.spaces.Box(-99, 99, (1,))
    single_action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, resets, key=None, cost=1.0, anywhere=False, goal=3, limit=9, count=4):
        vars(self).update(locals(), num_envs=count, metadata={})

    def starts(self):
        return self.np_random.uniform(-2, 2, self.num_envs) * self.anywhere

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.steps = self.starts(), np.zeros(self.num_envs)
        self.over = self.steps > 0
        return np.float32(self.at)[:, None], {}

    def step(self, actions):
        waits = self.over & (self.resets == "next")
        self.at = np.where(waits, self.starts(), self.at + actions)
        self.steps = np.where(waits, 0, self.steps + 1)
        won, late, info = self.at >= self.goal, self.steps >= self.limit, {}
        self.over = won | late
        if self.resets == "same":
            info = {self.key: self.at[:, None], f"_{self.key}": self.over} if self.key else {}
            self.at = np.where(self.over, self.starts(), self.at)
            self.steps[self.over] = 0
        return np.float32(self.at)[:, None], (won - self.cost) * ~waits, won, late, info


CORRIDORS = [
    {},
    {"count": 1},
    {"cost": 0},
    {"cost": 0, "anywhere": True},
    {"cost": 0, "goal": 90, "limit": 100},
    {"anywhere": True, "goal": 90, "limit": 1},
]


@pytest.mark.parametrize(
    "keys",
    [
        *({"resets": "same", **keys} for keys in CORRIDORS),
        *({"resets": "same", "key": key} for key in ("final_observation", "final_obs")),
        {"resets": "never", "cost": 0},
    ],
    ids=str,
)
def test_one_that_declares_no_mode_and_does_not_reset_in_the_next_step_is_refused(keys):
    env = Corridors(**keys)
    with pytest.raises(UserError, match=r'declares no metadata\["autoreset_mode"\].*SAME_STEP'):
        as_spec(env).make(env.num_envs)


@pytest.mark.parametrize("keys", CORRIDORS, ids=str)
def test_one_that_declares_no_mode_and_resets_in_the_next_step_is_played(keys):
    env = Corridors("next", **keys)
    envs = Envs(as_spec(env), env.num_envs)
    for before, after in itertools.pairwise(play(envs, envs.reset(), 20)):
        assert (after.first == before.ended).all()
        assert np.isin((after.obs[0] - before.obs[0])[~after.first].round(4), (0, 1)).all()


def test_the_old_name_of_the_last_observation_belies_a_declared_next_step():
    env = mislabelled(Corridors("same", "final_observation"), AutoresetMode.NEXT_STEP)
    with pytest.raises(UserError, match=r'NEXT_STEP, but an episode ended with info\["final_obse'):
        as_spec(env).make(4)
